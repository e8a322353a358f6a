"""Bundles that are broken, hostile or past a limit are refused by name."""

import io
import json
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch

import stridewise as sw


def npy(header, values=b""):
    text = header.encode()
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(text)) + text + values


def described(shape, descr="'<f4'", values=b""):
    return npy(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", values)


def saved(save, *args):
    file = io.BytesIO()
    save(file, *args)
    return file.getvalue()


def archive(*members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as zip_file:
        for name, contents in members:
            zip_file.writestr(name, contents)
    return file.getvalue()


def claiming(size, contents):
    """An archive of one member, whose directory says that it inflates to `size` bytes."""
    raw = bytearray(archive(("a.npy", contents)))
    struct.pack_into("<I", raw, raw.rindex(b"PK\x01\x02") + 24, size)
    return bytes(raw)


def tensors(header, values=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + values


def claim(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


ONE = described((1,), values=bytes(4))
BROKEN = {
    "probably bfloat16.*view\\(ml_dtypes.bfloat16": saved(np.save, np.ones(4, ml_dtypes.bfloat16)),
    "probably an 8-bit float": saved(np.save, np.ones(4, ml_dtypes.float8_e4m3fn)),
    "probably float8_e5m2": described((1,), "'<f1'", b"\0"),
    "unknown dtype '<f16'": described((1,), "'<f16'", bytes(16)),
    "unknown npy version 9": b"\x93NUMPY\x09\x00" + bytes(8),
    "huge header length": npy(" " * (2 << 20)),
    "nesting is deeper": described("(" * 100_000),
    "rank 33": described((1,) * 33, values=bytes(4)),
    "shape overflows: extent": described((10**50,)),
    "overflows the address space": described((0, 2**40, 2**40)),
    "expected a value": described("__import__('os')"),
    "expected a closing quote": npy("{'descr\\"),
    "once each": npy("{'descr': '<f4', 'shape': ()}"),
    "PyTorch checkpoint": saved(lambda file: torch.save({}, file)),
    "holds no npy": archive(("notes.txt", "text")),
    "cannot unpack": archive(("a.npy", ONE), method=zipfile.ZIP_BZIP2),
    "duplicate names": archive(("a.npy", ONE), ("b.npy", ONE)).replace(b"b.npy", b"a.npy"),
    "cannot hold the 4000000000": claiming(4_000_000_000, described((999_999_980,))),
    "byte count differs": archive(("a.npy", ONE + bytes(1 << 20))),
    "damaged archive": claiming(len(ONE) + 4, described((2,), values=bytes(4))),
    "larger than its declared|more than": claiming(len(ONE), ONE + bytes(1 << 20)),
    "a gap in the offsets": tensors({"a": claim("U8", [1], 1, 2)}, bytes(2)),
    "1 trailing bytes": tensors({"a": claim("U8", [1], 0, 1)}, bytes(2)),
    "offsets out of range: 1 to 0": tensors({"a": claim("U8", [1], 1, 0)}, bytes(1)),
    "not a whole number of bytes": tensors({"a": claim("F4", [3], 0, 2)}, bytes(2)),
    "unsupported dtype F4": tensors({"a": claim("F4", [4], 0, 2)}, bytes(2)),
    "bad header.*-1": tensors({"a": claim("U8", [-1], 0, 0)}),
    "bad header.*string": tensors({"__metadata__": {"step": 1}}),
    "duplicate field `__metadata__`": tensors('{"__metadata__":{},"__metadata__":{}}'),
    "not a valid safetensors index.*weight_map": b'{"architectures": []}',
    "recursion limit": b'{"metadata": {"a": ' + b"[" * 100_000,
    "a table": b"ARROW1\0\0" + bytes(16),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_the_error_names_the_file_and_the_cause(tmp_path, cause):
    (tmp_path / "broken.bin").write_bytes(BROKEN[cause])
    with pytest.raises(sw.FormatError, match=f"broken.bin: .*({cause})"):
        dict(sw.load(tmp_path / "broken.bin"))


@pytest.mark.parametrize(
    "header",
    [
        '{"shape":(2,1),"fortran_order":False,"descr":"<i2"}',
        "{ u'descr' : u'=i2' ,\n'fortran_order' : True , 'shape' : ( 2L , 1L , ) , }  \n",
    ],
)
def test_headers_are_read_however_they_are_spelled(tmp_path, header):
    (tmp_path / "x").write_bytes(npy(header, b"\1\0\2\0"))
    assert sw.load(tmp_path / "x")["array"].numpy().tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ('{"a": "../outside.safetensors"}', "not a path inside"),
        ('{"a": "OUTSIDE"}', "not a path inside"),
        ('{"a": "absent.safetensors"}', 'missing shard "absent.safetensors"'),
        ('{"b": "shard.safetensors"}', 'lacks tensor "b"'),
        ('{"a": "shard.safetensors", "a": "shard.safetensors"}', "duplicate names"),
        ('{"a": "index.json"}', "only safetensors shards"),
        ('{"a": "."}', "not a file"),
    ],
)
def test_an_index_opens_only_shards_in_its_folder(tmp_path, weight_map, cause):
    folder, outside = tmp_path / "model", tmp_path / "outside.safetensors"
    folder.mkdir()
    for path in (outside, folder / "shard.safetensors"):
        safetensors.numpy.save_file({"a": np.ones(2)}, path)
    weight_map = weight_map.replace("OUTSIDE", str(outside))
    (folder / "index.json").write_text(f'{{"weight_map": {weight_map}}}')
    with pytest.raises(sw.FormatError, match=f"index.json: .*{cause}"):
        sw.load(folder / "index.json")
