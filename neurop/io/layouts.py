"""What each axis of a user's array means: n sample, t time, c channel, and z, y, x the grid."""

import numpy as np
from numpy.typing import ArrayLike

from neurop.errors import InputError

ORDER = "ntczyx"


def to_layout(array: ArrayLike, layout: str) -> np.ndarray:
    """Put a (sample, [time,] channel, *grid) array into the axis order `layout`."""
    array, layout = np.asarray(array), parse(layout)[-1]
    layout = "n" + layout if "n" not in layout and len(array) > 1 else layout
    axes = _ordered(layout + "nc")
    if array.ndim != len(axes) or ("c" not in layout and array.shape[axes.index("c")] != 1):
        raise InputError(f"an array of shape {array.shape}, read as {axes}, does not fit the layout {layout}")
    array = array.squeeze(tuple(index for index, axis in enumerate(axes) if axis not in layout))
    return array.transpose([_ordered(layout).index(axis) for axis in layout])


def from_layout(array: np.ndarray, layout: str) -> np.ndarray:
    """A view as (sample, time, channel, *grid), with length 1 for those of the first three that it lacks."""
    absent = "".join(axis for axis in "ntc" if axis not in layout)
    array, layout = array[(..., *[None] * len(absent))], layout + absent
    return array.transpose([layout.index(axis) for axis in _ordered(layout)])


def parse(option: str) -> list[str]:
    """Split and check the value of `--layout`."""
    layouts = [part.strip() for part in option.lower().split(",")]
    if not grid_axes(option.lower()) or any(sorted(each) != sorted(_ordered(each)) for each in layouts):
        raise InputError(
            f"--layout {option!r} must be one layout, such as ncyx, or INPUT,TARGET, or one for each key, "
            "with one letter an axis: n (sample), x, y, z (grid), c (channel) and t (time)"
        )
    return layouts


def grid_axes(layout: str) -> str:
    return "".join(axis for axis in "zyx" if axis in layout)


def _ordered(layout: str) -> str:
    return "".join(axis for axis in ORDER if axis in layout)
