"""What every model shares: a base class, and checks of its settings and input."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from numbers import Integral
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from neurop.compiling import native
from neurop.errors import InputError

MAX_WEIGHTS = 2**30  # In one model or layer: 4 GiB.
MAX_DEPTH = 1024


class Module(eqx.Module):
    """Equinox hashes a module's arrays, which fails, and `jax.jit(model)` needs a hash."""

    def __hash__(self) -> int:
        return id(self)


def check_weights(*sizes: int) -> None:
    if math.prod(map(int, sizes)) > MAX_WEIGHTS:
        raise InputError(f"these sizes need more than the limit of {MAX_WEIGHTS:,} weights; use smaller ones")


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"{name} must be a whole number of at least 1, got {count!r}")


def normal(key: PRNGKeyArray, shape: tuple[int, ...], scale: float) -> Array:
    """First weights. JAX compiles its generator anew for each shape, so small arrays share one draw size."""
    size = math.prod(shape)
    draws: Any = jax.random.normal(key, (max(size, 4096),))
    if not isinstance(draws, jax.core.Tracer):
        draws = np.asarray(draws)  # The rest then compiles nothing.
    return jax.device_put(scale * draws[:size].reshape(shape))


def trainable(model: Any) -> Any:
    """A mask of the weights: all floating-point arrays, but for Flax NNX variables that are no `Param`."""
    nnx = sys.modules.get("flax.nnx")

    def is_fixed(node: Any) -> bool:
        return nnx is not None and isinstance(node, nnx.Variable) and not isinstance(node, nnx.Param)

    def mask(node: Any) -> Any:
        return jax.tree.map(lambda _: False, node) if is_fixed(node) else eqx.is_inexact_array(node)

    return jax.tree.map(mask, model, is_leaf=is_fixed)


def leaving_unchanged(function: Callable[..., Any], model: Any, *arguments: Any) -> Any:
    """`function(model, *arguments)`, refused if it changes the model: a compiled program would drop that."""
    copy = jax.tree.map(lambda leaf: leaf, model)  # Flax NNX lets a trace change only its own objects.
    before = jax.tree.leaves_with_path(copy)
    result = function(copy, *arguments)
    after = dict(jax.tree.leaves_with_path(copy))
    for path, leaf in before:
        if eqx.is_array(leaf) and after.get(path) is not leaf:
            raise InputError(
                f"the model changes its {jax.tree_util.keystr(path, simple=True, separator='.')} in a call, "
                "and such state is not carried along; use a group or layer norm for batch normalisation, "
                "leave dropout out, or freeze both with model.eval()"
            )
    return result


def copied(model: Any) -> Callable[[Array], Array]:
    """The model's call, for use in a loop or under `vmap`."""
    return functools.partial(leaving_unchanged, operator.call, model)


def over_samples(function: Callable[[Array], Array], field: ArrayLike, channels: int, axes: int) -> Array:
    """Apply a function of (sample, channel, *grid) to a field with any number of batch axes."""
    field = jnp.asarray(native(field))
    if field.ndim <= axes or field.shape[-axes - 1] != channels:
        raise InputError(
            f"the model takes fields (*batch, channels, *grid) with {channels} channel(s) "
            f"and {axes} grid axes, got shape {field.shape}"
        )
    if jnp.iscomplexobj(field):
        raise InputError("fields must be real; give the real and imaginary parts as two channels")
    batch, sample = field.shape[: -axes - 1], field.shape[-axes - 1 :]
    samples = field.reshape(-1, *sample).astype(jnp.promote_types(field.dtype, jnp.float32))
    if not len(samples):
        result = jax.eval_shape(function, jax.ShapeDtypeStruct((1, *sample), samples.dtype))
        return jnp.zeros((*batch, *result.shape[1:]), result.dtype)
    result = function(samples)
    return result.reshape(*batch, *result.shape[1:])
