"""Training on a user's own fields or trajectories, and using the model afterwards."""

import hashlib
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurop.cases.learning import FieldRecipe, draw_rollouts, forecast, learn_trajectories
from neurop.cases.recipe import Outcome, costs, prefixed
from neurop.errors import InputError, NumericalError
from neurop.grid import GridKind
from neurop.io.fields import Fields
from neurop.metrics import error_summary, relative_errors, rollout_summary
from neurop.models import count_parameters
from neurop.training import Checkpoint, predict

# For each number of grid axes: as many modes as this, where the grid has room for them.
MOST_MODES = {1: 16, 2: 12, 3: 6}
LEAST_UPDATES = 1000


@dataclass(frozen=True, kw_only=True)
class OwnData(FieldRecipe):
    """The defaults assume nothing of the physics."""

    epochs: int = 20
    batch_size: int = 16
    learning_rate: float = 0.025
    weight_decay: float = 0.05
    width: int = 24
    padding: float | None = 0.25
    validation_fraction: float = 0.1
    window: int = 1
    hold_boundary: bool = False

    @classmethod
    def suited_to(cls, fields: Fields) -> "OwnData":
        """The defaults: modes to suit the grid, more epochs for few samples, padding unless periodic."""
        shape = fields.inputs.shape[2:]
        wraps = all(
            _wraps_around(part, len(shape), fields.grid) for part in (fields.inputs, _targets(fields))
        )
        cells = (points - (fields.grid == "nodes") for points in shape)
        modes = tuple(max(1, min(MOST_MODES[len(shape)], count // 2)) for count in cells)
        examples = len(fields.inputs) * (_targets(fields).shape[1] - 1 if fields.trajectories else 1)
        epochs = max(cls.epochs, LEAST_UPDATES // math.ceil(examples / cls.batch_size))
        return cls(modes=modes, epochs=epochs, padding=0.0 if wraps else cls.padding)

    def train(self, fields: Fields, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        inputs, targets = fields.inputs, _targets(fields)
        shape = inputs.shape[2:]
        unused = (
            ("log_input", "zero_boundary", "symmetries", "loss")
            if fields.trajectories
            else ("window", "hold_boundary")
        )
        for name in unused:
            if getattr(self, name) != getattr(OwnData, name):
                raise InputError(
                    f"{name} does not apply {'to' if fields.trajectories else 'without'} trajectories"
                )
        channels = inputs.shape[1], targets.shape[-len(shape) - 1]
        network = self.fno(channels, len(shape), fields.grid, seed, zero_boundary=self.zero_boundary)

        kept, held = self.split(len(inputs), seed)
        options: dict[str, Any] = {"seed": seed, "checkpoint": checkpoint}
        if fields.trajectories:
            options |= {"window": self.window, "hold_boundary": self.hold_boundary}
            result = learn_trajectories(
                self, network, targets[kept], targets[held] if len(held) else None, **options
            )
        else:
            validation = (inputs[held], targets[held]) if len(held) else None
            result = self.learn_fields(network, (inputs[kept], targets[kept]), validation, **options)

        about: dict[str, Any] = {
            "grid": fields.grid,
            "input_layout": fields.input_layout,
            "target_layout": fields.target_layout,
        }
        if fields.trajectories:
            about |= {"steps": targets.shape[1] - 1, "hold_boundary": self.hold_boundary}
            about |= {"target_starts_with_input": fields.target_starts_with_input}
        if not len(held):
            return Outcome(costs(result), {"": result}, about=about)
        scored = evaluate(result.model, replace(fields, inputs=inputs[held], targets=targets[held]), about)
        errors = {
            name.removeprefix("test_"): value
            for name, value in scored.metrics.items()
            if name != "parameters"
        }
        return Outcome(costs(result) | prefixed("validation", errors), {"": result}, scored.draw, about=about)

    def split(self, samples: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices that train and that validate. They are random, as files are often sorted."""
        held = math.ceil(round(samples * self.validation_fraction, 6))
        if held >= samples:
            raise InputError(
                f"validation_fraction={self.validation_fraction} leaves "
                f"none of the {samples} samples to train on"
            )
        order = np.argsort(np.random.PCG64(seed).random_raw(samples))
        return np.sort(order[held:]), np.sort(order[:held])


def _wraps_around(fields: np.ndarray, dimensions: int, grid: GridKind) -> bool:
    """Whether the fields are about as smooth across every pair of opposite edges as they are inside."""
    some = np.array(fields[:: 1 + fields.size // 2**22], np.float64)
    for axis in range(-dimensions, 0):
        values = np.moveaxis(some, axis, 0)
        values = values[:-1] if grid == "nodes" else values  # The last node would be the first again.
        bends = (np.roll(values, 1, 0) - 2 * values + np.roll(values, -1, 0)) ** 2
        if len(values) < 4 or bends[[0, -1]].mean() > 2 * bends[1:-1].mean():
            return False
    return True


def fingerprint(fields: Fields) -> str:
    """Tells whether a resumed run has the same data."""
    digest = hashlib.sha256(f"{fields.grid} {fields.inputs.shape} {_targets(fields).shape}".encode())
    for array in (fields.inputs, _targets(fields)):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def apply(model: Any, inputs: np.ndarray, about: dict[str, Any], steps: int | None = None) -> np.ndarray:
    """The model's fields, or with `steps` its trajectories from the inputs on."""
    if steps is None:
        prediction = predict(model, inputs)
    else:
        prediction = forecast(
            model, inputs, steps, **{name: about[name] for name in ("clip", "hold_boundary") if name in about}
        )
    finite = np.isfinite(prediction).reshape(len(prediction), -1).all(axis=1)
    if not finite.all():
        raise NumericalError(
            f"the prediction for sample {np.argmin(finite)} is not finite; is it like the training data?"
        )
    return prediction


def evaluate(model: Any, fields: Fields, about: dict[str, Any] | None = None) -> Outcome:
    """Score a model on fields at any resolution; trajectories are rolled out from their first frame."""
    targets = _targets(fields)
    prediction = apply(
        model, fields.inputs, about or {}, targets.shape[1] - 1 if fields.trajectories else None
    )
    if prediction.shape != targets.shape:
        raise InputError(
            f"the model gives {prediction.shape[1]} channel(s), but the target has {targets.shape[1]}"
        )
    metrics: dict[str, float] = {"parameters": count_parameters(model)}
    if fields.trajectories:
        # Each trajectory's predicted frames count as one function; the given frame is left out.
        predicted, true = (
            part[:, 1:].reshape(len(part), -1, *part.shape[3:]) for part in (prediction, targets)
        )
        metrics |= prefixed("test", error_summary(predicted, true, fields.grid))
        metrics |= rollout_summary(prediction, targets)
        return Outcome(metrics, {}, lambda folder: draw_rollouts(folder, targets, {"model": prediction}))

    def draw(folder: Path) -> None:
        from neurop.report import figures

        figures.field_errors(
            folder, fields.inputs, targets, prediction, relative_errors(prediction, targets, fields.grid)
        )

    return Outcome(metrics | prefixed("test", error_summary(prediction, targets, fields.grid)), {}, draw)


def _targets(fields: Fields) -> np.ndarray:
    if fields.targets is None:
        raise InputError("these fields have no targets; read them with a target key")
    return fields.targets
