import numpy as np
import pytest

from neurop.errors import InputError
from neurop.pde import forcing_expansions, pendulum_forcing, solve_pendulum

TIMES = np.linspace(0, 20, 2001)


def test_forcing_is_the_fourier_series():
    expansions = np.zeros((1, 2, 3))
    expansions[0, 0, 0], expansions[0, 1, 2] = 2, 5
    expected = 2 * np.cos(np.pi * TIMES / 10) + 5 * np.sin(3 * np.pi * TIMES / 10)
    np.testing.assert_allclose(pendulum_forcing(expansions, TIMES)[0], expected, atol=1e-12)


def test_matches_fixed_runge_kutta_steps():
    expansions, dt = forcing_expansions(0, 4), TIMES[1]
    force = pendulum_forcing(expansions, np.linspace(0, 20, 4001)).T

    def rate(state, f):
        return np.stack([state[1], f - 0.5 * state[1] - np.sin(state[0])])

    states = [np.zeros((2, 4))]
    for start, middle, end in zip(force[:-1:2], force[1::2], force[2::2], strict=True):
        k1 = rate(states[-1], start)
        k2 = rate(states[-1] + dt / 2 * k1, middle)
        k3 = rate(states[-1] + dt / 2 * k2, middle)
        states.append(states[-1] + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rate(states[-1] + dt * k3, end)))
    np.testing.assert_allclose(solve_pendulum(expansions, TIMES), np.array(states)[:, 0].T, atol=1e-8)


def test_swings_are_non_linear_but_stay_far_from_the_top():
    peaks = np.abs(solve_pendulum(forcing_expansions(1, 2000), TIMES[::10])).max(axis=1)
    assert 0.9 < np.median(peaks) < 1.1
    assert peaks.max() < 2.2


def test_nothing_to_integrate():
    assert solve_pendulum(forcing_expansions(0, 0), TIMES).shape == (0, 2001)
    np.testing.assert_array_equal(solve_pendulum(forcing_expansions(0, 2), [0.0]), np.zeros((2, 1)))


@pytest.mark.parametrize("times", [[1, 0], [-1, 0], [0, 1e9], [0, np.nan], [[0, 1]]])
def test_bad_times(times):
    with pytest.raises(InputError, match="times"):
        solve_pendulum(forcing_expansions(0, 1), times)
