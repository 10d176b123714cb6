"""A user's own fields or trajectories, as a problem like any other."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurop.errors import InputError, NumericalError
from neurop.io import Fields
from neurop.problems.problem import Predict, Problem
from neurop.settings import fixed
from neurop.spec import Data, Pair, Spec


@dataclass(frozen=True, kw_only=True)
class UserFile(Problem):
    fields: Fields = fixed()  # noqa: RUF009
    validation_fraction: float = 0.1
    zero_boundary: bool = False
    hold_boundary: bool = False
    clip: float | None = fixed(None)

    @property
    def pair(self) -> Pair:
        if self.fields.targets is None:
            raise InputError("these fields have no targets; read them with a target key")
        return self.fields.inputs, self.fields.targets

    @property
    def spec(self) -> Spec:
        inputs, targets = self.pair
        ends = self.fields.domain if any(self.fields.domain) else ()
        return Spec(
            in_channels=inputs.shape[1],
            out_channels=targets.shape[1 - inputs.ndim],
            shape=inputs.shape[2:],
            grid=self.fields.grid,
            domain={
                axis: each or (0.0, 1.0) for axis, each in zip("zyx"[3 - len(ends) :], ends, strict=True)
            },
            zero_boundary=self.zero_boundary,
            steps=targets.shape[1] - 1 if self.fields.trajectories else None,
            time_step=self.fields.time_step,
            hold_boundary=self.hold_boundary,
            clip=self.clip,
        )

    @property
    def sources(self) -> tuple[str, ...]:
        return () if self.fields.path is None else (self.fields.path,)

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices that train and that validate. They are random, as files are often sorted."""
        samples = len(self.fields.inputs)
        held = math.ceil(round(samples * self.validation_fraction, 6))
        if held >= samples:
            raise InputError(
                f"validation_fraction={self.validation_fraction} leaves "
                f"none of the {samples} samples to train on"
            )
        order = np.argsort(np.random.PCG64(seed).random_raw(samples))
        return np.sort(order[held:]), np.sort(order[:held])

    def generate(self, seed: int) -> Data:
        (inputs, targets), (kept, held) = self.pair, self.split(seed)
        return Data((inputs[kept], targets[kept]), (inputs[held], targets[held]) if len(held) else None)

    def predicted(self, predict: Predict, pair: Pair) -> np.ndarray:
        return finite(super().predicted(predict, pair))

    def remembered(self) -> dict[str, Any]:
        """What a model keeps of its training file, to read and write others alike."""
        names = ["input_layout", "target_layout"] + ["target_starts_with_input"] * self.fields.trajectories
        return {name: getattr(self.fields, name) for name in names}

    def fingerprint(self) -> str:
        """Tells whether a resumed run has the same data."""
        inputs, targets = self.pair
        digest = hashlib.sha256(f"{self.fields.grid} {inputs.shape} {targets.shape}".encode())
        for array in self.pair:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def wraps_around(self) -> bool:
        """Whether the fields are about as smooth across every pair of opposite edges as they are inside."""
        for fields in self.pair:
            some = np.array(fields[:: 1 + fields.size // 2**22], np.float64)
            for axis in range(-len(self.spec.shape), 0):
                values = np.moveaxis(some, axis, 0)
                if self.fields.grid == "nodes":  # The last node would be the first again.
                    values = values[:-1]
                bends = (np.roll(values, 1, 0) - 2 * values + np.roll(values, -1, 0)) ** 2
                if len(values) < 4 or bends[[0, -1]].mean() > 2 * bends[1:-1].mean():
                    return False
        return True


def finite(prediction: np.ndarray) -> np.ndarray:
    good = np.isfinite(prediction).reshape(len(prediction), -1).all(axis=1)
    if not good.all():
        raise NumericalError(
            f"the prediction for sample {np.argmin(good)} is not finite; is it like the training data?"
        )
    return prediction
