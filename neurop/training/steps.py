"""The compiled side of training: one update, and loops of them over a slab, on one device or many."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from neurop.chunks import Chunks, chunked_on_cpu, independent
from neurop.compiling import compiler_options, is_ours, native, remembered_jit, traced
from neurop.errors import InputError
from neurop.models.base import leaving_unchanged, trainable
from neurop.training.batches import Batches, Slab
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
    inputs, targets, weights = map(native, batch)
    samples = over_devices(weights.sum())

    def gradient(inputs: Array, targets: Array, weights: Array) -> Any:
        return eqx.filter_value_and_grad(_weighted)(model, loss, inputs, targets, weights / samples)

    def accumulated(chunks: Chunks) -> Any:
        pieces = chunks.split(inputs), chunks.split(targets), chunks.split(weights, "constant")
        zero = jnp.zeros((), jnp.result_type(float)), jax.tree.map(jnp.zeros_like, parameters)

        def add(total: Any, piece: Any) -> Any:
            part = gradient(*piece)
            with jax.named_scope("sum of chunks"):
                return jax.tree.map(operator.add, total, part), None

        return jax.lax.scan(add, zero, pieces, unroll=chunks.abreast)[0]

    parameters = eqx.filter(model, eqx.is_inexact_array)
    whole = functools.partial(gradient, inputs, targets, weights)
    value, gradients = over_devices(chunked_on_cpu((model, loss), inputs, whole, accumulated))
    # JAX's gradient for a complex weight is the conjugate of the direction of ascent.
    gradients = jax.tree.map(lambda each: each.conj() if jnp.iscomplexobj(each) else each, gradients)
    with jax.named_scope("optimiser"):
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, parameters)
        parameters = optax.apply_updates(parameters, updates)
    return eqx.combine(parameters, model), optimizer_state, value * samples


class Weights:
    """A model's weights as a flat list, which spares each call to the device a walk through the tree.

    The list is in at least single precision: in bfloat16, most updates would be rounded away.
    """

    def __init__(self, model: Any) -> None:
        parameters, self.rest = eqx.partition(jax.tree.map(native, model), trainable(model))
        leaves, self.structure = jax.tree.flatten(parameters)
        self.dtypes = [jax.dtypes.canonicalize_dtype(leaf.dtype) for leaf in leaves]
        self.first = [
            np.asarray(leaf, np.float32 if dtype.itemsize < 4 else dtype)
            for leaf, dtype in zip(leaves, self.dtypes, strict=True)
        ]
        self.shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in self.first]
        self.outline = self.rest, self.tree(self.shapes), self.dtypes

    def tree(self, arrays: list[Any]) -> Any:
        return jax.tree.unflatten(self.structure, arrays)

    def narrowed(self, arrays: list[Any]) -> list[Any]:
        return [array.astype(dtype) for array, dtype in zip(arrays, self.dtypes, strict=True)]

    def model(self, arrays: list[Any]) -> Any:
        return eqx.combine(self.tree(self.narrowed(arrays)), self.rest)


class Objective:
    """A loss on some data, as a function of the weights alone."""

    def __init__(self, weights: Weights, loss: Loss, data: Batches, *, differentiated: bool = False) -> None:
        self.weights, self.loss, self.data = weights, loss, data
        code = weights.model(weights.first), loss
        self.independent_samples = independent(code)
        self.options = COMPILER_OPTIONS | compiler_options(code)

        def total(arrays: list[Array], inputs: Array, targets: Array) -> Array:
            return _weighted(weights.tree(arrays), self, inputs, targets, jnp.ones(len(inputs)))

        # A user's rule for a derivative shows only in the gradient.
        function = jax.value_and_grad(total) if differentiated and not is_ours(code) else total
        self.fingerprint, _ = traced(function, (weights.shapes, *data.shapes()), (weights.outline, loss))
        # On a CPU, XLA runs a convolution several times slower inside a loop, over batches or over chunks.
        self.loops = "conv_general_dilated" not in self.fingerprint.primitives
        if not self.loops:
            self.independent_samples = False
            data.lay_out(slab_points=1)

    def __call__(self, parameters: Any, inputs: Array, targets: Array) -> Array:
        return leaving_unchanged(self.loss, self.weights.model(jax.tree.leaves(parameters)), inputs, targets)

    def over_batches(self, step: Callable[[Any, Any], Any], slab: Slab, start: Any) -> Any:
        if self.loops:
            return jax.lax.fori_loop(0, slab.batches, step, start)
        return jax.tree.map(functools.partial(jnp.where, slab.batches > 0), step(0, start), start)


class Optimiser:
    """An optax optimiser for these weights, with its state as a flat list."""

    def __init__(self, weights: Weights, optimizer: optax.GradientTransformation) -> None:
        self.weights, self.optax = weights, optimizer

        def first_update(arrays: list[Array]) -> Any:
            parameters = weights.tree(arrays)
            state = optimizer.init(parameters)
            return state, optimizer.update(parameters, state, parameters)

        self.fingerprint, (state, _) = traced(first_update, (weights.shapes,), (weights.outline, optimizer))
        self.structure = jax.tree.structure(state)

    def start(self) -> list[Array]:
        def init(arrays: list[Array]) -> list[Array]:
            return jax.tree.leaves(self.optax.init(self.weights.tree(arrays)))

        return remembered_jit(init, ("start", self.fingerprint))(self.weights.first)


def place(tree: Any, layout: PartitionSpec, mesh: Mesh) -> Any:
    """Put host arrays on the mesh. Every process has the whole array, and sends its own devices' share."""
    sharding = NamedSharding(mesh, layout)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__), tree
    )


def _data_parallel(
    function: Callable[[Any, Slab, Combine], Any], objective: Objective, mesh: Mesh, key: Any, **options: Any
) -> Callable[[Any, Slab], Any]:
    """Compile `function`, or find it compiled: another seed of the same recipe has the same `key`."""
    key = key, objective.fingerprint, objective.independent_samples, mesh, *objective.options
    jit: Any = functools.partial(remembered_jit, key=key, compiler_options=objective.options, **options)

    def whole(arrays: list[Array], slab: Slab) -> Any:
        return function(arrays, slab, lambda total: total)

    if mesh.size == 1:
        return jit(whole)
    if objective.independent_samples:
        program = jit(
            jax.shard_map(
                lambda arrays, slab: function(arrays, slab, lambda total: jax.lax.psum(total, "samples")),
                mesh=mesh,
                in_specs=(EVERYWHERE, SLAB_LAYOUT),
                out_specs=EVERYWHERE,
                check_vma=False,  # With it, the devices would sum each chunk's gradient on its own.
            )
        )
    else:  # The compiler shares the work out, and exchanges whatever the samples need of each other.
        program = jit(whole, out_shardings=NamedSharding(mesh, EVERYWHERE))

    def call(arrays: list[Array], slab: Slab) -> Any:
        layout = [EVERYWHERE] * len(slab) if slab.weights.shape[1] % mesh.size else SLAB_LAYOUT
        return program(arrays, Slab(*map(place, slab, layout, [mesh] * len(slab))))

    return call


def trainer(objective: Objective, optimiser: Optimiser, mesh: Mesh) -> Callable:
    """(weights and optimiser state, slab) -> (new arrays, sum of losses). It uses up the old."""
    structure = jax.tree_util.treedef_tuple([objective.weights.structure, optimiser.structure])

    def train(arrays: list[Array], slab: Slab, over_devices: Combine) -> Any:
        def step(index: Array, carry: Any) -> Any:
            parameters, state = jax.tree.unflatten(structure, carry[0])
            *new, value = training_step(
                parameters, state, slab.batch(index), objective, optimiser.optax, over_devices
            )
            return jax.tree.leaves(new), carry[1] + value

        return objective.over_batches(step, slab, (arrays, jnp.zeros(())))

    return _data_parallel(train, objective, mesh, optimiser.fingerprint, donate_argnums=0)


def scorer(objective: Objective, mesh: Mesh) -> Callable:
    """(weights, slab) -> sum of losses."""

    def score(arrays: list[Array], slab: Slab, over_devices: Combine) -> Array:
        def step(index: Array, total: Array) -> Array:
            return total + _weighted(objective.weights.tree(arrays), objective, *slab.batch(index))

        return over_devices(objective.over_batches(step, slab, jnp.zeros(())))

    return _data_parallel(score, objective, mesh, "score")
