import numpy as np
import pytest

from neurop import pde
from neurop.errors import InputError


def test_draws_never_change():
    """Every accuracy baseline rests on this stream."""
    expected = [-0.17652525003321792, 0.2877048791369863, 1.563562976118326]
    np.testing.assert_allclose(pde.standard_normal(0, 3), expected, rtol=1e-14)


def test_default_modes_hold_nearly_all_of_the_two_valued_variance():
    modes = pde.two_valued_expansions(0, 0).shape[-1]
    variance = np.fromfunction(lambda k, m: (np.pi**2 * (k**2 + m**2) + 9) ** -2, (2000, 2000))
    variance[0, 0] = 0
    assert variance[:modes, :modes].sum() / variance.sum() > 0.9999


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pde.standard_normal(-1, 3), "seed"),
        (lambda: pde.standard_normal(None, 3), "seed"),
        (lambda: pde.standard_normal(0, (10**6, 10**6)), "past the limit"),
        (lambda: pde.smooth_expansions(0, -1), "count"),
        (lambda: pde.smooth_expansions(0, 1, top_mode=0), "top_mode"),
        (lambda: pde.smooth_expansions(0, 1, top_mode=10**6), "top_mode"),
        (lambda: pde.smooth_expansions(0, 1, decay=np.nan), "decay"),
        (lambda: pde.smooth_coefficient(np.ones((1, 2, 2)), 16), "shape"),
        (lambda: pde.sine_series(1.0, 8), "amplitudes"),
        (lambda: pde.sine_series([1.0], 1), "points"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
