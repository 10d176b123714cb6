import jax
import numpy as np
import pytest

from neurop.errors import InputError
from neurop.models import FNO, LNO, PoleResidueLNO, Scaled, SpectralConv, transform
from tests.oracles import distance, normal, spectral_conv

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda: SpectralConv(1, 1, (12, 12), key=KEY)(np.ones((1, 8, 8))),
            "needs a grid of at least 24 x 22, got 8 x 8",
        ),
        (
            lambda: SpectralConv(1, 1, (4, 4), key=KEY, grid="nodes", padding=1)(np.ones((1, 4, 4))),
            "at least 5 x 4",
        ),
        (lambda: SpectralConv(2, 1, (2, 2), key=KEY)(np.ones((3, 8, 8))), r"2 channel\(s\) and 2 grid axes"),
        (lambda: SpectralConv(1, 1, (2,), key=KEY)(np.ones((1, 8), np.complex64)), "must be real"),
        (
            lambda: SpectralConv(1, 1, (2,), key=KEY, padding=0.1, method="fft")(np.ones((1, 8))),
            "whole number of points",
        ),
        (lambda: SpectralConv(1, 1, 12, key=KEY), "one entry for each grid axis"),
        (lambda: SpectralConv(1, 1, (0,), key=KEY), "modes must be a whole number"),
        (lambda: SpectralConv(1, 1, (2,), key=KEY, padding=-1), "fraction of the domain"),
        (lambda: FNO(1, 1, (2,), key=KEY, grid="edges"), "unknown grid kind"),
        (lambda: FNO(1, 1, (12, 12), width=10**5, key=KEY), "limit of 1,073,741,824 weights"),
        (lambda: FNO(1, 1, (2,), depth=10**6, key=KEY), "depth is limited"),
        (lambda: LNO(8, 4, 2, key=KEY)(np.ones(9)), "tied to 8 points"),
        (lambda: PoleResidueLNO(1, 1, 2, key=KEY, duration=0), "duration must be positive"),
        (
            lambda: Scaled.from_fields(abs, -np.ones((1, 1, 4)), np.ones((1, 1, 4)), log_input=True),
            "positive inputs",
        ),
    ],
)
def test_bad_arguments_are_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_any_batch_axes_and_plain_transformations_work():
    model, field = FNO(2, 3, (2, 3), width=3, depth=1, key=KEY), normal(2, 3, 2, 5, 6)
    whole = np.asarray(model(field))
    assert whole.shape == (2, 3, 3, 5, 6)
    assert distance(model(field[1, 2]), whole[1, 2]) < 1e-5
    assert distance(jax.vmap(model)(field), whole) < 1e-5
    assert distance(jax.jit(model)(field), whole) < 1e-5
    assert model(field[:0]).shape == (0, 3, 3, 5, 6)
    assert model(field > 0).dtype == np.float32


def test_forward_mode_and_float64_work():
    with jax.enable_x64():
        layer, field = SpectralConv(2, 3, (2, 3), key=KEY), np.float64(normal(1, 2, 5, 6))
        assert distance(jax.jvp(layer, (field,), (field,))[1], spectral_conv(layer.weight, field)) < 1e-13


@pytest.mark.parametrize(
    ("grid", "modes", "padding", "fft"),
    [
        ((85, 85), (12, 12), 0, False),
        ((64, 64), (32, 32), 0, True),
        ((65536,), (512,), 0, True),
        ((4097,), (512,), 0.3, False),
    ],
)
def test_the_cost_rule_takes_an_fft_where_it_wins_and_is_possible(grid, modes, padding, fft):
    assert transform.uses_fft(transform.plan(grid, modes, "periodic", padding), "auto") == fft


def test_the_program_does_not_grow_with_depth():
    def lines(depth):
        model = jax.eval_shape(lambda: FNO(1, 1, (2,), width=2, depth=depth, key=KEY))
        return jax.jit(lambda model, x: model(x)).lower(model, normal(1, 8)).as_text().count("\n")

    assert lines(40) == lines(8)
