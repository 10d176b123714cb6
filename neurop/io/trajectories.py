"""Join an input to the trajectory that it begins, or refuse it as something else."""

import numpy as np

from neurop.errors import InputError
from neurop.io.coordinates import Vector, is_uniform


def time_step(what: str, clock: Vector, frames: int | None, start: int) -> float | None:
    """The step of the stored times, unless they belong to some other array."""
    if frames and len(clock.points) - frames not in (0, 1, start):
        return None
    times = clock.points[: frames and max(2, frames + start)]
    if not is_uniform(times):
        raise InputError(f"{what}: {clock.key!r} is not evenly spaced; resample the frames to one time step")
    return float(np.diff(times).mean())


def frames_before(
    what: str, inputs: np.ndarray, targets: np.ndarray, clock: Vector | None, precedes: bool
) -> int:
    """How many of the input's frames come before the target's first. Any others must be the target's own."""
    if inputs is targets:
        return 0
    count, frames = inputs.shape[1], targets.shape[1]
    # The two may have been rounded or packed differently.
    epsilon = max(np.finfo(each.dtype).eps for each in (inputs, targets))
    tolerance = 2 * epsilon * _peaks(targets[:, 0]) + 0.01 * _peaks(targets[:, 1 % frames] - targets[:, 0])
    for start in range(max(0, count - frames), count):
        differences = (inputs[:, frame] - targets[:, frame - start] for frame in range(start, count))
        if all((_peaks(difference) <= tolerance).all() for difference in differences):
            return start
    denied, expected = False, count == 1
    if clock:
        times = clock.points
        denied = len(times) == frames and times[0] == 0
        expected |= len(times) == frames + count or np.isclose(times[0], count * (times[1] - times[0]), 0.01)
    if precedes or (not denied and _continues(inputs[:, -1], targets, expected)):
        return count
    raise InputError(
        f"{what}: the target neither starts with the input nor seems to continue it; for a parameter or "
        "forcing use --given, with the target's key as --input, or else --input-precedes"
    )


def _peaks(state: np.ndarray) -> np.ndarray:
    return np.abs(state).max((0, *range(2, state.ndim)))


def _continues(state: np.ndarray, targets: np.ndarray, expected: bool) -> bool:
    """Whether the step from `state` to the first frame is like the next, in values, slopes and spectrum."""
    frames = np.concatenate([state[:64, None], targets[:64, :2]], axis=1, dtype=float)
    if frames.shape[1] < 3:
        return expected
    # Diffusion's first step can be far the largest, but it only damps each wave, and goes on doing so.
    before, first, second = np.diff(frames).swapaxes(0, 1).reshape(3, len(frames), -1)
    energy = np.vecdot(first, first)
    if (np.vecdot(before, first) > energy).all() and (np.vecdot(second, second) < energy).all():
        return True
    # A quickly travelling wave is far from its last frame, but keeps its spectrum.
    spectra = np.abs(np.fft.rfft(frames - frames.mean(axis=-1, keepdims=True)))
    for values, slack in (frames, 1e-6), (np.diff(frames), 1e-6), (spectra, 0.02):
        jump, step = np.sqrt((np.diff(values, axis=1) ** 2).mean((0, *range(3, frames.ndim))))
        if (jump > 2.5 * step + slack * _peaks(values[:, 1])).any():
            return False
    return expected or bool(np.std(frames[:, 1] - frames[:, 0]) < np.std(frames[:, 1]))
