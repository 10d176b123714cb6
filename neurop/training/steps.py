"""The compiled side of training: one update, and loops of them over a slab, on one device or many."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from neurop.chunks import Chunks, chunked_on_cpu
from neurop.errors import InputError
from neurop.training.batches import Slab
from neurop.training.losses import Loss

Combine = Callable[[Any], Any]

EVERYWHERE, BY_SAMPLE = PartitionSpec(), PartitionSpec(None, "samples")
SLAB_LAYOUT = Slab(BY_SAMPLE, BY_SAMPLE, BY_SAMPLE, EVERYWHERE)
# XLA's default leaves half of an AVX-512 register unused. Other devices ignore the option.
COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


def _weighted(model: Any, loss: Loss, inputs: Array, targets: Array, weights: Array) -> Array:
    losses = loss(model, inputs, targets)
    if jnp.shape(losses) != weights.shape:
        raise InputError(
            f"a loss gives one value for each of the {len(weights)} samples, got shape {jnp.shape(losses)}"
        )
    return jnp.sum(losses * weights)


def training_step(
    model: Any,
    optimizer_state: Any,
    batch: tuple[Array, Array, Array],
    loss: Loss,
    optimizer: optax.GradientTransformation,
    over_devices: Combine = lambda total: total,
) -> tuple[Any, Any, Array]:
    """One update from (inputs, targets, weights). Gives the model, the state and the sum of losses."""
    inputs, targets, weights = batch
    samples = over_devices(weights.sum())

    def gradient(inputs: Array, targets: Array, weights: Array) -> Any:
        return eqx.filter_value_and_grad(_weighted)(model, loss, inputs, targets, weights / samples)

    def accumulated(chunks: Chunks) -> Any:
        pieces = chunks.split(inputs), chunks.split(targets), chunks.split(weights, "constant")
        zero = jnp.zeros((), jnp.result_type(float)), jax.tree.map(jnp.zeros_like, parameters)

        def add(total: Any, piece: Any) -> Any:
            return jax.tree.map(operator.add, total, gradient(*piece)), None

        return jax.lax.scan(add, zero, pieces, unroll=chunks.abreast)[0]

    parameters = eqx.filter(model, eqx.is_inexact_array)
    value, gradients = over_devices(chunked_on_cpu(model, inputs, lambda: gradient(*batch), accumulated))
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, parameters)
    return eqx.apply_updates(model, updates), optimizer_state, value * samples


class Outline(NamedTuple):
    """All of a pytree but its arrays. Passing flat lists to the device spares each call a tree walk."""

    structure: Any
    constants: tuple[Any, ...]

    @classmethod
    def of(cls, tree: Any) -> tuple["Outline", list[Array]]:
        leaves, structure = jax.tree.flatten(tree)
        constants = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        return cls(structure, constants), [leaf for leaf in leaves if eqx.is_array(leaf)]

    def filled(self, arrays: list[Array]) -> Any:
        remaining = iter(arrays)
        return self.structure.unflatten(
            [next(remaining) if leaf is None else leaf for leaf in self.constants]
        )


def place(tree: Any, layout: PartitionSpec, mesh: Mesh) -> Any:
    """Put host arrays on the mesh. Every process has the whole array, and sends its own devices' share."""
    sharding = NamedSharding(mesh, layout)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__), tree
    )


def _data_parallel(
    function: Callable[[Any, Slab, Combine], Any], mesh: Mesh, donated: tuple[int, ...] = ()
) -> Callable[[Any, Slab], Any]:
    jit = functools.partial(jax.jit, donate_argnums=donated, compiler_options=COMPILER_OPTIONS)
    if mesh.size == 1:
        return jit(lambda arrays, slab: function(arrays, slab, lambda total: total))
    sharded = jit(
        jax.shard_map(
            lambda arrays, slab: function(arrays, slab, lambda total: jax.lax.psum(total, "samples")),
            mesh=mesh,
            in_specs=(EVERYWHERE, SLAB_LAYOUT),
            out_specs=EVERYWHERE,
            check_vma=False,  # With it, each chunk's gradient would be summed over the devices on its own.
        )
    )
    return lambda arrays, slab: sharded(arrays, Slab(*map(place, slab, SLAB_LAYOUT, [mesh] * len(slab))))


def _remembered(build: Callable[..., Callable]) -> Callable[..., Callable]:
    """So that another seed of the same recipe compiles nothing. A loss that holds arrays has no hash."""
    cached = functools.lru_cache(maxsize=8)(build)

    def program(*arguments: Any) -> Callable:
        try:
            hash(arguments)
        except TypeError:
            return build(*arguments)
        return cached(*arguments)

    return program


@_remembered
def trainer(outline: Outline, loss: Loss, optimizer: optax.GradientTransformation, mesh: Mesh) -> Callable:
    """(arrays of model and optimiser state, slab) -> (new arrays, sum of losses). It uses up the old."""

    def train(arrays: list[Array], slab: Slab, over_devices: Combine) -> Any:
        def step(index: Array, carry: Any) -> Any:
            model, optimizer_state = outline.filled(carry[0])
            *state, value = training_step(
                model, optimizer_state, slab.batch(index), loss, optimizer, over_devices
            )
            return Outline.of(state)[1], carry[1] + value

        return jax.lax.fori_loop(0, slab.batches, step, (arrays, jnp.zeros(())))

    return _data_parallel(train, mesh, donated=(0,))


@_remembered
def scorer(outline: Outline, loss: Loss, mesh: Mesh) -> Callable:
    """(arrays of the model, slab) -> sum of losses."""

    def score(arrays: list[Array], slab: Slab, over_devices: Combine) -> Array:
        def step(index: Array, total: Array) -> Array:
            return total + _weighted(outline.filled(arrays), loss, *slab.batch(index))

        return over_devices(jax.lax.fori_loop(0, slab.batches, step, jnp.zeros(())))

    return _data_parallel(score, mesh)
