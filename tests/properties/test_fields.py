import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurop import pde

seeds = st.integers(0, 2**64)
shapes = st.tuples(st.integers(3, 20), st.integers(3, 20))


def cosine_sum(expansion, shape):
    def phi(k, points):
        return np.sqrt(2) * np.cos(k * np.pi * np.linspace(0, 1, points)) if k else np.ones(points)

    return sum(c * np.outer(phi(k, shape[0]), phi(m, shape[1])) for (k, m), c in np.ndenumerate(expansion))


@given(seeds, shapes, st.integers(1, 8), st.floats(0, 4))
def test_smooth_law(seed, shape, top_mode, decay):
    variance = np.fromfunction(lambda k, m: (1 + k**2 + m**2) ** -decay, (top_mode + 1,) * 2)
    variance[0, 0] = 0
    g = cosine_sum(np.sqrt(variance / variance.sum()) * pde.standard_normal(seed, variance.shape), shape)
    expansions = pde.smooth_expansions(seed, 1, top_mode=top_mode, decay=decay)
    np.testing.assert_allclose(
        pde.smooth_coefficient(expansions, shape)[0], 0.5 + np.exp(0.6 * g), rtol=1e-12
    )


@given(seeds)
def test_smooth_defaults_are_the_reference_recipe(seed):
    np.testing.assert_array_equal(
        pde.smooth_expansions(seed, 2), pde.smooth_expansions(seed, 2, top_mode=5, decay=2)
    )


@given(seeds, shapes)
def test_two_valued_law(seed, shape):
    deviation = np.fromfunction(lambda k, m: 1 / (np.pi**2 * (k**2 + m**2) + 9), (9, 9))
    deviation[0, 0] = 0
    expected = deviation * pde.standard_normal(seed, (9, 9))
    expansions = pde.two_valued_expansions(seed, 1, top_mode=8)
    np.testing.assert_allclose(expansions[0], expected, rtol=1e-12)
    a = pde.two_valued_coefficient(expansions, shape)[0]
    np.testing.assert_array_equal(a, np.where(cosine_sum(expected, shape) >= 0, 12, 3))


@pytest.mark.parametrize("law", ["smooth", "two_valued"])
@given(seeds, shapes, st.integers(2, 5))
def test_same_function_on_every_grid(law, seed, shape, factor):
    expansions, evaluate = getattr(pde, f"{law}_expansions")(seed, 2), getattr(pde, f"{law}_coefficient")
    fine = evaluate(expansions, tuple((points - 1) * factor + 1 for points in shape))
    np.testing.assert_allclose(fine[:, ::factor, ::factor], evaluate(expansions, shape), rtol=1e-12)


@pytest.mark.parametrize("draw", [pde.smooth_expansions, pde.two_valued_expansions, pde.forcing_expansions])
@given(seeds, st.integers(0, 9))
def test_first_draws_do_not_depend_on_the_count(draw, seed, count):
    np.testing.assert_array_equal(draw(seed, 10)[:count], draw(seed, count))


@given(seeds)
def test_draws_are_independent_standard_normals(seed):
    from scipy.stats import kstest

    draws, others = pde.standard_normal(seed, 100_000), pde.standard_normal(seed + 1, 100_000)
    assert kstest(draws, "norm").statistic < 0.01
    assert np.abs(np.corrcoef([draws[1:], draws[:-1], others[1:]]) - np.eye(3)).max() < 0.02


@given(seeds, st.integers(2, 40), st.integers(1, 9))
def test_sine_series(seed, points, modes):
    amplitudes, x = pde.standard_normal(seed, (2, 3, modes)), np.linspace(0, 1, points)
    series = pde.sine_series(amplitudes, points)
    expected = sum(amplitudes[..., [k]] * np.sin((k + 1) * np.pi * x) for k in range(modes))
    np.testing.assert_allclose(series, expected, atol=1e-12)
    assert not series[..., [0, -1]].any()
