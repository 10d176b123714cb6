"""A recipe holds every setting of a run, and knows how to carry it out."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import optax

from neurop.cases.settings import Settings
from neurop.models import count_parameters
from neurop.models.base import check_counts
from neurop.training import Checkpoint, FitResult, fit, soap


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


def split(sizes: Sequence[int], *arrays: Any) -> list[Any]:
    """Consecutive parts of an array; of several arrays, a tuple for each part."""
    parts = [np.split(array, np.cumsum(sizes)[:-1]) for array in arrays]
    return parts[0] if len(arrays) == 1 else list(zip(*parts, strict=True))


def prefixed(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    default_seed: ClassVar[int] = 0

    epochs: int = 100
    batch_size: int = 8
    optimizer: Literal["adamw", "soap"] = "soap"
    learning_rate: float = 1e-2
    weight_decay: float = 0.0
    schedule: Literal["constant", "one-cycle", "halving"] = "one-cycle"
    clip_gradient: float | None = None
    validate_every: int = 1

    def split_sizes(self) -> list[int]:
        """For the cases that draw their own data: how many samples train, validate and test."""
        sizes = {
            name: getattr(self, name) for name in ("training_samples", "validation_samples", "test_samples")
        }
        check_counts(**sizes)
        return list(sizes.values())

    def run(self, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        raise NotImplementedError

    def example(self) -> tuple[Any, tuple[int, ...]]:
        """The untrained network and the shape of one batch, for the profiler."""
        raise NotImplementedError

    def make_optimizer(self, samples: int) -> optax.GradientTransformation:
        steps = self.epochs * math.ceil(samples / max(1, self.batch_size))
        return _optimizer(
            self.optimizer, self.learning_rate, self.weight_decay, self.schedule, self.clip_gradient, steps
        )

    def fit(self, model: Any, training: Any, validation: Any, **options: Any) -> FitResult:
        budget: dict[str, Any] = {
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "validate_every": self.validate_every,
        }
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
