"""Any rows of a large row group or record batch are read alone, from little more than their bytes."""

import threading

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import stridewise as sw

ROWS = 3000


def lists(rng, longest, values, count=ROWS):
    """Lists of random lengths, some of them null."""
    lengths, nulls = rng.integers(0, longest, count), rng.random(count) < 0.05
    offsets = np.concatenate([[0], np.cumsum(lengths * ~nulls)]).astype("int32")
    return pa.ListArray.from_arrays(offsets, values(offsets[-1]), mask=pa.array(nulls))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)

    def words(count):
        return pa.array([None if n % 11 == 0 else rng.bytes(n).hex() for n in range(40)] * 3).take(
            rng.integers(0, 120, count)
        )

    def messages(count):
        texts = pa.array([rng.bytes(20).hex() for _ in range(count)])
        return pa.StructArray.from_arrays([words(count), texts], ["role", "text"])

    return pa.table(
        {
            "id": np.arange(ROWS),
            "tokens": lists(rng, 300, lambda n: rng.integers(0, 900, n, "int32")),
            "weights": lists(rng, 200, lambda n: rng.random(n, "float32")),
            "flags": lists(rng, 400, lambda n: rng.random(n) < 0.5),
            "blob": [None if n % 13 == 0 else rng.bytes(n % 200) for n in range(ROWS)],
            "kind": words(ROWS),
            "chat": lists(rng, 6, messages),
        }
    )


def with_pyarrow(**options):
    def write(table, path):
        pq.write_table(table, path, data_page_size=9000, write_batch_size=70, **options)

    return write


def with_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path))


def as_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1700)


def with_us(table, path):
    sw.write_table(table, path.with_suffix(".parquet"), dialect="list", compression="snappy")
    path.with_suffix(".parquet").rename(path)


WRITERS = {
    **{codec: with_pyarrow(compression=codec) for codec in ["none", "snappy", "zstd", "lz4"]},
    "gzip, a full dictionary": with_pyarrow(compression="gzip", dictionary_pagesize_limit=5000),
    "brotli": with_pyarrow(compression="brotli", compression_level=1),
    "page index": with_pyarrow(write_page_index=True),
    "version 2": with_pyarrow(data_page_version="2.0"),
    "Polars": lambda table, path: pl.DataFrame(table).write_parquet(path, data_page_size=9000),
    "DuckDB": with_duckdb,
    "ours": with_us,
    "IPC": lambda table, path: pyarrow.feather.write_feather(table, path, "uncompressed"),
    "IPC views": lambda table, path: pl.DataFrame(table).write_ipc(path),
    "IPC zstd": lambda table, path: pyarrow.feather.write_feather(table, path, "zstd"),
    "IPC stream": as_stream,
}


def assert_same(found, expected):
    found = pa.table(found.to_arrow(dialect="list"))
    assert found.cast(expected.schema).equals(expected)


@pytest.fixture(params=["local", "remote"])
def place(request, web):
    """A path to write to, and the source that reads it."""
    path = web.folder / "t"
    return path, path if request.param == "local" else f"{web.url}/t"


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_any_rows_of_a_part_are_those_that_were_written(place, table, write):
    path, source = place
    write(table, path)
    assert_same(sw.read_table(source), table)
    lazy = sw.open_table(source)
    rng = np.random.default_rng(1)
    ranges = [sorted(rng.integers(0, ROWS + 1, 2).tolist()) for _ in range(3)]
    for start, end in [*ranges, (ROWS - 1, ROWS), (0, 1), (0, ROWS)]:
        assert_same(lazy[start:end], table[start:end])
    picks = rng.integers(ROWS // 2, ROWS, 5)
    assert_same(lazy.select(["chat", "id"]).take(picks), table.select(["chat", "id"]).take(picks))


@pytest.mark.parametrize("deltas", [False, True])
def test_each_batch_of_a_stream_has_the_dictionary_of_its_time(place, deltas):
    path, source = place
    names = [["a"], ["a", "b"], ["a", "b", "c"], ["z", "y"], ["z", "y", "x"]]
    arrays = [pa.DictionaryArray.from_arrays([len(known) - 1, 0], known) for known in names]
    batches = [pa.record_batch({"name": array}) for array in arrays]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=deltas)
    with pa.ipc.new_stream(path, batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write(batch)
    expected = [name for array in arrays for name in array.to_pylist()]
    lazy = sw.open_table(source)
    for row in [8, 4, 5, 0, 6, 9, 2]:
        assert lazy[row]["name"] == expected[row]
    assert pa.table(sw.read_table(source))["name"].to_pylist() == expected


@pytest.fixture(scope="module")
def tokens():
    rng = np.random.default_rng(2)
    ids = lists(rng, 2000, lambda n: rng.integers(0, 30_000, n, "int32"), 4000)
    return pa.table({"ids": ids, "text": [rng.bytes(500) for _ in range(len(ids))]})


def in_pages_of(nbytes, **options):
    return lambda table, path: pq.write_table(table, path, data_page_size=nbytes, **options)


# The text has no dictionary, since any reader of a page that used one would need all of it.
LARGE_PARTS = {
    "snappy": in_pages_of(100_000, write_batch_size=100, use_dictionary=["ids"]),
    "gzip, version 2": in_pages_of(
        100_000,
        write_batch_size=100,
        use_dictionary=False,
        data_page_version="2.0",
        compression="gzip",
        compression_level=1,
    ),
    "page index": in_pages_of(
        100_000, write_batch_size=100, use_dictionary=["ids"], write_page_index=True
    ),
    "IPC": WRITERS["IPC"],
    "IPC views": WRITERS["IPC views"],
}


@pytest.mark.parametrize("write", LARGE_PARTS.values(), ids=LARGE_PARTS)
def test_each_of_four_ranks_fetches_little_more_than_a_quarter_of_one_part(web, tokens, write):
    web.has_etags = False
    write(tokens, web.folder / "t")
    quarter, size = len(tokens) // 4, (web.folder / "t").stat().st_size
    fields = {"ids": sw.Field(packed=True, nulls="pad"), "text": sw.Field()}
    for rank in range(4):
        web.reset_counts()
        table = sw.open_table(f"{web.url}/t")
        (batch,) = sw.Loader(table, fields, batch_size=quarter, rank=rank, world_size=4)
        expected = tokens.slice(rank * quarter, quarter)
        assert batch["text"] == expected["text"].to_pylist()
        assert np.array_equal(batch["ids"], expected["ids"].combine_chunks().flatten())
        assert web.sent < 1.3 * size / 4


@pytest.mark.parametrize("name", ["snappy", "IPC", "IPC zstd", "IPC stream"])
def test_only_the_columns_asked_for_are_fetched(web, tokens, name):
    web.has_etags = False
    WRITERS[name](tokens, web.folder / "t")
    for read in [sw.read_table, lambda *a, **k: sw.Table.concat(list(sw.scan_table(*a, **k)))]:
        web.reset_counts()
        assert_same(read(f"{web.url}/t", columns=["text"]), tokens.select(["text"]))
        assert web.sent < 1.1 * tokens["text"].nbytes


@pytest.mark.parametrize("name", ["snappy", "IPC", "IPC zstd"])
def test_a_remote_scan_of_one_large_part_gives_its_rows(web, tokens, name):
    web.has_etags = False
    WRITERS[name](tokens, web.folder / "t")
    parts = list(sw.scan_table(f"{web.url}/t", batch_bytes=2**21))
    assert len(parts) > 5
    assert_same(sw.Table.concat(parts), tokens)


def test_opening_takes_one_request_for_each_footer_and_they_overlap(web):
    count = 8
    for number in range(count):
        pq.write_table(pa.table({"n": np.arange(20_000) + number}), web.folder / f"{number}.pq")
    all_asked = threading.Event()

    def count_requests(request):
        if sum(request.method == "GET" for request in web.requests) == count:
            all_asked.set()

    serve = web.answer
    web.rule = count_requests

    def answer(handler, body):
        assert handler.command == "HEAD" or all_asked.wait(20)
        return serve(handler, body)

    web.answer = answer
    assert len(sw.open_table([f"{web.url}/{number}.pq" for number in range(count)])) == 160_000
    assert [request.method for request in web.requests].count("GET") == count
    assert web.sent < 0.05 * sum(path.stat().st_size for path in web.folder.iterdir())


@pytest.mark.parametrize("share", [0.001, 0.4, 1])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_scattered_nulls_stay_in_their_rows(tmp_path, share, version):
    rng, path = np.random.default_rng(3), tmp_path / "t.parquet"

    def numbers(dtype, count=ROWS):
        return pa.array(rng.integers(0, 99, count).astype(dtype), mask=rng.random(count) < share)

    columns = {dtype: numbers(dtype) for dtype in ["bool", "int8", "float16", "int32", "float64"]}
    nulls = pa.array(rng.random(ROWS) < 0.2)
    columns["record"] = pa.StructArray.from_arrays([numbers("int64")], ["n"], mask=nulls)
    columns["lists"] = lists(rng, 9, lambda count: numbers("uint16", count))
    source = pa.table(columns)
    with_pyarrow(data_page_version=version)(source, path)
    assert sw.read_table(path).to_arrow(dialect="keep").to_pydict() == source.to_pydict()
    scanned = [part.to_arrow(dialect="keep") for part in sw.scan_table(path, batch_rows=701)]
    assert pa.concat_tables(scanned).to_pydict() == source.to_pydict()
