"""WebDataset tar shards, beside the webdataset package."""

import gzip
import json
import pickle
import subprocess
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import webdataset as wds
import zstandard
from shard_tools import noise_of, npy_of, numbered_tar, tar_of

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

LONG = "/".join(["folder.d" * 5] * 3)


def samples_of(path, *, decoded=False):
    """What webdataset reads, without the entries that it adds."""
    with open(path, "rb") as stream:
        files = wds.tariterators.tar_file_expander([{"url": str(path), "stream": stream}])
        samples = list(wds.tariterators.group_by_keys(files))
    if decoded:
        samples = list(map(wds.autodecode.Decoder([], partial=True), samples))
    return [{name: value for name, value in s.items() if name != "__url__"} for s in samples]


def rows_of(table):
    """Each row, without its nulls."""
    rows = pa.table(table).to_pylist()
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def write(name, data):
    with open(name, "wb") as file:
        file.write(data)
    return name


def sample(n):
    return {
        "__key__": f"set.v1/{n:04}",
        "jpg": noise_of(n, n * 97 % 3000),
        "txt": f"caption é {n}\n",
        "cls": n % 7 - 1,
        "json": {"id": n, "tags": ["a"] * (n % 3), "box": {"w": n / 4}},
        "depth.npy": np.full((n % 3 + 1, 2), n, "float32"),
        "ids.npy": np.arange(n % 4, dtype="int16"),
    }


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.TGZ", "a.tar.zst"])
def test_shards_of_webdatasets_writer_give_what_its_reader_does(name):
    with wds.TarWriter("plain") as writer:
        for n in range(40):
            writer.write(sample(n))
    with open("plain", "rb") as file:
        pack = {"r": bytes, "t": zstandard.compress}.get(name[-1], gzip.compress)
        write(name, pack(file.read()))
    expected = samples_of("plain", decoded=True)

    table = sw.read_table(name)
    assert table.column_names == list(expected[0])
    for column in ["__key__", "jpg", "txt", "cls", "json"]:
        assert pa.table(table.select([column]))[0].to_pylist() == [s[column] for s in expected]
    for column in ["depth.npy", "ids.npy"]:
        for found, wanted in zip(table[column], expected, strict=True):
            np.testing.assert_array_equal(np.asarray(found), wanted[column], strict=True)


@pytest.mark.parametrize("dialect", ["gnu", "pax", "ustar", "oldgnu"])
def test_archives_of_gnu_tar_give_what_webdataset_does(tmp_path, dialect):
    names = ["README", "a.jpg", "a.Seg.PNG", "é ü.jpg", f"{LONG}/b.jpg", f"{LONG}/b.seg.png"]
    for number, name in enumerate(names):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(noise_of(number, 511 + number))
    (tmp_path / "in/link.jpg").symlink_to("a.jpg")
    command = ["tar", "-cf", "a.tar", f"--format={dialect}", "--sort=name", "-C", "in", "."]
    subprocess.run(command, check=True)
    rows = rows_of(sw.read_table("a.tar"))
    assert rows == samples_of("a.tar")
    assert [row["__key__"] for row in rows] == ["./a", f"./{LONG}/b", "./é ü"]


def test_a_key_that_returns_is_a_new_sample_and_a_missing_member_is_null():
    members = [("a.x", b"1"), ("a.y", b""), ("__meta__/a.x", b"2"), ("b.y", b"3"), ("a.x", b"4")]
    table = sw.read_table(write("a.tar", tar_of(members)))
    assert rows_of(table) == samples_of("a.tar")
    assert (table["x"], table["y"]) == ([b"1", None, b"4"], [b"", b"3", None])


def test_what_macos_adds_is_passed_over():
    attributes = {"SCHILY.xattr.com.apple.quarantine": "a\n9 path=b\n"}
    folder = tarfile.TarInfo("d.e")
    folder.type, folder.pax_headers = tarfile.DIRTYPE, attributes
    names = ["d/._a.jpg", "d/a.jpg", "d/._a.png", "d/a.png", "d/.DS_Store", "__MACOSX/d/._a.jpg"]
    data = tar_of([folder, *((name, name.encode()) for name in names)], pax_headers={"a": "b"})
    expected = [{"__key__": "d/a", "jpg": b"d/a.jpg", "png": b"d/a.png"}]
    assert rows_of(sw.read_table(write("a.tar", data))) == expected


def test_names_stay_text_and_pickles_stay_bytes(tmp_path):
    pickled = pickle.dumps(np.arange(3))
    keys = ["../../escaped", f"{tmp_path}/absolute", "line\nbreak", "latin\udce9"]
    table = sw.read_table(write("a.tar", tar_of((f"{key}.pyd", pickled) for key in keys)))
    assert (table["__key__"], table["pyd"]) == ([*keys[:3], "latin\\xe9"], [pickled] * 4)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar"]


def test_members_of_a_local_file_are_not_copied():
    write("a.tar", numbered_tar(range(4), 300_000))
    column = pa.table(sw.read_table("a.tar", columns=["bin"]))["bin"].chunk(0)
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if line.rstrip().endswith("/a.tar")]
    addresses = [buffer.address for buffer in column.buffers()[2:] if buffer.size]
    assert addresses
    assert all(any(int(a, 16) <= at < int(b, 16) for a, b in spans) for at in addresses)


def test_arrays_of_any_order_and_a_narrower_dtype_fit():
    grid = np.arange(6, dtype="int32").reshape(2, 3)
    arrays = [grid, np.asfortranarray(grid), grid.astype(">i4"), grid.astype("int8")]
    members = [(f"{n}.npy", npy_of(array)) for n, array in enumerate(arrays)]
    table = sw.read_table(write("a.tar", tar_of([*members, ("none.txt", b"")])))
    assert [row and row.tolist() for row in table["npy"][4:]] == [None]
    assert [row.tolist() for row in table["npy"][:4]] == [grid.tolist()] * 4


def test_a_schema_picks_columns_and_their_types():
    members = [("a.cls", b"n01"), ("a.json", b"{"), ("a.id", b" 07\n"), ("a.jpg", b"")]
    schema = pa.schema({"cls": pa.string(), "json": pa.binary(), "id": pa.int64()})
    table = sw.read_table(write("a.tar", tar_of(members)), schema=schema)
    assert rows_of(table) == [{"cls": "n01", "json": b"{", "id": 7}]


def test_an_extension_that_comes_late_is_never_dropped_unseen():
    members = [(f"{n}.bin", bytes(400_000)) for n in range(8)]
    write("a.tar", tar_of([*members, ("7.txt", b"late")]))
    assert sw.read_table("a.tar")["txt"] == [None] * 7 + ["late"]
    with pytest.raises(ValueError, match=r'a\.tar.*member "7\.txt".*schema'):
        list(sw.scan_table("a.tar"))
    assert sum(map(len, sw.scan_table("a.tar", columns=["bin"]))) == 8


def test_a_folder_of_shards_is_one_table_and_a_sample_ends_with_its_shard(tmp_path):
    write("0.tar", tar_of([("a.x", b"1")]))
    write("1.tar", tar_of([]))
    write("2.tar", tar_of([("a.y", b"2")]))
    write("sizes.json", json.dumps({"0.tar": 1}).encode())
    expected = [{"__key__": "a", "x": b"1"}, {"__key__": "a", "y": b"2"}]
    assert rows_of(sw.read_table(tmp_path)) == rows_of(sw.read_table("{0..2}.tar")) == expected
    with pytest.raises(TypeError):
        len(sw.open_table(tmp_path))


GOOD = tar_of([("a.jpg", b"1" * 600), ("b.jpg", b"2" * 600), ("c.jpg", b"3" * 600)])


def claiming(size):
    info = tarfile.TarInfo("big.jpg")
    info.size = size
    return GOOD[:1536] + info.tobuf(tarfile.GNU_FORMAT) + bytes(1024)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (GOOD[:2100], r'member "b\.jpg".*truncated'),
        (GOOD[:1700], r'after member "a\.jpg".*truncated'),
        (GOOD[:3072], r'after member "b\.jpg".*end marker'),
        (GOOD[:1540] + b"!" + GOOD[1541:], r'after member "a\.jpg".*checksum'),
        (GOOD[:1536] + bytes(1536) + GOOD[3072:], "data follows the end marker"),
        (GOOD + GOOD, "joined with cat"),
        (GOOD[:2100] + bytes(3 << 20), "download is unfinished"),
        (claiming(1 << 40), r'member "big\.jpg".*limit is 1024 MiB'),
        (gzip.compress(GOOD)[:-20], "truncated|cut"),
        (gzip.compress(GOOD)[:-8] + bytes(8), "damaged|checksum|corrupt"),
        (b"<html>" + bytes(600), "HTML"),
        (b"junk", "no tar archive"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cut_or_damaged_file_raises_with_its_name(data, cause):
    write("0.tar", GOOD)
    write("culprit.tar", data)
    for read in [sw.read_table, lambda files: list(sw.scan_table(files))]:
        with pytest.raises(ValueError, match=rf"culprit\.tar.*({cause})"):
            read(["0.tar", "culprit.tar"])


def test_a_sparse_member_is_refused():
    with open("a.bin", "wb") as file:
        file.truncate(1 << 20)
    for dialect in ["gnu", "pax"]:
        subprocess.run(["tar", "-cSf", "a.tar", f"--format={dialect}", "a.bin"], check=True)
        with pytest.raises(ValueError, match="without --sparse"):
            sw.read_table("a.tar")


BROKEN = [
    ("txt", b"\xff", "UTF-8"),
    ("cls", b"cat", "no int64"),
    ("json", b'{"n": ', ""),
    ("npy", npy_of(np.array([{}])), "pickle"),
    ("npy", npy_of(np.zeros(4))[:-1], "truncated"),
]


@pytest.mark.parametrize(("extension", "data", "cause"), BROKEN, ids=[one[0] for one in BROKEN])
def test_a_broken_member_is_a_bad_row_only_if_its_column_is_used(extension, data, cause):
    def members(n):
        good = {"json": b'{"n": %d}' % n, "txt": b"a", "cls": b"1", "npy": npy_of(np.zeros(4))}
        own = good | {extension: data} if n == 1 else good
        return [(f"{n}.{name}", value) for name, value in own.items()]

    table = sw.open_table(write("a.tar", tar_of(m for n in range(3) for m in members(n))))
    fields = {name: sw.Field() for name in ["__key__", "txt", "cls", "npy", "json.n"]}
    message = rf'a\.tar.*member "1\.{extension}".*{cause}'
    with pytest.raises(ValueError, match=message):
        list(sw.Loader(table, fields, batch_size=3))
    with pytest.warns(UserWarning, match=message):
        [batch] = sw.Loader(table, fields, batch_size=3, bad_rows="drop")
    assert (batch["__key__"], batch["json.n"].tolist()) == (["0", "2"], [0, 2])
    [batch] = sw.Loader(table, {"__key__": sw.Field()}, batch_size=3)
    assert batch["__key__"] == ["0", "1", "2"]


def test_one_extension_twice_in_a_sample_is_a_bad_row():
    write("a.tar", tar_of([("a.x", b""), ("b.x", b""), ("b.X", b"")]))
    with pytest.raises(ValueError, match=r'member "b\.X".*another "x"'):
        sw.read_table("a.tar", columns=["__key__"])


@pytest.mark.parametrize("array", [np.zeros((2, 2), "int32"), np.zeros(2, "float32")])
def test_an_array_of_another_rank_or_kind_raises(array):
    write("a.tar", tar_of([("a.npy", npy_of(np.zeros(2, "int32"))), ("b.npy", npy_of(array))]))
    with pytest.raises(ValueError, match=r'member "b\.npy".*int32 of rank 1'):
        list(sw.Loader(sw.open_table("a.tar"), {"npy": sw.Field()}, batch_size=1, bad_rows="drop"))
