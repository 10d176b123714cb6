"""An array that stays in its file until it is indexed, and is then read a tile at a time."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from neurop.errors import InputError

LIMIT_VARIABLE = "NEUROP_MAX_ARRAY_GIB"
DEFAULT_LIMIT_GIB = 8
TILE_BYTES = 2**20

Box = tuple[slice, ...]
"""One slice for each axis, each with a positive step."""


@dataclass(frozen=True)
class StoredArray:
    """The declared shape and type of an array. Index it, or call `np.asarray`, to read values."""

    label: str
    """The file and the key, as messages begin."""
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Box], np.ndarray]
    """Reads a part of one tile. Its axes are in the order of storage."""
    column_major: bool = False
    chunks: tuple[int, ...] | None = None
    """The smallest piece that the file can decode, in the order of storage."""
    names: tuple[str, ...] = ()
    """What the file calls each axis, if anything."""
    unit: str = ""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read((slice(None),) * len(self.shape)), dtype)

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        simple = all(type(part) is int or (type(part) is slice and (part.step or 1) > 0) for part in parts)
        if not simple or len(parts) > len(self.shape):
            return np.asarray(self)[index]
        parts += (slice(None),) * (len(self.shape) - len(parts))
        picks = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        box = tuple(slice(p, p + 1) if type(p) is int else part for p, part in zip(picks, parts, strict=True))
        return self.read(box)[tuple(0 if type(pick) is int else slice(None) for pick in picks)]

    def read(self, box: Box, dtype: DTypeLike | None = None) -> np.ndarray:
        """Read and convert `box`, with one tile of working memory, keeping the file's memory order."""
        if self.dtype.hasobject:
            raise InputError(f"{self.label} holds objects, not numbers; save it as a plain numeric array")
        shape = tuple(len(range(size)[part]) for size, part in zip(self.shape, box, strict=True))
        dtype = np.dtype(dtype or self.dtype)
        check_size(f"{self.label} of shape {shape}", math.prod(shape) * dtype.itemsize)
        flip = slice(None, None, -1 if self.column_major else 1)
        with reading(self.label):
            values = np.empty(shape[flip], dtype)
            if values.size:
                tile = _tile_shape(self.shape[flip], self.chunks, self.dtype.itemsize)
                for pieces in itertools.product(*map(_pieces, self.shape[flip], box[flip], tile)):
                    values[tuple(piece[1] for piece in pieces)] = self.fetch(tuple(p[0] for p in pieces))
        return values.T if self.column_major else values


def check_size(what: str, size: int) -> None:
    """Refuse to allocate `size` bytes on the word of a file's header, if that is past the limit."""
    setting = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GIB
    try:
        limit = float(setting)
    except ValueError:
        raise InputError(f"{LIMIT_VARIABLE} must be a number of GiB, got {setting!r}") from None
    if not size <= limit * 2**30:
        raise InputError(
            f"{what} needs {size / 2**30:.3g} GiB, past the limit of {limit:g} GiB; "
            f"read less of it, or raise {LIMIT_VARIABLE}"
        )


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn what a library raises on a bad file into one line."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{label} does not fit in memory; read less of it") from error
    except Exception as error:  # The libraries raise a dozen unrelated types between them.
        cause = str(error).partition("\n")[0][:160] or type(error).__name__
        raise InputError(f"{label} is truncated or damaged ({cause})") from error


def _tile_shape(shape: tuple[int, ...], chunks: tuple[int, ...] | None, itemsize: int) -> list[int]:
    """Whole chunks, so that none is decoded twice, joined along the fastest axes up to TILE_BYTES."""
    tile = list(chunks or [1] * len(shape))
    for axis in reversed(range(len(shape))):
        room = max(1, TILE_BYTES // (math.prod(tile) * max(itemsize, 1)))
        tile[axis] = min(shape[axis], tile[axis] * room)
    return tile


def _pieces(size: int, part: slice, width: int) -> list[tuple[slice, slice]]:
    """Cut `part` of an axis at the multiples of `width`, into pairs of source and destination."""
    wanted, pieces, done = range(size)[part], [], 0
    while done < len(wanted):
        start = wanted[done]
        piece = range(start, min(wanted.stop, (start // width + 1) * width), wanted.step)
        pieces.append((slice(start, piece[-1] + 1, wanted.step), slice(done, done + len(piece))))
        done += len(piece)
    return pieces
