"""The checks and strategies that we offer to users, on our own models and solvers."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurop import pde
from neurop.models import FNO, PoleResidueConv, SpectralConv, Symmetrised
from neurop.testing import checks, strategies
from neurop.testing.strategies import Grid

KEY = jax.random.key(0)
PERIODIC, NODES = Grid((8, 9)), Grid((6, 6), "nodes")
SPECTRAL = SpectralConv(2, 3, (3, 3), key=KEY)
SHIFTING = FNO(2, 1, (3, 3), width=3, depth=1, key=KEY, coordinates=False)
BOUNDED = Symmetrised(FNO(1, 1, (2, 2), width=3, depth=1, key=KEY, grid="nodes", zero_boundary=True), 2)


@pytest.mark.parametrize(
    ("layer", "grid"),
    [(SPECTRAL, PERIODIC), (PoleResidueConv(2, 1, 2, key=KEY), Grid((9,), "nodes"))],
    ids=["spectral", "pole-residue"],
)
@given(data=st.data())
def test_convolutions_are_linear(layer, grid, data):
    checks.assert_linear(layer, *(data.draw(strategies.fields(grid, channels=2)) for _ in range(2)))


@given(strategies.band_limited(3, channels=2))
def test_the_fourier_layer_gives_the_same_function_on_a_finer_grid(function):
    checks.assert_resolution_invariant(SPECTRAL, function, PERIODIC)


@given(strategies.fields(PERIODIC, channels=2), st.integers(1, 7), st.integers(1, 8))
def test_an_fno_without_coordinates_commutes_with_shifts(field, down, right):
    checks.assert_equivariant(SHIFTING, field, lambda each: np.roll(each, (down, right), (-2, -1)))


@pytest.mark.parametrize("operator", [BOUNDED, pde.solve_darcy], ids=["model", "solver"])
@given(coefficient=strategies.coefficients(NODES, batch=(1,)))
def test_a_darcy_model_has_the_solvers_boundary_and_symmetry(operator, coefficient):
    checks.assert_boundary_values(operator, coefficient, dimensions=2)
    checks.assert_equivariant(operator, coefficient, lambda each: np.rot90(each, axes=(-2, -1)))
