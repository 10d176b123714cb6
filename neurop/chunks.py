"""Working through a batch in pieces whose temporaries stay in a CPU's cache. A GPU takes it whole."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

Result = TypeVar("Result")

CHUNK_POINTS = 16384


class Chunks(NamedTuple):
    size: int
    abreast: int  # For a loop's `unroll`.

    def split(self, batch: Array, fill: str = "edge") -> Array:
        """(sample, ...) -> (chunk, size, ...), filled up by repeating a sample, or with zeros."""
        missing = -len(batch) % (self.size * self.abreast)
        padded = jnp.pad(batch, [(0, missing)] + [(0, 0)] * (batch.ndim - 1), mode=fill)
        return padded.reshape(-1, self.size, *batch.shape[1:])


def plan(model: Any, samples: int, grid: tuple[int, ...]) -> Chunks:
    """How many samples to take at once."""
    points = math.prod(grid)
    worthwhile = _worthwhile_samples(model, points)
    most, abreast = max(worthwhile, CHUNK_POINTS // points), 1
    if samples <= most:
        return Chunks(samples, abreast)
    # XLA keeps most products of a 1-D model on one core, but runs independent chunks side by side.
    if len(grid) == 1 and most >= 2 * worthwhile:
        most, abreast = most // 2, 2
    # The last chunks are filled up, so a smaller size that divides the batch may be less work.
    size = min(range(1, most + 1), key=lambda size: math.ceil(samples / size / abreast) * (size + most / 8))
    return Chunks(size, abreast)


def _worthwhile_samples(model: Any, points: int) -> int:
    """Every chunk reads all weights and builds all kernels anew, which has to be worth it."""
    worthwhile = 1
    # Deep blocks are a stack that is read one layer at a time, and the first blocks stand for them.
    leaves = jax.tree.leaves(model, lambda node: hasattr(node, "stacked") or hasattr(node, "setup_samples"))
    for leaf in leaves:
        if getattr(leaf, "ndim", 0) > 2 and leaf.size:
            worthwhile = max(worthwhile, 2 * leaf.size // leaf.shape[-2] // points)
        # Kernels grow with the input, so on a long one this would cost too much memory.
        worthwhile = max(worthwhile, min(getattr(leaf, "setup_samples", 1), 4 * CHUNK_POINTS // points))
    return worthwhile


def chunked_on_cpu(
    model: Any, batch: Array, whole: Callable[[], Result], chunked: Callable[[Chunks], Result]
) -> Result:
    """Call `chunked` where a (sample, channel, *grid) batch is too large for a CPU, else `whole`."""
    chunks = plan(model, len(batch), batch.shape[2:])
    if chunks.size == len(batch):
        return whole()
    return jax.lax.platform_dependent(cpu=lambda: chunked(chunks), default=whole)


def map_chunks(apply: Callable[[Any, Array], Array], model: Any, batch: Array) -> Array:
    """`apply(model, batch)`, where that treats each sample on its own."""

    def chunked(chunks: Chunks) -> Array:
        # Recomputing a chunk in the backward pass is faster than fetching its activations from memory.
        step = jax.checkpoint(lambda _, chunk: (None, apply(model, chunk)), prevent_cse=False)
        _, results = jax.lax.scan(step, None, chunks.split(batch), unroll=chunks.abreast)
        return results.reshape(-1, *results.shape[2:])[: len(batch)]

    return chunked_on_cpu(model, batch, lambda: apply(model, batch), chunked)
