"""One reader for each file format. It lists the arrays, and opens each only when asked.

Libraries are imported where they are needed: each takes longer to load than a small file does.
"""

import functools
import math
import os
import pickle
import posixpath
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.lib import format as npy

from neurop.errors import InputError
from neurop.io.stored import TILE_BYTES, Box, StoredArray, check_size

Listing = dict[str, Callable[[str], StoredArray]]
"""For each key, the function that opens that array, given the label for its messages."""

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "?", "char": "U1"} | {n: n for n in _INTEGERS}


def list_npz(archive: zipfile.ZipFile, stack: ExitStack) -> Listing:
    def open_array(member: zipfile.ZipInfo, label: str) -> StoredArray:
        stream = stack.enter_context(archive.open(member))
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
        )
        shape, column_major, dtype = read_header(stream)
        start, stored = stream.tell(), shape[::-1] if column_major else shape
        strides = [math.prod(stored[axis + 1 :]) * dtype.itemsize for axis in range(len(stored))]

        def fetch(box: Box) -> np.ndarray:
            first = sum(part.start * stride for part, stride in zip(box, strides, strict=True))
            last = sum((part.stop - 1) * stride for part, stride in zip(box, strides, strict=True))
            # Tiles come in the file's order, so the stream is decoded once, and only as far as needed.
            if stream.tell() > start + first:
                stream.seek(0)
            while (gap := start + first - stream.tell()) and stream.read(min(gap, TILE_BYTES)):
                pass  # A seek would switch off the checksum.
            span = stream.read(last - first + dtype.itemsize)
            if len(span) < last - first + dtype.itemsize:
                raise EOFError(f"it holds fewer values than its shape {shape}")
            if all(part.stop + part.step > size for part, size in zip(box, stored, strict=True)):
                stream.read(TILE_BYTES)  # The checksum is verified at the end, which a stride stops short of.
            block = np.ndarray([part.stop - part.start for part in box], dtype, span, strides=strides)
            return block[tuple(slice(None, None, part.step) for part in box)]

        return StoredArray(label, shape, dtype, fetch, column_major)

    members = (member for member in archive.infolist() if member.filename.endswith(".npy"))
    return {member.filename[:-4]: functools.partial(open_array, member) for member in members}


def list_hdf5(path: str, stack: ExitStack, matlab: bool) -> Listing:
    import h5py

    file = stack.enter_context(h5py.File(path, "r"))

    def refuse(label: str) -> StoredArray:
        raise InputError(
            f"{label} refers to data elsewhere, which is not followed; copy the array into the file"
        )

    def open_array(name: str, label: str) -> StoredArray:
        dataset = file[name]
        if dataset.is_virtual or dataset.external:
            return refuse(label)
        shape, dtype = (0,) if dataset.shape is None else dataset.shape, dataset.dtype
        if dtype.names == ("real", "imag"):
            dtype = np.dtype(complex)
        elif (kind := dataset.attrs.get("MATLAB_class")) is not None:
            dtype = np.dtype(_MATLAB_TYPES.get(kind.decode() if isinstance(kind, bytes) else kind, object))
        if dataset.attrs.get("MATLAB_empty"):  # MATLAB then stores the shape in place of the values.
            shape = (0,)

        def fetch(box: Box) -> np.ndarray:
            # HDF5 is many times slower than numpy at stepping along the fastest axis.
            rows = dataset[(*box[:-1], *(slice(part.start, part.stop) for part in box[-1:]))]
            return rows[..., :: box[-1].step] if box else rows

        column_major = matlab or "MATLAB_class" in dataset.attrs
        return StoredArray(
            label, shape[::-1] if column_major else shape, dtype, fetch, column_major, dataset.chunks
        )

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)  # This visits the links, and follows only the hard ones.
    listing: Listing = {}
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            listing[name] = refuse
        elif isinstance(link, h5py.HardLink) and file.get(name, getclass=True) is h5py.Dataset:
            listing[name] = functools.partial(open_array, name)
    for name, link in links.items():
        if isinstance(
            link, h5py.SoftLink
        ):  # Resolved here, as HDF5 would follow it through an external link.
            target = posixpath.normpath(posixpath.join("/", posixpath.dirname(name), link.path))
            listing[name] = listing.get(target.lstrip("/"), refuse)
    return {
        name: opener for name, opener in listing.items() if not name.startswith(("#refs#", "#subsystem#"))
    }


def list_matlab5(path: str, stack: ExitStack) -> Listing:
    import scipy.io

    file: Any = stack.enter_context(open(path, "rb"))  # noqa: SIM115

    def open_array(name: str, shape: tuple[int, ...], kind: str, label: str) -> StoredArray:
        dtype = np.dtype(_MATLAB_TYPES.get(kind, object))

        @functools.cache
        def load() -> np.ndarray:
            check_size(f"{label}, which MATLAB v5 can only read whole,", math.prod(shape) * dtype.itemsize)
            values = scipy.io.loadmat(file, variable_names=[name], spmatrix=False)[name]
            if not isinstance(values, np.ndarray) or np.iscomplexobj(values):  # The listing shows neither.
                raise InputError(f"{label} is complex or sparse; save it as a full array of real numbers")
            return values.T

        return StoredArray(label, shape, dtype, lambda box: load()[box], column_major=True)

    variables = scipy.io.whosmat(file)
    if file.tell() > os.path.getsize(path):  # The listing has skipped to where the last variable should end.
        raise EOFError("it ends inside a variable")
    return {variable[0]: functools.partial(open_array, *variable) for variable in variables}


def list_torch(path: str, archive: zipfile.ZipFile | None) -> Listing:
    try:
        import torch
    except ImportError:
        raise InputError(f"{path} is a PyTorch file; run `pip install torch`, or save it as .npz") from None

    def open_array(tensor: Any, label: str) -> StoredArray:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
            raise InputError(f"{label} is not a plain dense tensor; save it as one")
        short = tensor.is_floating_point() and tensor.element_size() < 4  # numpy has no bfloat16.

        def fetch(box: Box) -> np.ndarray:
            return (tensor[box].float() if short else tensor[box]).numpy(force=True)

        dtype = np.dtype("f4") if short else tensor.new_empty(0).numpy().dtype
        return StoredArray(label, tuple(tensor.shape), dtype, fetch)

    def tensors(value: Any, name: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, torch.Tensor):
            yield name or "tensor", value.detach()
        elif isinstance(value, Mapping | list | tuple):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from tensors(item, f"{name}/{key}" if name else str(key))

    members = archive.infolist() if archive else []
    mapped = bool(members) and all(member.compress_type == zipfile.ZIP_STORED for member in members)
    if not mapped:
        size = sum(member.file_size for member in members) or os.path.getsize(path)
        check_size(f"{path}, which can only be read whole,", size)
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds objects that are unsafe to load; save a dictionary of plain tensors"
        ) from error
    return {name: functools.partial(open_array, tensor) for name, tensor in tensors(content, "")}
