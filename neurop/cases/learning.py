"""The steps that recipes share: building an FNO, and training a network on fields or on trajectories."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np

from neurop.cases.recipe import Recipe
from neurop.errors import InputError
from neurop.grid import GridKind
from neurop.models import FNO, Scaled, Symmetrised
from neurop.training import (
    Checkpoint,
    FitResult,
    RolloutLoss,
    mean_squared_error,
    predict,
    random_symmetry,
    relative_error,
    rollout,
    windows,
)

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class FNORecipe(Recipe):
    width: int = 32
    depth: int = 4
    modes: tuple[int, ...] = (12,)
    head_width: int | None = None
    padding: float | None = 0.5
    coordinates: bool = True

    def fno(
        self, channels: tuple[int, int], dimensions: int, grid: GridKind, seed: int, **options: Any
    ) -> FNO:
        if len(self.modes) not in (1, dimensions):
            raise InputError(
                f"modes takes one number, or one for each of the {dimensions} grid axes; got {self.modes}"
            )
        names = ("width", "depth", "head_width", "padding", "coordinates")
        options |= {name: getattr(self, name) for name in names}
        modes = self.modes * (dimensions // len(self.modes))
        return FNO(*channels, modes, key=jax.random.key(seed), grid=grid, **options)


@dataclass(frozen=True, kw_only=True)
class FieldRecipe(FNORecipe):
    """Learning a map from one field to another."""

    loss: Literal["mse", "relative"] = "relative"
    log_input: bool = False
    zero_boundary: bool = False
    symmetries: Literal["none", "augment", "average"] = "none"

    def learn_fields(
        self, network: Any, training: Pair, validation: Pair | None, **options: Any
    ) -> FitResult:
        """Train on scaled fields, and give back a model in physical units."""
        # A shift would move a zero boundary.
        scaled = Scaled.from_fields(
            network, *training, log_input=self.log_input, centre_output=not self.zero_boundary
        )
        if self.symmetries != "none" and network.grid == "periodic":
            raise InputError("symmetries need a grid that is its own mirror image: nodes or centres")

        def prepared(pair: Pair) -> Pair:
            return scaled.scale_inputs(pair[0]), scaled.scale_targets(pair[1])

        result = self.fit(
            network,
            prepared(training),
            validation and prepared(validation),
            loss={"mse": mean_squared_error, "relative": relative_error}[self.loss],
            augment=None if self.symmetries == "none" else random_symmetry,
            **options,
        )
        trained = (
            Symmetrised(result.model, scaled.dimensions) if self.symmetries == "average" else result.model
        )
        return replace(result, model=eqx.tree_at(lambda scaled: scaled.model, scaled, trained))


def learn_trajectories(
    recipe: Recipe,
    network: Any,
    training: np.ndarray,
    validation: np.ndarray | None,
    *,
    window: int,
    hold_boundary: bool = False,
    stride: int = 1,
    **options: Any,
) -> FitResult:
    """Train a network for the scaled change over one step. Validation rolls out whole trajectories."""
    model = Scaled.from_trajectories(network, training)
    loss = RolloutLoss(
        hold_boundary=hold_boundary, root=True, scale=tuple(size or 1.0 for size in model.output_scale)
    )
    held_out = None if validation is None else (validation[:, 0], validation[:, 1:])
    return recipe.fit(model, windows(training, window, stride), held_out, loss=loss, **options)


class _Forecast(eqx.Module):
    model: Any
    steps: int
    options: dict[str, Any]

    def __call__(self, initial: jax.Array) -> jax.Array:
        return rollout(self.model, initial, self.steps, **self.options)


def forecast(model: Any, initial: np.ndarray, steps: int, **options: Any) -> np.ndarray:
    """`rollout` for any number of samples, gathered on the host."""
    return predict(_Forecast(model, steps, options), initial)


def draw_rollouts(folder: Path, truth: np.ndarray, predictions: dict[str, np.ndarray]) -> None:
    from neurop.report import figures

    figures.rollouts(folder, truth, predictions)


def for_model(checkpoint: Checkpoint | None, name: str) -> Checkpoint | None:
    """A state file of its own for each of a case's models."""
    return checkpoint and replace(checkpoint, path=str(checkpoint.path).replace(".npz", f"-{name}.npz"))
