"""The state of `fit`, and the file from which an interrupted one goes on."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax

import neurop
from neurop.errors import InputError
from neurop.files import PathLike
from neurop.io.checkpoint import differences, read_header, read_tree, write_tree
from neurop.training.steps import Optimiser, Weights

# The state is written again once training has run this many times as long as the last write took.
PATIENCE = 50
FIRST_WEIGHTS = "the first weights"


def digest(arrays: Iterable[Any]) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype)).tobytes())
    return hashed.hexdigest()[:16]


class State:
    """`arrays` are the weights and then the optimiser's; `best` are the best weights so far."""

    def __init__(self, weights: Weights, optimiser: Optimiser) -> None:
        self.form, self.optimiser_structure = weights, optimiser.structure
        self.best = weights.first
        self.arrays = [*weights.first, *optimiser.start()]
        self.history: list[list[float]] = []
        self.seconds = 0.0

    @property
    def weights(self) -> list[Any]:
        return self.arrays[: len(self.best)]

    def tree(self) -> dict[str, Any]:
        last, best = (eqx.combine(self.form.tree(each), self.form.rest) for each in (self.weights, self.best))
        optimizer_state = jax.tree.unflatten(self.optimiser_structure, self.arrays[len(self.best) :])
        return {"last": last, "optimizer": optimizer_state, "best": best}

    def read(self, path: PathLike) -> None:
        stored = read_tree(path, self.tree())
        last, self.best = (Weights(stored[name]).first for name in ("last", "best"))
        self.arrays = [*last, *jax.tree.leaves(stored["optimizer"])]


@dataclass
class Checkpoint:
    """With `resume`, a state found at `path` is continued, provided that it is of the same experiment.

    `settings` of your own are compared too. `on_start` is called when the model and data have proved to
    fit, before anything is saved.
    """

    path: PathLike
    resume: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    on_start: Callable[[], None] = lambda: None


class StateFile:
    """A `Checkpoint` during one `fit`. `values` and `programs` are digests of what the run is made of."""

    def __init__(
        self, checkpoint: Checkpoint, run: dict[str, Any], values: dict[str, Any], programs: dict[str, str]
    ) -> None:
        self.checkpoint, self.path, self.next_save = checkpoint, checkpoint.path, 0.0
        self.settings = json.loads(json.dumps(checkpoint.settings | run, default=np.generic.item))
        # Another release may trace the same mathematics to another program, so only these are compared.
        release = f"neurop {neurop.__version__}, jax {jax.__version__}, optax {optax.__version__}"
        self.digests = {"values": values, release: programs}

    def restore(self, state: State, epochs: int) -> None:
        """Set `state` to the stored one, if there is one to continue for a total of `epochs`."""
        if not (self.checkpoint.resume and Path(self.path).exists()):
            return
        header = read_header(self.path)
        if "progress" not in header:
            raise InputError(f"{self.path} is not a training state")
        self._refuse(differences(header["settings"], self.settings))
        stored = {group: each for group, each in header.get("digests", {}).items() if group in self.digests}
        changed = [
            name
            for group, old in stored.items()
            for name, new in self.digests[group].items()
            if old.get(name, new) != new
        ]
        if changed != [FIRST_WEIGHTS]:
            self._refuse(changed and f"it differs in {', '.join(changed)}")
        state.history, state.seconds = header["progress"]["history"], header["progress"]["seconds"]
        if len(state.history) > epochs:
            raise InputError(
                f"{self.path} has been trained for {len(state.history)} epochs, more than {epochs}"
            )
        state.read(self.path)
        if changed:
            # Zeros, or the run's own result, can only mean "go on".
            given = state.form.narrowed(state.form.first)
            results = (digest(state.form.narrowed(each)) for each in (state.weights, state.best))
            if any(map(np.any, given)) and digest(given) not in results:
                self._refuse(f"it differs in {FIRST_WEIGHTS}")
            self.digests["values"] = stored["values"]

    def _refuse(self, reason: Any) -> None:
        if reason:
            raise InputError(
                f"cannot resume from {self.path}, which is another run: {reason}; "
                "use another path, or delete the file to start again"
            )

    def due(self) -> bool:
        return time.perf_counter() > self.next_save

    def save(self, state: State) -> None:
        started = time.perf_counter()
        progress = {"history": state.history, "seconds": state.seconds}
        header = {"settings": self.settings, "digests": self.digests, "progress": progress}
        write_tree(self.path, state.tree(), header)
        self.next_save = started + PATIENCE * (time.perf_counter() - started)
