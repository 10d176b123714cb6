import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from neurop.pde import solve_heat

STEPS = 5
points = st.sampled_from([48, 3, 1025])
states = arrays(np.float32, points, elements=st.integers(-1000, 1000).map(lambda value: value / 256))
alphas = st.floats(-4, 1).map(lambda exponent: 10**exponent)


def evolve(initial, alpha):
    return np.asarray(solve_heat(np.float32(initial), alpha=alpha, dt=0.01, steps=STEPS))


@given(states, alphas)
def test_start_and_ends_are_exact(initial, alpha):
    u = evolve(initial, alpha)
    np.testing.assert_array_equal(u[0], initial)
    np.testing.assert_array_equal(u[:, [0, -1]], np.tile(initial[[0, -1]], (STEPS + 1, 1)))


@given(states, alphas)
def test_maximum_principle(initial, alpha):
    u = evolve(initial, alpha)
    assert (np.diff(u.max(axis=1)) <= 0).all()
    assert (np.diff(u.min(axis=1)) >= 0).all()


@given(states, alphas)
def test_mirror_symmetry(initial, alpha):
    np.testing.assert_allclose(evolve(initial[::-1], alpha), evolve(initial, alpha)[:, ::-1], atol=1e-6)


@given(points, st.floats(-4, 4), st.floats(-4, 4), alphas)
def test_a_line_is_steady(n, left, right, alpha):
    line = np.linspace(left, right, n)
    np.testing.assert_allclose(evolve(line, alpha), np.tile(line, (STEPS + 1, 1)), atol=1e-6)


@given(points, alphas, st.data())
def test_each_sine_mode_decays_at_its_discrete_rate(n, alpha, data):
    for k in (1, data.draw(st.integers(1, n - 2))):
        mode = np.sin(k * np.pi * np.linspace(0, 1, n))
        factor = 1 / (1 + 4 * alpha * 0.01 * (n - 1) ** 2 * np.sin(k * np.pi / (2 * (n - 1))) ** 2)
        np.testing.assert_allclose(
            evolve(mode, alpha), np.outer(factor ** np.arange(STEPS + 1), mode), atol=2e-7
        )
