import h5py
import numpy as np
import pytest
import scipy.io


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **options)


def write_matlab73(path, arrays):
    """As MATLAB does: HDF5 after a 512-byte header, with axes reversed and logicals as bytes."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, array in arrays.items():
            kind = {"float64": "double", "float32": "single", "bool": "logical"}.get(array.dtype.name)
            stored = np.atleast_2d(array.astype("u1") if kind == "logical" else array).T
            dataset = file.create_dataset(key, data=stored, compression="gzip")
            dataset.attrs["MATLAB_class"] = np.bytes_(kind or array.dtype.name)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_torch(path, arrays, **options):
    torch = pytest.importorskip("torch")
    torch.save({key: torch.from_numpy(array) for key, array in arrays.items()}, path, **options)


WRITERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "fortran.npz": lambda path, arrays: np.savez(
        path, **{k: np.asfortranarray(a) for k, a in arrays.items()}
    ),
    "v5.mat": scipy.io.savemat,
    "compressed.mat": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "v73.mat": write_matlab73,
    "plain.h5": write_hdf5,
    "chunked.hdf5": lambda path, arrays: write_hdf5(path, arrays, compression="gzip"),
    "zip.pt": write_torch,
    "old.pth": lambda path, arrays: write_torch(path, arrays, _use_new_zipfile_serialization=False),
}


@pytest.fixture
def write_arrays(tmp_path):
    """`write_arrays("v73.mat", x=..., y=...)` writes that kind of file and returns its path."""

    def write(name, /, **arrays):
        WRITERS[name](tmp_path / name, arrays)
        return tmp_path / name

    return write


@pytest.fixture(params=WRITERS)
def file_kind(request):
    return request.param
