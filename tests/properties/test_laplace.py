import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from neurop import chunks
from neurop.models import LNO, LaplaceLayer, PoleResidueConv, PoleResidueLNO, count_parameters
from tests.oracles import distance, normal

KEY = jax.random.key(0)
LAPLACE = LaplaceLayer(7, 5, 3, key=KEY, activation=jnp.tanh)
POLE_RESIDUE = PoleResidueConv(2, 3, 2, key=KEY, duration=4.0)


def laplace_layer(layer, poles, field):
    encode, decode = (np.exp(-np.outer(poles, np.linspace(0, 1, n))) for n in (7, 5))
    residues, bypass, bias = (np.float64(each) for each in (layer.residues, layer.bypass, layer.bias))
    return np.tanh(decode.T @ (residues * (encode @ field)) + bypass @ field + bias)


@given(st.integers(0, 1000))
def test_laplace_layer_and_its_pole_gradient_match_float64(seed):
    layer = jax.tree.map(lambda leaf: 0.3 * normal(*leaf.shape, seed=seed + leaf.size), LAPLACE)
    field, weights, poles = normal(7, seed=seed), normal(5, seed=seed + 1), np.float64(layer.poles)
    assert distance(layer(field), laplace_layer(layer, poles, field)) < 1e-5
    with jax.enable_x64():  # Where tanh saturates, float32 has too few digits left for its slope.
        precise = jax.tree.map(np.float64, layer)
        gradient = jax.grad(lambda layer: layer(np.float64(field)) @ weights)(precise).poles
    changes = [
        laplace_layer(layer, poles + step, field) - laplace_layer(layer, poles - step, field)
        for step in 1e-6 * np.eye(3)
    ]
    assert distance(gradient, np.array(changes) @ weights / 2e-6) < 1e-4


def test_shared_initialiser_gives_the_fortran_weights():
    model = LNO.shared(48, 32, 16)
    assert count_parameters(model) == 3216
    np.testing.assert_allclose(model.layers[0].residues[:2], [9.70560312e-3, -3.52336355e-2], rtol=1e-7)
    np.testing.assert_allclose(model.layers[0].bypass[:2, 0], [3.46544990e-3, -9.14008636e-3], rtol=1e-7)
    np.testing.assert_allclose(model.layers[1].poles, np.pi * np.arange(1, 17), rtol=1e-6)


def simulate(poles, residues, field, duration):
    """scipy's response of the real state-space system that has a 2 x 2 block for each pole."""
    inputs, outputs, _ = poles.shape
    a, b, c = (
        np.zeros((2 * poles.size, 2 * poles.size)),
        np.zeros((2 * poles.size, inputs)),
        np.zeros((outputs, 2 * poles.size)),
    )
    for row, index in zip(range(0, len(a), 2), np.ndindex(poles.shape), strict=True):
        pole, residue = poles[index], residues[index]
        a[row : row + 2, row : row + 2] = [[pole.real, -pole.imag], [pole.imag, pole.real]]
        b[row, index[0]], c[index[1], row : row + 2] = 1, [residue.real, -residue.imag]
    times = np.linspace(0, duration, field.shape[-1])
    return scipy.signal.lsim((a, b, c, np.zeros((outputs, inputs))), np.float64(field).T, times)[1].T


@pytest.mark.parametrize("points", [2, 9, 100, 2049])
def test_pole_residue_layer_matches_a_linear_system(points):
    field = normal(2, points) + 1
    expected = simulate(np.complex128(POLE_RESIDUE.poles), np.complex128(POLE_RESIDUE.residues), field, 4.0)
    assert distance(POLE_RESIDUE(field), expected) < 1e-5


def test_pole_residue_gradients_match_finite_differences():
    field, weights = normal(2, 20), normal(3, 20, seed=1)
    gradient = jax.grad(lambda layer: jnp.vdot(layer(field), weights))(POLE_RESIDUE)
    damping, frequency = np.float64(POLE_RESIDUE.log_damping), np.float64(POLE_RESIDUE.frequency)

    def value(damping, frequency):
        poles = (-np.logaddexp(0, damping) + 1j * frequency) * 2 * np.pi / 4.0
        return np.vdot(simulate(poles, np.complex128(POLE_RESIDUE.residues), field, 4.0), weights)

    step = 1e-5 * np.float64(normal(*damping.shape, seed=2))
    by_damping = value(damping + step, frequency) - value(damping - step, frequency)
    by_frequency = value(damping, frequency + step) - value(damping, frequency - step)
    assert np.vdot(np.float64(gradient.log_damping), 2 * step) == pytest.approx(by_damping, rel=1e-3)
    assert np.vdot(np.float64(gradient.frequency), 2 * step) == pytest.approx(by_frequency, rel=1e-3)


@pytest.mark.parametrize(
    "model", [POLE_RESIDUE, PoleResidueLNO(2, 3, 2, width=2, depth=2, key=KEY)], ids=["layer", "model"]
)
@given(moment=st.integers(1, 38), seed=st.integers(0, 1000))
def test_the_future_does_not_change_the_past(model, moment, seed):
    field = normal(2, 40, seed=seed)
    changed = field + np.float32(np.arange(40) >= moment)
    before, after = np.asarray(model(field)), np.asarray(model(changed))
    np.testing.assert_allclose(after[:, :moment], before[:, :moment], atol=1e-5 * np.abs(after).max())
    assert distance(after, before) > 1e-4


@given(st.floats(-100, 100), st.floats(-100, 100))
def test_poles_are_stable_for_any_weights_and_100_times_the_horizon(damping, frequency):
    values = (np.full((2, 3, 2), value, np.float32) for value in (damping, frequency))
    layer = eqx.tree_at(lambda layer: (layer.log_damping, layer.frequency), POLE_RESIDUE, tuple(values))
    assert (np.real(layer.poles) <= 0).all()
    # Even an undamped pole at most integrates its input.
    bound = 400 * np.abs(layer.residues).sum(axis=(0, 2)).max()
    assert np.abs(layer(np.ones((2, 4000), np.float32), 400.0)).max() <= bound


def test_a_pole_residue_model_gives_each_sample_of_a_chunked_batch_its_own_output():
    model, field = PoleResidueLNO(1, 1, 2, width=3, depth=1, key=KEY), normal(11, 1, 5000)
    assert chunks.plan(model, 11, (5000,)) == (6, 1)  # Its kernels are built twice, not for every 3 samples.
    assert chunks.plan(model, 11, (65536,)) == (1, 1)  # There memory counts for more.
    assert distance(model(field), np.stack([model(sample) for sample in field])) < 1e-5
