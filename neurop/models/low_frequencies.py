"""The first few frequencies of a real FFT along the last axis, without the cost of the others.

Over a short block of points a slow wave is a polynomial of low degree, to rounding error, so a few moments of
each block hold all that it sees. Only the sequences of those moments need an FFT. A GPU takes the whole FFT.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# Costs for each point, in a matrix product's multiply-adds (measured on a CPU).
FFT_COST = 18  # For each halving.
MOMENTS_COST = 40
MOMENTS = 10  # About as many as float32 needs.


def _block(period: int, modes: int) -> int:
    """The longest block that leaves two blocks for each wave, or 1 where blocks would not pay."""
    sizes = range(3 * MOMENTS, min(128, period // (2 * modes)) + 1)
    return max((size for size in sizes if period % size == 0), default=1)


def cost(period: int, modes: int | None) -> float:
    """For each point: of `rfft`, or of a whole FFT if `modes` is None."""
    block = 1 if modes is None else _block(period, modes)
    fft = FFT_COST * math.log2(period / block)
    return fft if block == 1 else MOMENTS_COST + fft * MOMENTS / block


def _factors(period: int, modes: int, block: int, dtype: np.dtype) -> tuple[Array, Array]:
    """exp(-2 pi i k b / period) in a block, as sum_j waves[j, k] basis[j, b]: Chebyshev interpolation."""
    reach, error = np.pi * modes * block / period / 2, np.finfo(dtype).eps / 4
    count = next(n for n in itertools.count(1) if reach**n / math.factorial(n) < error)
    nodes = (block - 1) / 2 * (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count))
    others = np.array([np.delete(nodes, j) for j in range(count)])[..., None]
    basis = np.prod((np.arange(block) - others) / (nodes[:, None, None] - others), axis=1)
    waves = np.exp(-2j * np.pi / period * np.outer(nodes, np.arange(modes)))
    return jnp.asarray(basis, dtype), jnp.asarray(waves[:, None], jnp.promote_types(dtype, np.complex64))


def rfft(field: Array, period: int, modes: int) -> Array:
    """`jnp.fft.rfft(field, period)[..., :modes]`."""
    block = _block(period, modes)

    def whole() -> Array:
        return jnp.fft.rfft(field, period)[..., :modes]

    def by_blocks() -> Array:
        basis, waves = _factors(period, modes, block, field.dtype)
        rows = field.reshape(-1, field.shape[-1])[:, :period]
        blocks = jnp.pad(rows, [(0, 0), (0, period - rows.shape[1])]).reshape(-1, block)
        moments = jnp.inner(basis, blocks, precision="highest").reshape(len(basis), len(rows), -1)
        return (jnp.fft.rfft(moments)[..., :modes] * waves).sum(axis=0).reshape(*field.shape[:-1], modes)

    return whole() if block == 1 else jax.lax.platform_dependent(cpu=by_blocks, default=whole)


def irfft(spectrum: Array, period: int) -> Array:
    """`jnp.fft.irfft(spectrum, period)`."""
    # The barrier keeps XLA from fusing earlier work into the much larger zero padding.
    spectrum, modes = jax.lax.optimization_barrier(spectrum), spectrum.shape[-1]
    block = _block(period, modes)

    def whole() -> Array:
        return jnp.fft.irfft(spectrum, period)

    def by_blocks() -> Array:
        basis, waves = _factors(period, modes, block, spectrum.real.dtype)
        moments = jnp.fft.irfft(spectrum.reshape(1, -1, modes) * waves.conj(), period // block)
        blocks = jnp.matmul(moments.reshape(len(basis), -1).T, basis / block, precision="highest")
        return blocks.reshape(*spectrum.shape[:-1], period)

    return whole() if block == 1 else jax.lax.platform_dependent(cpu=by_blocks, default=whole)
