"""Cutting a data set on the host into slabs of batches, so that a device never has to hold all of it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from neurop.errors import InputError
from neurop.models.wrappers import symmetries

# A slab is one call to the device. This keeps it small in memory, and Ctrl-C quick to answer.
SLAB_POINTS = 2**19

# (inputs, targets, one random integer for each sample) -> (inputs, targets), in numpy.
Augment = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Slab(NamedTuple):
    """Arrays shaped (batch, sample, ...). Filler, which keeps every call to one shape, has weight 0."""

    inputs: Any
    targets: Any
    weights: Any
    batches: Any

    def batch(self, index: Any) -> tuple[Any, Any, Any]:
        return self.inputs[index], self.targets[index], self.weights[index]


class Batches:
    def __init__(self, name: str, data: tuple[Any, Any], batch_size: int, devices: int) -> None:
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise InputError(f"the {name} data must be a pair (inputs, targets)")
        self.inputs, self.targets = (
            np.asarray(part) if isinstance(part, jax.Array | list) else part for part in data
        )
        self.samples = len(self.inputs)
        if self.samples != len(self.targets) or not self.samples:
            raise InputError(f"the {name} data has {self.samples} inputs and {len(self.targets)} targets")
        self.batch_size = min(batch_size, self.samples)
        self.count = math.ceil(self.samples / self.batch_size)
        self.slots = math.ceil(self.batch_size / devices) * devices
        points = self.slots * max(part[np.zeros(1, int)].size for part in (self.inputs, self.targets))
        self.slab_size = math.ceil(self.count / math.ceil(self.count * points / SLAB_POINTS))

        # Which position of the epoch each slot takes. Filler repeats a sample, so that its loss is finite.
        batch, slot = np.ogrid[: math.ceil(self.count / self.slab_size) * self.slab_size, : self.slots]
        positions = batch * self.batch_size + slot
        self.weights = ((slot < self.batch_size) & (positions < self.samples)).astype(np.float32)
        self.positions = np.minimum(positions, self.samples - 1)

    def empty_slab(self) -> Slab:
        """One that runs no batch: a call with it only compiles."""
        return next(self.slabs())._replace(batches=np.int32(0))

    def slabs(
        self, order: np.ndarray | None = None, augment: Augment | None = None, draws: Any = None
    ) -> Iterator[Slab]:
        for start in range(0, self.count, self.slab_size):
            positions = self.positions[start : start + self.slab_size]
            samples = positions.ravel() if order is None else order[positions.ravel()]
            parts = self.inputs[samples], self.targets[samples]
            if augment is not None:
                parts = augment(*parts, draws[samples])
            inputs, targets = (part.reshape(*positions.shape, *part.shape[1:]) for part in parts)
            batches = np.int32(min(self.slab_size, self.count - start))
            yield Slab(inputs, targets, self.weights[start : start + self.slab_size], batches)


def random_symmetry(
    inputs: np.ndarray, targets: np.ndarray, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Reflect and transpose each pair of scalar fields: for problems that have the square's symmetries."""
    if len(set(inputs.shape[2:])) > 1:
        raise InputError(f"symmetries need equally many points on each axis, got {inputs.shape[2:]}")
    moves = symmetries(inputs.ndim - 2)
    inputs, targets = inputs.copy(), targets.copy()
    for index, move in enumerate(moves):
        chosen = draws % len(moves) == index
        inputs[chosen], targets[chosen] = move.apply(inputs[chosen]), move.apply(targets[chosen])
    return inputs, targets
