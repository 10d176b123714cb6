"""Feeding a one-step model its own predictions, to forecast and to train."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from neurop.compiling import native, prepared
from neurop.errors import InputError
from neurop.models.base import copied, over_samples
from neurop.models.offsets import Offset
from neurop.models.transform import along
from neurop.models.wrappers import centred
from neurop.spec import Known
from neurop.training.losses import check_shapes, difference, mean_square, root, scaling

# Longer rollouts are loops that store only each state, and recompute the rest for the gradient.
UNROLLED_STEPS = 4


@dataclass(frozen=True)
class Feedback:
    """What happens to a prediction before it becomes the next state."""

    clip: float | None = None
    hold_boundary: bool = False

    def __post_init__(self) -> None:
        if self.clip is not None and not self.clip > 0:
            raise InputError(f"clip must be positive, got {self.clip}")

    def __call__(self, prediction: Array, initial: Array) -> Array:
        if self.clip is not None:
            prediction = jnp.clip(prediction, -self.clip, self.clip)
        if self.hold_boundary:
            interior = np.pad(np.ones([n - 2 for n in initial.shape[2:]], bool), 1)
            prediction = jnp.where(interior[None, None], prediction, initial)
        return prediction


def _scan_steps(step: Callable, initial: Array, each: Array | None, steps: int) -> Array:
    if steps <= UNROLLED_STEPS:
        return jax.lax.scan(step, initial, each, steps, unroll=True)[1]
    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), initial, each, steps)[1]


def rollout(
    model: Callable[[Array], Array],
    initial: Float[ArrayLike, "*batch_channels_grid"],
    steps: int,
    *,
    clip: float | None = None,
    hold_boundary: bool = False,
) -> Array:
    """The initial state and `steps` predictions, each from the one before: (*batch, time, channel, *grid).

    `clip` limits every prediction to [-clip, clip]. `hold_boundary` keeps the initial state's edge values.
    A model that does not tell its number of grid axes in `dimensions` takes exactly one batch axis.
    """
    if not isinstance(steps, Integral) or steps < 0:
        raise InputError(f"steps must be a whole number from 0 up, got {steps!r}")
    feedback = Feedback(clip and float(clip), hold_boundary)
    offset = Offset()
    if clip is None:  # Beside a large offset, float32 would round each step's small change away.
        model, offset, _ = centred(model, stepping=True)
    initial = native(initial) if isinstance(initial, np.ndarray) else jnp.asarray(initial)
    arguments = model, jnp.asarray(offset.off(initial)), int(steps), feedback
    return offset.on(prepared(_rollout, *arguments)(*arguments))


def _rollout(model: Any, initial: Array, steps: int, feedback: Feedback) -> Array:
    def forecast(start: Array) -> Array:
        def step(state: Array, _: None) -> tuple[Array, Array]:
            prediction = copied(model)(state)
            check_shapes(prediction, state)
            state = feedback(prediction, start)
            return state, state

        return jnp.concatenate([start[:, None], _scan_steps(step, start, None, steps).swapaxes(0, 1)], axis=1)

    axes = getattr(model, "dimensions", initial.ndim - 2)
    if not 0 < axes < initial.ndim:
        raise InputError(f"the initial state must be (sample, channel, *grid), got shape {initial.shape}")
    return over_samples(forecast, initial, initial.shape[-axes - 1], axes)


@dataclass(frozen=True)
class RolloutLoss:
    """The mean squared error over a rollout. Targets are (sample, step, channel, *grid).

    `clip` and `hold_boundary` are as in `rollout`. `cut_gradient` stops the gradient at each fed-back state.
    `score_raw` scores the predictions before they are clipped and projected. Errors are divided by `scale`,
    which has one number, or one for each channel; by default it is a `Scaled` model's `output_scale`, or 1.
    `root` averages each step's norm, not its square, so that a few hard samples do not dominate.

    A model may take `history` frames, the latest first, and then `given` channels that it does not predict.
    Each step's target then has all of these channels, and only the predicted ones are scored.
    """

    clip: float | None = None
    hold_boundary: bool = False
    cut_gradient: bool = False
    score_raw: bool = False
    root: bool = False
    scale: tuple[float, ...] | None = None
    history: int = 1
    given: int = 0

    def __call__(self, model: Any, initial: Array, targets: Array) -> Float[Array, " sample"]:
        if initial.ndim < 3 or targets.ndim != initial.ndim + 1:
            raise InputError(
                "a rollout needs inputs (sample, channel, *grid) and targets (sample, step, channel, *grid)"
            )
        feedback = Feedback(self.clip, self.hold_boundary)
        initial, targets, scaled = native(initial), native(targets), scaling(model)
        own_scale = [size or 1.0 for size in scaled.output_scale] if scaled else [1.0]
        scale = along(np.array(own_scale if self.scale is None else self.scale), 1, initial)
        remembered = targets.shape[2] - self.given
        channels = remembered // self.history

        def step(inputs: Array, target: Array) -> tuple[Array, Array]:
            prediction = copied(model)(inputs)
            state = feedback(prediction, initial[:, :channels])
            error = difference(prediction if self.score_raw else state, target[:, :channels])
            loss = mean_square(error / scale)
            if channels < target.shape[1]:
                state = jnp.hstack([state, inputs[:, : remembered - channels], target[:, remembered:]])
            state = jax.lax.stop_gradient(state) if self.cut_gradient else state
            return state, root(loss) if self.root else loss

        return _scan_steps(step, initial, targets.swapaxes(0, 1), targets.shape[1]).mean(axis=0)


@dataclass(frozen=True)
class _Frames:
    """A model's inputs at fixed offsets from the start of each window, cut when they are asked for."""

    known: Known
    runs: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.runs) * len(self.starts)

    def __getitem__(self, windows: np.ndarray) -> np.ndarray:
        samples, start = np.divmod(windows, len(self.starts))
        return self.known.model_input(
            self.runs, np.add.outer(samples, 0 * self.offsets), np.add.outer(self.starts[start], self.offsets)
        )


def windows(
    trajectories: ArrayLike, steps: int, stride: int = 1, known: Known | None = None
) -> tuple[_Frames, _Frames]:
    """Training data for `RolloutLoss`: every `stride`-th state with the `steps` that follow it, uncopied.

    `known` has the frames before the trajectories, and what is given along them.
    """
    frames = np.asarray(trajectories)
    if frames.ndim < 4:
        raise InputError(f"trajectories must be (sample, time, channel, *grid), got shape {frames.shape}")
    if not 0 < steps < frames.shape[1]:
        raise InputError(
            f"a window must have from 1 to {frames.shape[1] - 1} steps, as the trajectories do, got {steps}"
        )
    known = known or Known.of(frames[:, 0])
    cut = functools.partial(
        _Frames, known, known.before(frames), np.arange(0, frames.shape[1] - steps, stride)
    )
    return cut(np.array(0)), cut(np.arange(1, steps + 1))
