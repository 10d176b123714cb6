"""The two-valued Darcy benchmark of Li et al. 2021 (arXiv 2010.08895), on data generated here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurop.cases.learning import FieldRecipe, Pair
from neurop.cases.recipe import Outcome, costs, prefixed, split
from neurop.errors import InputError
from neurop.files import atomic_write, cache_folder
from neurop.io import read_fields
from neurop.metrics import error_summary, relative_errors
from neurop.models.base import check_counts
from neurop.pde import solve_darcy, two_valued_coefficient, two_valued_expansions
from neurop.training import Checkpoint, predict

SLICE = 20
# Part of the cached file's name: raise it when the law or the equation changes.
DATA_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class DarcyPaper(FieldRecipe):
    solver_points: int = 421
    stride: int = 5
    training_samples: int = 1000
    validation_samples: int = 100
    test_samples: int = 200

    def network(self, seed: int) -> Any:
        return self.fno((1, 1), 2, "nodes", seed, zero_boundary=self.zero_boundary)

    def example(self) -> tuple[Any, tuple[int, ...]]:
        points = (self.solver_points - 1) // self.stride + 1
        return self.network(0), (self.batch_size, 1, points, points)

    def data(self, seed: int) -> list[Pair]:
        """Training, validation and test fields. Solving them takes minutes, so they are cached."""
        sizes = self.split_sizes()
        check_counts(stride=self.stride)
        if (self.solver_points - 1) % self.stride:
            raise InputError(f"a stride of {self.stride} misses the last of {self.solver_points} nodes")
        total, points = sum(sizes), self.solver_points
        path = cache_folder() / f"darcy-paper-{DATA_VERSION}-{seed}-{total}-{points}-{self.stride}.npz"
        if not path.exists():
            expansions, pieces = two_valued_expansions(seed, total), []
            for start in range(0, total, SLICE):
                coefficient = two_valued_coefficient(expansions[start : start + SLICE], (points, points))
                pair = np.array([coefficient, solve_darcy(coefficient)], np.float32)
                pieces.append(pair[..., :: self.stride, :: self.stride].copy())
            coefficients, solutions = np.concatenate(pieces, axis=1)
            with atomic_write(path) as file:
                np.savez(file, coefficient=coefficients, solution=solutions)
        fields = read_fields(path, "coefficient", "solution")
        return split(sizes, fields.inputs, fields.targets)

    def run(self, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        network = self.network(seed)
        training, validation, test = self.data(seed)
        result = self.learn_fields(network, training, validation, seed=seed, checkpoint=checkpoint)
        # The paper's norm weights all nodes alike, which is what the metrics do by default.
        on_validation, on_test = predict(result.model, validation[0]), predict(result.model, test[0])
        metrics = costs(result) | {
            "validation_mean": float(relative_errors(on_validation, validation[1]).mean())
        }

        def draw(folder: Path) -> None:
            from neurop.report import figures

            figures.samples(folder / "samples.png", *training)
            figures.field_errors(folder, *test, on_test, relative_errors(on_test, test[1]))

        return Outcome(metrics | prefixed("test", error_summary(on_test, test[1])), {"": result}, draw)


RECOMMENDED = DarcyPaper(
    width=24,
    depth=6,
    head_width=48,
    padding=0.125,
    zero_boundary=True,
    symmetries="average",
    learning_rate=0.015,
    weight_decay=0.02,
    epochs=120,
    validate_every=10,
)
ORIGINAL = DarcyPaper(
    head_width=128,
    padding=None,
    optimizer="adamw",
    learning_rate=1e-3,
    schedule="halving",
    batch_size=20,
    epochs=RECOMMENDED.epochs,
    validate_every=10,
)
