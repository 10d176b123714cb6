import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurop.errors import InputError
from neurop.metrics import error_summary, relative_errors, rollout_summary, step_errors
from tests.oracles import normal


@given(st.sampled_from([1e-200, 1e-30, 1.0, 1e200]), st.integers(2, 9), st.integers(2, 9))
def test_errors_are_trapezoid_norms_in_any_units(unit, ny, nx):
    target = np.float64(normal(5, 2, ny, nx))
    prediction = target + 0.1 * normal(5, 2, ny, nx, seed=1)
    errors, sizes = (
        np.trapezoid(np.trapezoid(field**2)).sum(axis=1) for field in (prediction - target, target)
    )
    each = np.sqrt(errors / sizes)
    expected = {
        "mean": each.mean(),
        "median": np.median(each),
        "p90": np.percentile(each, 90),
        "aggregate": np.sqrt(errors.sum() / sizes.sum()),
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
