"""Feeding a one-step model its own predictions, to forecast and to train."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from neurop.errors import InputError
from neurop.models.transform import along
from neurop.training.losses import difference, mean_square, root

# Longer rollouts are loops that store only each state, and recompute the rest for the gradient.
UNROLLED_STEPS = 4


@dataclass(frozen=True)
class Feedback:
    """What happens to a prediction before it becomes the next state."""

    clip: float | None = None
    hold_boundary: bool = False

    def __call__(self, prediction: Array, initial: Array) -> Array:
        if self.clip is not None:
            prediction = jnp.clip(prediction, -self.clip, self.clip)
        if self.hold_boundary:
            interior = np.pad(np.ones([n - 2 for n in initial.shape[2:]], bool), 1)
            prediction = jnp.where(interior[None, None], prediction, initial)
        return prediction


def _scan_steps(step: Callable, initial: Array, each: Array | None, steps: int) -> Array:
    if initial.ndim < 3:
        raise InputError(f"the initial state must be (sample, channel, *grid), got shape {initial.shape}")
    if steps <= UNROLLED_STEPS:
        return jax.lax.scan(step, initial, each, steps, unroll=True)[1]
    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), initial, each, steps)[1]


@eqx.filter_jit
def rollout(
    model: Callable[[Array], Array],
    initial: Float[ArrayLike, "sample channel *grid"],
    steps: int,
    *,
    clip: float | None = None,
    hold_boundary: bool = False,
) -> Float[Array, "sample time channel *grid"]:
    """The initial state and `steps` predictions, each made from the one before.

    `clip` limits every prediction to [-clip, clip]. `hold_boundary` keeps the initial state's edge values.
    """
    if steps < 0:
        raise InputError(f"steps cannot be negative, got {steps}")
    start, feedback = (
        jnp.asarray(initial, jnp.result_type(initial, jnp.float32)),
        Feedback(clip, hold_boundary),
    )

    def step(state: Array, _: None) -> tuple[Array, Array]:
        prediction = model(state)
        difference(prediction, state)
        state = feedback(prediction, start)
        return state, state

    return jnp.concatenate([start[:, None], _scan_steps(step, start, None, steps).swapaxes(0, 1)], axis=1)


@dataclass(frozen=True)
class RolloutLoss:
    """The mean squared error over a rollout. Targets are (sample, step, channel, *grid).

    `clip` and `hold_boundary` are as in `rollout`. `cut_gradient` stops the gradient at each fed-back state.
    `score_raw` scores the predictions before they are clipped and projected. Errors are divided by `scale`,
    which has one number, or one for each channel. `root` averages each step's norm, not its square,
    which keeps a few hard samples from taking all the attention.
    """

    clip: float | None = None
    hold_boundary: bool = False
    cut_gradient: bool = False
    score_raw: bool = False
    root: bool = False
    scale: tuple[float, ...] = (1.0,)

    def __call__(self, model: Any, initial: Array, targets: Array) -> Float[Array, " sample"]:
        feedback = Feedback(self.clip, self.hold_boundary)
        scale = along(np.array(self.scale), 1, initial)

        def step(state: Array, target: Array) -> tuple[Array, Array]:
            prediction = model(state)
            state = feedback(prediction, initial)
            loss = mean_square(difference(prediction if self.score_raw else state, target) / scale)
            return jax.lax.stop_gradient(state) if self.cut_gradient else state, root(
                loss
            ) if self.root else loss

        return _scan_steps(step, initial, targets.swapaxes(0, 1), targets.shape[1]).mean(axis=0)


@dataclass(frozen=True)
class _Frames:
    """Frames at fixed offsets from the start of each window, cut when they are asked for."""

    trajectories: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.trajectories) * len(self.starts)

    def __getitem__(self, windows: np.ndarray) -> np.ndarray:
        samples, start = np.divmod(windows, len(self.starts))
        return self.trajectories[
            np.add.outer(samples, 0 * self.offsets), np.add.outer(self.starts[start], self.offsets)
        ]


def windows(trajectories: ArrayLike, steps: int, stride: int = 1) -> tuple[_Frames, _Frames]:
    """Training data for `RolloutLoss`: every `stride`-th state with the `steps` that follow it, uncopied."""
    frames = np.asarray(trajectories)
    if frames.ndim < 4:
        raise InputError(f"trajectories must be (sample, time, channel, *grid), got shape {frames.shape}")
    if not 0 < steps < frames.shape[1]:
        raise InputError(
            f"a window must have from 1 to {frames.shape[1] - 1} steps, as the trajectories do, got {steps}"
        )
    starts = np.arange(0, frames.shape[1] - steps, stride)
    return _Frames(frames, starts, np.array(0)), _Frames(frames, starts, np.arange(1, steps + 1))
