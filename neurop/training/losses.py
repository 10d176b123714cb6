"""A loss maps (model, inputs, targets) to one value for each sample."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from neurop.compiling import native
from neurop.errors import InputError
from neurop.models import Scaled, Symmetrised

Loss = Callable[[Any, Array, Array], Float[Array, " sample"]]

# For targets scaled to size one. It keeps a sample that is nearly zero from outweighing all the others.
SMALLEST_NORM = 0.1


def mean_square(field: Array) -> Float[Array, " sample"]:
    values = field.reshape(len(field), -1)
    return jnp.mean(values.real**2 + values.imag**2 if jnp.iscomplexobj(field) else values**2, axis=1)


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


def scaling(model: Any) -> Scaled | None:
    """The wrapper in whose units a loss measures the model, so that training is the same in any."""
    return scaling(model.model) if type(model) is Symmetrised else model if type(model) is Scaled else None


def _compared(model: Any, inputs: Array, targets: Array) -> tuple[Array, Array]:
    """The error and the targets, as a `Scaled` model's network sees them."""
    inputs, targets = native(inputs), native(targets)
    prediction, scaled = model(inputs), scaling(model)
    check_shapes(prediction, targets)
    if scaled is not None:
        start = inputs[:, : targets.shape[1]] if scaled.increment else 0
        prediction, targets = scaled.scale_targets(prediction - start), scaled.scale_targets(targets - start)
    return prediction - targets, targets


def mean_squared_error(model: Any, inputs: Array, targets: Array) -> Float[Array, " sample"]:
    """For a `Scaled` model, in units of each channel's `output_scale`."""
    return mean_square(_compared(model, inputs, targets)[0])


def relative_error(model: Any, inputs: Array, targets: Array) -> Float[Array, " sample"]:
    """|prediction - target| / sqrt(|target|^2 + 0.1^2) in the root-mean-square norm, for scaled targets."""
    errors, targets = _compared(model, inputs, targets)
    return root(mean_square(errors) / (mean_square(targets) + SMALLEST_NORM**2))
