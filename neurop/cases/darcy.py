"""Darcy flow with smooth random coefficients: the reference recipe and the recommended one."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from neurop.cases.learning import FieldRecipe, Pair
from neurop.cases.recipe import Outcome, costs, prefixed, split
from neurop.metrics import error_summary, relative_errors
from neurop.models.base import check_counts
from neurop.pde import smooth_coefficient, smooth_expansions, solve_darcy
from neurop.training import Checkpoint, FitResult, predict

# Settings that change only how a trained model is scored.
SCORING = ("transfer_points", "transfer_top_mode", "transfer_decay", "refinement", "fresh_test")


def solved(expansions: np.ndarray, points: int) -> Pair:
    coefficient = smooth_coefficient(expansions, (points, points))[:, None]
    return coefficient.astype(np.float32), np.asarray(solve_darcy(coefficient), np.float32)


@dataclass(frozen=True, kw_only=True)
class Darcy(FieldRecipe):
    points: int = 16
    training_samples: int = 256
    validation_samples: int = 64
    test_samples: int = 64
    top_mode: int = 5
    decay: float = 2.0
    transfer_samples: int = 32
    transfer_points: int = 32
    transfer_top_mode: int | None = None
    transfer_decay: float | None = None
    refinement: int = 0
    fresh_test: bool = False

    def network(self, seed: int) -> Any:
        return self.fno((1, 1), 2, "nodes", seed, zero_boundary=self.zero_boundary)

    def example(self) -> tuple[Any, tuple[int, ...]]:
        return self.network(0), (self.batch_size, 1, self.points, self.points)

    def expansions(self, seed: int, **law: Any) -> list[np.ndarray]:
        """Training, validation and test expansions, in that order from one stream."""
        sizes = self.split_sizes()
        sizes += sizes[-1:] * self.fresh_test  # The fresh test set is the next one in the stream.
        law = {"top_mode": self.top_mode, "decay": self.decay} | {
            k: v for k, v in law.items() if v is not None
        }
        parts = split(sizes, smooth_expansions(seed, sum(sizes), **law))
        return [parts[0], parts[1], parts[-1]]

    def train(self, seed: int, checkpoint: Checkpoint | None = None) -> tuple[FitResult, list[Pair]]:
        network = self.network(seed)
        # One call, because each new number of samples would compile the solver again.
        data = split(self.split_sizes(), *solved(np.concatenate(self.expansions(seed)), self.points))
        options = {"seed": seed, "checkpoint": checkpoint, "score_training": True}
        return self.learn_fields(network, data[0], data[1], **options), data

    def run(self, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        check_counts(transfer_samples=self.transfer_samples)
        # A transfer grid that is too coarse for the modes is an error now, not after training.
        jax.eval_shape(lambda: self.network(seed)(jnp.zeros((1, self.transfer_points, self.transfer_points))))
        moved = self.expansions(seed, top_mode=self.transfer_top_mode, decay=self.transfer_decay)[2]
        moved = moved[: self.transfer_samples]
        unscored = self.updated({name: getattr(Darcy, name) for name in SCORING})
        with ThreadPoolExecutor(1) as spare_core:  # Training a model this small leaves one idle.
            solving = spare_core.submit(solved, moved, self.transfer_points)
            result, (training, validation, test) = (
                self.train(seed, checkpoint) if checkpoint else _remembered(unscored, seed)
            )
        transfer = solving.result()
        if self.fresh_test:
            test = solved(self.expansions(seed)[2], self.points)
        on_validation, on_test, on_transfer = (
            predict(result.model, pair[0]) for pair in (validation, test, transfer)
        )
        metrics = (
            costs(result)
            | {"validation_mean": float(relative_errors(on_validation, validation[1], "nodes").mean())}
            | prefixed(
                "test", error_summary(on_test, test[1], "nodes") | _edge_and_interior(on_test, test[1])
            )
            | prefixed("transfer", error_summary(on_transfer, transfer[1], "nodes"))
        )
        if self.refinement:
            metrics |= self._discretisation(moved, transfer[1])

        def draw(folder: Path) -> None:
            from neurop.report import figures

            figures.samples(folder / "samples.png", *training)
            figures.field_errors(folder, *test, on_test, relative_errors(on_test, test[1], "nodes"))
            errors = relative_errors(on_transfer, transfer[1], "nodes")
            figures.cases(folder / "transfer.png", *transfer, on_transfer, errors, percentiles=(50,))

        return Outcome(metrics, {"": result}, draw)

    def _discretisation(self, expansions: np.ndarray, solution: np.ndarray) -> dict[str, float]:
        """The transfer grid's own error against a finer grid, and how far the training grid's solution is
        from it: the error of a model that had learned its training targets perfectly."""
        from scipy.ndimage import zoom

        def finer(points: int) -> np.ndarray:
            step = self.refinement
            return solved(expansions, (points - 1) * step + 1)[1][..., ::step, ::step]

        truth, ratio = finer(self.transfer_points), self.transfer_points / self.points
        # Only the small discretisation error is interpolated, so that interpolation adds next to nothing.
        coarse = truth + zoom(
            solved(expansions, self.points)[1] - finer(self.points), (1, 1, ratio, ratio), mode="nearest"
        )
        return {
            "transfer_discretisation": float(relative_errors(solution, truth, "nodes").mean()),
            "transfer_gap": float(relative_errors(coarse, solution, "nodes").mean()),
        }


@functools.lru_cache(maxsize=16)
def _remembered(recipe: Darcy, seed: int) -> tuple[FitResult, list[Pair]]:
    """A study that varies only the scoring trains once for each seed."""
    return recipe.train(seed)


def _edge_and_interior(prediction: np.ndarray, target: np.ndarray) -> dict[str, float]:
    """Root-mean-square errors there, over the solutions' overall size: on the edge the solution is zero."""
    squares = np.mean((np.float64(prediction) - target) ** 2, axis=(0, 1)) / np.mean(np.float64(target) ** 2)
    edge = np.pad(np.zeros_like(squares[1:-1, 1:-1], bool), 1, constant_values=True)
    return {
        "boundary": float(np.sqrt(squares[edge].mean())),
        "interior": float(np.sqrt(squares[~edge].mean())),
    }


REFERENCE = Darcy(
    width=12,
    modes=(5,),
    padding=None,
    zero_boundary=True,
    loss="mse",
    optimizer="adamw",
    learning_rate=2e-3,
    weight_decay=1e-5,
    schedule="constant",
    batch_size=32,
    validate_every=10,
)
RECOMMENDED = Darcy(
    width=12, modes=(5,), zero_boundary=True, log_input=True, symmetries="average", validate_every=10
)
