"""`fit` and `rollout` on models so small that the right answer can be worked out by hand."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurop.errors import NumericalError
from neurop.models import FNO, LNO
from neurop.training import RolloutLoss, batches, fit, random_symmetry, relative_error, rollout, soap, windows
from tests.oracles import normal

KEY = jax.random.key(0)
SGD = optax.sgd(0.1)


class Gain(eqx.Module):
    gain: jax.Array
    independent_samples = True

    def __call__(self, field):
        return self.gain * field


def gain(value):
    return Gain(jnp.float32(value))


@pytest.mark.parametrize(
    ("points", "slab_points"),
    [(3, 2**19), (3, 20), (9000, 2**19), (6000, 2**19)],
    ids=["plain", "slabs", "chunks", "pairs"],
)
def test_every_sample_counts_once_also_in_the_last_smaller_batch(points, slab_points, monkeypatch):
    monkeypatch.setattr(batches, "SLAB_POINTS", slab_points)
    inputs, targets = normal(11, 1, points), normal(11, 1, points, seed=1)
    result = fit(gain(1), (inputs, targets), epochs=2, batch_size=3, optimizer=SGD, shuffle=False)
    expected, losses = 1.0, np.zeros(2)
    for epoch in range(2):
        for x, y in zip(np.split(inputs, [3, 6, 9]), np.split(targets, [3, 6, 9]), strict=True):
            losses[epoch] += np.mean((expected * x - y) ** 2) * len(x) / 11
            expected -= 0.1 * np.mean(2 * (expected * x - y) * x)
    assert result.model.gain == pytest.approx(expected, rel=1e-5)
    assert result.history["loss"] == pytest.approx(losses, rel=1e-5)


def test_each_epoch_and_seed_has_its_own_order_and_keeps_pairs_together():
    inputs, seen = np.arange(16, dtype=np.float32).reshape(16, 1, 1) / 16, []

    def record(inputs, targets, draws):
        assert (targets == 2 * inputs).all()
        seen.append(tuple(16 * inputs.ravel()))
        return inputs, targets

    for seed in (0, 1, 0):
        fit(gain(1), (inputs, 2 * inputs), epochs=2, batch_size=4, optimizer=SGD, augment=record, seed=seed)
    assert all(sorted(order) == list(range(16)) for order in seen)
    assert len(set(seen[:4])) == 4
    assert seen[4:] == seen[:2]


@pytest.mark.parametrize(("keep", "epoch"), [("best", 3), ("last", 8)])
def test_the_model_that_is_best_on_validation_is_kept(keep, epoch):
    ones = np.ones((1, 1, 2), np.float32)
    result = fit(
        gain(1), (ones, 0 * ones), (ones, 0.5 * ones), epochs=8, optimizer=SGD, keep=keep, score_training=True
    )
    gains = 0.8 ** np.arange(1, 9)
    assert result.history["validation"] == pytest.approx((gains - 0.5) ** 2, rel=1e-4)
    assert result.history["training"] == pytest.approx(gains**2, rel=1e-4)
    assert (result.best_epoch, result.model.gain) == (epoch, pytest.approx(0.8**epoch))


def test_a_non_finite_loss_stops_training():
    ones = np.ones((1, 1, 2), np.float32)
    with pytest.raises(NumericalError, match="became inf in epoch 2"):
        fit(gain(1), (ones, 0 * ones), epochs=100, optimizer=optax.sgd(1e30))


def test_relative_loss_has_its_formula_and_a_finite_gradient_at_zero():
    ones = np.ones((2, 1, 4), np.float32)
    assert relative_error(gain(3), ones, 2 * ones) == pytest.approx([1 / np.sqrt(4.01)] * 2)
    assert np.isfinite(jax.grad(lambda model: relative_error(model, ones, 0 * ones).sum())(gain(0)).gain)


def test_soap_solves_an_ill_conditioned_problem_that_adam_does_not():
    left, right = (
        np.linalg.qr(normal(6, 6, seed=seed))[0] * np.float32(np.logspace(0, -1.5, 6)) for seed in (1, 2)
    )

    def loss(weight, inputs, targets):
        return jnp.sum((left.T @ (weight - normal(6, 6)) @ right) ** 2)[None]

    data, rate = (np.zeros((1500, 1)), np.zeros((1500, 1))), optax.cosine_decay_schedule(0.1, 1500)
    distances = [
        np.abs(
            fit(jnp.zeros((6, 6)), data, epochs=1, batch_size=1, optimizer=optimizer, loss=loss).model
            - normal(6, 6)
        ).max()
        for optimizer in (soap(rate), optax.adam(rate))
    ]
    assert distances[0] < 1e-3 < 0.3 < distances[1]


@given(decay=st.sampled_from([0.03, 0.5]), seed=st.integers(0, 1000))
def test_soap_decays_weights_apart_from_the_gradient(decay, seed):
    weight, gradient = normal(2, 3, 4, seed=seed)
    with_decay, without = (soap_update(each, weight, gradient) for each in (decay, 0.0))
    np.testing.assert_allclose(with_decay - without, -0.1 * decay * weight, atol=1e-7)


@jax.jit(static_argnums=0)
def soap_update(decay, weight, gradient):
    optimizer = soap(0.1, weight_decay=decay)
    return optimizer.update(gradient, optimizer.init(weight), weight)[0]


def test_augmentation_moves_input_and_target_alike():
    inputs = np.repeat(normal(1, 1, 4, 4), 8, axis=0)
    moved, targets = random_symmetry(inputs, 2 * inputs, np.arange(8))
    assert (targets == 2 * moved).all()
    expected = {
        np.rot90(field, turns).tobytes() for field in (inputs[0, 0], inputs[0, 0].T) for turns in range(4)
    }
    assert {field.tobytes() for field in moved} == expected


@pytest.mark.parametrize(
    ("model", "grid"),
    [(LNO(9, 4, 2, key=KEY), (9,)), (FNO(1, 1, (2, 2), width=2, depth=1, key=KEY), (5, 6))],
    ids=["lno", "fno"],
)
@given(seed=st.integers(0, 1000), size=st.sampled_from([0.1, 1.0, 30.0]))
def test_boundary_values_are_exact_at_every_step(model, grid, seed, size):
    model = jax.tree.map(lambda leaf: size * normal(*leaf.shape, seed=seed), model)
    initial = normal(2, 1, *grid, seed=seed).clip(-4, 4)
    states = np.asarray(rollout(model, initial, 7, clip=4.0, hold_boundary=True))
    for axis in range(3, states.ndim):
        assert (np.take(states, [0, -1], axis) == np.take(initial[:, None], [0, -1], axis)).all()
    assert np.nanmax(np.abs(states)) <= 4  # Large negative poles overflow, and clipping must not hide that.
    assert (states[:, 1] != initial).any()


@pytest.mark.parametrize("steps", [0, 3, 9])
def test_rollout_feeds_each_prediction_back(steps):
    initial = normal(2, 3, 4)
    expected = initial[:, None] * 0.5 ** np.arange(steps + 1).reshape(1, -1, 1, 1)
    np.testing.assert_array_equal(rollout(gain(0.5), initial, steps), expected)


@pytest.mark.parametrize("steps", [3, 9])
@pytest.mark.parametrize("cut", [False, True])
def test_rollout_loss_and_its_gradient_through_the_state_or_cut(steps, cut):
    loss, k = RolloutLoss(cut_gradient=cut) if cut else RolloutLoss(), np.arange(1, steps + 1)
    targets = np.full((1, steps, 1, 2), 0.25, np.float32)
    value, gradient = jax.value_and_grad(lambda model: loss(model, jnp.ones((1, 1, 2)), targets)[0])(
        gain(0.9)
    )
    assert value == pytest.approx(np.mean((0.9**k - 0.25) ** 2), rel=1e-5)
    assert gradient.gain == pytest.approx(
        np.mean(2 * (0.9**k - 0.25) * (1 if cut else k) * 0.9 ** (k - 1)), rel=1e-5
    )


def test_a_long_rollout_stores_only_its_states_for_the_gradient():
    model, initial = jax.eval_shape(lambda: FNO(1, 1, (4,), width=16, depth=2, key=KEY)), normal(4, 1, 64)
    gradient = jax.jit(jax.grad(lambda model, targets: RolloutLoss()(model, initial, targets).sum()))
    targets = jax.ShapeDtypeStruct((4, 1000, 1, 64), np.float32)
    assert (
        gradient.lower(model, targets).compile().memory_analysis().temp_size_in_bytes
        < 5 * 1000 * initial.nbytes
    )


def test_windows_pair_each_state_with_those_that_follow():
    trajectories = (10 * np.arange(2)[:, None] + np.arange(6)).reshape(2, 6, 1, 1)
    initial, following = windows(trajectories, 2, stride=3)
    assert initial[np.arange(len(initial))].ravel().tolist() == [0, 3, 10, 13]
    assert following[np.array([3, 0])].squeeze().tolist() == [[14, 15], [1, 2]]
