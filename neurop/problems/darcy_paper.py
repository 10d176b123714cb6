"""The two-valued Darcy benchmark of Li et al. 2021 (arXiv 2010.08895), on data generated here."""

from dataclasses import dataclass

import numpy as np

from neurop.errors import InputError
from neurop.files import atomic_write, cache_folder
from neurop.io.arrays import open_arrays
from neurop.io.stored import check_size
from neurop.metrics import error_summary
from neurop.pde import solve_darcy, two_valued_coefficient, two_valued_expansions
from neurop.problems.darcy import Side
from neurop.problems.problem import Drawn, relative
from neurop.settings import Count
from neurop.spec import Data, Spec

SLICE = 20
# Part of the cached file's name: raise it when the law or the equation changes.
DATA_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class DarcyPaper(Drawn):
    published = 0.0108, "the FNO of Li et al., on other draws of a similar law"

    solver_points: Side = 421
    stride: Count = 5
    training_samples: Count = 1000
    validation_samples: Count = 100
    test_samples: Count = 200
    zero_boundary: bool = True

    @property
    def spec(self) -> Spec:
        points = (self.solver_points - 1) // self.stride + 1
        return Spec(shape=(points, points), grid="nodes", zero_boundary=self.zero_boundary)

    def check(self) -> None:
        if (self.solver_points - 1) % self.stride:
            raise InputError(f"a stride of {self.stride} misses the last of {self.solver_points} nodes")
        check_size("the data", 16 * self.samples * self.spec.shape[0] ** 2)

    def generate(self, seed: int) -> Data:
        """Solving takes minutes, so the fields are cached."""
        total, points = self.samples, self.solver_points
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
        with open_arrays(path) as stored:
            return Data(
                *self.split(*(np.asarray(stored[key])[:, None] for key in ("coefficient", "solution")))
            )

    def errors(self, prediction: np.ndarray, target: np.ndarray) -> dict[str, float]:
        """The paper's norm weights all nodes alike."""
        return super().errors(prediction, target) | relative(error_summary(prediction, target))
