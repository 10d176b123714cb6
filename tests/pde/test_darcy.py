import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neurop import pde
from neurop.errors import InputError, NumericalError
from neurop.pde import darcy_cg, darcy_sparse, solve_darcy
from tests.oracles import sparse_solve


def assert_solves(u, a, f=1.0, tolerance=1e-6):
    u, f = np.asarray(u), np.broadcast_to(f, np.shape(a))
    assert u.shape == np.shape(a)
    for index in np.ndindex(u.shape[:-2]):
        expected = sparse_solve(a[index], f[index])
        assert np.abs(u[index] - expected).max() <= tolerance * np.abs(expected).max(), index


def fields(shape, contrast):
    """Smooth, two-valued, random at each node (twice), a checkerboard and an island."""
    g = np.log(pde.smooth_coefficient(pde.smooth_expansions(1, 1), shape)[0])
    g, noise = (g - g.min()) / np.ptp(g), np.random.default_rng(0).random(shape)
    row, column = np.indices(shape)
    island = np.hypot(row / shape[0] - 0.4, column / shape[1] - 0.55) < 0.25
    return contrast ** np.stack([g, g > 0.4, noise, noise > 0.5, (row // 2 + column // 2) % 2, island])


SMALL = np.concatenate([fields((6, 9), 5.0)[:3], fields((6, 9), 1e4)[:3]]).astype(np.float32)


@pytest.mark.parametrize("shape", [(3, 3), (3, 40), (16, 16), (85, 50)], ids=str)
def test_matches_sparse_solve(shape):
    a = np.stack([fields(shape, contrast) for contrast in (1.0, 4.0, 99.0, 1e4)])
    u = solve_darcy(a)
    assert u.dtype == jnp.float32
    assert_solves(u, a)


def test_matches_sparse_solve_on_a_fine_grid():
    a = np.concatenate([fields((211, 190), 90.0)[:2], fields((211, 190), 1e4)[3:4]])
    assert_solves(solve_darcy(a), a)


def test_nested_dissection_under_jit():
    a = fields((12, 35), 1e4)  # Neither side cuts into equal halves as it is.
    assert_solves(jax.jit(solve_darcy)(a), a)


@pytest.mark.parametrize("contrast", [4.0, 30.0])
def test_low_contrast_needs_no_direct_solve(contrast, monkeypatch):
    monkeypatch.delattr(darcy_sparse, "solve")
    a = np.stack([fields((16, 16), contrast)] * 4)
    assert_solves(solve_darcy(a), a)


def test_iterations_that_run_out_give_way_to_the_direct_solve(monkeypatch):
    monkeypatch.setattr(darcy_cg, "MAX_ITERATIONS", 2)
    a = fields((11, 5), 50.0)
    assert_solves(solve_darcy(a), a)


@pytest.mark.parametrize(("samples", "side"), [(701, 12), (119, 40)])
def test_a_batch_that_does_not_fill_its_chunks(samples, side):
    a = pde.smooth_coefficient(pde.smooth_expansions(0, samples), (side, side))
    planted = [0, samples // 2, samples - 1]
    a[planted, :5] *= 1e3
    checked = np.r_[planted, 1:samples:7, samples // 2 + 1, samples - 2]
    assert_solves(solve_darcy(a)[checked], a[checked])


@pytest.mark.parametrize(("unit", "f"), [(1e-12, 1e-20), (1e60, 1e50), (1e-60, -1e-70), (1.0, 0.0)])
def test_physical_units(unit, f):
    a = SMALL.astype(float) * unit
    assert_solves(solve_darcy(a, f), a, f)


def test_float64_and_field_forcing():
    f = pde.standard_normal(0, (6, 9))
    with jax.enable_x64():
        u = solve_darcy(SMALL, f)
    assert u.dtype == np.float64
    assert_solves(u, SMALL, f, tolerance=1e-10)


def test_empty_batch():
    assert solve_darcy(np.ones((0, 4, 5))).shape == (0, 4, 5)


def test_vmap_under_jit_exports_and_marks_only_bad_samples():
    exported = jax.export.export(jax.jit(jax.vmap(solve_darcy)), platforms=["cpu", "cuda"])(SMALL, SMALL)
    solve = jax.jit(jax.export.deserialize(exported.serialize()).call)
    assert_solves(solve(SMALL, SMALL), SMALL, SMALL)
    for value in (0, -1, np.nan, np.inf):
        a, f = SMALL.copy(), SMALL.copy()
        a[1, 0, 0], a[4, 2, 2], f[2, 3, 3] = value, value, np.nan
        a[5, 2:4, 2:6] = 1e30
        u = np.asarray(solve(a, f))
        assert np.isnan(u[[1, 2, 4, 5]]).all()
        assert_solves(u[[0, 3]], a[[0, 3]], f[[0, 3]])


def test_gradients_match_finite_differences():
    weights, f, direction = pde.standard_normal(0, (3, *SMALL.shape)).astype(np.float32)
    by_a, by_f = jax.grad(lambda a, f: jnp.sum(weights * solve_darcy(a, f)), (0, 1))(SMALL, f)
    for i, a in enumerate(SMALL.astype(float)):
        assert_solves(by_f[i], a, weights[i])  # The operator is symmetric.
        change = 1e-5 * a * direction[i]
        expected = np.sum(weights[i] * (sparse_solve(a + change, f[i]) - sparse_solve(a - change, f[i]))) / 2
        assert np.sum(np.asarray(by_a[i]) * change) == pytest.approx(expected, rel=1e-4, abs=0)


def test_a_large_batch_is_solved_in_chunks():
    def bytes_for(count):
        program = jax.jit(solve_darcy).lower(jax.ShapeDtypeStruct((count, 16, 16), jnp.float32)).compile()
        return program.memory_analysis().temp_size_in_bytes

    # Copies of the input and output remain; a direct factorisation would take 500 bytes a node.
    assert bytes_for(65536) < 40 * 65536 * 16 * 16


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
@pytest.mark.parametrize("node", [(0, 0), (2, 3)])
def test_bad_coefficient_names_the_sample(value, node):
    a = SMALL.reshape(2, 3, 6, 9).copy()
    a[(1, 2, *node)] = value
    with pytest.raises(InputError, match=r"positive and finite.*sample \(1, 2\)$"):
        solve_darcy(a)


def test_hopeless_samples_are_errors():
    a = SMALL.astype(float)
    a[4, 2:4, 2:6] = 1e40
    with pytest.raises(NumericalError, match="sample 4:"):
        solve_darcy(a)
    for unit in (1e-60, 1e60):
        with pytest.raises(NumericalError, match=r"sample 0 and 5 more.*range of float32"):
            solve_darcy(SMALL.astype(float) * unit)


@pytest.mark.parametrize(
    ("a", "f", "message"),
    [
        (np.ones(5), 1, "at least 3 x 3"),
        (np.ones((2, 5)), 1, "at least 3 x 3"),
        (np.ones((3, 5000)), 1, "past the limit"),
        (np.ones((4, 4), complex), 1, "real numbers"),
        (np.ones((4, 5)), np.ones((5, 4)), "does not broadcast"),
        (SMALL, np.nan, "forcing must be finite"),
    ],
)
def test_bad_arguments(a, f, message):
    with pytest.raises(InputError, match=message):
        solve_darcy(a, f)


def test_a_plain_call_works_while_jit_is_disabled():
    a = np.exp(pde.standard_normal(0, (2, 4, 7)) / 4)
    with jax.disable_jit():
        assert_solves(solve_darcy(a), a)


def test_a_list_of_traced_fields_is_a_batch():
    assert jax.eval_shape(lambda a: solve_darcy([a, 2 * a]), jnp.ones((3, 4))).shape == (2, 3, 4)
