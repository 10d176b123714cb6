"""Working through a batch in pieces whose temporaries stay in a CPU's cache. A GPU takes it whole."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

Result = TypeVar("Result")

CHUNK_POINTS = 16384


def chunk_size(model: Any, samples: int, grid: tuple[int, ...]) -> int:
    """How many samples to take at once."""
    # Every chunk reads all weights, so a model with a large stack of matrices is better off with large ones.
    leaves = jax.tree.leaves(model, is_leaf=lambda node: hasattr(node, "stacked"))  # One layer at a time.
    stacks = (leaf for leaf in leaves if getattr(leaf, "ndim", 0) > 2 and leaf.size)
    points = max([CHUNK_POINTS, *(2 * stack.size // stack.shape[-2] for stack in stacks)])
    most = max(1, points // math.prod(grid))
    if samples <= most:
        return samples
    # The last chunk is filled up, so a smaller size that divides the batch may be less work.
    return min(range(1, most + 1), key=lambda size: math.ceil(samples / size) * (size + most / 8))


def split(batch: Array, size: int, fill: str = "edge") -> Array:
    """(sample, ...) -> (chunk, size, ...). The last chunk is filled by repeating a sample, or with zeros."""
    padded = jnp.pad(batch, [(0, -len(batch) % size)] + [(0, 0)] * (batch.ndim - 1), mode=fill)
    return padded.reshape(-1, size, *batch.shape[1:])


def chunked_on_cpu(
    model: Any, batch: Array, whole: Callable[[], Result], chunked: Callable[[int], Result]
) -> Result:
    """Call `chunked(size)` where a (sample, channel, *grid) batch is too large for a CPU, else `whole()`."""
    size = chunk_size(model, len(batch), batch.shape[2:])
    if size == len(batch):
        return whole()
    return jax.lax.platform_dependent(cpu=lambda: chunked(size), default=whole)


def map_chunks(apply: Callable[[Any, Array], Array], model: Any, batch: Array) -> Array:
    """`apply(model, batch)`, where that treats each sample on its own."""

    def chunked(size: int) -> Array:
        # Recomputing a chunk in the backward pass is faster than fetching its activations from memory.
        results = jax.lax.map(
            jax.checkpoint(lambda chunk: apply(model, chunk), prevent_cse=False), split(batch, size)
        )
        return results.reshape(-1, *results.shape[2:])[: len(batch)]

    return chunked_on_cpu(model, batch, lambda: apply(model, batch), chunked)
