"""A recipe holds every setting of a run. Each one can be changed by name, from text too."""

import dataclasses
import functools
import math
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

import numpy as np
import optax

from neurop.errors import InputError
from neurop.models import count_parameters
from neurop.training import Checkpoint, FitResult, fit, soap

MAX_SETTING = 10**6


@dataclass(frozen=True)
class Outcome:
    """What a run gives. `fits` is keyed by file prefix: "" for the main model."""

    metrics: dict[str, float]
    fits: dict[str, FitResult]
    draw: Callable[[Path], None] = lambda folder: None
    write: Callable[[Path], None] = lambda folder: None
    about: dict[str, Any] = field(default_factory=dict)


def costs(result: FitResult) -> dict[str, float]:
    return {
        "parameters": count_parameters(result.model),
        "compile_seconds": result.compile_seconds,
        "train_seconds": result.train_seconds,
    }


def prefixed(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    default_seed: ClassVar[int] = 0

    epochs: int = 100
    batch_size: int = 8
    optimizer: Literal["adamw", "soap"] = "soap"
    learning_rate: float = 1e-2
    weight_decay: float = 0.0
    schedule: Literal["constant", "one-cycle", "halving"] = "one-cycle"
    clip_gradient: float | None = None
    validate_every: int = 1

    def __post_init__(self) -> None:
        for name, value in self.settings().items():
            if isinstance(value, int | float) and not 0 <= value <= MAX_SETTING:
                raise InputError(f"{name} must be from 0 to {MAX_SETTING:,}, got {value}")

    def settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with other values, which may be written as on the command line."""
        kinds = {name: kind for name, kind in get_type_hints(type(self)).items() if name in self.settings()}
        values = {}
        for written, value in changes.items():
            name = written.strip().lower().replace("-", "_")
            if name not in kinds:
                raise InputError(f"unknown setting {written!r}; the settings are {', '.join(sorted(kinds))}")
            try:
                values[name] = _parse(
                    ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value), kinds[name]
                )
            except ValueError as error:
                raise InputError(f"{name}={value}: {error}") from error
        return dataclasses.replace(self, **values)

    def run(self, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        raise NotImplementedError

    def example(self) -> tuple[Any, np.ndarray]:
        """The untrained network and one batch of the right shape, for the profiler."""
        raise NotImplementedError

    def make_optimizer(self, samples: int) -> optax.GradientTransformation:
        steps = self.epochs * math.ceil(samples / max(1, self.batch_size))
        return _optimizer(
            self.optimizer, self.learning_rate, self.weight_decay, self.schedule, self.clip_gradient, steps
        )

    def fit(self, model: Any, training: Any, validation: Any, **options: Any) -> FitResult:
        budget = {"epochs": self.epochs, "batch_size": self.batch_size, "validate_every": self.validate_every}
        return fit(
            model, training, validation, optimizer=self.make_optimizer(len(training[0])), **budget, **options
        )


# Cached, because `fit` reuses a compiled program only for the very same optimiser.
@functools.lru_cache(maxsize=8)
def _optimizer(name: str, rate: float, decay: float, schedule: str, clip: float | None, steps: int) -> Any:
    steps = max(steps, 10)
    rates = {
        "constant": rate,
        "one-cycle": optax.warmup_cosine_decay_schedule(rate / 25, rate, steps // 10, steps, rate / 1000),
        "halving": optax.exponential_decay(rate, steps // 5, 0.5, staircase=True),
    }
    # Betas that float32 holds exactly keep 1 - beta consistent with the bias correction, as it is in Fortran.
    # Otherwise every step is off by 6e-6, which `heat-reference` amplifies to 1e-2 in 600 epochs.
    adamw = functools.partial(optax.adamw, b1=float(np.float32(0.9)), b2=float(np.float32(0.999)))
    optimizer = (soap if name == "soap" else adamw)(rates[schedule], weight_decay=decay)
    return optimizer if clip is None else optax.chain(optax.clip(clip), optimizer)


def _parse(text: str, kind: Any) -> Any:
    word = text.strip().lower()
    if get_origin(kind) is types.UnionType:
        return None if word == "none" else _parse(text, get_args(kind)[0])
    if get_origin(kind) is tuple:
        return tuple(_parse(item, int) for item in word.strip("()[]").rstrip(",").split(","))
    if get_origin(kind) is Literal or kind is bool:
        choices = {"true": True, "false": False} if kind is bool else {name: name for name in get_args(kind)}
        if word not in choices:
            raise ValueError(f"use one of {', '.join(choices)}")
        return choices[word]
    try:
        return kind(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a {'whole ' * (kind is int)}number") from None
