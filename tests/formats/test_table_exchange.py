"""Ordinary files from other libraries open here, and ours open there with their meaning."""

import datetime
import subprocess
import sys
import warnings
from pathlib import Path

import datasets
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from column_tools import assert_rows

import stridewise as sw

TESTS = Path(__file__).parents[1]
READERS = {
    "read": sw.read_table,
    "scan": lambda source, **options: sw.Table.concat(list(sw.scan_table(source, **options))),
    "lazy": lambda source, **options: sw.open_table(source, **options)[:],
}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)
MOMENT = datetime.datetime(1924, 5, 6, 7, 8, 9)
TIMES = [
    (pa.timestamp("s"), MOMENT),
    (pa.timestamp("s", "UTC"), MOMENT.replace(tzinfo=datetime.UTC)),
    (pa.date64(), MOMENT.date()),
    (pa.time32("s"), MOMENT.time()),
]


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_the_manual_says_who_reads_which_dialect(tmp_path):
    command = [
        TESTS / "with-local-ray",
        sys.executable,
        TESTS / "formats/dialect_readers.py",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    manual = (TESTS.parent / "docs/writing.md").read_text().splitlines()
    found = (tmp_path / "table.md").read_text().splitlines()
    assert len(found) == 7 and [line for line in found if line not in manual] == []


@pytest.mark.parametrize(("kind", "value"), TIMES, ids=str)
def test_dates_and_times_stay_so_in_parquet(tmp_path, kind, value):
    record = pa.struct({"at": kind, "n": pa.int8()})
    source = pa.table(
        {
            "plain": pa.array([value, None, value], kind),
            "listed": pa.array([[None], [], [value, value]], pa.list_(kind)),
            "record": pa.array([None, {"at": value, "n": 1}, {"at": None, "n": 2}], record),
            "pairs": pa.array([[], None, [("a", value)]], pa.map_(pa.string(), kind)),
        }
    ).slice(1)
    path = tmp_path / "t.parquet"
    sw.write_table(source, path)
    assert pq.read_table(path).to_pydict() == source.to_pydict()
    assert pl.read_parquet(path)["listed"].to_list() == pl.Series(source["listed"]).to_list()
    assert duckdb.read_parquet(str(path)).to_arrow_table()["plain"].to_pylist() == [None, value]
    assert pa.table(sw.read_table(path)).equals(source)


def test_a_time_beyond_parquets_range_is_refused(tmp_path):
    with pytest.raises(OverflowError, match='"at".*Arrow IPC'):
        sw.write_table(pa.table({"at": pa.array([2**62], pa.timestamp("s"))}), tmp_path / "t.pq")
    assert not list(tmp_path.iterdir())


def test_floats_are_in_the_column_order_that_every_reader_knows(tmp_path):
    numbers = [np.nan, -0.0, 2.5, -1.0]
    columns = {dtype: np.array(numbers, dtype) for dtype in ["float16", "float32", "float64"]}
    columns |= {"tensor": np.ones((4, 3), "float32"), "nan": np.full(4, np.nan), "n": np.arange(4)}
    path = tmp_path / "t.parquet"
    sw.write_table(columns, path)
    # In Thrift, a list of six structs whose field 1, TYPE_ORDER, is empty; then the footer's end.
    assert path.read_bytes()[:-8].endswith(b"\x6c" + b"\x1c\0\0" * 6 + b"\0")
    statistics = pq.read_metadata(path).row_group(0).column(2).statistics
    assert (statistics.min, statistics.max) == (-1, 2.5)
    assert pq.read_table(path, filters=[("float64", ">=", 0)])["n"].to_pylist() == [1, 2]


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
@pytest.mark.parametrize(("count", "most"), [(3, 4.5), (2000, 2.2)])
def test_16_bit_integers_stay_narrow_after_small_writes(tmp_path, dtype, count, most):
    rows = np.random.default_rng(0).integers(0, 2**16, (count, 1000), "uint16").view(dtype)
    path = tmp_path / "t.parquet"
    with sw.TableWriter(path, dialect="list") as writer:
        for start in range(0, count, 10):
            writer.write({"x": rows[start : start + 10]})
    assert path.stat().st_size < most * rows.size
    assert np.array_equal(pq.read_table(path)["x"].combine_chunks().flatten(), rows.ravel())
    assert np.array_equal(pl.read_parquet(path)["x"].explode(), rows.ravel())
    assert_rows(sw.open_table(path)[count // 2 :]["x"], rows[count // 2 :])


@pytest.mark.parametrize("name", ["t.arrow", "t.parquet"])
def test_a_type_that_is_written_can_be_read_however_deep(tmp_path, name):
    kind, outcomes = pa.string(), set()
    for depth in range(1, 62):
        kind = pa.list_(kind)
        if depth < 57:
            continue
        try:
            sw.write_table(pa.table({"x": pa.nulls(2, kind)}), tmp_path / name)
        except ValueError as refusal:
            assert "nests deeper than the limit" in str(refusal)
            outcomes.add("refused")
        else:
            assert len(sw.read_table(tmp_path / name)) == 2
            outcomes.add("read")
    assert outcomes == {"refused", "read"}


@each_reader
def test_duckdbs_deltas_of_33_bits_are_read_in_any_column(tmp_path, read):
    keys = np.random.default_rng(0).integers(-(2**31), 2**31, 300, "int32").tolist()
    record = pa.struct({"key": pa.int32(), "name": pa.string()})
    items = [{"key": None if key % 9 == 0 else key, "name": "a"} for key in keys]
    source = pa.table({"item": pa.array(items, record)})
    source = source.append_column("items", pa.array([[item] for item in items], pa.list_(record)))
    with duckdb.connect() as database:
        database.register("source", source)
        database.execute(f"copy source to '{tmp_path / 't.parquet'}' (parquet_version v2)")
    assert pa.table(read(tmp_path / "t.parquet")).to_pydict() == source.to_pydict()


SHARDS = {
    "integers": (pa.array([1, 2], pa.int32()), pa.array([2**40]), "int64"),
    "signs": (pa.array([200], pa.uint8()), pa.array([-3], pa.int16()), "int16"),
    "floats": (pa.array([0.5], pa.float32()), pa.array([0.1]), "float64"),
    "lists": (pa.array([[1, 2]], pa.list_(pa.int16())), pa.array([[2**40]]), "int64"),
    "empty lists": (pa.array([[], []]), pa.array([[1, 2]]), "int64"),
    "nulls": (pa.array([None, None]), pa.array([[0.25]]), "float64"),
    "no rows": (pa.array([], pa.float32()), pa.array([[7]]), "int64"),
}


@pytest.mark.parametrize(("narrow", "wide", "dtype"), SHARDS.values(), ids=SHARDS)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_shards_are_widened_wherever_the_wider_comes(tmp_path, narrow, wide, dtype, place):
    arrays = [wide if number == place else narrow for number in range(3)]
    for number, array in enumerate(arrays):
        write = pyarrow.feather.write_feather if number == 1 else pq.write_table
        write(
            pa.table({"x": array}), tmp_path / f"part-{number}.{'arrow' if number == 1 else 'pq'}"
        )
    expected = [row for array in arrays for row in array.to_pylist()]
    lazy = sw.open_table(tmp_path)
    one_by_one = [lazy[row : row + 1] for row in range(len(lazy))]
    for tables in [[sw.read_table(tmp_path)], list(sw.scan_table(tmp_path)), one_by_one]:
        assert {str(table["x"].dtype) for table in tables} == {dtype}
        rows = [row for table in tables for row in table["x"]]
        assert [None if row is None else row.numpy().tolist() for row in rows] == expected


@each_reader
def test_folders_become_columns_unless_the_files_have_them(tmp_path, read):
    for folder, n in [("year=2023/n=7/kind=a", 1), ("year=2024/n=7/kind=b", 2)]:
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"n": [n, n]}), tmp_path / folder / "0.parquet")
    assert read(tmp_path, hive=False).column_names == ["n"]
    expected = {"n": [1, 1, 2, 2], "year": [2023, 2023, 2024, 2024], "kind": ["a", "a", "b", "b"]}
    assert pa.table(read(tmp_path)).to_pydict() == expected
    only = sw.read_table(tmp_path, columns=["kind"])
    assert pa.table(only).to_pydict() == {"kind": expected["kind"]}


@pytest.mark.parametrize("name", ["t.arrow", "t.parquet"])
def test_a_scan_goes_on_with_a_local_file_that_is_replaced(tmp_path, name):
    sw.write_table({"n": np.arange(1000)}, tmp_path / name, batch_bytes=800)
    scan = sw.scan_table(tmp_path / name, batch_bytes=800)
    sw.write_table({"n": [-1]}, tmp_path / name)
    assert_rows(sw.Table.concat(list(scan))["n"], np.arange(1000))


def test_an_open_file_is_not_taken_for_a_list_of_paths(tmp_path):
    sw.write_table({"n": [1]}, tmp_path / "t.parquet")
    with open(tmp_path / "t.parquet", "rb") as file, pytest.raises(TypeError, match="path.*name"):
        sw.read_table(file)


VALUES = {
    "text": pa.array(["a", "b", "c"]),
    "bytes": pa.array([b"\xff", b"", b"\0"]),
    "booleans": pa.array([True, False, True]),
    "halves": pa.array(np.array([0.5, 1, 2], "float16")),
    "decimals": pa.array([1, 2, 3], pa.decimal128(30, 1)),
    "seconds": pa.array([1, 2, 3], pa.timestamp("s")),
}


def nested(*chunks):
    """A table that has these chunks of three values in lists, and in structs beside text."""
    in_lists = [pa.ListArray.from_arrays([0, 1, 1, 3], chunk) for chunk in chunks]
    names = pa.array(["x", "y", "z"])
    in_structs = [pa.StructArray.from_arrays([chunk, names], ["a", "b"]) for chunk in chunks]
    return pa.table({"list": pa.chunked_array(in_lists), "struct": pa.chunked_array(in_structs)})


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
@pytest.mark.parametrize("name", ["t.arrow", "t.arrows", "t.parquet"])
def test_dictionaries_that_change_are_carried_at_any_depth(tmp_path, values, name):
    chunks = [pa.DictionaryArray.from_arrays([1, None, 0], own) for own in [values, values[1:]]]
    source = nested(*chunks)
    pq.write_table(source, tmp_path / "theirs.parquet", row_group_size=3)
    for table in [source, sw.read_table(tmp_path / "theirs.parquet")]:
        sw.write_table(table, tmp_path / name, dialect="list")
        found = sw.read_table(tmp_path / name).to_arrow(dialect="list")
        assert found.to_pydict() == source.to_pydict()


@pytest.mark.parametrize("name", ["t.arrow", "t.arrows"])
def test_each_batch_has_only_its_own_text_from_nested_views(tmp_path, name):
    texts = [f"{number:0100}" for number in range(2000)]
    view = pa.string_view()
    source = pa.table(
        {
            "list": pa.array([[text] for text in texts], pa.list_(view)),
            "struct": pa.array([{"a": text} for text in texts], pa.struct({"a": view})),
        }
    )
    sw.write_table(source, tmp_path / name, batch_bytes=20_000)
    assert (tmp_path / name).stat().st_size < 1.5 * source.nbytes
    assert pa.table(sw.read_table(tmp_path / name)).equals(source)


@pytest.mark.parametrize("last", [(2, 3), (1, 3)], ids=["fixed", "ragged"])
def test_a_null_row_that_older_pyarrows_cannot_read_warns(tmp_path, last):
    rows = [np.ones((2, 3)), None, np.ones(last)]
    with pytest.warns(UserWarning, match='"x".*pyarrow before 27.*"list" dialect'):
        sw.write_table({"x": rows}, tmp_path / "t.parquet", dialect="arrow")
    with warnings.catch_warnings(action="error"):
        sw.write_table({"x": rows[::2]}, tmp_path / "t.parquet")
        sw.write_table({"x": rows}, tmp_path / "t.arrow")
        sw.write_table({"x": rows}, tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet")["x"].null_count == 1


def test_datasets_loads_what_came_from_it_if_the_types_are_kept(tmp_path):
    features = datasets.Features(
        ids=datasets.List(datasets.Value("int32")),
        frames=datasets.Array2D((None, 2), "float32"),
        label=datasets.ClassLabel(names=["no", "yes"]),
    )
    rows = {"ids": [[1, 2], [3]], "frames": [[[1, 2]], [[3, 4], [5, 6]]], "label": [1, 0]}
    datasets.Dataset.from_dict(rows, features).to_parquet(tmp_path / "theirs.parquet")
    path = tmp_path / "ours.parquet"
    sw.write_table(sw.read_table(tmp_path / "theirs.parquet"), path, dialect="keep")
    found = datasets.Dataset.from_parquet(str(path), cache_dir=str(tmp_path / "cache"))
    assert (found.features, found[:]) == (features, rows)


@pytest.mark.parametrize(
    "array",
    [
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array(["a"])]),
        pa.array([[(1, 2, 3)]], pa.list_(pa.month_day_nano_interval())),
        pa.array([{}], pa.struct([])),
    ],
    ids=["union", "interval", "empty struct"],
)
def test_a_type_that_parquet_lacks_is_refused_with_a_remedy(tmp_path, array):
    source = pa.table({"odd": array})
    with pytest.raises(ValueError, match='"odd": Parquet has no .*write Arrow IPC'):
        sw.write_table(source, tmp_path / "t.parquet")
    sw.write_table(source, tmp_path / "t.arrow")
    assert pa.table(sw.read_table(tmp_path / "t.arrow")).equals(source)


@pytest.mark.parametrize("item", ["item", "element"])
@pytest.mark.parametrize("rows", [slice(None), slice(1, None), slice(2, 4)])
def test_lists_that_came_as_lists_leave_with_their_rows(item, rows, tmp_path):
    inner = pa.list_(pa.field(item, pa.int16()))
    pairs = pa.array([[1, 2], [3, 4], [None], [5, 6], [7, 8]], inner)
    # The null row hides a list that no tensor could hold.
    is_null = pa.array([False, True, False, False, False])
    kind = pa.list_(pa.field(item, inner))
    lists = pa.ListArray.from_arrays([0, 2, 3, 3, 4, 5], pairs, type=kind, mask=is_null)
    table = sw.Table(pa.table({"x": pa.chunked_array([lists, lists[1:]])}))[rows]
    expected = (lists.to_pylist() + lists[1:].to_pylist())[rows]

    assert pa.table(table.to_arrow(dialect="list"))["x"].to_pylist() == expected
    for name, read in [("x.parquet", pq.read_table), ("x.arrow", pyarrow.feather.read_table)]:
        sw.write_table(table, tmp_path / name, dialect="list")
        assert read(tmp_path / name)["x"].to_pylist() == expected
