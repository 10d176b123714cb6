"""What must hold for any coefficient. Shapes are few, since each one compiles a program."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurop.grid import mesh
from neurop.pde import solve_darcy, standard_normal

SHAPE = (7, 10)
seeds = st.integers(0, 2**32)


@st.composite
def coefficients(draw):
    """Rough fields, at contrasts on both sides of the switch from iterations to a direct solve."""
    contrast = draw(st.sampled_from([4.0, 1e4, 90.0]))
    return contrast ** np.random.default_rng(draw(seeds)).random(SHAPE)


def dense_matrix(a):
    ny, nx = a.shape
    matrix = np.zeros((ny, nx, ny, nx))
    for i, j in np.ndindex(ny - 2, nx - 2):
        node = (i + 1, j + 1)
        for other, cells in [((i, j + 1), ny), ((i + 2, j + 1), ny), ((i + 1, j), nx), ((i + 1, j + 2), nx)]:
            face = 2 * a[node] * a[other] / (a[node] + a[other]) * (cells - 1) ** 2
            matrix[node + node] += face
            matrix[node + other] -= face
    return matrix[1:-1, 1:-1, 1:-1, 1:-1].reshape((ny - 2) * (nx - 2), -1)


def assert_close(actual, expected, tolerance=2e-6):
    assert np.abs(np.asarray(actual) - expected).max() <= tolerance * np.abs(expected).max()


@given(coefficients(), seeds)
def test_matches_a_dense_solve(a, seed):
    f = standard_normal(seed, SHAPE)
    expected = np.linalg.solve(dense_matrix(a), f[1:-1, 1:-1].ravel()).reshape(5, 8)
    assert_close(solve_darcy(a, f), np.pad(expected, 1), 1e-6)


@given(coefficients())
def test_operator_is_symmetric_positive_definite(a):
    sources = np.pad(np.eye(40).reshape(40, 5, 8), ((0, 0), (1, 1), (1, 1)))
    with jax.enable_x64():
        inverse = np.asarray(solve_darcy(np.broadcast_to(a, sources.shape), sources))[:, 1:-1, 1:-1]
    inverse = inverse.reshape(40, 40)
    assert_close(inverse, inverse.T, 1e-10)
    assert np.linalg.eigvalsh(inverse).min() > 0


@given(coefficients())
def test_follows_the_eight_symmetries_of_the_square(a):
    u = np.asarray(solve_darcy(a))
    for turns in range(4):
        assert_close(solve_darcy(np.rot90(a, turns)), np.rot90(u, turns))
        assert_close(solve_darcy(np.rot90(a.T, turns)), np.rot90(u.T, turns))


@given(coefficients())
def test_is_positive_inside_and_zero_on_the_boundary(a):
    u = np.asarray(solve_darcy(a))
    np.testing.assert_array_equal(np.sign(u), np.pad(np.ones((5, 8)), 1))


@given(coefficients(), st.floats(-15, 15))
def test_scales_inversely_with_the_coefficient(a, exponent):
    assert_close(solve_darcy(a * 10**exponent), np.asarray(solve_darcy(a), float) / 10**exponent)


@given(st.floats(-2, 2), st.floats(-2, 2))
def test_converges_at_second_order(p, q):
    def error(shape):
        y, x = mesh(shape, "nodes")
        a, u = np.exp(p * y + q * x), np.sin(np.pi * y) * np.sin(2 * np.pi * x)
        u_y = np.pi * np.cos(np.pi * y) * np.sin(2 * np.pi * x)
        u_x = 2 * np.pi * np.sin(np.pi * y) * np.cos(2 * np.pi * x)
        return np.abs(solve_darcy(a, a * (5 * np.pi**2 * u - p * u_y - q * u_x)) - u).max()

    assert np.log2(error((17, 25)) / error((33, 49))) == pytest.approx(2, abs=0.05)
