import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurop.errors import InputError
from neurop.grid import mesh
from neurop.testing import checks, strategies
from neurop.testing.strategies import BandLimited, Grid

GRID = Grid((6, 9))
U, V = np.random.default_rng(0).normal(size=(2, 1, *GRID.shape))


def shift(field):
    return np.roll(field, 1, -1)


@given(st.data(), strategies.grids(min_points=3, max_points=7))
def test_strategies_keep_their_promises(data, grid):
    assert 3 <= min(grid.shape) <= max(grid.shape) <= 7
    field = data.draw(strategies.fields(grid, channels=2, batch=(3,)))
    assert (field.shape, field.dtype) == ((3, 2, *grid.shape), np.float32)
    assert field.std() > 0
    coefficient = data.draw(strategies.coefficients(grid, max_contrast=50, batch=(3,)))
    assert coefficient.shape == (3, *grid.shape)
    assert 1 == coefficient.min() < coefficient.max() <= 50


@given(strategies.band_limited(3))
def test_band_limited_fills_its_band_and_no_more(function):
    spectrum = np.abs(np.fft.rfft(function(Grid((32,)))[0]))
    assert spectrum[3:].max() < 1e-4 < spectrum[2]


@pytest.mark.parametrize("kind", strategies.KINDS)
def test_resolution_invariance(kind):
    function, grid = BandLimited(0, modes=3), Grid(GRID.shape, kind)
    checks.assert_resolution_invariant(np.tanh, function, grid)
    with pytest.raises(AssertionError, match=r"differs between \(6, 9\)"):
        checks.assert_resolution_invariant(shift, function, grid)


@pytest.mark.parametrize("wrong", [np.abs, np.tanh, lambda u: u + 0.01, lambda u: 1e-9 * u**2])
def test_linearity(wrong):
    checks.assert_linear(shift, U, V)
    checks.assert_linear(lambda u: 0.1 * u, U, 2 * U)  # The combination cancels to zero.
    with pytest.raises(AssertionError, match="not linear"):
        checks.assert_linear(wrong, U, V)


def test_equivariance():
    checks.assert_equivariant(np.tanh, U, shift)
    checks.assert_equivariant(np.square, U, np.negative, lambda output: output)
    with pytest.raises(AssertionError, match="not equivariant"):
        checks.assert_equivariant(lambda u: u * mesh(*GRID)[1], U, shift)
    with pytest.raises(AssertionError, match="shape"):
        checks.assert_equivariant(lambda u: u[..., :1, :], U, lambda u: u.swapaxes(-1, -2))


@pytest.mark.parametrize("point", [(0, 3), (-1, 3), (2, 0), (2, -1)])
def test_boundary_values_on_every_face(point):
    mask = np.pad(np.ones((4, 7)), 1)
    checks.assert_boundary_values(lambda u: u * mask + 2, U, dimensions=2, value=2)
    mask[point] = 1e-20
    with pytest.raises(AssertionError, match="boundary"):
        checks.assert_boundary_values(lambda u: u * mask, U, dimensions=2)


def test_nan_never_passes():
    with pytest.raises(AssertionError, match="not finite"):
        checks.assert_equivariant(lambda u: u * np.nan, U, shift)


@pytest.mark.parametrize(
    "bad",
    [
        lambda: strategies.grids(0),
        lambda: strategies.grids(kinds="hexagonal"),
        lambda: strategies.band_limited(0),
        lambda: strategies.coefficients(GRID, max_contrast=0.5),
        lambda: checks.assert_boundary_values(np.sin, U, dimensions=0),
    ],
)
def test_bad_arguments(bad):
    with pytest.raises(InputError):
        bad()
