"""Turn a stored array into finite values in the library's order of axes, or say why not."""

import itertools

import numpy as np

from neurop.errors import InputError
from neurop.io.axes import Part
from neurop.io.layouts import from_layout
from neurop.io.stored import StoredArray, check_size, reading

Picks = dict[str, list[slice]]
"""What to read of each axis. Several slices stand for their mean."""
_NOT_REAL = {"c": "complex numbers", "U": "text", "S": "text", "O": "objects (such as cells or lists)"}


def check_real(array: StoredArray) -> StoredArray:
    """Refuse, from its header alone, an array that cannot be a field."""
    if array.dtype.kind not in "biuf":
        held = _NOT_REAL.get(array.dtype.kind, f"values of type {array.dtype}")
        cure = "its two parts as two channels" if array.dtype.kind == "c" else "a plain numeric array"
        raise InputError(f"{array.label} holds {held}, not real numbers; save {cure}")
    if any(size < 1 for size in array.shape):
        raise InputError(f"{array.label} is empty: its shape is {array.shape}")
    return array


def joined(what: str, blocks: list[np.ndarray]) -> np.ndarray:
    """Stack (sample, time, channel, *grid) arrays as channels."""
    if len({block.shape[1] for block in blocks}) > 1:
        raise InputError(
            f"{what}: the inputs differ in their frames; for one that is not predicted use --given"
        )
    if len(blocks) == 1 and blocks[0].flags.writeable:
        return blocks[0]
    check_size(what, sum(block.nbytes for block in blocks))
    return np.ascontiguousarray(np.concatenate(blocks, axis=2))


def read_parts(
    parts: list[Part], sizes: dict[str, int], picks: Picks, history: int | None
) -> dict[str, list]:
    """For each role, its arrays as (sample, time, channel, *grid). What is spread is a view, not a copy."""
    values: dict[str, list] = {"input": [], "target": [], "given": []}
    kept = {axis: len(range(sizes[axis])[picks[axis][0]]) for axis in picks}
    samples, read = kept.pop("n"), {}
    for part in parts:
        if (source := (part.key, part.layout)) not in read:
            block = _read(part, picks | {"t": [slice(history if part.role == "input" else None)]})
            block = block[(..., *(slice(None) if axis in part.layout else None for axis in kept))]
            shape = samples, *block.shape[1:3], *kept.values()
            read[source] = block if block.shape == shape else np.broadcast_to(block, shape)
        values[part.role].append(read[source])
    return values


def _read(part: Part, picks: Picks) -> np.ndarray:
    array, layout = part.array, part.layout
    cuts = (picks.get(axis) if size > 1 else None for axis, size in zip(layout, array.shape, strict=True))
    boxes = list(itertools.product(*(cut or [slice(None)] for cut in cuts)))

    def read(dtype: type) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"), reading(array.label):  # What is lost is reported below.
            values = array.read(boxes[0], dtype)
            for count, box in enumerate(boxes[1:], 2):
                values += (array.read(box, dtype) - values) / count
            values = _c_ordered(from_layout(values, layout))
            others = (0, 1, *range(3, values.ndim))
            low, high = values.min(others), values.max(others)
            return values, high - low.astype(float), np.maximum(high, -low)

    values, spread, peak = read(np.float32)
    if not np.isfinite(peak).all():
        sample = next(index for index, field in enumerate(values) if not np.isfinite(field).all())
        original = array[tuple(sample if axis == "n" else slice(None) for axis in layout)]
        fault = "infinity" if np.isinf(original).any() else "a value too large for float32"
        fault = "NaN" if np.isnan(original).any() else fault
        gaps = "; a value that the file marks as missing counts as NaN" * (fault == "NaN")
        raise InputError(f"{array.label} has {fault} in sample {sample} (counting from 0){gaps}")
    # float32 keeps under four digits of a channel that varies this little beside its size.
    doubtful = spread <= 1e-3 * peak + np.finfo(np.float32).tiny
    if np.can_cast(array.dtype, np.float32) or not doubtful.any():
        return values
    precise, spread, peak = read(np.float64)
    for channel in np.flatnonzero((peak > 0) & (peak < np.finfo(np.float32).tiny)):
        raise InputError(f"{array.label}: all of channel {channel} is too small for float32; rescale it")
    return precise if (doubtful & (spread > 1e-13 * peak)).any() else values


def _c_ordered(view: np.ndarray) -> np.ndarray:
    """Like `np.ascontiguousarray`, which is slow on reversed axes because it keeps missing the cache."""
    if view.flags.c_contiguous or view.strides[0] > view.strides[-1] or len(view) == 1:
        return np.ascontiguousarray(view)
    values = np.empty(view.shape, view.dtype)
    for first, start in itertools.product(range(0, len(view), 256), range(0, view.shape[-1], 32)):
        block = np.s_[first : first + 256, ..., start : start + 32]
        values[block] = view[block]
    return values
