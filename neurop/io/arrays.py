"""Open a file of named arrays without trusting it: no pickles, no other files, no unchecked sizes."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from neurop.errors import InputError
from neurop.files import PathLike
from neurop.io import formats
from neurop.io.stored import StoredArray, reading

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_OLD_TORCH_SIGNATURE = bytes.fromhex("6cfc9c46f9206aa85019")
_KEYS_SHOWN = 20


class Arrays(Mapping[str, StoredArray]):
    """The arrays of an open file. A missing key is an `InputError` that lists those present."""

    def __init__(self, path: str, format_name: str, listing: formats.Listing) -> None:
        self.path, self.format, self._listing = path, format_name, listing

    def __getitem__(self, key: str) -> StoredArray:
        if key not in self:
            present = ", ".join(map(repr, list(self)[:_KEYS_SHOWN])) or "no arrays"
            more = f" and {len(self) - _KEYS_SHOWN} more" if len(self) > _KEYS_SHOWN else ""
            raise InputError(f"{self.path} has no array {key!r}; it holds {present}{more}")
        label = f"{self.path}: {key!r}"
        with reading(label):
            return self._listing[key if key in self._listing else key.lstrip("/")](label)

    def __contains__(self, key: object) -> bool:
        return (
            key in self._listing or str(key).lstrip("/") in self._listing
        )  # HDF5 tools show a leading slash.

    def __iter__(self) -> Iterator[str]:
        return iter(self._listing)

    def __len__(self) -> int:
        return len(self._listing)


@contextmanager
def open_arrays(path: PathLike) -> Iterator[Arrays]:
    """Open an .npz, MATLAB, HDF5 or PyTorch file. Its first bytes tell the format, whatever the suffix."""
    path = os.fspath(path)
    try:
        with open(path, "rb") as file:
            head = file.read(2**16)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    with ExitStack() as stack:
        with reading(path):
            arrays = Arrays(path, *_list_arrays(path, head, stack))
        yield arrays


def _list_arrays(path: str, head: bytes, stack: ExitStack) -> tuple[str, formats.Listing]:
    if head.startswith(b"PK"):
        archive = stack.enter_context(zipfile.ZipFile(path))
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            return "PyTorch", formats.list_torch(path, archive)
        return "npz", formats.list_npz(archive, stack)
    if head.startswith(b"MATLAB 7.3"):
        return "MATLAB v7.3", formats.list_hdf5(path, stack, matlab=True)
    # A user block of 512 bytes, or twice, four times... that, may come first.
    if any(head.startswith(_HDF5_SIGNATURE, offset) for offset in (0, *(2**n for n in range(9, 16)))):
        return "HDF5", formats.list_hdf5(path, stack, matlab=False)
    if head.startswith(b"MATLAB") or head[124:128] in (b"\0\1IM", b"\1\0MI"):
        return "MATLAB v5", formats.list_matlab5(path, stack)
    if _OLD_TORCH_SIGNATURE in head[:32]:
        return "PyTorch", formats.list_torch(path, None)
    if head.startswith(b"\x93NUMPY"):
        raise InputError(f"{path} holds one array with no name; save named arrays with numpy.savez")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data; run `git lfs pull`")
    raise InputError(f"{path} is {'not an .npz, MATLAB, HDF5 or PyTorch file' if head else 'empty'}")
