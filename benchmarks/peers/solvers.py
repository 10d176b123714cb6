"""The same Darcy problems for `solve_darcy`, SuperLU, banded Cholesky and PyAMG.

Every contender starts from the coefficients in numpy and ends with the solutions in numpy.
"""

import functools

import numpy as np
import pyamg
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from benchmarks.peers.comparison import Comparison
from neurop import pde

# Nodes a side, and samples in a batch: enough to time, and few enough for the slowest peer.
BATCHES = {16: 1024, 32: 256, 85: 32, 211: 4, 421: 2}


def stencils(coefficients):
    """Each matrix's diagonal, and its entries for the next column and the next row, for the whole batch."""
    count, ny, nx = coefficients.shape
    resistance = 1 / coefficients
    rows = 2 * (ny - 1) ** 2 / (resistance[:, 1:, 1:-1] + resistance[:, :-1, 1:-1])
    columns = 2 * (nx - 1) ** 2 / (resistance[:, 1:-1, 1:] + resistance[:, 1:-1, :-1])
    bands = np.zeros((count, 3, ny - 2, nx - 2))
    bands[:, 0] = rows[:, 1:] + rows[:, :-1] + columns[:, :, 1:] + columns[:, :, :-1]
    bands[:, 1, :, :-1] = -columns[:, :, 1:-1]
    bands[:, 2, :-1] = -rows[:, 1:-1]
    return bands.reshape(count, 3, -1)


def sparse_matrix(bands, width):
    diagonal, column, row = bands
    diagonals = [diagonal, column[:-1], column[:-1], row[:-width], row[:-width]]
    return scipy.sparse.diags_array(diagonals, offsets=[0, 1, -1, width, -width], format="csr")


def banded_cholesky(bands, width, forcing):
    packed = np.zeros((width + 1, len(forcing)), order="F")
    packed[0], packed[1], packed[width] = bands
    # LAPACK itself: on small grids the argument checks of `solveh_banded` would count.
    return scipy.linalg.lapack.dpbsv(packed, forcing, lower=1, overwrite_ab=1)[1]


def superlu(bands, width, forcing):
    factors = scipy.sparse.linalg.splu(
        sparse_matrix(bands, width).T,  # The same matrix, stored by columns.
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    return factors.solve(forcing)


def algebraic_multigrid(bands, width, forcing):
    hierarchy = pyamg.ruge_stuben_solver(sparse_matrix(bands, width), max_coarse=100, coarse_solver="splu")
    return hierarchy.solve(forcing, tol=1e-6, accel="cg", maxiter=500)


def solve_each(solve, coefficients):
    _, ny, nx = coefficients.shape
    solutions, forcing = np.zeros_like(coefficients), np.ones((ny - 2) * (nx - 2))
    for solution, bands in zip(solutions, stencils(coefficients), strict=True):
        solution[1:-1, 1:-1] = solve(bands, nx - 2, forcing).reshape(ny - 2, nx - 2)
    return solutions


def comparison(work, coefficients, target, preconditioner_calls=None):
    count, side, _ = coefficients.shape
    peers = {"SuperLU": superlu, "banded Cholesky": banded_cholesky, "PyAMG": algebraic_multigrid}
    contenders = {name: functools.partial(solve_each, solve, coefficients) for name, solve in peers.items()}
    contenders["neurop"] = lambda: np.asarray(pde.solve_darcy(coefficients))
    # Each call of the preconditioner is four products of square matrices.
    flops = preconditioner_calls and count * preconditioner_calls * 8.0 * (side - 2) ** 3
    return Comparison(work, f"{count} x {side} x {side}", target, contenders, flops)


def comparisons():
    """One record for each row of the table. The numbers of preconditioner calls are typical ones."""
    for side, count in BATCHES.items():
        smooth = pde.smooth_coefficient(pde.smooth_expansions(0, count), (side, side))
        yield comparison("Darcy solve, smooth", smooth, 3.0, preconditioner_calls=9)
    for side, count in BATCHES.items():
        two_valued = pde.two_valued_coefficient(pde.two_valued_expansions(0, count), (side, side))
        yield comparison("Darcy solve, two-valued", two_valued, 3.0, preconditioner_calls=17)
    for side in (85, 421):
        expansions = pde.two_valued_expansions(0, BATCHES[side])
        extreme = pde.two_valued_coefficient(expansions, (side, side), high=1e4, low=1.0)
        yield comparison("Darcy solve, contrast 1e4", extreme, 1.0)
