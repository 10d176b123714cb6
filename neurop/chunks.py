"""Working through a batch in pieces whose temporaries stay in a CPU's cache. A GPU takes it whole."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

Result = TypeVar("Result")

# Counted in points, not bytes: wider layers have larger temporaries, but also more weights to read per chunk.
CHUNK_POINTS = 16384


def chunk_size(samples: int, grid: tuple[int, ...]) -> int:
    """How many samples to take at once, such that the chunks are as equal as they can be."""
    most = max(1, CHUNK_POINTS // math.prod(grid))
    return math.ceil(samples / math.ceil(samples / most)) if samples else 0


def split(batch: Array, size: int, fill: str = "edge") -> Array:
    """(sample, ...) -> (chunk, size, ...). The last chunk is filled by repeating a sample, or with zeros."""
    padded = jnp.pad(batch, [(0, -len(batch) % size)] + [(0, 0)] * (batch.ndim - 1), mode=fill)
    return padded.reshape(-1, size, *batch.shape[1:])


def chunked_on_cpu(batch: Array, whole: Callable[[], Result], chunked: Callable[[int], Result]) -> Result:
    """Call `chunked(size)` where a (sample, channel, *grid) batch is too large for a CPU, else `whole()`."""
    size = chunk_size(len(batch), batch.shape[2:])
    if size == len(batch):
        return whole()
    return jax.lax.platform_dependent(cpu=lambda: chunked(size), default=whole)


def map_chunks(function: Callable[[Array], Array], batch: Array) -> Array:
    """`function(batch)`, for a function that treats each sample on its own."""

    def chunked(size: int) -> Array:
        # Recomputing a chunk in the backward pass is faster than fetching its activations from memory.
        results = jax.lax.map(jax.checkpoint(lambda x: function(x), prevent_cse=False), split(batch, size))
        return results.reshape(-1, *results.shape[2:])[: len(batch)]

    return chunked_on_cpu(batch, lambda: function(batch), chunked)
