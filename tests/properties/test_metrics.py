import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurop import metrics
from neurop.errors import InputError
from neurop.grid import coordinates, mesh
from neurop.metrics import error_summary, relative_errors, rollout_summary, step_errors
from tests.oracles import normal


@given(st.sampled_from([1e-200, 1e-30, 1.0, 1e200]), st.integers(2, 9), st.integers(2, 9))
def test_errors_are_trapezoid_norms_in_any_units(unit, ny, nx):
    target = np.float64(normal(5, 2, ny, nx))
    prediction = target + 0.1 * normal(5, 2, ny, nx, seed=1)
    errors, sizes = (np.trapezoid(np.trapezoid(field**2)) for field in (prediction - target, target))
    each = np.sqrt(errors / sizes).mean(axis=1)
    expected = {
        "mean": each.mean(),
        "median": np.median(each),
        "p90": np.percentile(each, 90),
        "aggregate": np.sqrt(errors.sum(axis=0) / sizes.sum(axis=0)).mean(),
    }
    assert error_summary(unit * prediction, unit * target, "nodes") == pytest.approx(expected, rel=1e-12)


def test_the_zero_predictor_scores_exactly_one_although_the_first_frame_is_given():
    target = normal(3, 5, 1, 8)
    prediction = np.concatenate([target[:, :1], np.zeros_like(target[:, 1:])], axis=1)
    assert step_errors(prediction, target)[0].tolist() == [1.0] * 4


def test_rollout_errors_stand_beside_persistence():
    target = np.float32([1, 2, 4]).reshape(1, 3, 1, 1) * np.ones((2, 3, 1, 6))
    assert step_errors(target + 0.5, target)[1] == pytest.approx([1 / 2, 3 / 4])
    expected = {"final_relative": 1 / 8, "final_max_abs": 0.5, "persistence_final_relative": 3 / 4}
    assert rollout_summary(target + 0.5, target) == pytest.approx(expected)


def test_a_zero_target_has_a_finite_error_and_a_nan_prediction_does_not():
    ones = np.ones((2, 1, 4))
    assert relative_errors(ones, ones * np.reshape([0, 4], (2, 1, 1))) == pytest.approx([1 / 2, 3 / 4])
    assert set(error_summary(ones, 0 * ones).values()) == {1.0}
    assert np.isnan(relative_errors(np.nan * ones, ones)).all()


def test_shapes_are_never_broadcast():
    with pytest.raises(InputError, match="one shape"):
        relative_errors(np.ones((2, 1, 4)), np.ones((2, 3, 4)))


def test_a_channel_in_large_units_does_not_hide_another():
    target = np.float64(normal(4, 2, 8)) + np.reshape([1e5, 0], (2, 1))
    prediction = target * np.reshape([1, -0.01], (2, 1))
    assert error_summary(prediction, target) == pytest.approx(
        dict.fromkeys(("mean", "median", "p90", "aggregate"), 0.505)
    )
    scores = metrics.diagnostics(prediction, target)
    assert (scores["channel_0"], scores["channel_1"]) == pytest.approx((0, 1.01))


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("grid", ["periodic", "nodes", "centres"])
def test_diagnostics_of_waves_are_their_exact_values(grid, unit, monkeypatch):
    monkeypatch.setattr(metrics, "PIECE_VALUES", 1)
    x, y = 2 * np.pi * mesh((300, 401), grid)
    target = 3 + 2 * np.cos(x)
    error = 0.1 + 0.2 * np.cos(4 * y) + 0.3 * np.cos(3 * x) * np.cos(4 * y) + 0.4 * np.cos(13 * x)
    low, middle, high, size = 0.1**2 + 0.2**2 / 2, 0.3**2 / 4, 0.4**2 / 2, 3**2 + 2**2 / 2
    slope = (2 * np.pi) ** 2 * (16 * 0.2**2 / 2 + 25 * middle + 169 * high)
    scores = metrics.diagnostics(
        unit * np.stack([[target + error]] * 2), unit * np.stack([[target]] * 2), grid
    )
    h1 = np.sqrt((low + middle + high + slope) / (size + 2 * (2 * np.pi) ** 2))
    assert scores.pop("h1") == pytest.approx(h1, rel=1e-10 if grid == "periodic" else 4e-3)
    squares = {"low_band": low, "middle_band": middle, "high_band": high, "mean_drift": 0.1**2}
    expected = {name: np.sqrt(square / size) for name, square in squares.items()}
    assert scores == pytest.approx(expected | {"vrmse": np.sqrt((low + middle + high) / 2)}, rel=1e-10)


def test_an_edge_is_no_jump_and_a_band_that_the_grid_lacks_is_left_out():
    ramp = coordinates(9, "nodes").reshape(1, 1, 9)
    scores = metrics.diagnostics(1 + ramp, np.ones_like(ramp), "nodes")
    assert scores["h1"] == pytest.approx(np.sqrt(np.trapezoid(ramp[0, 0] ** 2, dx=1 / 8) + 1))
    assert "middle_band" not in scores
    assert scores["vrmse"] == pytest.approx(relative_errors(1 + ramp, np.ones_like(ramp), "nodes")[0])


def test_a_constant_guess_has_a_vrmse_of_one_whatever_the_offset():
    target = 1e5 + np.float64(normal(3, 2, 16))
    guess = np.broadcast_to(target.mean(axis=2, keepdims=True), target.shape)
    assert relative_errors(guess, target).max() < 1e-4
    assert metrics.diagnostics(guess, target)["vrmse"] == pytest.approx(1)


def test_a_wave_that_slips_in_phase_decorrelates_where_the_cosine_says():
    phase = 0.2 * np.arange(7)
    x = 2 * np.pi * coordinates(32, "periodic")
    prediction, target = (5 + np.sin(x + slip[:, None])[None, :, None] for slip in (phase, 0 * phase))
    table = metrics.step_scores(prediction, target)
    assert table["step"].tolist() == [1, 2, 3, 4, 5, 6]
    assert table["correlation"] == pytest.approx(np.cos(phase[1:]))
    assert table["vrmse"] == pytest.approx(2 * np.sin(phase[1:] / 2))
    assert table["relative"] == pytest.approx(table["vrmse"] / np.sqrt(51))
    summary = metrics.rollout_diagnostics(prediction, target)
    assert (summary["decorrelation_step"], summary["vrmse"]) == (4, pytest.approx(table["vrmse"].mean()))
    assert metrics.rollout_diagnostics(target, target)["decorrelation_step"] == 7
    assert metrics.rollout_diagnostics(0 * target, target)["decorrelation_step"] == 1
    prediction[:, 2:] = np.inf
    assert metrics.rollout_diagnostics(prediction, target)["decorrelation_step"] == 2


def test_byte_order_changes_no_score():
    prediction, target = normal(2, 3, 2, 8), normal(2, 3, 2, 8, seed=1)
    for score in rollout_summary, metrics.rollout_diagnostics, error_summary:
        assert score(prediction.astype(">f4"), target.astype(">f4")) == score(prediction, target)
