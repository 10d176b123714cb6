"""Working through a batch in pieces whose temporaries stay in a CPU's cache. A GPU takes it whole."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from neurop.compiling import parts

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


class OwnChunkSize(eqx.Module):
    """A part of a model whose cost for each chunk does not follow from the size of its weights."""

    @abc.abstractmethod
    def worthwhile_samples(self, points: int) -> int:
        """The fewest samples, of this many points each, that repay that cost."""


def independent(thing: Any) -> bool:
    """Whether a model or loss is known to treat each sample on its own, so that a batch may be cut or padded.

    Ours do, if all that they hold does. A user's says so with the attribute `independent_samples = True`.
    """
    if (declared := getattr(thing, "independent_samples", None)) is not None:
        return bool(declared)
    inside = parts(thing)
    return inside is not None and all(map(independent, inside))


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
    for leaf in jax.tree.leaves(model, lambda node: isinstance(node, OwnChunkSize)):
        if isinstance(leaf, OwnChunkSize):
            worthwhile = max(worthwhile, leaf.worthwhile_samples(points))
        elif np.ndim(leaf) > 2 and leaf.size:
            worthwhile = max(worthwhile, 2 * leaf.size // leaf.shape[-2] // points)
    return worthwhile


def chunked_on_cpu(
    model: Any, batch: Array, whole: Callable[[], Result], chunked: Callable[[Chunks], Result]
) -> Result:
    """Call `chunked` where a (sample, channel, *grid) batch is too large for a CPU, else `whole`."""
    chunks = plan(model, len(batch), batch.shape[2:])
    if chunks.size == len(batch) or not independent(model):
        return whole()
    return jax.lax.platform_dependent(cpu=lambda: chunked(chunks), default=whole)


def map_chunks(apply: Callable[[Any, Array], Array], model: Any, batch: Array) -> Array:
    """`apply(model, batch)`, in chunks where the model is `independent`."""

    def chunked(chunks: Chunks) -> Array:
        # Recomputing a chunk in the backward pass is faster than fetching its activations from memory.
        step = jax.checkpoint(lambda _, chunk: (None, apply(model, chunk)), prevent_cse=False)
        _, results = jax.lax.scan(step, None, chunks.split(batch), unroll=chunks.abreast)
        return results.reshape(-1, *results.shape[2:])[: len(batch)]

    return chunked_on_cpu(model, batch, lambda: apply(model, batch), chunked)
