"""Open a file of named arrays without trusting it: no pickles, no other files, no unchecked sizes."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np

from neurop.errors import InputError
from neurop.files import PathLike
from neurop.io import formats
from neurop.io.stored import Box, StoredArray, reading

_KEYS_SHOWN = 20


class Arrays(Mapping[str, StoredArray]):
    """The arrays of an open file. A key with `*` stacks those that match, along a new first axis."""

    def __init__(self, path: str, format_name: str, listing: formats.Listing) -> None:
        self.path, self.format, self._listing = path, format_name, listing

    def __getitem__(self, key: str) -> StoredArray:
        names = list(self) if self.format == "npy" else self._matches(key)  # A lone array has no name.
        if not names:
            present = ", ".join(map(repr, list(self)[:_KEYS_SHOWN])) or "no arrays"
            more = f" and {len(self) - _KEYS_SHOWN} more" if len(self) > _KEYS_SHOWN else ""
            raise InputError(f"{self.path} has no array {key!r}; it holds {present}{more}")
        label = f"{self.path}: {key!r}"
        with reading(label):
            members = [self._listing[name](f"{self.path}: {name!r}") for name in names]
        return _stacked(label, members) if "*" in key and key not in names else members[0]

    def __contains__(self, key: object) -> bool:
        return bool(self._matches(str(key)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._listing)

    def __len__(self) -> int:
        return len(self._listing)

    def samples(self, key: str) -> list[str]:
        """What `*` stands for in each array that matches, with numbers in their order: 2 before 10."""
        if "*" not in key:
            return []
        pattern = re.compile(re.escape(key.lstrip("/")).replace(r"\*", "([^/]*)", 1))
        found = [match[1] for match in map(pattern.fullmatch, self) if match]
        return sorted(found, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(30), name))

    def _matches(self, key: str) -> list[str]:
        exact = [name for name in (key, key.lstrip("/")) if name in self._listing]  # HDF5 tools show a slash.
        return exact[:1] or [key.lstrip("/").replace("*", name, 1) for name in self.samples(key)]


@contextmanager
def open_arrays(path: PathLike) -> Iterator[Arrays]:
    """Open a NumPy, MATLAB, HDF5, NetCDF or PyTorch file. Its first bytes tell which, whatever the suffix."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "rb"))
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error
        with reading(str(path)):
            arrays = Arrays(os.fspath(path), *formats.list_arrays(os.fspath(path), file, stack))
        yield arrays


def _stacked(label: str, members: list[StoredArray]) -> StoredArray:
    first, dtype = members[0], np.result_type(*{member.dtype for member in members})
    if odd := next((member for member in members if member.shape != first.shape), None):
        raise InputError(f"{odd.label} has shape {odd.shape}, but the first sample has {first.shape}")

    def fetch(box: Box) -> np.ndarray:
        return np.stack([member.read(box[1:]) for member in members[box[0]]])

    names = ("sample", *(first.names or [""] * len(first.shape)))
    return StoredArray(label, (len(members), *first.shape), dtype, fetch, False, (1, *first.shape), names)
