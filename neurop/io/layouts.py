"""What each axis of a user's array means: n sample, t time, c channel, and z, y, x the grid."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from neurop.errors import InputError

ORDER = "ntczyx"
GRID_AXES = "zyx"
# Along a trajectory, a shorter axis is more likely to be its channels than a part of its grid.
_FEWEST_POINTS = 4

Shape = tuple[int, ...]


def to_layout(array: ArrayLike, layout: str) -> np.ndarray:
    """Put a (sample, [time,] channel, *grid) array into the axis order `layout`."""
    array, layout = np.asarray(array), parse(layout)[-1]
    axes = _ordered(layout + "c")
    if array.ndim != len(axes) or ("c" not in layout and array.shape[axes.index("c")] != 1):
        raise InputError(f"an array of shape {array.shape}, read as {axes}, does not fit the layout {layout}")
    if "c" not in layout:
        array, axes = array.squeeze(axes.index("c")), axes.replace("c", "")
    return array.transpose([axes.index(axis) for axis in layout])


def from_layout(array: np.ndarray, layout: str) -> np.ndarray:
    """The inverse of `to_layout`, as a view."""
    if "c" not in layout:
        array, layout = array[..., None], layout + "c"
    return array.transpose([layout.index(axis) for axis in _ordered(layout)])


def parse(option: str) -> list[str]:
    """Split and check the value of `--layout`."""
    layouts = [part.strip() for part in option.lower().split(",")]
    for layout in layouts:
        if (
            len(layouts) > 2
            or sorted(layout) != sorted(_ordered(layout))
            or "n" not in layout
            or not grid_axes(layout)
        ):
            raise InputError(
                f"--layout {option!r} must be one layout, such as ncyx, or INPUT,TARGET, with one letter "
                "an axis: n (sample), x, y, z (grid), and if present c (channel) and t (time)"
            )
    return layouts


def grid_axes(layout: str) -> str:
    return "".join(axis for axis in GRID_AXES if axis in layout)


def sizes(shape: Shape, layout: str) -> dict[str, int]:
    """The length of each axis. An array with no channel axis has one channel."""
    return {"c": 1} | dict(zip(layout, shape, strict=True))


def grid_shape(shape: Shape, layout: str) -> Shape:
    return tuple(shape[layout.index(axis)] for axis in grid_axes(layout))


def settle(
    what: str,
    shapes: Sequence[Shape],
    given: Sequence[str],
    trajectories: bool,
    dimensions: int | None,
    channels: int | None,
    stored_grid: Shape,
) -> tuple[str, ...]:
    """The layouts of the input and, if `shapes` has two entries, of the target. `what` names them in errors.

    Every reading that the options allow is tried against the shapes. `dimensions` and `channels` are what a
    model takes, and `stored_grid` holds the lengths of the file's coordinates, if any.
    """
    ranks = [len(shape) for shape in shapes]
    initial_allowed = [trajectories, False][: len(shapes)]
    if given:
        pair = (given[0], given[-1])
        options = [_shortened(*arguments) for arguments in zip(pair, ranks, initial_allowed, strict=False)]
        if not all(options):
            raise InputError(f"{what}: --layout {','.join(given)} needs one letter for each axis")
    else:
        counts = [dimensions or _default_dimensions(rank, ranks, trajectories, stored_grid) for rank in ranks]
        options = [
            _usual(rank, count, trajectories, initial)
            for rank, count, initial in zip(ranks, counts, initial_allowed, strict=True)
        ]
        if not all(options):
            examples = "ntx, nxt or ntcyx" if trajectories else "nx, ncyx, nyxc or nzyx"
            fault = f"do not fit a {dimensions}-D model" if dimensions else "are not clear"
            raise InputError(f"{what}: the axes {fault}; name them with --layout, such as {examples}")
    readings = list(itertools.product(*options))
    fitting = [each for each in readings if not _conflict(shapes, each, trajectories, dimensions)]
    if not fitting:
        raise InputError(f"{what}: {_conflict(shapes, readings[0], trajectories, dimensions)}")
    if channels:
        held = {each[0]: sizes(shapes[0], each[0])["c"] for each in fitting}
        if channels not in held.values():
            found = " or ".join(f"{count} as {layout}" for layout, count in held.items())
            raise InputError(f"{what}: the model takes {channels} channel(s), but the input has {found}")
        fitting = [each for each in fitting if held[each[0]] == channels]
    fitting = [
        each for each in fitting if grid_shape(shapes[0], each[0]) in (stored_grid, stored_grid[::-1])
    ] or fitting
    # Readings are in order of preference, but the place of the channels is never guessed.
    rivals = [each for each in fitting if list(map(_ordered, each)) == list(map(_ordered, fitting[0]))]
    if len(rivals) > 1:
        choices = " or ".join(",".join(dict.fromkeys(each)) for each in rivals)
        premise = f"for a {dimensions}-D model, " if dimensions else ""
        raise InputError(f"{what}: {premise}the channel axis is ambiguous; choose --layout {choices}")
    grid = grid_shape(shapes[0], fitting[0][0])
    guessed = trajectories and len(grid) > 1 and not (given or dimensions or len(stored_grid) == len(grid))
    if guessed and min(grid) < _FEWEST_POINTS:
        raise InputError(
            f"{what}: the axis of length {min(grid)} may be channels; "
            "name the axes with --layout, such as ntcx, ntyx or ntyxc"
        )
    first, last = (sizes(shapes[index], fitting[0][index])["c"] for index in (0, -1))
    if ranks[-1] > ranks[0] and last > first and not (trajectories or given or dimensions):
        raise InputError(
            f"{what}: the target's axis of length {last} may be channels or time; "
            f"use --layout {fitting[0][-1]} or --trajectories"
        )
    return fitting[0]


def _ordered(layout: str) -> str:
    return "".join(axis for axis in ORDER if axis in layout)


def _shortened(layout: str, rank: int, initial_allowed: bool) -> list[str]:
    """The forms of a given layout with `rank` axes: channels may be absent, and so may an input's time."""
    forms = [layout, layout.replace("c", "")]
    forms += [form.replace("t", "") for form in forms if initial_allowed]
    return [form for form in dict.fromkeys(forms) if len(form) == rank]


def _default_dimensions(rank: int, ranks: list[int], trajectories: bool, stored_grid: Shape) -> int:
    """The number of grid axes, or 0 where nothing tells."""
    if trajectories:
        return len(stored_grid) if 0 < len(stored_grid) == ranks[-1] - 3 else max(1, ranks[-1] - 2)
    if rank <= 3:
        return rank - 1
    return min(ranks) - 1 if min(ranks) < max(ranks) else len(stored_grid)


def _usual(rank: int, dimensions: int, trajectories: bool, initial_allowed: bool) -> list[str]:
    """The layouts with `rank` axes that need no option: samples first, channels before or after the grid."""
    if not 1 <= dimensions <= len(GRID_AXES):
        return []
    grid = GRID_AXES[-dimensions:]
    starts = ["nt"] * trajectories + ["n"] * (initial_allowed or not trajectories)
    forms = [form for start in starts for form in (start + grid, f"{start}c{grid}", f"{start}{grid}c")]
    return [form for form in forms if len(form) == rank]


def _conflict(
    shapes: Sequence[Shape], layouts: Sequence[str], trajectories: bool, dimensions: int | None
) -> str:
    """Why the arrays cannot be read with these layouts; empty if they can."""
    first, last = sizes(shapes[0], layouts[0]), sizes(shapes[-1], layouts[-1])
    grids = [" x ".join(map(str, grid_shape(*each))) for each in zip(shapes, layouts, strict=True)]
    read_as, cure = f"read as {','.join(layouts)},", "name the axes with --layout"
    if first["n"] != last["n"]:
        return f"{read_as} the sample counts differ: {first['n']} and {last['n']}"
    if grids[0] != grids[-1] or grid_axes(layouts[0]) != grid_axes(layouts[-1]):
        hint = ", or use --trajectories" * (not trajectories and len(shapes[1]) > len(shapes[0]))
        return f"{read_as} the grids differ: {grids[0]} and {grids[-1]}; if they should not, {cure}{hint}"
    if min(grid_shape(shapes[0], layouts[0])) < 2:
        return f"{read_as} the grid {grids[0]} has an axis of one point; {cure}"
    if dimensions and len(grid_axes(layouts[0])) != dimensions:
        return f"{read_as} the grid is {grids[0]}, but the model is {dimensions}-D"
    if trajectories and len(shapes) == 2 and "t" not in last:
        return f"{read_as} the target has no time axis, which trajectories need; put a t in --layout"
    if trajectories and first["c"] != last["c"]:
        return f"{read_as} the channel counts along a trajectory differ: {first['c']} and {last['c']}"
    return ""
