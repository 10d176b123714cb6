"""Running a Darcy method on any number of samples, in chunks that bound memory and stay in cache."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from neurop.pde import darcy_cg, darcy_direct
from neurop.pde.darcy_operator import Interior, Nodes, peak

Method = Callable[[Nodes, Interior, float], Interior]
Fields = Float[Array, "samples ny nx"]
Interiors = Float[Array, "samples ny-2 nx-2"]

# Estimated errors at which to stop. For float32 that leaves a margin under the promised 1e-6.
_TOLERANCES = {"float32": 4e-7, "float64": 1e-11}
_LANES = 16  # Samples that fill a vector register.
_CACHED_NODES = 2**15
_NODES_IN_FLIGHT = 2**21
# Each thread has samples of its own, so splitting single loops among threads would only add waiting.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}


def solve_on_threads(
    method: Method, a: np.ndarray, f: np.ndarray, u: np.ndarray, only: np.ndarray | None = None
) -> np.ndarray:
    """Fill `u`, or `only` the flagged samples of it, and flag those that failed."""
    on_cpu, nodes = jax.default_backend() == "cpu", a[0].size
    workers = max(1, min(_cores(), _NODES_IN_FLIGHT // nodes)) if on_cpu else 1
    parts: list[Any]
    if only is None:
        calls = workers * _ceiling(a.size, _NODES_IN_FLIGHT)
        length = _ceiling(len(a), min(calls, _ceiling(a.size, _CACHED_NODES)))
        starts = (min(start, len(a) - length) for start in range(0, len(a), length))
        parts = [slice(start, start + length) for start in starts]
    else:
        # A length that depends on the grid alone, so that a new number of failures compiles nothing.
        length = min(len(a), _ceiling(_CACHED_NODES // 4 if on_cpu else _NODES_IN_FLIGHT // 2, nodes))
        parts = list(np.resize(np.flatnonzero(only), (_ceiling(int(only.sum()), length), length)))
    inputs = (a[parts[0]], f if f.size == 1 else f[parts[0]])
    with jax.enable_x64():
        program = _program(method, on_cpu, u.dtype, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs))

    def run(part: Any) -> None:
        with jax.enable_x64(), jax.debug_nans(False):  # NaN is how a method declines a sample.
            u[part] = program(a[part], f if f.size == 1 else f[part])

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(run, parts) if len(parts) > 1 else map(run, parts))
    return np.isnan(u[:, 0, 0])


@functools.cache
def solve_in_program(dtype: Any) -> Callable[[Fields, Interiors], Interiors]:
    """A traceable solver, accurate enough for results in `dtype`. It holds both methods."""

    def solve_chunk(a: Array, load: Array) -> Array:
        u = _solve_chunk(darcy_cg.solve, dtype, a, load)
        direct = functools.partial(_solve_chunk, darcy_direct.solve, dtype, a, load)
        return lax.cond(jnp.isnan(u[:, 0, 0]).any(), direct, lambda: u)

    @jax.custom_batching.custom_vmap
    def solve(a: Array, load: Array) -> Array:
        cpu, default = (functools.partial(_in_chunks, solve_chunk, on_cpu) for on_cpu in (True, False))
        with jax.enable_x64():
            return lax.platform_dependent(a, load, cpu=cpu, default=default)

    @solve.def_vmap
    def as_more_samples(size: int, batched: list[bool], *fields: Array) -> tuple[Array, bool]:
        # Plain `vmap` would run both methods on every sample, and hold all of them in memory at once.
        with jax.enable_x64():
            a, load = (jnp.broadcast_to(field, (size, *field.shape[-3:])) for field in fields)
            return solve(lax.collapse(a, 0, 2), lax.collapse(load, 0, 2)).reshape(load.shape), True

    return solve


def as_result(u: Interiors, f: Fields, dtype: Any) -> Fields:
    """Add the boundary and cast. A sample is all NaN if it failed, or if `dtype` cannot hold it."""
    limits = jnp.finfo(dtype)
    size = jnp.abs(lax.stop_gradient(u)).max(axis=(1, 2), keepdims=True)
    fits = (size == 0) | ((size >= limits.tiny / limits.eps) & (size <= limits.max))
    good = fits & ~jnp.isnan(u[:, :1, :1]) & jnp.isfinite(f).all(axis=(1, 2), keepdims=True)
    return jnp.pad(u.astype(dtype), ((0, 0), (1, 1), (1, 1))) * jnp.where(good, 1, jnp.nan).astype(dtype)


@functools.lru_cache(maxsize=64)
def _program(method: Method, on_cpu: bool, dtype: Any, *inputs: jax.ShapeDtypeStruct) -> Any:
    def solve_chunk(a: Array, f: Array) -> Array:
        load = jnp.broadcast_to(f, a.shape)[:, 1:-1, 1:-1]
        return as_result(_solve_chunk(method, dtype, a, load), f, dtype)

    def solve(a: Array, f: Array) -> Array:
        return _in_chunks(solve_chunk, on_cpu, a, jnp.broadcast_to(f, (len(a), *f.shape[1:])))

    return jax.jit(solve).lower(*inputs).compile(_CPU_OPTIONS if on_cpu else None)


def _in_chunks(solve_chunk: Callable[[Array, Array], Array], on_cpu: bool, a: Array, f: Array) -> Array:
    samples, ny, nx = a.shape
    if not on_cpu:
        size = _ceiling(samples, _ceiling(a.size, _NODES_IN_FLIGHT // 2))
    elif 2 * samples <= _LANES or _LANES * ny * nx > 4 * _CACHED_NODES:
        size = 1  # Vectorise along the rows instead.
    else:
        size = _LANES * _ceiling(samples, _LANES * _ceiling(a.size, max(_CACHED_NODES, _LANES * ny * nx)))

    def split(field: Array) -> Array:
        filler = jnp.broadcast_to(field[-1:], (-samples % size, *field.shape[1:]))
        return jnp.concatenate([field, filler]).reshape(-1, size, *field.shape[1:])

    return lax.collapse(lax.map(lambda chunk: solve_chunk(*chunk), (split(a), split(f))), 0, 2)[:samples]


def _solve_chunk(method: Method, dtype: Any, a: Fields, load: Interiors) -> Interiors:
    """Solutions in float64, NaN throughout for a sample that is bad or does not converge."""
    a, load = lax.optimization_barrier([jnp.moveaxis(x, 0, -1).astype(jnp.float64) for x in (a, load)])
    unit = 1 / peak(jnp.where(a > 0, a, jnp.inf))  # So that physical units cannot leave float32's range.
    u = method(a * unit, load, _TOLERANCES[dtype.name]) * jnp.where(unit > 0, unit, jnp.nan)
    return jnp.moveaxis(u, -1, 0)


def _ceiling(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
