"""Reading and writing npy, npz and safetensors, against NumPy and the safetensors library."""

import errno
import json
import mmap
import os
import signal
import struct
import subprocess
import sys
import zipfile
from collections.abc import Mapping

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch

import stridewise as sw

NUMPY_DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
LAYOUTS = {
    "fortran": np.asfortranarray(GRID),
    "stepped": np.arange(24, dtype=np.int16).reshape(4, 6)[::-2, 1::2],
    "broadcast": np.broadcast_to(GRID[0], (4, 3)),
    "big_endian": GRID.astype(">f4"),
    "scalar": np.array(2.5),
    "empty": np.zeros((2, 0, 3), np.uint8),
    "several_blocks": np.arange(3_000_000, dtype=np.int32).reshape(1000, 3000).T,
}


def reference_load(path):
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)
    return {"array": np.load(path)} if path.suffix == ".npy" else dict(np.load(path))


def assert_same(found, expected):
    found = np.asarray(found)
    assert (found.dtype, found.shape) == (expected.dtype.newbyteorder("="), expected.shape)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_written_in_row_major_order(tmp_path, suffix, layout):
    path, array = tmp_path / f"x{suffix}", LAYOUTS[layout]
    sw.save(path, {"array": array})
    assert_same(reference_load(path)["array"], array)
    assert array.astype(array.dtype.newbyteorder("=")).tobytes("C") in path.read_bytes()
    assert_same(sw.load(path)["array"], array)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_every_numpy_dtype_is_written_aligned_and_in_order(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    dtypes = NUMPY_DTYPES if suffix == ".npz" else NUMPY_DTYPES[:-1]
    arrays = {dtype: np.arange(15).reshape(3, 5).astype(dtype) for dtype in dtypes}
    sw.save(path, arrays)
    theirs, ours = reference_load(path), sw.load(path)
    assert list(ours) == dtypes
    for name, array in arrays.items():
        assert_same(theirs[name], array)
        assert ours[name].numpy().ctypes.data % array.itemsize == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_narrow_floats_and_tied_tensors_reach_torch(tmp_path, dtype):
    weight = torch.arange(12.0).reshape(3, 4).to(dtype)
    tensors = {"a": weight, "tied": weight, "transposed": weight.T}
    sw.save(tmp_path / "x.safetensors", tensors, metadata={"format": "pt", 'q"\n': "größe"})
    with safetensors.safe_open(tmp_path / "x.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt", 'q"\n': "größe"}
        for name, tensor in tensors.items():
            assert file.get_tensor(name).dtype == dtype
            assert torch.equal(file.get_tensor(name).float(), tensor.float())


def test_an_index_and_its_shards_open_in_the_reference_reader(tmp_path):
    path = tmp_path / "model.safetensors.index.json"
    sw.save(path, {"b": GRID, "a": GRID.T}, metadata={"format": "pt"})
    index = json.loads(path.read_text())
    assert index["metadata"]["total_size"] == 48
    assert_same(reference_load(tmp_path / index["weight_map"]["a"])["a"], GRID.T)
    bundle = sw.load(tmp_path)
    assert (list(bundle), bundle.metadata) == (["b", "a"], {"format": "pt"})


def test_npz_keeps_odd_names_and_hides_metadata_from_numpy(tmp_path):
    names = ["a/b", "../up", "数据", "", "with space"]
    sw.save(tmp_path / "x.npz", dict.fromkeys(names, GRID), metadata={"unit": "µm"})
    assert np.load(tmp_path / "x.npz").files == names
    assert zipfile.ZipFile(tmp_path / "x.npz").testzip() is None
    assert sw.load(tmp_path / "x.npz").metadata == {"unit": "µm"}


def test_a_bundle_is_a_mapping(tmp_path):
    np.savez(tmp_path / "x.npz", b=GRID, a=GRID[0])
    bundle = sw.load(tmp_path / "x.npz")
    assert isinstance(bundle, Mapping)
    assert len(bundle) == 2 and bundle.keys() == {"a", "b"} and bundle.metadata == {}
    assert [(name, t.shape) for name, t in bundle.items()] == [("b", (2, 3)), ("a", (3,))]
    assert [t.shape for t in bundle.values()] == [t.shape for t in {**bundle}.values()]
    assert "a" in bundle and 0 not in bundle
    assert bundle.get("c") is None and bundle.get(0, 7) == 7 and bundle.get("a").shape == (3,)
    assert '"b": float32 [2, 3]' in repr(bundle)
    with pytest.raises(KeyError, match='x.npz: no tensor "c"'):
        bundle["c"]
    with pytest.raises(KeyError):
        bundle[0]


def test_a_tensor_outlives_its_bundle_and_its_file(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, GRID)
    tensor = sw.load(path)["array"]
    sw.save(path, tensor.permute((1, 0)))
    assert_same(np.load(path), GRID.T)
    path.unlink()
    assert_same(tensor, GRID)


def test_a_consumer_that_ignores_read_only_cannot_change_the_file(tmp_path):
    np.save(tmp_path / "x.npy", GRID)
    tensor = sw.load(tmp_path / "x.npy")["array"]
    assert tensor.readonly
    torch.from_dlpack(tensor).zero_()
    assert_same(np.load(tmp_path / "x.npy"), GRID)


def test_misaligned_values_are_read(tmp_path):
    header = b'{"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}'.ljust(62)
    (tmp_path / "x").write_bytes(struct.pack("<Q", 62) + header + GRID.tobytes())
    tensor = sw.load(tmp_path / "x")["x"]
    assert tensor.numpy().ctypes.data % 4 == 2
    assert_same(tensor, GRID)
    assert tensor.permute((1, 0)).tobytes() == GRID.T.tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_archives_are_read_in_every_layout(tmp_path, save):
    arrays = {**LAYOUTS, "complex": (GRID + 2j).astype(">c16", order="F")}
    save(tmp_path / "x.npz", **arrays)
    for name, tensor in sw.load(tmp_path / "x.npz").items():
        assert_same(tensor, arrays[name])


def test_members_that_are_not_numbers_fail_alone(tmp_path):
    others = {
        "text": np.array(["cat"]),
        "dates": np.array(["2020"], "M8[D]"),
        "object": np.array([{}]),
        "structured": np.zeros(2, [("a", "f4", (2,)), ("it's", [("b", "i1")])]),
    }
    np.savez(tmp_path / "x.npz", x=GRID, **others)
    bundle = sw.load(tmp_path / "x.npz")
    assert_same(bundle["x"], GRID)
    for name in others:
        with pytest.raises(sw.FormatError, match=f'x.npz: tensor "{name}": .*{name}'):
            bundle[name]


def test_the_crc_is_checked_at_first_use_unless_declined(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, good=GRID + 10, bad=GRID)
    path.write_bytes(path.read_bytes().replace(GRID.tobytes(), (-GRID).tobytes()))
    assert_same(sw.load(path, verify=False)["bad"], -GRID)
    bundle = sw.load(path)
    assert_same(bundle["good"], GRID + 10)
    for _ in range(2):
        with pytest.raises(sw.FormatError, match="bad CRC"):
            bundle["bad"]


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * mmap.PAGESIZE


@pytest.mark.parametrize("rows", [1 << 15, pytest.param(1 << 18, marks=pytest.mark.large)])
@pytest.mark.parametrize("order", "CF")
def test_one_row_of_a_large_member_touches_few_pages(tmp_path, rows, order):
    array = np.zeros((rows, 1024), np.float32)
    array[rows // 2] = np.arange(1024)
    np.savez(tmp_path / "x.npz", odd=np.zeros(3, np.uint8), big=array if order == "C" else array.T)
    before = resident_bytes()
    tensor = sw.load(tmp_path / "x.npz", verify=False)["big"]
    row = tensor[rows // 2] if order == "C" else tensor[:, rows // 2]
    assert_same(row, array[rows // 2])
    assert resident_bytes() - before < 16 << 20


@pytest.mark.large
def test_numpy_reads_our_members_past_4_gib(tmp_path):
    huge = np.broadcast_to(np.arange(256, dtype=np.uint8), ((1 << 24) + 1, 256))
    sw.save(tmp_path / "x.npz", {"huge": huge, "after": GRID})
    with zipfile.ZipFile(tmp_path / "x.npz") as archive:
        assert archive.testzip() is None
    assert_same(np.load(tmp_path / "x.npz")["after"], GRID)
    assert_same(sw.load(tmp_path / "x.npz")["huge"][-1], huge[-1])


@pytest.mark.parametrize(
    ("name", "tensors", "metadata", "error", "cause"),
    [
        ("x.npy", {"a": GRID.astype(ml_dtypes.bfloat16)}, None, TypeError, "record bfloat16"),
        ("x.npz", {"a": GRID.astype(ml_dtypes.float8_e5m2)}, None, TypeError, '"a".*float8_e5m2'),
        ("x.safetensors", {"a": GRID.astype("c16")}, None, TypeError, '"a".*complex128'),
        ("x.npy", {"a": GRID, "b": GRID}, None, ValueError, "one tensor, not 2"),
        ("x.npy", {"a": GRID}, {"k": "v"}, ValueError, "no metadata"),
        ("x.npz", {"a": GRID}, {"k": "v" * 70_000}, ValueError, "65535 bytes of metadata"),
        ("x.npz", {"a\0b": GRID}, None, ValueError, "NUL"),
        ("x.safetensors", {"__metadata__": GRID}, None, ValueError, "reserves"),
        ("x.safetensors", {"a": GRID}, {"step": 3}, TypeError, r'metadata\["step"\]'),
        ("x.safetensors", {1: GRID}, None, TypeError, "keys of tensors must be str, not 1"),
        ("x.safetensors", {"a": object()}, None, TypeError, r'tensors\["a"\]'),
        ("x.pt", {"a": GRID}, None, ValueError, "x.pt: the name must end in"),
    ],
)
def test_a_refused_write_leaves_the_old_file(tmp_path, name, tensors, metadata, error, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(error, match=cause):
        sw.save(tmp_path / name, tensors, metadata=metadata)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


def test_faults_of_the_file_system_are_os_errors_that_name_the_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.npy"):
        sw.load(tmp_path / "absent.npy")
    with pytest.raises(FileNotFoundError, match="absent/x.npy"):
        sw.save(tmp_path / "absent/x.npy", GRID)
    with pytest.raises(IsADirectoryError):
        sw.load(tmp_path)
    os.mkfifo(tmp_path / "pipe.npy")
    for call in (sw.load, lambda path: sw.save(path, GRID)):
        with pytest.raises(OSError, match="pipe.npy: not a regular file"):
            call(tmp_path / "pipe.npy")


WRITER = """
import resource, signal, sys, numpy, stridewise as sw
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
try:
    sw.save(sys.argv[1], {"array": numpy.ones(int(sys.argv[3]))})
except OSError as error:
    sys.exit(error.errno)
"""


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".safetensors.index.json"])
@pytest.mark.parametrize("size", [20_000, 2_000_000])
def test_a_full_disk_or_a_killed_writer_leaves_the_old_file(tmp_path, suffix, size):
    path = tmp_path / f"x{suffix}"
    sw.save(path, GRID)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def write(on_limit):
        command = [sys.executable, "-c", WRITER, path, on_limit, str(size)]
        return subprocess.run(command, check=False, capture_output=True)

    failed = write("SIG_IGN")
    assert (failed.returncode, failed.stderr) == (errno.EFBIG, b"")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert write("SIG_DFL").returncode == -signal.SIGXFSZ
    assert {file: file.read_bytes() for file in before} == before
