"""Conjugate gradients in float32, preconditioned by a sine-transform Poisson solve.

The number of iterations does not grow with the grid, but it does grow as the root of the contrast.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from neurop.pde.darcy_operator import Interior, Operator, peak, refine

MAX_CONTRAST = 100.0
MAX_ITERATIONS = 120


class _State(NamedTuple):
    count: int
    error: Array
    residual: Array
    direction: Array
    energy: Array
    gain: Array
    active: Array


def solve(coefficient: Float[Array, "ny nx samples"], load: Interior, tolerance: float) -> Array:
    ny, nx, _ = coefficient.shape
    exact = Operator.of(coefficient)
    operator = Operator(*(faces.astype(jnp.float32) for faces in exact))
    poisson = _poisson_solver(ny, nx)
    a = coefficient.astype(jnp.float32)
    contrast = peak(1 / a)
    jump = jnp.maximum(*(peak(jnp.maximum(r, 1 / r)) for r in (a[1:] / a[:-1], a[:, 1:] / a[:, :-1])))
    smooth = jump**2 < contrast
    scale = jnp.where(smooth, lax.rsqrt(a), jnp.sqrt(contrast))

    def precondition(residual):
        return scale * poisson(scale[1:-1, 1:-1] * residual)

    def correct(residual: Interior, size: Array) -> Interior:
        unit = jnp.maximum(peak(residual), 1e-200)
        known = (size / unit).astype(jnp.float32)
        r = (residual / unit).astype(jnp.float32)
        z = precondition(r)
        first = peak(z)

        def iterate(s: _State) -> _State:
            image = operator(s.direction)
            step = jnp.where(s.active, s.energy / _dot(s.direction[1:-1, 1:-1], image), 0)
            error = s.error + step * s.direction[1:-1, 1:-1]
            r = s.residual - step * image
            z = precondition(r)
            energy = _dot(r, z[1:-1, 1:-1])
            direction = z + jnp.where(s.active, energy / s.energy, 0) * s.direction
            gain = jnp.maximum(s.gain, step)
            return _State(s.count + 1, error, r, direction, energy, gain, s.active & (gain * peak(z) > goal))

        goal = jnp.maximum(tolerance * jnp.where(known > 0, known, first), 1e-7 * first)
        active = (contrast <= MAX_CONTRAST) & (first > goal)
        s = _State(0, jnp.zeros_like(r), r, z, _dot(r, z[1:-1, 1:-1]), jnp.ones_like(first), active)
        s = lax.while_loop(lambda s: (s.count < MAX_ITERATIONS) & s.active.any(), iterate, s)
        if DEBUG: import jax; jax.debug.print("its {}", s.count)
        return s.error * jnp.where(s.active | (contrast > MAX_CONTRAST), jnp.nan, unit)

    return refine(exact, load, correct, tolerance)

DEBUG=False

def _dot(first: Array, second: Array) -> Array:
    return jnp.sum(first * second, axis=(0, 1), keepdims=True)


def _poisson_solver(ny: int, nx: int) -> Callable[[Interior], Float[Array, "ny nx samples"]]:
    (rows, row_values), (columns, column_values) = _sine_modes(ny), _sine_modes(nx)
    inverse = 1 / (row_values[:, None, None] + column_values[None, :, None])
    forward = lax.optimization_barrier((rows[1:-1], columns[1:-1]))
    return lambda field: _transform(rows, columns, inverse * _transform(*forward, field))


def _sine_modes(points: int) -> tuple[Array, Array]:
    cells = points - 1
    modes = jnp.arange(1, cells, dtype=jnp.int32)
    wave = np.sqrt(2 / cells) * np.sin(np.pi * np.arange(cells) / cells)
    table = jnp.asarray(np.concatenate([wave, -wave]), jnp.float32)
    values = (2 * cells * np.sin(np.pi * np.arange(1, cells) / (2 * cells))) ** 2
    phases = jnp.outer(jnp.arange(points, dtype=jnp.int32), modes) % (2 * cells)
    return table[phases], jnp.asarray(values, jnp.float32)


def _transform(rows: Array, columns: Array, field: Array) -> Array:
    field = jnp.tensordot(rows, field, 1, precision="highest")
    if field.shape[-1] == 1:
        return jnp.matmul(field[..., 0], columns.T, precision="highest")[..., None]
    return jnp.matmul(jnp.broadcast_to(columns, (len(field), *columns.shape)), field, precision="highest")
