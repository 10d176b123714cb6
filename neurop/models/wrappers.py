"""Models around models: physical units, and the symmetries of a square or cube."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from neurop.compiling import is_ours, wrapper_jit
from neurop.errors import InputError
from neurop.models.base import Module, copied, over_samples
from neurop.models.offsets import Offset

Model = Callable[[Array], Array]


class Scaled(Module):
    """A model that works on fields of size one, seen in physical units.

    y = output_shift + output_scale * model((x - input_shift) / input_scale), plus x's first channels with
    `increment`; `log_input` takes the logarithm of x first. The statistics hold one number for each channel,
    so they suit every resolution. They are static, so no optimiser can move them.
    """

    model: Model
    dimensions: int = eqx.field(static=True)
    input_shift: Sequence[float] = eqx.field(static=True, converter=tuple)
    input_scale: Sequence[float] = eqx.field(static=True, converter=tuple)
    output_shift: Sequence[float] = eqx.field(static=True, converter=tuple)
    output_scale: Sequence[float] = eqx.field(static=True, converter=tuple)
    log_input: bool = eqx.field(static=True, default=False)
    increment: bool = eqx.field(static=True, default=False)

    @classmethod
    def from_fields(
        cls, model: Model, inputs: Any, targets: Any, *, log_input: bool = False, centre_output: bool = True
    ) -> "Scaled":
        """Take the statistics from training fields, (sample, channel, *grid)."""
        inputs, targets = np.asarray(inputs), np.asarray(targets)
        if log_input and not inputs.min() > 0:
            raise InputError(f"log_input needs positive inputs, but the smallest is {inputs.min():g}")
        shift, scale = _statistics(targets)
        if not centre_output:
            shift, scale = (
                [0.0] * len(shift),
                [spread or abs(mean) for mean, spread in zip(shift, scale, strict=True)],
            )
        return cls(
            model,
            inputs.ndim - 2,
            *_statistics(np.log(inputs) if log_input else inputs),
            shift,
            scale,
            log_input,
        )

    @classmethod
    def from_trajectories(
        cls, model: Model, trajectories: Any, history: int = 1, given: Sequence[np.ndarray] = ()
    ) -> "Scaled":
        """Predict the change over one step, from `history` frames, the latest first, and then the `given`.

        All arrays are (sample, time, channel, *grid).
        """
        trajectories = np.asarray(trajectories)
        changes, states, *others = (
            _statistics(frames.reshape(-1, *frames.shape[2:]))
            for frames in (np.diff(trajectories, axis=1), trajectories, *given)
        )
        shift, scale = np.hstack([states] * history + others).tolist()
        return cls(model, trajectories.ndim - 3, shift, scale, *changes, increment=True)

    def scale_inputs(self, inputs: Any) -> Any:
        """What the inner model sees. Numpy arrays stay on the host."""
        if self.log_input:
            inputs = inputs.__array_namespace__().log(inputs)
        return _standardise(inputs, self.input_shift, self.input_scale)

    def scale_targets(self, targets: Any) -> Any:
        """What the inner model should give."""
        return _standardise(targets, self.output_shift, self.output_scale)

    def __call__(self, field: ArrayLike) -> Array:
        if not isinstance(field, np.ndarray):
            return self._call(field)
        model, before, after = centred(self)
        return after.on(model._call(before.off(field)))

    @wrapper_jit
    def _call(self, field: ArrayLike) -> Array:
        return over_samples(self._apply, field, len(self.input_shift), self.dimensions)

    def _apply(self, field: Array) -> Array:
        result = self.model(self.scale_inputs(field))
        result = _each_channel(self.output_shift, result) + _each_channel(self.output_scale, result) * result
        return field[:, : result.shape[1]] + result if self.increment else result


class Symmetrised(Module):
    """The mean of a model over the reflections and axis swaps of the domain: exactly equivariant.

    It suits scalar fields on nodes or cell centres, and costs 8 calls of the model in two dimensions.
    """

    model: Model
    dimensions: int = eqx.field(static=True)

    @wrapper_jit
    def __call__(self, field: ArrayLike) -> Array:
        moves = symmetries(self.dimensions)
        field = jnp.asarray(field)
        if len(set(field.shape[-self.dimensions :])) > 1:
            raise InputError(f"swapping axes needs equally many points on each, got shape {field.shape}")
        moved = jnp.stack([move.apply(field) for move in moves])
        if is_ours(self):
            results = jax.lax.map(self.model, moved)
        else:  # A user's may hold convolutions, which are slow in a loop on a CPU.
            results = jax.vmap(lambda each: copied(self.model)(each))(moved)
        return jnp.mean(
            jnp.stack([move.undo(result) for move, result in zip(moves, results, strict=True)]), 0
        )


def centred(model: Any, *, stepping: bool = False) -> tuple[Any, Offset, Offset]:
    """The same model for inputs and outputs without their large offsets, and those two offsets.

    With `stepping` they are equal, for a rollout whose targets are its next inputs.
    """
    if type(model) is not Scaled:
        return model, Offset(), Offset()
    before = Offset.where_large(model.input_shift, model.input_scale, model.dimensions)
    after = Offset.where_large(model.output_shift, model.output_scale, model.dimensions)
    before = Offset() if model.log_input else before
    if model.increment:
        after = before if stepping else before._replace(values=before.values[: len(after.values)])
    elif stepping:
        before = after = before if len(before.values) == len(after.values) else Offset()
    if before:
        model = replace(model, input_shift=np.subtract(model.input_shift, before.values).tolist())
    if after and not model.increment:
        model = replace(model, output_shift=np.subtract(model.output_shift, after.values).tolist())
    return model, before, after


def unwrapped(model: Any) -> Any:
    """The network inside any `Scaled` and `Symmetrised`."""
    return unwrapped(model.model) if type(model) in (Scaled, Symmetrised) else model


class Symmetry(eqx.Module):
    """A reordering of the grid axes, then a reflection of some. Axes are counted from the end."""

    order: tuple[int, ...]
    flipped: tuple[int, ...]

    def apply(self, field: Any) -> Any:
        xp = field.__array_namespace__()
        return xp.flip(xp.moveaxis(field, self.order, sorted(self.order)), self.flipped)

    def undo(self, field: Array) -> Array:
        return jnp.moveaxis(jnp.flip(field, self.flipped), sorted(self.order), self.order)


def symmetries(dimensions: int) -> list[Symmetry]:
    axes = range(-dimensions, 0)
    reflections = [
        flipped for count in range(dimensions + 1) for flipped in itertools.combinations(axes, count)
    ]
    return [Symmetry(order, flipped) for order in itertools.permutations(axes) for flipped in reflections]


def _statistics(fields: np.ndarray) -> tuple[list[float], list[float]]:
    """Each channel's mean and standard deviation; the latter is exactly 0 for a constant channel."""
    means: list[float] = []
    deviations = []
    for channel in np.moveaxis(fields, 1, 0):
        mean = channel.mean(dtype=np.float64)
        pieces = np.array_split(channel, 1 + channel.size // 2**22)  # Bounds the float64 temporaries.
        variance = sum(np.square(piece - mean).sum() for piece in pieces) / channel.size
        if not np.isfinite(variance):
            raise InputError(f"cannot scale channel {len(means)}: it holds values that are not finite")
        means.append(float(mean))
        deviations.append(float(np.sqrt(variance)) if channel.min() < channel.max() else 0.0)
    return means, deviations


def _each_channel(values: Sequence[float], fields: Any) -> np.ndarray:
    return np.array(values, np.promote_types(fields.dtype, np.float32)).reshape(
        1, -1, *[1] * (fields.ndim - 2)
    )


def _standardise(fields: Any, shift: Sequence[float], scale: Sequence[float]) -> Any:
    sizes = [spread or abs(mean) or 1.0 for mean, spread in zip(shift, scale, strict=True)]
    return (fields - _each_channel(shift, fields)) / _each_channel(sizes, fields)
