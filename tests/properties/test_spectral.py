import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurop.grid import mesh
from neurop.models import SpectralConv
from tests.oracles import distance, normal, padded_spectral_conv, spectral_conv

KEY = jax.random.key(0)
METHODS = ["matrix", "fft"]


@st.composite
def modes_and_grids(draw):
    """Unequal modes on odd, even and non-square grids, from the smallest that holds them."""
    modes = tuple(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    smallest = [2 * m for m in modes[:-1]] + [max(1, 2 * modes[-1] - 2)]
    return modes, tuple(least + draw(st.integers(0, 5)) for least in smallest)


def assert_matches(layer, field, oracle):
    """Value, and both gradients through <cotangent, L(direction)> = <gradient, direction>."""
    value, pull_back = jax.vjp(lambda layer, field: layer(field), layer, field)
    assert distance(value, oracle(layer.weight, field)) < 1e-5
    cotangent = normal(*value.shape, seed=1)
    by_layer, by_field = pull_back(cotangent)
    for gradient, change in [
        (by_layer.weight, lambda direction: oracle(direction, field)),
        (by_field, lambda direction: oracle(layer.weight, direction)),
    ]:
        gradient = np.float64(gradient)
        for direction in (gradient, normal(*gradient.shape, seed=2)):
            expected = np.vdot(cotangent, change(direction))
            size = np.linalg.norm(gradient) * np.linalg.norm(direction)
            assert abs(np.vdot(gradient, direction) - expected) < 1e-5 * size


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("modes", "grid"),
    [
        ((3,), (9,)),
        ((5,), (8,)),
        ((3, 4), (8, 9)),
        ((4, 3), (9, 85)),
        ((4, 5), (8, 8)),
        ((2, 3, 2), (5, 6, 7)),
        # Long enough for the FFT of block moments: at its limit of modes, and with an odd block.
        ((16,), (4096,)),
        ((2, 3), (5, 7 * 45)),
    ],
)
def test_value_and_gradient_match_float64(modes, grid, method):
    assert_matches(SpectralConv(2, 3, modes, key=KEY, method=method), normal(2, 2, *grid), spectral_conv)


@pytest.mark.parametrize(
    ("kind", "padding", "grid", "method"),
    [
        ("nodes", 0.0, (9, 12), "matrix"),
        ("nodes", 0.0, (9, 12), "fft"),
        ("nodes", 0.5, (9, 13), "fft"),
        ("nodes", 0.0, (9, 257), "fft"),
        ("centres", 0.25, (8, 400), "fft"),
        ("nodes", 0.37, (9, 12), "auto"),
        ("centres", 0.25, (8, 12), "fft"),
        ("centres", 0.3, (8, 11), "matrix"),
        ("periodic", 0.5, (5, 7), "matrix"),
    ],
)
def test_grid_kinds_and_padding_match_their_definition(kind, padding, grid, method):
    layer = SpectralConv(2, 3, (3, 4), key=KEY, grid=kind, padding=padding, method=method)
    assert_matches(layer, normal(2, 2, *grid), lambda w, x: padded_spectral_conv(w, x, kind, padding))


@given(modes_and_grids(), st.floats(-3, 3), st.integers(-9, 9))
def test_layer_is_the_linear_convolution_and_commutes_with_shifts(sizes, factor, shift):
    modes, grid = sizes
    layer = eqx.tree_at(lambda layer: layer.weight, *outline_and_weight(modes))
    first, second = normal(2, 1, 2, *grid)
    size = np.abs(layer(first)).max() + np.abs(layer(second)).max()
    assert distance(layer(first), spectral_conv(layer.weight, first)) < 1e-5
    combined = np.asarray(layer(first)) + np.float32(factor) * np.asarray(layer(second))
    np.testing.assert_allclose(layer(first + np.float32(factor) * second), combined, atol=1e-5 * size)
    for axis in range(2, first.ndim):
        np.testing.assert_allclose(
            layer(np.roll(first, shift, axis)), np.roll(layer(first), shift, axis), atol=1e-5 * size
        )


def outline_and_weight(modes):
    """Drawing the weights with numpy saves a compilation for each example."""
    outline = jax.eval_shape(lambda: SpectralConv(2, 3, modes, key=KEY))
    return outline, normal(*outline.weight.shape)


@given(st.sampled_from(["periodic", "nodes", "centres"]), st.integers(9, 24), st.integers(9, 24))
def test_band_limited_input_gives_the_same_function_on_any_grid(kind, ny, nx):
    layer = SpectralConv(1, 1, (3, 3), key=KEY, grid=kind)
    y, x = mesh((ny, nx), kind)
    wave = np.exp(2j * np.pi * (-2 * y + x))
    real, imaginary = np.asarray(layer.weight)[3 - 2, 1, 0]
    assert distance(layer(np.float32(wave.real[None]))[0], ((real + 1j * imaginary) * wave).real) < 1e-5


def test_padding_is_the_same_length_on_a_finer_grid():
    layer = SpectralConv(1, 1, (6,), key=KEY, grid="nodes", padding=0.3)
    coarse, fine = (layer(np.float32(np.exp(mesh((n,), "nodes")))) for n in (33, 65))
    assert distance(coarse, fine[:, ::2]) < 1e-2
    unpadded = SpectralConv(1, 1, (6,), key=KEY, grid="nodes")(np.float32(np.exp(mesh((33,), "nodes"))))
    assert distance(coarse, unpadded) > 0.1


def test_block_moments_are_for_the_cpu_only():
    traced = jax.jit(SpectralConv(1, 1, (64,), key=KEY)).trace(normal(1, 8192))
    assert "length = [128]" in traced.lower(lowering_platforms=("cpu",)).as_text()
    assert "length = [128]" not in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_a_long_axis_keeps_the_digits_of_float64():
    with jax.enable_x64():
        layer, field = SpectralConv(2, 3, (64,), key=KEY), np.float64(normal(2, 2, 8192))
        assert distance(layer(field), spectral_conv(layer.weight, field)) < 1e-12


@pytest.mark.parametrize("method", METHODS)
def test_every_matrix_product_asks_for_full_precision(method):
    """A CPU ignores the request, so only the program's text shows what a GPU would do."""
    layer = SpectralConv(2, 3, (3, 4), key=KEY, method=method)
    text = (
        jax.jit(jax.grad(lambda layer, x: layer(x).sum(), (0, 1))).lower(layer, normal(2, 8, 256)).as_text()
    )
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
