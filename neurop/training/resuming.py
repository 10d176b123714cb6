"""The state of `fit`, and the file from which an interrupted one goes on."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import optax

from neurop.errors import InputError
from neurop.files import PathLike
from neurop.io.checkpoint import read_header, read_tree, write_tree
from neurop.training.steps import Outline

# The state is written again once training has run this many times as long as the last write took.
PATIENCE = 50


class State:
    """`arrays` are the model's and then the optimiser's; `best` are the best model's so far."""

    def __init__(self, model: Any, optimizer: optax.GradientTransformation) -> None:
        optimizer_state = jax.jit(optimizer.init)(eqx.filter(model, eqx.is_inexact_array))
        self.model_outline, self.best = Outline.of(model)
        self.outline, self.arrays = Outline.of((model, optimizer_state))
        self.history: list[list[float]] = []
        self.seconds = 0.0

    @property
    def weights(self) -> list[Any]:
        return self.arrays[: len(self.best)]

    def tree(self) -> dict[str, Any]:
        model, optimizer_state = self.outline.filled(self.arrays)
        return {"last": model, "optimizer": optimizer_state, "best": self.model_outline.filled(self.best)}


@dataclass
class Checkpoint:
    """With `resume`, a state found at `path` is continued, provided that it has the same `settings`.

    `on_start` is called when the model and data have proved to fit, before anything is saved.
    """

    path: PathLike
    resume: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    on_start: Callable[[], None] = lambda: None
    _next_save: float = field(default=0.0, init=False, repr=False)

    def restore(self, state: State, epochs: int) -> None:
        """Set `state` to the stored one, if there is one to continue for a total of `epochs`."""
        if not (self.resume and Path(self.path).exists()):
            return
        header = read_header(self.path)
        if "progress" not in header:
            raise InputError(f"{self.path} is not a training state")
        old, new = header["settings"], json.loads(json.dumps(self.settings))
        changes = [
            f"{name} was {old.get(name)}, now {new.get(name)}"
            for name in old | new
            if old.get(name) != new.get(name)
        ]
        if changes:
            raise InputError(f"cannot resume from {self.path}, which is another run: {'; '.join(changes)}")
        state.history, state.seconds = header["progress"]["history"], header["progress"]["seconds"]
        if len(state.history) > epochs:
            raise InputError(
                f"{self.path} has been trained for {len(state.history)} epochs, more than {epochs}"
            )
        stored = read_tree(self.path, state.tree())
        state.arrays = Outline.of((stored["last"], stored["optimizer"]))[1]
        state.best = Outline.of(stored["best"])[1]

    def due(self) -> bool:
        return time.perf_counter() > self._next_save

    def save(self, state: State) -> None:
        started = time.perf_counter()
        progress = {"history": state.history, "seconds": state.seconds}
        write_tree(self.path, state.tree(), {"settings": self.settings, "progress": progress})
        self._next_save = started + PATIENCE * (time.perf_counter() - started)
