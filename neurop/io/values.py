"""Turn a stored array into finite float32 values in the library's order of axes, or say why not."""

import itertools

import numpy as np

from neurop.errors import InputError
from neurop.io import layouts
from neurop.io.stored import Box, StoredArray, reading

_SAMPLES_JUDGED = 16
_NOT_REAL = {
    "c": "complex numbers",
    "U": "text",
    "S": "text",
    "O": "objects (such as cells, structs or lists)",
}


def check_real(array: StoredArray) -> StoredArray:
    """Refuse, from its header alone, an array that cannot be a field."""
    if array.dtype.kind not in "biuf":
        held = _NOT_REAL.get(array.dtype.kind, f"values of type {array.dtype}")
        cure = (
            "real and imaginary parts as two channels" if array.dtype.kind == "c" else "a plain numeric array"
        )
        raise InputError(f"{array.label} holds {held}, not real numbers; save {cure}")
    if any(size < 1 for size in array.shape):
        raise InputError(f"{array.label} is empty: its shape is {array.shape}")
    return array


def read_float32(array: StoredArray, layout: str, selection: dict[str, slice]) -> np.ndarray:
    """Read the `selection` of each axis, as a C-ordered (sample, [time,] channel, *grid) array."""

    def box(**narrowed: slice) -> Box:
        return tuple((selection | narrowed).get(axis, slice(None)) for axis in layout)

    # What the conversion loses is reported below, with its place.
    with np.errstate(all="ignore"), reading(array.label):
        values = _c_ordered(layouts.from_layout(array.read(box(), np.float32), layout))
    channel_axis = 2 if "t" in layout else 1
    others = tuple(axis for axis in range(values.ndim) if axis != channel_axis)
    peaks = np.maximum(values.max(others), -values.min(others))
    if not np.isfinite(peaks).all():
        sample = next(index for index, field in enumerate(values) if not np.isfinite(field).all())
        original = array.read(box(n=slice(sample, sample + 1)))
        fault = "NaN" if np.isnan(original).any() else "infinity"
        if np.isfinite(original).all():
            fault = "a value too large for float32"
        raise InputError(f"{array.label} has {fault} in sample {sample} (counting from 0)")
    if array.dtype.kind == "f" and array.dtype.itemsize > 4:
        for channel in np.flatnonzero(peaks < np.finfo(np.float32).tiny):
            if array.read(box(c=slice(channel, channel + 1))).any():
                raise InputError(
                    f"{array.label}: every value of channel {channel} is too small for float32; rescale it"
                )
    return values


def coarsely_rounded(
    array: StoredArray, layout: str, selection: dict[str, slice], values: np.ndarray
) -> list[int]:
    """The channels whose variation is so small beside their size that float32 keeps under three digits of it.

    `values` come from `read_float32`. The first few samples decide.
    """

    def variation(samples: np.ndarray) -> np.ndarray:
        others = tuple(axis for axis in range(samples.ndim) if axis != 1 + ("t" in layout))
        low, high = samples.min(others).astype(np.float64), samples.max(others).astype(np.float64)
        return (high - low) / np.maximum(np.maximum(high, -low), np.finfo(np.float32).tiny)

    first = values[:_SAMPLES_JUDGED]
    narrow = variation(first) < 1e-4
    if np.can_cast(array.dtype, np.float32) or not narrow.any():
        return []
    box = tuple((selection | {"n": slice(len(first))}).get(axis, slice(None)) for axis in layout)
    varies = variation(layouts.from_layout(array.read(box), layout)) > 1e-13  # More than round-off.
    return np.flatnonzero(narrow & varies).tolist()


def _c_ordered(view: np.ndarray) -> np.ndarray:
    """Like `np.ascontiguousarray`, which is slow on reversed axes because it keeps missing the cache."""
    if view.flags.c_contiguous or view.strides[0] > view.strides[-1]:
        return np.ascontiguousarray(view)
    values = np.empty(view.shape, view.dtype)
    for first, start in itertools.product(range(0, len(view), 256), range(0, view.shape[-1], 32)):
        block = np.s_[first : first + 256, ..., start : start + 32]
        values[block] = view[block]
    return values
