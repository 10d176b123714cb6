import io
import os
import subprocess
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from neurop.errors import InputError
from neurop.io import stored
from neurop.io.arrays import open_arrays

ARRAY = np.random.default_rng(0).normal(size=(7, 6, 10))


def load(path, key="a", index=()):
    with open_arrays(path) as arrays:
        return arrays[key][index]


class MakesFolder:
    """Unpickling this leaves a trace."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("tile_bytes", [24, 200, 1000, 2**20])
def test_indexing_agrees_with_numpy(write_arrays, file_kind, tile_bytes, monkeypatch):
    monkeypatch.setattr(stored, "TILE_BYTES", tile_bytes)
    with open_arrays(write_arrays(file_kind, a=ARRAY, b=ARRAY > 0)) as arrays:
        assert sorted(arrays) == ["a", "b"]
        array = arrays["a"]
        assert (array.shape, array.dtype, arrays["b"].dtype) == (ARRAY.shape, np.float64, bool)
        for index in np.s_[:5, ::2, 1::3], np.s_[-1], np.s_[2, 3, 4], np.s_[..., ::-2], np.s_[3:3], [4, 0]:
            np.testing.assert_array_equal(array[index], ARRAY[index], strict=True)
        np.testing.assert_array_equal(np.asarray(arrays["b"]), ARRAY > 0, strict=True)


def test_npz_scalars_text_and_byte_order(write_arrays):
    arrays = {
        "step": np.int64(7),
        "text": np.array('{"é": 1}'),
        "none": np.zeros((0, 3)),
        "a/b": ARRAY.astype(">f4"),
    }
    with open_arrays(write_arrays("plain.npz", **arrays)) as opened:
        for key, array in arrays.items():
            np.testing.assert_array_equal(np.asarray(opened[key]), array, strict=True)


def test_the_suffix_does_not_matter(write_arrays, file_kind, tmp_path):
    np.testing.assert_array_equal(load(write_arrays(file_kind, a=ARRAY).rename(tmp_path / "DATA.MAT")), ARRAY)


def test_a_missing_key_lists_those_present(write_arrays, file_kind):
    with pytest.raises(InputError, match=f"{file_kind} has no array 'A'; it holds 'a', 'b'$"):
        load(write_arrays(file_kind, a=ARRAY, b=ARRAY), "A")


@pytest.mark.parametrize("kept", [0.03, 0.3, 0.97])
def test_a_truncated_file_gets_one_line(write_arrays, file_kind, kept):
    path = write_arrays(file_kind, a=ARRAY, b=ARRAY)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(InputError, match=f"{file_kind}.* damaged") as caught:
        load(path, "b")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("index", [(), np.s_[:, ::4, ::4]])
def test_a_changed_byte_fails_the_npz_checksum(write_arrays, index):
    path = write_arrays("plain.npz", a=np.zeros((40, 64, 128)))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged.*CRC"):
        load(path, index=index)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"x,y\n1,2\n", "is not a NumPy, MATLAB, HDF5, NetCDF"),
        (b"\x93NUMPY\x01\x00", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_foreign_file_is_named(tmp_path, content, cause):
    (tmp_path / "data.npz").write_bytes(content)
    with pytest.raises(InputError, match=f"data.npz.*{cause}"):
        load(tmp_path / "data.npz")


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in tmp_path, tmp_path / "absent/data.npz":
        with pytest.raises(InputError, match=f"{path.name}: cannot be read"):
            load(path)


def test_the_callers_own_errors_pass_through(write_arrays):
    with pytest.raises(ZeroDivisionError), open_arrays(write_arrays("plain.npz", a=ARRAY)):
        raise ZeroDivisionError


def test_npz_is_never_unpickled(write_arrays, tmp_path):
    path = write_arrays("plain.npz", a=np.array([MakesFolder(tmp_path / "trace")]), b=ARRAY)
    with pytest.raises(InputError, match="'a' holds objects"):
        load(path)
    np.testing.assert_array_equal(load(path, "b"), ARRAY)
    assert not (tmp_path / "trace").exists()


def test_torch_runs_no_code(tmp_path):
    pytest.importorskip("torch").save({"a": MakesFolder(tmp_path / "trace")}, tmp_path / "data.pt")
    with pytest.raises(InputError, match="unsafe to load"):
        load(tmp_path / "data.pt")
    assert not (tmp_path / "trace").exists()


def test_torch_views_nesting_and_short_floats(tmp_path):
    torch = pytest.importorskip("torch")
    base = torch.arange(24.0, requires_grad=True).reshape(4, 6)
    content = {
        "train": {"x": base[1:].T},
        "pair": (base.bfloat16(), base.detach().to_sparse()),
        "note": "text",
    }
    torch.save(content, tmp_path / "data.pt")
    expected = np.arange(24.0).reshape(4, 6)
    np.testing.assert_array_equal(load(tmp_path / "data.pt", "train/x"), expected[1:].T)
    np.testing.assert_array_equal(load(tmp_path / "data.pt", "pair/0"), expected)
    with pytest.raises(InputError, match="not a plain dense tensor"):
        load(tmp_path / "data.pt", "pair/1")


def test_without_torch_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "data.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="pip install torch"):
        load(tmp_path / "data.pt")


def test_matlab5_complex_sparse_and_cell(write_arrays):
    path = write_arrays(
        "v5.mat", a=ARRAY * 1j, mask=scipy.sparse.csc_array(ARRAY[0] > 0), options=np.array([1, "a"], object)
    )
    for key, cause in ("a", "complex"), ("mask", "sparse"), ("options", "holds objects"):
        with pytest.raises(InputError, match=f"'{key}' .*{cause}"):
            load(path, key)


def test_hdf5_links_are_followed_only_inside_the_file(write_arrays, tmp_path):
    other = str(write_arrays("chunked.hdf5", a=ARRAY))
    ARRAY.tofile(tmp_path / "raw")
    path = write_arrays("plain.h5", **{"train/a": ARRAY})
    with h5py.File(path, "a") as file:
        file["alias"], file["train/soft"] = file["train/a"], h5py.SoftLink("a")
        file["link"], file["root"] = h5py.ExternalLink(other, "a"), h5py.ExternalLink(other, "/")
        file["detour"] = h5py.SoftLink("/root/a")
        file.create_dataset("raw", ARRAY.shape, "f8", external=[(str(tmp_path / "raw"), 0, ARRAY.nbytes)])
        virtual = h5py.VirtualLayout(ARRAY.shape, "f8")
        virtual[:] = h5py.VirtualSource(other, "a", ARRAY.shape)
        file.create_virtual_dataset("virtual", virtual)
    for key in "train/a", "/train/a", "alias", "train/soft":
        np.testing.assert_array_equal(load(path, key), ARRAY)
    for key in "link", "detour", "raw", "virtual":
        with pytest.raises(InputError, match="not followed"):
            load(path, key)
    with pytest.raises(InputError, match="has no array 'root/a'"):
        load(path, "root/a")


def test_a_huge_declared_size_is_refused_but_a_part_can_be_read(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("a", (10**6, 1024, 1024), "f4", chunks=(1, 256, 256), fillvalue=2)
    with pytest.raises(InputError, match="past the limit of 8 GiB"):
        load(tmp_path / "huge.h5")
    np.testing.assert_array_equal(
        load(tmp_path / "huge.h5", index=np.s_[:2, ::64, ::64]), np.full((2, 16, 16), 2)
    )


@pytest.mark.parametrize(("shape", "cause"), [((10**7, 10**7), "past the limit"), ((9, 9), "fewer values")])
def test_an_npz_header_is_not_believed(tmp_path, shape, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue() + bytes(64))
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "data.npz")


def test_the_limit_can_be_set(write_arrays, file_kind, monkeypatch):
    monkeypatch.setenv("NEUROP_MAX_ARRAY_GIB", "1e-6")
    with pytest.raises(InputError, match="past the limit of 1e-06 GiB"):
        load(write_arrays(file_kind, a=ARRAY))


@pytest.mark.parametrize("kind", ["compressed.npz", "fortran.npz", "plain.h5", "v73.mat"])
def test_a_stride_never_holds_the_whole_array(write_arrays, kind):
    array = np.zeros((128, 128, 128))
    path = write_arrays(kind, a=array)
    tracemalloc.start()
    try:
        assert load(path, index=np.s_[:, ::8, ::8]).shape == (128, 16, 16)
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 3
    finally:
        tracemalloc.stop()


def test_reading_npz_imports_no_other_formats_library(write_arrays):
    script = (
        "import sys; from neurop.io.fields import read_fields; read_fields(sys.argv[1], 'a');"
        "print(*{'h5py', 'scipy.io', 'torch', 'xarray'} & set(sys.modules))"
    )
    path = write_arrays("plain.npz", a=ARRAY)
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == []
