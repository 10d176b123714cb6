"""Darcy flow, -div(a grad u) = f on the unit square with u = 0 on its boundary."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from neurop.errors import InputError, NumericalError
from neurop.pde.arrays import is_traced, name_samples, real_array
from neurop.pde.darcy_batches import as_result, factorise_on_threads, iterate_on_threads, solve_in_program
from neurop.pde.darcy_operator import MAX_DIRECT_CONTRAST, Operator, with_boundary

MAX_SIDE = 2049


def solve_darcy(
    coefficient: Float[ArrayLike, "*batch ny nx"], forcing: ArrayLike = 1.0
) -> Float[Array, "*batch ny nx"]:
    """Solve -div(coefficient grad u) = forcing on nodes that include the boundary, where u = 0.

    The scheme is the five-point flux form with harmonic means on the faces. `forcing` is a number or an
    array that broadcasts to the coefficient's shape. The result is in JAX's default precision, and within
    1e-6 of the scheme's exact solution, relative to its largest value.

    A bad sample raises `InputError` or `NumericalError`; under `jit`, `vmap` or `grad` it is NaN instead.
    """
    a, f = real_array("coefficient", coefficient), real_array("forcing", forcing)
    _check_shapes(a.shape, f.shape)
    dtype = jnp.result_type(float)
    if a.size == 0:
        return jnp.zeros(a.shape, dtype)
    if is_traced(a, f):
        with jax.enable_x64():
            return _solve_traced(a, f, dtype)
    return jax.device_put(_solve_now(a, f, dtype))


def _check_shapes(shape: tuple[int, ...], forcing: tuple[int, ...]) -> None:
    if len(shape) < 2 or min(shape[-2:]) < 3:
        raise InputError(
            f"coefficient must be shaped (*batch, ny, nx) with at least 3 x 3 nodes, got {shape}"
        )
    if max(shape[-2:]) > MAX_SIDE:
        raise InputError(f"the grid {shape[-2]} x {shape[-1]} is past the limit of {MAX_SIDE} nodes a side")
    aligned = zip(forcing[::-1], shape[::-1], strict=False)
    if len(forcing) > len(shape) or any(size not in (1, wanted) for size, wanted in aligned):
        raise InputError(f"forcing shaped {forcing} does not broadcast to the coefficient's shape {shape}")


def _check_values(a: np.ndarray, f: np.ndarray) -> None:
    if not (a.min() > 0 and a.max() < np.inf):
        bad = ~((a > 0) & (a < np.inf)).all(axis=(-2, -1))
        raise InputError(f"coefficient must be positive and finite, but is not in {name_samples(bad)}")
    if not np.isfinite(f).all():
        bad = ~np.broadcast_to(np.isfinite(f), a.shape).all(axis=(-2, -1))
        raise InputError(f"forcing must be finite, but is not in {name_samples(bad)}")


def _solve_now(a: np.ndarray, f: np.ndarray, dtype: Any) -> np.ndarray:
    flat = (-1, *a.shape[-2:])
    fields = a.reshape(flat)
    forcings = f.reshape(1, 1, 1) if f.size == 1 else np.broadcast_to(f, a.shape).reshape(flat)
    u = np.empty(fields.shape, dtype)
    iterate_on_threads(fields, forcings, u)
    unsolved = np.flatnonzero(np.isnan(u[:, 0, 0]))
    if unsolved.size or f.size > 1:
        _check_values(a, f)  # Bad coefficients never get solved, so good ones need not pay for this.
    factorise_on_threads(fields, forcings, u, unsolved)
    if (failed := np.isnan(u[:, 0, 0])).any():
        raise NumericalError(
            f"no converged solution for {name_samples(failed.reshape(a.shape[:-2]))}: its contrast is over "
            f"{MAX_DIRECT_CONTRAST:g}, or its solution is outside the range of {dtype}; "
            "clip the coefficient or change units"
        )
    return u.reshape(a.shape)


@functools.partial(jax.jit, static_argnums=2)
@jax.named_scope("darcy")
def _solve_traced(a: Array, f: Array, dtype: Any) -> Array:
    """Derivatives come from the equation itself, at the price of one more solve."""
    shape = a.shape
    a, f = lax.optimization_barrier((a, f))  # Or XLA spends seconds on folding a constant forcing.
    a, f = (jnp.broadcast_to(field, shape).reshape(-1, *shape[-2:]) for field in (a, f))

    def apply(u: Array) -> Array:
        operator = Operator.of(1 / jnp.moveaxis(a, 0, -1).astype(jnp.float64))
        return jnp.moveaxis(operator(with_boundary(jnp.moveaxis(u, 0, -1))), -1, 0)

    def solve(_: Callable, load: Array) -> Array:
        return solve_in_program(dtype)(a, load)

    load = f[:, 1:-1, 1:-1].astype(jnp.float64)
    return as_result(lax.custom_linear_solve(apply, load, solve, symmetric=True), load, dtype).reshape(shape)
