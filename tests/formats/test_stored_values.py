"""The types that values are stored in, and that none of them changes on its way through a file."""

import datetime
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from column_tools import assert_rows
from command_tools import run

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

TIMES = [1_700_000_000.25, 1_700_000_040.5]
FAR = [datetime.datetime.fromisoformat(day) for day in ["9999-12-31", "0001-01-01"]]


def listed(rows):
    return [None if row is None else row.tolist() for row in rows]


def test_python_floats_are_stored_with_all_their_digits():
    sw.write_table({"time": TIMES, "span": [TIMES, []]}, "t.parquet")
    assert pq.read_table("t.parquet").to_pydict() == {"time": TIMES, "span": [TIMES, []]}
    sw.save("t.npz", {"time": TIMES, "phase": [0.1j], "mixed": [np.float32(1), 0.1]})
    assert listed(np.load("t.npz").values()) == [TIMES, [0.1j], [1, 0.1]]
    assert listed(sw.Column([np.ones(1, "float32"), TIMES])) == [[1], TIMES]


def test_python_floats_are_batched_as_float32():
    rows, fields = {"x": [[0.5], [1.5, 2]]}, {"x": sw.Field()}
    assert sw.Collator(fields)(rows)["x"].dtype == np.float32
    assert next(iter(sw.Loader(rows, fields, batch_size=2)))["x"].dtype == np.float32


@pytest.mark.parametrize(
    ("name", "read"), [("t.parquet", pq.read_table), ("t.arrow", pyarrow.feather.read_table)]
)
def test_vectors_are_plain_lists_unless_a_dialect_is_asked_for(name, read):
    table = {"ragged": [[1, 2], [3]], "alike": [[1], [2]], "stacked": np.eye(2, dtype="int64")}
    sw.write_table(table, name)
    assert read(name).schema.types == [pa.list_(pa.int64())] * 2 + [pa.list_(pa.int64(), 2)]
    for column, rows in table.items():
        assert_rows(sw.read_table(name)[column], rows)
    sw.write_table(table, name, dialect="arrow")
    assert all(isinstance(kind, pa.BaseExtensionType) for kind in read(name).schema.types)


@pytest.mark.parametrize("route", ["whole", "row by row", "convert"])
@pytest.mark.parametrize(
    "shapes",
    [
        [(2,), None, (2,)],
        [(2, 3), None, (2, 3)],
        [(2, 3), (1, 4), None],
        [None, (2, 4), (0, 4)],
        [(0, 4), None],
    ],
    ids=str,
)
def test_null_rows_make_plain_lists_in_parquet(shapes, route):
    rows = [shape and np.ones(shape, "int16") for shape in shapes]
    table = sw.Table({"x": rows})
    if route == "whole":
        sw.write_table(table, "t.parquet")
    elif route == "convert":
        sw.write_table(table, "t.arrow", dialect="arrow")
        run("convert", "t.arrow", "t.parquet")
    else:
        with sw.TableWriter("t.parquet") as writer:
            for row in range(len(table)):
                writer.write(table[row : row + 1])
    assert pq.read_table("t.parquet")["x"].to_pylist() == listed(rows)
    assert_rows(sw.read_table("t.parquet")["x"], rows)


def test_empty_rows_beside_nulls_keep_shapes_that_lists_cannot_state():
    rows = [np.ones((0, 3)), None, np.ones((2, 5))]
    sw.write_table({"x": rows}, "t.parquet")
    assert pq.read_table("t.parquet")["x"].null_count == 1
    assert_rows(sw.read_table("t.parquet")["x"], rows)


def test_a_batch_of_null_rows_keeps_the_fixed_shape_of_its_column():
    sw.write_table({"x": [None, np.ones((2, 3))]}, "t.parquet")
    loader = sw.Loader(sw.open_table("t.parquet"), {"x": sw.Field(nulls="pad")}, batch_size=1)
    assert [batch["x"].shape for batch in loader] == [(1, 2, 3)] * 2


def test_shards_with_null_rows_may_differ_in_their_fixed_shapes():
    rows = [np.ones((2, 3)), None, np.ones((4, 5)), None]
    sw.write_table({"x": rows[:2]}, "0.parquet")
    sw.write_table({"x": rows[2:]}, "1.parquet")
    run("convert", "0.parquet", "1.parquet", "all.arrow")
    for table in (
        sw.read_table("*.parquet"),
        sw.open_table("*.parquet")[:4],
        sw.read_table("all.arrow"),
    ):
        assert_rows(table["x"], rows)


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("kind", ["numbers", "lists", "text", "dictionary"])
def test_a_changed_bit_in_parquet_is_noticed(kind, compression):
    numbers = np.random.default_rng(0).integers(0, 2**63, 50_000)
    texts = [str(number) for number in numbers]
    values = {"numbers": numbers, "lists": numbers.reshape(-1, 5), "text": texts}
    values = values.get(kind, texts[:999])
    sw.write_table({"x": values}, "t.parquet", compression=compression)
    found = pq.read_table("t.parquet", page_checksum_verification=True)["x"]
    assert found.to_pylist() == np.asarray(values).tolist()
    contents = bytearray(Path("t.parquet").read_bytes())
    contents[len(contents) // 2] ^= 4
    Path("t.parquet").write_bytes(contents)
    with pytest.raises(sw.FormatError, match="CRC"):
        sw.read_table("t.parquet")
    with pytest.raises(OSError, match="CRC"):
        pq.read_table("t.parquet", page_checksum_verification=True)


@pytest.mark.parametrize("count", [1, 500], ids=["plain", "dictionary"])
def test_an_interval_keeps_all_its_parts(count):
    age = "interval '14 months 3 days 5 milliseconds'"
    columns = f"{age} as age, [{age}, null] as ages"
    duckdb.sql(f"select {columns} from range({count})").write_parquet("in.parquet")
    run("convert", "in.parquet", "out.parquet")
    texts = [
        duckdb.sql(f"select age::text, ages::text from '{name}.parquet'") for name in ("in", "out")
    ]
    assert texts[0].fetchall() == texts[1].fetchall()
    parts = pa.MonthDayNano([14, 3, 5_000_000])
    for name in ("in.parquet", "out.parquet"):
        assert pa.table(sw.read_table(name)).to_pylist()[-1] == {
            "age": parts,
            "ages": [parts, None],
        }


def write_int96(times, metadata):
    table = pa.table({"id": [1, 2], "until": times})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter("t.parquet", table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)


def test_sparks_times_reach_the_year_9999():
    write_int96(FAR, {"org.apache.spark.sql.parquet.row.metadata": "{}"})
    assert pa.table(sw.read_table("t.parquet"))["until"].to_pylist() == FAR


def test_other_int96_times_keep_their_nanoseconds_and_never_wrap():
    times = pa.array([1, 2**62 + 1], pa.timestamp("ns"))
    write_int96(times, {})
    assert pa.table(sw.read_table("t.parquet"))["until"].chunk(0).equals(times)
    write_int96(FAR, {})
    with pytest.raises(OverflowError, match="until.*leave the column out"):
        sw.read_table("t.parquet")
    assert len(sw.read_table("t.parquet", columns=["id"])) == 2


def test_a_stale_arrow_schema_counts_for_the_columns_that_it_still_fits():
    pairs = pa.array([[1, 2]], pa.list_(pa.int64(), 2))
    pq.write_table(pa.table({"note": ["a"], "pair": pairs, "ids": [[1]]}), "old.parquet")
    frame = pl.read_parquet("old.parquet").drop("note").with_columns(ids=pl.struct(first=7))
    frame.write_parquet("new.parquet", metadata=pl.read_parquet_metadata("old.parquet"))
    found = pa.table(sw.read_table("new.parquet").to_arrow("keep"))
    assert found.to_pylist() == [{"pair": [1, 2], "ids": {"first": 7}}]
    assert found["pair"].type == pairs.type
