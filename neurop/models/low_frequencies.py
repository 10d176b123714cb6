"""The first few frequencies of a real FFT along the last axis, without the cost of the others.

A slow wave is smooth over a short block of points, so a few moments of each block hold all that it sees, to
rounding error. Only the sequences of those moments need an FFT.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# Costs for each point, in a matrix product's multiply-adds (measured on a CPU).
FFT_COST = 18  # For each halving.
MOMENTS_COST = 40
MOMENTS = 9  # About as many as float32 needs.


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
    """exp(-2 pi i k b / period) within a block, as sum_j mixing[j, k] basis[j, b] with a real basis."""
    waves = np.exp(-2j * np.pi / period * np.outer(np.arange(modes), np.arange(block)))
    _, sizes, basis = np.linalg.svd(np.concatenate([waves.real, waves.imag]), full_matrices=False)
    basis = basis[sizes > sizes[0] * np.finfo(dtype).eps / 4]
    return jnp.asarray(basis, dtype), jnp.asarray(basis @ waves.T, jnp.promote_types(dtype, np.complex64))


def rfft(field: Array, period: int, modes: int) -> Array:
    """`jnp.fft.rfft(field, period)[..., :modes]`."""
    block = _block(period, modes)
    if block == 1:
        return jnp.fft.rfft(field, period)[..., :modes]
    basis, mixing = _factors(period, modes, block, field.dtype)
    rows = field.reshape(-1, field.shape[-1])[:, :period]
    blocks = jnp.pad(rows, [(0, 0), (0, period - rows.shape[1])]).reshape(-1, block)
    moments = jnp.inner(basis, blocks, precision="highest").reshape(len(basis), len(rows), -1)
    spectrum = (jnp.fft.rfft(moments)[..., :modes] * mixing[:, None]).sum(axis=0)
    return spectrum.reshape(*field.shape[:-1], modes)


def irfft(spectrum: Array, period: int) -> Array:
    """`jnp.fft.irfft(spectrum, period)`."""
    # The barrier keeps XLA from fusing earlier work into the much larger zero padding.
    spectrum, modes = jax.lax.optimization_barrier(spectrum), spectrum.shape[-1]
    block = _block(period, modes)
    if block == 1:
        return jnp.fft.irfft(spectrum, period)
    basis, mixing = _factors(period, modes, block, spectrum.real.dtype)
    moments = jnp.fft.irfft(spectrum.reshape(1, -1, modes) * mixing.conj()[:, None], period // block)
    blocks = jnp.matmul(moments.reshape(len(basis), -1).T, basis / block, precision="highest")
    return blocks.reshape(*spectrum.shape[:-1], period)
