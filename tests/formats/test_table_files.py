"""What we write opens in other libraries, and what they write in each of its variants, here."""

import datetime
import decimal
import pickle

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import ray.data.extensions  # noqa: F401  Registers Ray's types with pyarrow.
import torch
from column_tools import DIALECTS, FOREIGN, NATIVE, assert_rows, flat_lists, rows_of, typed

import stridewise as sw

RAGGED = [(2, 3), (1, 5), (4, 1), (3, 3)]
EQUAL = [(4, 5)] * 3
FORMATS = [("t.arrow", None), ("t.arrows", None), ("t.feather", "lz4"), ("t.arrows", "zstd")]
FORMATS += [("t.parquet", codec) for codec in [None, "snappy", "zstd", "gzip", "lz4"]]
each_format = pytest.mark.parametrize(("name", "codec"), FORMATS)
both_formats = pytest.mark.parametrize("name", ["t.arrow", "t.parquet"])


def in_pyarrow(path):
    if path.suffix == ".parquet":
        return pq.read_table(path)
    return (pa.ipc.open_stream if path.suffix == ".arrows" else pa.ipc.open_file)(path).read_all()


def in_polars(path):
    readers = {".parquet": pl.read_parquet, ".arrows": pl.read_ipc_stream}
    return readers.get(path.suffix, pl.read_ipc)(path)


def finite(shapes, dtype):
    rows = rows_of(shapes, dtype)
    return [row if row is None else np.nan_to_num(row) for row in rows]


@each_format
def test_pyarrow_opens_the_canonical_types(tmp_path, name, codec):
    fixed = {dtype: finite(EQUAL, dtype) for dtype in NATIVE}
    ragged = {f"ragged {dtype}": finite(RAGGED[:3], dtype) for dtype in NATIVE}
    sw.write_table(fixed | ragged, tmp_path / name, compression=codec)
    table = in_pyarrow(tmp_path / name)
    table.validate(full=True)
    for key, rows in fixed.items():
        assert table[key].type.shape == [4, 5]
        assert table[key].to_pylist() == [row.ravel().tolist() for row in rows]
    for key, rows in ragged.items():
        assert table[key].type.extension_name == "arrow.variable_shape_tensor"
        expected = [{"data": row.ravel().tolist(), "shape": list(row.shape)} for row in rows]
        assert table[key].to_pylist() == expected


@each_format
def test_polars_opens_lists(tmp_path, name, codec):
    columns = {dtype: finite([(2, 3), None, (0, 0), (40, 30)], dtype) for dtype in NATIVE}
    sw.write_table(columns, tmp_path / name, dialect="list", compression=codec)
    frame = in_polars(tmp_path / name)
    for key, rows in columns.items():
        assert frame[key].to_list() == [None if row is None else row.tolist() for row in rows]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_narrow_integers_stay_narrow_in_parquet(tmp_path, dtype):
    rows, path = rows_of([(700_001,), (0,), None, (600_003,), (0,)], dtype), tmp_path / "t.parquet"
    sw.write_table({"x": rows}, path, dialect="list")
    values = np.concatenate([rows[0], rows[3]])
    assert path.stat().st_size < 1.11 * values.nbytes
    from_duckdb = duckdb.read_parquet(str(path)).select("unnest(x) as x").fetchnumpy()["x"]
    from_pyarrow = pq.read_table(path)["x"].combine_chunks().flatten().to_numpy()
    from_polars = pl.read_parquet(path)["x"].explode().drop_nulls().to_numpy()
    for found in [from_duckdb, from_pyarrow, from_polars]:
        np.testing.assert_array_equal(found, values, strict=True)
    assert_rows(sw.read_table(path)["x"], rows)


@both_formats
@pytest.mark.parametrize("shapes", [RAGGED, EQUAL])
def test_rays_types_open_the_ray_dialect(tmp_path, name, shapes):
    rows = rows_of(shapes, "int16")
    sw.write_table({"x": rows}, tmp_path / name, dialect="ray")
    array = in_pyarrow(tmp_path / name)["x"].chunk(0)
    assert array.type.extension_name.startswith("ray.data.")
    for found, row in zip(array.to_numpy(), rows, strict=True):
        np.testing.assert_array_equal(found, row, strict=True)


@both_formats
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "shapes",
    [
        EQUAL,
        RAGGED,
        [(2,), None, (2,)],
        [(0,)] * 3,
        [(2, 0)],
        [(), None, ()],
        [(1, 1), None, (0, 1)],
    ],
)
def test_dtypes_shapes_and_nulls_come_back(tmp_path, name, dialect, shapes):
    columns = {dtype: rows_of(shapes, dtype) for dtype in NATIVE + FOREIGN}
    sw.write_table(columns, tmp_path / name, dialect=dialect)
    table = sw.read_table(tmp_path / name)
    for dtype, rows in columns.items():
        assert_rows(table[dtype], rows)


@both_formats
def test_a_column_of_nulls_or_of_no_rows_keeps_its_dtype(tmp_path, name):
    for rows in [[None, None], []]:
        sw.write_table({"x": sw.Column(rows, dtype="int32")}, tmp_path / name)
        column = sw.read_table(tmp_path / name)["x"]
        assert (list(column), str(column.dtype)) == (rows, "int32")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_bit_pattern_survives_a_rewrite_by_pyarrow(tmp_path, dtype):
    bits = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").reshape(4, -1)
    sw.write_table({"x": torch.from_numpy(bits).view(dtype)}, tmp_path / "ours.parquet")
    pq.write_table(pq.read_table(tmp_path / "ours.parquet"), tmp_path / "theirs.parquet")
    rows = [row.torch() for row in sw.read_table(tmp_path / "theirs.parquet")["x"]]
    assert {row.dtype for row in rows} == {dtype}
    assert torch.stack(rows).view(torch.uint8).numpy().tobytes() == bits.tobytes()


@each_format
def test_other_columns_and_metadata_are_carried(tmp_path, name, codec):
    others = {
        "text": ["é", None, ""],
        "blob": [b"\0", b"", None],
        "day": [datetime.date(2020, 2, 29), None, datetime.date(1, 1, 1)],
        "price": [decimal.Decimal("1.25"), None, decimal.Decimal("-3.00")],
        "objects": [[{"box": [1.0, 2.0], "kind": "cat"}], [], None],
        "pairs": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        "nothing": [None] * 3,
    }
    source = pa.table({"x": [[1], [2, 3], []], **others}, metadata={"made by": "a test"})
    sw.write_table(source, tmp_path / name, compression=codec)
    for table in [in_pyarrow(tmp_path / name), pa.table(sw.read_table(tmp_path / name))]:
        assert table.drop_columns("x").to_pydict() == source.drop_columns("x").to_pydict()
        assert table.schema.metadata == {b"made by": b"a test"}


@each_format
def test_categories_may_differ_between_batches(tmp_path, name, codec):
    with sw.TableWriter(tmp_path / name, compression=codec) as writer:
        for words in [["a", "b", "a"], ["c", None]]:
            writer.write(pa.table({"kind": pa.array(words).dictionary_encode()}))
    for table in [in_pyarrow(tmp_path / name), pa.table(sw.read_table(tmp_path / name))]:
        assert table["kind"].to_pylist() == ["a", "b", "a", "c", None]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dictionary_pagesize_limit": 2000, "compression": "zstd"},
        {"use_dictionary": False, "compression": "none", "write_page_checksum": True},
        {"data_page_version": "2.0", "compression": "lz4"},
        {"data_page_version": "2.0", "use_dictionary": False, "compression": "gzip"},
        {"compression": "brotli"},
        {"data_page_version": "2.0", "use_dictionary": False, "compression": "brotli"},
        {"use_dictionary": False, "column_encoding": "BYTE_STREAM_SPLIT"},
        {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"},
        {"store_schema": False, "row_group_size": 7, "use_compliant_nested_type": False},
    ],
    ids=str,
)
def test_pyarrows_parquet_variants(tmp_path, options):
    rng = np.random.default_rng(0)
    shapes = [None if n < 0 else (n * n,) for n in rng.integers(-3, 30, 90)]
    unfit = {"BYTE_STREAM_SPLIT": ("bool",), "DELTA_BINARY_PACKED": ("bool", "float")}
    skipped = unfit.get(options.get("column_encoding"), ())
    columns = {dtype: rows_of(shapes, dtype) for dtype in NATIVE if not dtype.startswith(skipped)}
    source = pa.table({dtype: flat_lists(rows) for dtype, rows in columns.items()})
    pq.write_table(source, tmp_path / "t", data_page_size=900, write_batch_size=50, **options)
    scanned = sw.Table.concat(list(sw.scan_table(tmp_path / "t", batch_bytes=50_000)))
    for table in [sw.read_table(tmp_path / "t"), scanned]:
        for dtype, rows in columns.items():
            assert_rows(table[dtype], rows)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_strings(tmp_path, encoding):
    words = {"text": [None if n % 7 == 0 else f"word {n * n}" for n in range(500)]}
    pq.write_table(pa.table(words), tmp_path / "t", use_dictionary=False, column_encoding=encoding)
    assert pa.table(sw.read_table(tmp_path / "t")).to_pydict() == words


def test_pyarrows_fixed_shapes_without_elements_keep_their_rows(tmp_path):
    storage = pa.array([[], None, []], pa.list_(pa.float32(), 0))
    column = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [2, 0]), storage)
    pq.write_table(pa.table({"x": column}), tmp_path / "t")
    assert_rows(sw.read_table(tmp_path / "t")["x"], rows_of([(2, 0), None, (2, 0)]))


def test_a_wide_list_column_is_exact(tmp_path):
    values = np.random.default_rng(0).random((100_000, 80))
    lists = pa.ListArray.from_arrays(np.arange(0, values.size + 1, 80, "i4"), values.ravel())
    pq.write_table(pa.table({"x": lists}), tmp_path / "t")
    assert np.array_equal(sw.collate(sw.read_table(tmp_path / "t")["x"]).values, values)


def test_streams_from_before_the_continuation_marker(tmp_path):
    source = pa.table({"x": [[1, 2], [3]]})
    old = pa.ipc.IpcWriteOptions(use_legacy_format=True, metadata_version=pa.ipc.MetadataVersion.V4)
    for new in [pa.ipc.new_stream, pa.ipc.new_file]:
        with new(tmp_path / "t", source.schema, options=old) as writer:
            writer.write(source)
        assert_rows(sw.read_table(tmp_path / "t")["x"], [[1, 2], [3]])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather, write_stream])
def test_pickled_shapes_are_decoded_and_other_pickles_never_run(tmp_path, write):
    rows = rows_of([(2, 300)] * 2)
    lists = flat_lists(rows, pa.large_list)
    table = typed(lists, "ray.data.arrow_tensor_v2", pickle.dumps((2, 300), 5))
    trap = typed(lists, "ray.data.arrow_tensor_v2", pickle.dumps(Trap(tmp_path / "sprung"), 5))
    write(table.append_column(trap.field(0).with_name("trap"), [lists]), tmp_path / "t")
    table = sw.read_table(tmp_path / "t")
    assert_rows(table["x"], rows)
    with pytest.raises(sw.FormatError, match="trap"):
        table["trap"]
    assert not (tmp_path / "sprung").exists()


def test_a_file_may_be_replaced_by_its_own_rows(tmp_path):
    rows, path = rows_of(RAGGED), tmp_path / "t.arrow"
    sw.write_table({"x": rows}, path)
    table = sw.read_table(path)
    sw.write_table(table.take([3, 0]), path)
    assert_rows(table["x"], rows)
    assert_rows(sw.read_table(path)["x"], [rows[3], rows[0]])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("t.csv", {}, "t.csv.*parquet"),
        ("t.arrow", {"compression": "snappy"}, "no snappy"),
        ("t.parquet", {"compression": "zip"}, "zip.*zstd"),
        ("t.parquet", {"dialect": "daft"}, "daft"),
        ("t.parquet", {"batch_bytes": -1}, "batch_bytes.*-1"),
    ],
)
def test_wrong_options_write_nothing(tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        sw.write_table({"x": [1]}, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
