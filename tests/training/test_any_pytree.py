"""`fit`, `predict` and `rollout` on models and losses that are not ours."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from neurop import cases, chunks, compiling, io, pde
from neurop.errors import InputError
from neurop.models import FNO, LNO, PoleResidueConv, Scaled, SpectralConv, Symmetrised, count_parameters
from neurop.training import (
    RolloutLoss,
    batches,
    fit,
    mean_squared_error,
    predict,
    predicting,
    predictor,
    relative_error,
    rollout,
    soap,
    windows,
)
from tests.oracles import distance, normal

KEY = jax.random.key(0)
SGD = optax.sgd(0.1)
WAVES = normal(11, 1, 8)
OURS = FNO(1, 1, (3,), width=3, depth=1, key=KEY)


class Multiplier(eqx.Module):
    weight: jax.Array

    def __call__(self, field):
        return jnp.fft.irfft(self.weight[None] * jnp.fft.rfft(field))


class Gain(eqx.Module):
    gain: jax.Array

    def __call__(self, field):
        return self.gain * field


class Centred(Gain):
    """It mixes its samples, as batch normalisation does."""

    def __call__(self, field):
        return self.gain * (field - field.mean(0, keepdims=True))


@pytest.mark.parametrize("make", [optax.adam, soap])
def test_complex_weights_reach_the_exact_multiplier_and_resume(make, tmp_path):
    model, data = Multiplier(jnp.zeros((1, 5), jnp.complex64)), (WAVES, np.roll(WAVES, 1, -1))
    options = {"optimizer": make(optax.cosine_decay_schedule(0.1, 300))}
    fit(model, data, epochs=20, checkpoint=tmp_path / "state.npz", **options)
    trained = fit(model, data, epochs=300, checkpoint=tmp_path / "state.npz", **options).model
    np.testing.assert_allclose(trained.weight[0, 1:4], np.exp(-2j * np.pi * np.arange(1, 4) / 8), atol=1e-4)
    assert eqx.tree_equal(trained, fit(model, data, epochs=300, **options).model, typematch=True)
    assert count_parameters(trained) == 10


@pytest.mark.parametrize("make", [optax.adam, soap])
def test_bfloat16_weights_add_up_steps_that_are_below_their_resolution(make, tmp_path):
    options = {"optimizer": make(1e-3), "checkpoint": tmp_path / "state.npz"}
    half = fit(Gain(jnp.bfloat16(1)), (WAVES, 9 * WAVES), epochs=50, **options).model
    trained = fit(half, (WAVES, 9 * WAVES), epochs=100, **options).model
    assert trained.gain.dtype == jnp.bfloat16
    assert float(trained.gain) == pytest.approx(1.1, abs=2**-7)


def spread_loss(model, inputs, targets):
    return mean_squared_error(lambda field: model(field - field.mean(0, keepdims=True)), inputs, targets)


class Declared(Gain):
    independent_samples = True


class Convolved(Centred):
    """It takes the path without loops."""

    def __call__(self, field):
        return jax.lax.conv(super().__call__(field), jnp.ones((1, 1, 1)), (1,), "SAME")


@pytest.mark.parametrize(
    ("kind", "loss"),
    [(Centred, mean_squared_error), (Convolved, mean_squared_error), (Declared, spread_loss)],
)
def test_what_mixes_samples_gets_exactly_its_batches(kind, loss, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_POINTS", 8)
    monkeypatch.setattr(batches, "SLAB_POINTS", 48)
    options = {"batch_size": 3, "optimizer": SGD, "shuffle": False, "score_training": True}
    result = fit(kind(jnp.float32(1)), (WAVES, WAVES), (WAVES, WAVES), epochs=1, loss=loss, **options)
    gain, pairs = 1.0, [(x - x.mean(0), x) for x in np.split(WAVES, [3, 6, 9])]
    for centred, x in pairs:
        gain -= 0.1 * np.mean(2 * (gain * centred - x) * centred)
    score = sum(np.sum((gain * centred - x) ** 2) for centred, x in pairs) / WAVES.size
    assert result.model.gain == pytest.approx(gain, rel=1e-5)
    assert [*result.history["training"], *result.history["validation"]] == pytest.approx(
        [score] * 2, rel=1e-5
    )


def test_predict_splits_only_what_is_independent_or_as_it_is_told(monkeypatch):
    monkeypatch.setattr(predicting, "SLAB_POINTS", 24)
    model = Centred(jnp.float32(1))
    assert distance(predict(model, WAVES), WAVES - WAVES.mean(0)) < 1e-6
    expected = np.concatenate([x - x.mean(0) for x in np.split(WAVES, [4, 8])])
    assert distance(predict(model, WAVES, batch_size=4), expected) < 1e-6
    assert distance(predict(OURS, WAVES), np.asarray(OURS(WAVES))) < 1e-5


def test_a_predictor_traces_a_users_model_once_for_each_shape():
    shapes = []
    apply = predictor(lambda field: shapes.append(field.shape) or 2 * field, batch_size=4)
    for _ in range(2):
        np.testing.assert_array_equal(apply(WAVES), 2 * WAVES)
    assert shapes == [(4, 1, 8), (3, 1, 8)]


def test_only_what_is_ours_throughout_or_says_so_is_independent():
    class Subclass(FNO):
        pass

    mixing = Centred(jnp.float32(1))
    assert all(map(chunks.independent, [OURS, LNO(8, 2, 2, key=KEY), RolloutLoss(), relative_error]))
    assert chunks.independent(Scaled.from_fields(Symmetrised(Declared(mixing.gain), 1), WAVES, WAVES))
    doubtful = [
        Scaled.from_fields(Symmetrised(mixing, 1), WAVES, WAVES),
        eqx.tree_at(lambda model: model.blocks[0].convolution, OURS, mixing),
        jax.eval_shape(lambda: Subclass(1, 1, (3,), key=KEY)),
        jax.jit(Symmetrised(mixing, 1)),
        spread_loss,
    ]
    assert not any(map(chunks.independent, doubtful))


@pytest.mark.parametrize("loss", [mean_squared_error, relative_error])
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0.0), (1e9, 0.0), (1.0, 1e9)])
def test_a_scaled_model_trains_alike_in_any_units(loss, unit, offset):
    def train(inputs, targets):
        model = Scaled.from_fields(Gain(jnp.float32(0)), inputs, targets)
        return fit(model, (inputs, targets), (inputs, targets), epochs=20, optimizer=SGD, loss=loss)

    inputs, targets = np.float64(WAVES), np.tanh(np.float64(WAVES))
    plain, moved = train(inputs, targets), train(offset + inputs / unit, offset + unit * targets)
    assert moved.history["validation"] == pytest.approx(plain.history["validation"], rel=1e-3)
    prediction = predict(moved.model, offset + inputs / unit)
    assert distance((prediction - offset) / unit, predict(plain.model, inputs)) < 1e-4


def test_a_state_that_was_scored_in_physical_units_goes_on_improving(tmp_path, monkeypatch):
    data, path = (WAVES, WAVES / 100), tmp_path / "state.npz"
    model = Scaled.from_fields(Gain(jnp.float32(0)), *data)

    def physical(model, inputs, targets):
        return jnp.mean((model(inputs) - targets) ** 2, (1, 2))

    monkeypatch.setattr("neurop.training.loop._digests", lambda *parts: ({}, {}))  # Release 0.1.0 had none.
    fit(model, data, data, epochs=2, optimizer=SGD, loss=physical, checkpoint=path)
    result = fit(model, data, data, epochs=4, optimizer=SGD, checkpoint=path)
    assert (result.best_epoch, result.model.model.gain) == (4, pytest.approx(1 - 0.8**2, abs=1e-3))
    assert result.history["validation"] == pytest.approx([1, 1, 0.8**2, 0.8**4], abs=1e-3)


def test_a_scaled_model_keeps_the_digits_of_inputs_with_a_large_offset():
    inputs = np.float64(WAVES) + 1e9
    assert distance(Scaled.from_fields(Gain(1.0), inputs, WAVES)(inputs), WAVES) < 1e-5


def test_a_scaled_stepper_trains_and_rolls_out_alike_in_any_units():
    states = np.float64(WAVES[:, None]) * 0.999 ** np.arange(5).reshape(1, 5, 1, 1)
    forecasts = []
    for unit, offset in (1.0, 0.0), (1e-3, 1e2):
        data = offset + unit * states
        model = Scaled.from_trajectories(Gain(jnp.float32(0)), data)
        trained = fit(model, windows(data, 2), epochs=20, optimizer=SGD, loss=RolloutLoss()).model
        assert trained.model.gain == pytest.approx(-1, abs=1e-2)
        forecasts.append(rollout(trained, data[:, 0], 4))
    assert np.abs(forecasts[1] - (1e2 + 1e-3 * np.float64(forecasts[0]))).max() < 1e-5  # One float32 step.


def test_a_second_call_sees_what_the_users_code_now_computes():
    @jax.custom_vjp
    def reweighted(field):
        return field

    reweighted.defvjp(lambda field: (field, None), lambda _, gradient: (slope * gradient,))

    def loss(model, inputs, targets):
        return reweighted(mean_squared_error(model, inputs, targets)) + penalty[0]

    def stepper(field):
        return rate * field

    ones, penalty = np.ones((1, 1, 2), np.float32), np.zeros(1, np.float32)
    optimizer, wrapped = optax.sgd(lambda step: rate), Symmetrised(stepper, 1)
    for penalty[0], slope, rate in (0, 1, 0.1), (5, 1, 0.1), (5, 2, 0.1), (5, 2, 0.2):
        result = fit(
            Gain(jnp.float32(1)), (ones, 0 * ones), (ones, 0 * ones), epochs=1, loss=loss, optimizer=optimizer
        )
        gain = 1 - 2 * slope * rate
        assert result.model.gain == pytest.approx(gain)
        assert result.history["loss"] == pytest.approx([1 + penalty[0]])
        assert result.history["validation"] == pytest.approx([gain**2 + penalty[0]])
        assert predict(wrapped, ones) == pytest.approx(rate * ones)
        assert rollout(stepper, ones, 1)[:, 1] == pytest.approx(rate * ones)


def test_equal_programs_with_different_callbacks_are_not_confused():
    for factor in 2, 3:

        def model(field, factor=factor):
            return jax.pure_callback(lambda values: factor * np.asarray(values), field, field)

        np.testing.assert_array_equal(predict(model, WAVES), factor * WAVES)


@pytest.mark.parametrize("model", [OURS, Centred(jnp.float32(1))], ids=["ours", "theirs"])
def test_another_seed_with_an_equal_optimiser_compiles_nothing(model, caplog):
    def train(model, seed):
        fit(model, (WAVES, WAVES), (WAVES, WAVES), epochs=1, optimizer=optax.adam(0.5), seed=seed)
        predict(model, WAVES)

    train(model, 0)
    other = jax.tree.map(lambda leaf: leaf + 1, model)
    with jax.log_compiles():
        train(other, 1)
    assert "Compiling" not in caplog.text


def test_big_endian_arrays_give_the_same_results_everywhere():
    def solve_heat(field):
        return pde.solve_heat(field, alpha=0.1, dt=0.1, steps=2)

    def train(field):
        return fit(OURS, (field, field), (field, field), epochs=1).history["validation"]

    entries = [
        OURS,
        SpectralConv(1, 1, (2,), key=KEY),
        PoleResidueConv(1, 1, 1, key=KEY),
        LNO(8, 2, 2, key=KEY),
        Scaled.from_fields(jnp.sin, WAVES, WAVES),
        Symmetrised(jnp.sin, 1),
        solve_heat,
        lambda field: pde.solve_darcy(np.exp(field[:, 0]).astype(field.dtype), field[:, 0]),
        train,
        lambda field: predict(OURS, field),
        lambda field: rollout(OURS, field, 2),
        lambda field: mean_squared_error(OURS, field, field),
    ]
    for entry in entries:
        np.testing.assert_array_equal(entry(WAVES), entry(WAVES.astype(">f4")))


class SumOfSquares(eqx.Module):
    """JAX 0.10.2 gets thousands of these sums wrong on a CPU, unless it is told to avoid a fusion."""

    matrix: jax.Array

    def __call__(self, field):
        return jnp.sum((self.matrix @ field.reshape(-1, 3).T) ** 2, 0)[None, None]


def test_a_product_and_a_reduction_in_a_users_model_are_compiled_right():
    model, field = SumOfSquares(normal(3, 3, seed=1)), normal(1, 1, 120_000)
    expected = np.sum((np.float64(model.matrix) @ field.reshape(-1, 3).T) ** 2, 0)[None, None]
    assert distance(predict(model, field), expected) < 1e-5
    assert distance(Scaled(model, 1, [0], [1], [0], [1])(field), expected) < 1e-5
    history = fit(model, (field, expected), (field, expected), epochs=1, optimizer=optax.sgd(0.0)).history
    assert max(history["loss"][0], history["validation"][0]) < 1e-8
    assert compiling.compiler_options(OURS, mean_squared_error, field) == {}


def test_a_users_model_stays_open_to_transformations():
    def last(gain):
        return rollout(Symmetrised(Gain(gain), 1), jnp.ones((1, 1, 2)), 2)[0, -1, 0, 0]

    assert [jax.grad(last)(3.0), jax.jit(last)(3.0), *jax.vmap(last)(jnp.array([3.0]))] == [6, 9, 9]


def pdequinox_network(seed):
    arch = pytest.importorskip("pdequinox").arch
    key = jax.random.key(seed)
    return eqx.filter_vmap(arch.ClassicFNO(1, 1, 1, hidden_channels=4, num_modes=3, num_blocks=1, key=key))


def flax_network(seed, frozen=True):
    nnx = pytest.importorskip("flax.nnx")

    class Network(nnx.Module):
        def __init__(self, rngs):
            self.convolution = nnx.Conv(1, 4, (3,), padding="CIRCULAR", rngs=rngs)
            self.norm = nnx.BatchNorm(4, rngs=rngs)
            self.dropout = nnx.Dropout(0.01, rngs=rngs)
            self.head = nnx.Linear(4, 1, rngs=rngs)

        def __call__(self, field):
            return self.head(self.dropout(self.norm(self.convolution(field.mT)))).mT

    network = Network(nnx.Rngs(seed))
    if frozen:
        network.eval()
    return network


def linen_network(seed):
    layer = pytest.importorskip("flax.linen").Dense(8)
    return jax.tree_util.Partial(layer.apply, layer.init(jax.random.key(seed), WAVES))


def test_a_model_that_changes_its_own_state_is_refused():
    network = flax_network(0, frozen=False)
    for attempt in (
        lambda: fit(Scaled.from_fields(network, WAVES, WAVES), (WAVES, WAVES), epochs=1),
        lambda: fit(network, (WAVES, WAVES[:, None]), epochs=1, loss=RolloutLoss()),
        lambda: rollout(network, WAVES, 2),
        lambda: cases.run_case("pendulum", model=lambda spec, key: network),
    ):
        with pytest.raises(InputError, match=r"changes its \S*dropout\S* in a call"):
            attempt()


def test_frozen_statistics_are_not_trained_or_counted():
    network = flax_network(0)
    trained = fit(network, (WAVES, WAVES), epochs=1, optimizer=optax.adamw(0.1, weight_decay=0.1)).model
    assert (trained.norm.mean[...].tolist(), trained.norm.var[...].tolist()) == ([0] * 4, [1] * 4)
    assert (trained.norm.scale[...] != 1).all()
    assert count_parameters(trained) == 16 + 8 + 5


def test_soap_takes_an_empty_array():
    model = jax.tree_util.Partial(lambda gain, empty, field: gain * field, jnp.zeros(()), jnp.ones((0, 3)))
    assert fit(model, (WAVES, WAVES), epochs=1, optimizer=soap(0.1)).model.args[0] == pytest.approx(0.1)


@pytest.mark.parametrize("build", [pdequinox_network, flax_network, linen_network])
def test_other_libraries_models_train_resume_save_and_roll_out(build, tmp_path):
    data = WAVES[:8], WAVES[:8] / 2
    options = {"optimizer": optax.adam(0.03), "checkpoint": tmp_path / "state.npz"}
    for epochs in 5, 60:
        result = fit(Scaled.from_fields(build(0), *data), data, epochs=epochs, **options)
    assert result.history["loss"][-1] < result.history["loss"][0] / 10
    io.save(tmp_path / "model.npz", result.model)
    states = rollout(io.load(tmp_path, like=build(1)), data[0], 5)
    assert distance(states[:, 1], predict(result.model, data[0])) < 1e-5
    assert distance(Symmetrised(result.model, 1)(data[0]), data[1]) < 0.5
