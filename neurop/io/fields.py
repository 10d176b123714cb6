"""Read a user's arrays as fields: float32, shaped (sample, [time,] channel, *grid)."""

from dataclasses import dataclass

import numpy as np

from neurop.errors import InputError
from neurop.files import PathLike
from neurop.grid import GridKind, check_kind
from neurop.io import coordinates, layouts
from neurop.io.arrays import open_arrays
from neurop.io.layouts import to_layout
from neurop.io.values import check_real, coarsely_rounded, read_float32

__all__ = ["Fields", "read_fields", "to_layout"]


@dataclass(frozen=True)
class Fields:
    """Inputs and targets on one grid, and how the file held them."""

    inputs: np.ndarray
    """(sample, channel, *grid); for trajectories, the initial states."""
    targets: np.ndarray | None
    """Like the inputs; for trajectories (sample, time, channel, *grid), with the inputs at time 0."""
    grid: GridKind
    input_layout: str
    target_layout: str
    """The file's own order of axes, for `to_layout`; empty without a target."""
    trajectories: bool = False
    target_starts_with_input: bool = False
    """Whether the file's trajectories hold the initial state themselves."""
    notes: tuple[str, ...] = ()

    def describe(self) -> str:
        """What was understood, and from where."""
        return "\n".join(self.notes)


def read_fields(
    path: PathLike,
    input_key: str,
    target_key: str | None = None,
    *,
    layout: str | None = None,
    grid: GridKind | None = None,
    stride: int = 1,
    limit: int | None = None,
    trajectories: bool = False,
    dimensions: int | None = None,
    channels: int | None = None,
    default_grid: GridKind = "periodic",
) -> Fields:
    """Read the first `limit` samples, at every `stride`th grid point. docs/file-formats.md has the rules.

    `layout` names the axes, such as "nyxc" or "nx,nxt". If the fields are for a model that exists already,
    `dimensions`, `channels` and `default_grid` are its grid axes, input channels and kind of grid.
    """
    for name, value in ("--stride", stride), ("--limit", 1 if limit is None else limit):
        if not isinstance(value, int | np.integer) or value < 1:
            raise InputError(f"{name} must be a whole number from 1 up, got {value!r}")
    if grid is not None:
        check_kind(grid)
    given = [] if layout is None else layouts.parse(layout)
    trajectories = trajectories or any("t" in each for each in given)
    keys = [input_key] if target_key is None else [input_key, target_key]

    with open_arrays(path) as arrays:
        stored = [check_real(arrays[key]) for key in keys]
        shapes = [array.shape for array in stored]
        what = f"{path}: " + " and ".join(f"{key!r} {arrays[key].shape}" for key in dict.fromkeys(keys))
        space = coordinates.find_coordinates(arrays, keys, layouts.GRID_AXES)
        times = coordinates.find_coordinates(arrays, keys, "t")
        if not (trajectories or given):
            _refuse_unannounced_time(what, shapes, times)
        orders = layouts.settle(
            what, shapes, given, trajectories, dimensions, channels, tuple(map(len, space.values()))
        )

        points = layouts.grid_shape(shapes[0], orders[0])
        kind, source = (
            (grid, "as given") if grid else coordinates.stored_kind(arrays.path, space, points, default_grid)
        )
        selection = {"n": slice(limit)} | {
            axis: coordinates.strided(arrays.path, size, kind, stride)
            for axis, size in zip(layouts.grid_axes(orders[0]), points, strict=True)
        }
        targets = None if target_key is None else read_float32(stored[1], orders[1], selection)
        if targets is not None and (input_key, orders[0]) == (target_key, orders[1]):
            inputs = targets
        else:  # A second frame is read only to check it against the target.
            inputs = read_float32(stored[0], orders[0], selection | {"t": slice(len(keys))})

        notes = [f"{path}: {arrays.format}, {len(inputs)} of {shapes[0][orders[0].index('n')]} samples"]
        for role, key, array, order in zip(("input", "target"), keys, stored, orders, strict=False):
            count = layouts.sizes(array.shape, order)["c"]
            held = f"{key!r}, {array.dtype.name} {array.shape}"
            notes.append(f"{role}: {held}, read as {order} with {count} channel{'s' * (count > 1)}")
            values = inputs if role == "input" or targets is None else targets
            notes += [
                f"warning: channel {channel} of {key!r} varies by less than 1e-4 of its size, "
                "so float32 loses most of the variation; subtract its mean before saving it"
                for channel in coarsely_rounded(array, order, selection, values)
            ]
        notes.append(f"grid: {' x '.join(map(str, inputs.shape[-len(points) :]))}, {kind} ({source})")
        if stride > 1:
            shift = "; the points lie half a stored cell before the centres of the larger cells"
            shifted = kind == "centres" and stride % 2 == 0
            notes.append(f"stride: {stride}, from {' x '.join(map(str, points))}{shift * shifted}")

        starts_with_input = False
        if trajectories:
            frames = inputs if "t" in orders[0] else inputs[:, None]
            inputs = frames[:, 0].copy()
            if targets is not None:
                targets, starts_with_input = _whole_trajectories(what, frames, targets)
                notes.append(_describe_time(times, targets.shape[1], starts_with_input))
    target_layout = "" if target_key is None else orders[1]
    return Fields(
        inputs, targets, kind, orders[0], target_layout, trajectories, starts_with_input, tuple(notes)
    )


def _refuse_unannounced_time(what: str, shapes: list[layouts.Shape], times: dict[str, np.ndarray]) -> None:
    """PDEBench's (sample, time, x) would otherwise pass for a field in two dimensions."""
    for key, values in times.items():
        timed = any(len(shape) > 2 and shape[1] > 1 and len(values) - shape[1] in (0, 1) for shape in shapes)
        if timed and key.endswith("-coordinate"):
            raise InputError(f"{what}: by {key!r}, the second axis is time; use --trajectories, or --layout")


def _whole_trajectories(what: str, frames: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, bool]:
    """The targets with the input's first frame at time 0, and whether it was there already."""

    def target_starts_at(frame: int) -> bool:
        state = frames[:, frame]  # The two may have been rounded differently.
        return np.allclose(targets[:, 0], state, rtol=0, atol=2e-7 * float(np.abs(state).max()))

    if target_starts_at(0):
        if targets.shape[1] < 2:
            raise InputError(f"{what}: a trajectory needs a frame after the initial state")
        return targets, True
    if frames.shape[1] > 1 and not target_starts_at(1):
        raise InputError(
            f"{what}: the input has several frames, and the target starts at neither of its first two; "
            "give the initial state as the input, or one key for both"
        )
    return np.concatenate([frames[:, :1], targets], axis=1), False


def _describe_time(times: dict[str, np.ndarray], frames: int, starts_with_input: bool) -> str:
    start = "the target starts with the input" if starts_with_input else "the input was put before the target"
    note = f"time: {frames} frames; {start}"
    for key, values in times.items():
        if abs(len(values) - frames) > 1:  # PDEBench stores one more time than it has frames.
            continue
        if coordinates.is_uniform(values[:frames]):
            note += f"; {key} steps by {values[1] - values[0]:g}"
        else:
            note += f"; {key} is NOT evenly spaced, yet every step is treated alike"
    return note
