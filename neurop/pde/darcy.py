"""Darcy flow, -div(a grad u) = f on the unit square with u = 0 on its boundary."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from neurop.errors import InputError, NumericalError
from neurop.pde import darcy_cg, darcy_direct
from neurop.pde.arrays import is_traced, name_samples, real_array
from neurop.pde.darcy_operator import Operator, peak, with_boundary

MAX_SIDE = 2049
_CPU_CHUNK_NODES = 2**15
_ACCELERATOR_CHUNK_NODES = 2**22
_LANES = 16
# A margin of five on the promised 1e-6, since the error is only estimated.
_TOLERANCES = {"float32": 2e-7, "float64": 1e-11}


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
    if is_traced(a, f, jnp.negative(0)):
        with jax.enable_x64():
            return _solve_traced(a, f, dtype)
    _check_values(a, f)
    u = _solve_now(a.reshape(-1, *a.shape[-2:]), np.broadcast_to(f, a.shape).reshape(-1, *a.shape[-2:]), dtype)
    u = u.reshape(a.shape)
    if not np.isfinite(u).all():
        raise NumericalError(
            f"no solution within tolerance for {name_samples(~np.isfinite(u).all(axis=(-2, -1)))}: the contrast "
            f"is too high, or the solution is outside the range of {dtype}; clip the coefficient or change units"
        )
    return jax.device_put(u)


def _check_shapes(shape: tuple[int, ...], forcing: tuple[int, ...]) -> None:
    if len(shape) < 2 or min(shape[-2:]) < 3:
        raise InputError(f"coefficient must be shaped (*batch, ny, nx) with at least 3 x 3 nodes, got {shape}")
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


def _chunk_size(shape: tuple[int, ...], nodes: int) -> int:
    fitting = nodes // (shape[-2] * shape[-1])
    return 1 if fitting < _LANES or shape[0] == 1 else 2 ** (min(fitting, 2 * shape[0] - 1).bit_length() - 1)


@functools.partial(jax.jit, static_argnums=(0, 3))
def _solve_chunk(method: Callable, a: Array, load: Array, tolerance: float) -> Array:
    """Interior solutions in float64, NaN throughout for a sample that is bad or does not converge."""
    a, load = (jnp.moveaxis(field, 0, -1).astype(jnp.float64) for field in (a, load))
    unit = peak(jnp.where(a > 0, a, jnp.inf))
    u = method(a / unit, load, tolerance) / jnp.where(unit < jnp.inf, unit, jnp.nan)
    return jnp.moveaxis(u[1:-1, 1:-1], -1, 0)


def _solve_now(a: np.ndarray, f: np.ndarray, dtype: Any) -> np.ndarray:
    on_cpu = jax.default_backend() == "cpu"
    size = _chunk_size(a.shape, _CPU_CHUNK_NODES if on_cpu else _ACCELERATOR_CHUNK_NODES)
    u = np.zeros(a.shape, dtype)

    def solve_from(start: int) -> None:
        chunk = slice(start, start + size) if start + size <= len(a) else np.arange(start, start + size).clip(max=len(a) - 1)
        with jax.enable_x64():
            for method in (darcy_cg.solve, darcy_direct.solve):
                u[chunk, 1:-1, 1:-1] = _solve_chunk(method, a[chunk], f[chunk, 1:-1, 1:-1], _TOLERANCES[dtype.name])
                if not np.isnan(u[chunk, 1, 1]).any():
                    break

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(solve_from, range(0, len(a), size)))
    return u

THREADS=2

@functools.partial(jax.jit, static_argnums=2)
def _solve_traced(a: Array, f: Array, dtype: Any) -> Array:
    """Derivatives come from the equation itself, at the price of one more solve."""
    shape, tolerance = a.shape, _TOLERANCES[dtype.name]
    a, f = (jnp.broadcast_to(field, shape).reshape(-1, *shape[-2:]) for field in (a, f))

    def apply(u: Array) -> Array:
        operator = Operator.of(jnp.moveaxis(a, 0, -1).astype(jnp.float64))
        return jnp.moveaxis(operator(with_boundary(jnp.moveaxis(u, 0, -1))), -1, 0)

    def solve(_: Callable, load: Array) -> Array:
        return _batch_solver(tolerance)(a, load)

    u = lax.custom_linear_solve(apply, f[:, 1:-1, 1:-1].astype(jnp.float64), solve, symmetric=True)
    failed = jnp.isnan(u[:, :1, :1])
    return jnp.where(failed, jnp.nan, jnp.pad(u, ((0, 0), (1, 1), (1, 1)))).astype(dtype).reshape(shape)


@functools.cache
def _batch_solver(tolerance: float) -> Callable[[Array, Array], Array]:
    def solve_chunk(chunk: tuple[Array, Array]) -> Array:
        u = _solve_chunk(darcy_cg.solve, *chunk, tolerance)
        direct = functools.partial(_solve_chunk, darcy_direct.solve, *chunk, tolerance)
        return lax.cond(jnp.isnan(u[:, 0, 0]).any(), direct, lambda: u)

    def in_chunks(nodes: int, a: Array, load: Array) -> Array:
        size = _chunk_size(a.shape, nodes)
        index = np.arange(-(-len(a) // size) * size, dtype=np.int32).clip(max=len(a) - 1).reshape(-1, size)
        u = lax.map(lambda chunk: solve_chunk((a[chunk], load[chunk])), index)
        return u.reshape(-1, *load.shape[1:])[: len(a)]

    @jax.custom_batching.custom_vmap
    def solve(a: Array, load: Array) -> Array:
        with jax.enable_x64():
            on_cpu, elsewhere = (functools.partial(in_chunks, n) for n in (_CPU_CHUNK_NODES, _ACCELERATOR_CHUNK_NODES))
            return lax.platform_dependent(a, load, cpu=on_cpu, default=elsewhere)

    @solve.def_vmap
    def as_more_samples(size: int, batched: list[bool], *fields: Array) -> tuple[Array, bool]:
        # Plain `vmap` would run both methods on every sample, and hold all of them in memory at once.
        with jax.enable_x64():
            a, load = (jnp.broadcast_to(field, (size, *field.shape[-3:])) for field in fields)
            return solve(lax.collapse(a, 0, 2), lax.collapse(load, 0, 2)).reshape(load.shape), True

    return solve
