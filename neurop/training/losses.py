"""A loss maps (model, inputs, targets) to one value for each sample."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from neurop.errors import InputError

Loss = Callable[[Any, Array, Array], Float[Array, " sample"]]

# For targets scaled to size one. It keeps a sample that is nearly zero from outweighing all the others.
SMALLEST_NORM = 0.1


def mean_square(field: Array) -> Float[Array, " sample"]:
    return jnp.mean(field.reshape(len(field), -1) ** 2, axis=1)


def check_shapes(prediction: Array, target: Array) -> None:
    if prediction.shape != target.shape:
        raise InputError(
            f"the model predicts samples of shape {prediction.shape[1:]}, "
            f"but the targets are {target.shape[1:]}"
        )


def difference(prediction: Array, target: Array) -> Array:
    check_shapes(prediction, target)
    return prediction - target


def root(square: Array) -> Array:
    """A square root whose gradient stays finite at zero."""
    return jnp.sqrt(square + 1e-20)


def mean_squared_error(model: Any, inputs: Array, targets: Array) -> Float[Array, " sample"]:
    return mean_square(difference(model(inputs), targets))


def relative_error(model: Any, inputs: Array, targets: Array) -> Float[Array, " sample"]:
    """|prediction - target| / sqrt(|target|^2 + 0.1^2) in the root-mean-square norm, for scaled targets."""
    return root(mean_squared_error(model, inputs, targets) / (mean_square(targets) + SMALLEST_NORM**2))
