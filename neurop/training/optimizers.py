"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam in the eigenbasis of Shampoo's preconditioner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from neurop.models.transform import contract

# A longer axis is left as it is: its eigenvectors would cost more than they save.
LONGEST_AXIS = 256


class _Moments(NamedTuple):
    """One array's state. All but `bases` are expressed in the bases."""

    mean: Array
    square: Array
    covariances: list[Array | None]
    bases: list[Array | None]


def _as_real(array: Array) -> Array:
    """In at least single precision. A complex array's two parts alternate along its last axis."""
    if jnp.iscomplexobj(array):
        array = jnp.stack([array.real, array.imag], axis=-1).reshape(*array.shape[:-1], -1)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def _as_before(array: Array, like: Array) -> Array:
    if jnp.iscomplexobj(like):
        array = jax.lax.complex(array[..., ::2], array[..., 1::2]).reshape(like.shape)
    return array.astype(like.dtype)


@jax.named_scope("rotation")
def _rotate(array: Array, bases: list[Array | None]) -> tuple[Array, list[Array]]:
    """Express every axis in its basis. Also gives each axis's unfolding, (axis, everything else)."""
    shape = array.shape
    unfoldings: list[Array] = []
    for size, basis in zip(reversed(shape), reversed(bases), strict=True):
        array = array.reshape(array.size // (size or 1), size)
        array = array.T if basis is None else contract(basis, array, 1, 1)
        unfoldings.insert(0, array)
    return array.reshape(shape), unfoldings


def _each(function: Any, *matrices: list[Array | None]) -> list[Array | None]:
    return [None if items[0] is None else function(*items) for items in zip(*matrices, strict=True)]


@jax.named_scope("refresh")
def _refresh(moments: _Moments) -> _Moments:
    """Turn the bases so that the covariances are diagonal again, and carry the moments along."""

    def eigenvectors(covariance: Array) -> Array:
        # Normalising keeps tiny gradients from underflowing; the ramp settles ties in favour of staying put.
        scaled = covariance / (jnp.trace(covariance) + 1e-30) + jnp.diag(
            jnp.linspace(0, 1e-7, len(covariance))
        )
        return jnp.linalg.eigh(scaled.astype(covariance.dtype))[1].T

    turns = _each(eigenvectors, moments.covariances)
    return _Moments(
        _rotate(moments.mean, turns)[0],
        _rotate(moments.square, _each(jnp.square, turns))[0],
        _each(lambda turn, old: contract(contract(turn, old, 1, 0), turn, 1, 1), turns, moments.covariances),
        _each(lambda turn, old: contract(turn, old, 1, 0), turns, moments.bases),
    )


def soap(
    learning_rate: optax.ScalarOrSchedule,
    *,
    b1: float = 0.9,
    b2: float = 0.95,
    weight_decay: float = 0.0,
    refresh_every: int = 10,
) -> optax.GradientTransformation:
    """An optax optimiser. Each axis of each array has its own basis; vectors get plain Adam."""

    def start(array: Array) -> _Moments:
        bases = [
            jnp.eye(n, dtype=array.dtype) if array.ndim > 1 and array.size and n <= LONGEST_AXIS else None
            for n in array.shape
        ]
        return _Moments(jnp.zeros_like(array), jnp.zeros_like(array), _each(jnp.zeros_like, bases), bases)

    def advance(gradient: Array, moments: _Moments, count: Array) -> tuple[Array, _Moments]:
        gradient, unfoldings = _rotate(gradient, moments.bases)
        mean = b1 * moments.mean + (1 - b1) * gradient
        square = b2 * moments.square + (1 - b2) * gradient**2
        covariances = _each(
            lambda old, new: b2 * old + (1 - b2) * contract(new, new, 1, 1),
            moments.covariances,
            list(unfoldings),
        )
        direction = mean / (1 - b1**count) / (jnp.sqrt(square / (1 - b2**count)) + 1e-10)
        # The barrier keeps XLA from folding the transposes into products for which it has no fast kernel.
        direction = _rotate(direction, jax.lax.optimization_barrier(_each(jnp.transpose, moments.bases)))[0]
        return direction.astype(gradient.dtype), _Moments(mean, square, covariances, moments.bases)

    def init(parameters: Any) -> Any:
        return jnp.zeros((), jnp.int32), [start(_as_real(leaf)) for leaf in jax.tree.leaves(parameters)]

    def update(gradients: Any, state: Any, parameters: Any = None) -> tuple[Any, Any]:
        count, moments = state
        due = (count == 1) | ((count > 0) & (count % refresh_every == 0))
        moments = jax.lax.cond(due, lambda: [_refresh(each) for each in moments], lambda: moments)
        leaves, structure = jax.tree.flatten(gradients)
        results = [
            advance(_as_real(leaf), each, count + 1) for leaf, each in zip(leaves, moments, strict=True)
        ]
        directions = [
            _as_before(direction, leaf) for (direction, _), leaf in zip(results, leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, directions), (count + 1, [new for _, new in results])

    return optax.chain(
        optax.GradientTransformation(init, update),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )
