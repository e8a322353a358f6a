"""Table files whose claims are false, or past a limit, are refused by name."""

import base64
import io
import struct

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from column_tools import assert_rows, typed

import stridewise as sw

ZEROS = pa.table({"x": np.zeros(12345, "i4")})


def written(write, table, **options):
    file = io.BytesIO()
    write(table, file, **options)
    return file.getvalue()


def write_stream(table, file):
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def replaced(data, old, new):
    assert old in data
    return data.replace(old, new)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def with_footer(footer):
    return b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"


def nested_groups(depth, name=b"g", leaves=1):
    """A Parquet footer, as far as its schema of optional groups."""

    def node(children):
        return b"\x35\x02\x18" + varint(len(name)) + name + b"\x15" + varint(2 * children) + b"\0"

    nodes = node(1) * (depth - 1) + node(leaves) + b"\x15\x02\x25\x02\x18\x01x\0" * leaves
    return with_footer(b"\x15\x02\x19\xfc" + varint(depth + leaves) + nodes + b"\0")


def deep_ipc():
    kind = pa.int8()
    for _ in range(62):
        kind = pa.list_(kind)
    return written(write_stream, pa.schema({"x": kind}).empty_table())


def map_of_numbers():
    """Found by damaging the corpus: a list's type code turned into a map's."""
    data = written(write_stream, pa.schema({"x": pa.list_(pa.int8())}).empty_table())
    return replaced(data, b"\x01\x0c", b"\x01\x11")


def feather_claiming(size):
    data = written(pyarrow.feather.write_feather, ZEROS, compression="lz4")
    return replaced(data, struct.pack("<q", ZEROS.nbytes), struct.pack("<q", size))


def parquet_claiming(old, new, **options):
    data = written(pq.write_table, ZEROS, use_dictionary=False, **options)
    return replaced(data, varint(2 * old), varint(2 * new))


def flipped_value():
    table = pa.table({"x": [0x1122334455667788]})
    options = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    return replaced(written(pq.write_table, table, **options), b"\x88\x77", b"\x89\x77")


def weightless_rows():
    data = written(write_stream, pa.table({"x": pa.nulls(2)}))
    return replaced(data, struct.pack("<qq", 2, 2), struct.pack("<qq", 2**60, 2**60))


BROKEN = {
    "nests deeper than the limit of 122": lambda: nested_groups(200_000),
    "paths are over the limit": lambda: nested_groups(2, b"n" * 100_000, 100_000),
    "nests deeper than the limit of 60": deep_ipc,
    "schema: invalid data": map_of_numbers,
    "nests too deep": lambda: with_footer(b"\x1c" * 100_000),
    "bytes are needed": lambda: with_footer(b"\x19\xfc" + varint(2**31 - 1)),
    "footer claims 2147483647 bytes": lambda: b"PAR1\0\0\0\0\xff\xff\xff\x7fPAR1",
    "footer claims 1073741824 bytes": lambda: b"ARROW1\0\0\0\0\0\x40ARROW1",
    "cannot hold the 1099511627776": lambda: feather_claiming(2**40),
    "does not hold the 49384 bytes": lambda: feather_claiming(ZEROS.nbytes + 4),
    "does not hold the 400 bytes": lambda: feather_claiming(400),
    # Found by fuzzing: a size of 0 before compressed bytes.
    "at least 49380 bytes": lambda: feather_claiming(0),
    "Snappy data cannot hold": lambda: parquet_claiming(ZEROS.nbytes + 4, 10**6),
    "4000000 bytes are needed": lambda: parquet_claiming(12345, 10**6),
    "two columns are named": lambda: written(write_stream, pa.table([[1], [2]], ["x", "x"])),
    "bad CRC": flipped_value,
    "claims an array of 1152921504606846976": weightless_rows,
}


@pytest.mark.parametrize("cause", BROKEN)
@pytest.mark.parametrize("read", [sw.read_table, lambda path: list(sw.scan_table(path))])
def test_the_error_names_the_file_and_the_cause(tmp_path, cause, read):
    (tmp_path / "broken").write_bytes(BROKEN[cause]())
    with pytest.raises(sw.FormatError, match=f"/broken: .*{cause}"):
        read(tmp_path / "broken")


@pytest.mark.parametrize("write", [pyarrow.feather.write_feather, pq.write_table])
def test_a_file_cut_anywhere_is_refused(tmp_path, write):
    data = written(write, pa.table({"x": [[1], [2], [3], [4], [5]]}))
    for length in range(8, len(data)):
        (tmp_path / "cut").write_bytes(data[:length])
        with pytest.raises(sw.FormatError, match="truncated|footer"):
            sw.read_table(tmp_path / "cut")


def test_a_stream_cut_between_messages_warns_and_anywhere_else_is_refused(tmp_path):
    rows = [[1], [2], [3], [4], [5]]
    data = written(write_stream, pa.table({"x": rows}))
    stream = pa.BufferReader(data)
    ends = [stream.tell() for _ in pa.ipc.MessageReader.open_stream(stream)]
    rows_before = dict(zip(ends, [0, 2, 4, 5], strict=True))
    for length in range(8, len(data)):
        (tmp_path / "cut").write_bytes(data[:length])
        if length in rows_before:
            with pytest.warns(UserWarning, match="cut: .*without its end marker"):
                assert_rows(sw.read_table(tmp_path / "cut")["x"], rows[: rows_before[length]])
        else:
            with pytest.raises(sw.FormatError, match="truncated"):
                sw.read_table(tmp_path / "cut")


def test_a_stream_whose_end_was_never_written_is_refused(tmp_path):
    data = written(write_stream, pa.table({"x": [1, 2, 3]}))
    (tmp_path / "holes").write_bytes(data[:-8] + bytes(4096))
    with pytest.raises(sw.FormatError, match="zeros at byte"):
        sw.read_table(tmp_path / "holes")


def test_a_scan_gives_the_rows_before_a_fault_and_then_ends(tmp_path):
    pq.write_table(ZEROS, tmp_path / "0.parquet")
    (tmp_path / "1.parquet").write_bytes(b"PAR1 and no more")
    pq.write_table(ZEROS, tmp_path / "2.parquet")
    scan = sw.scan_table(tmp_path)
    assert len(next(scan)) == len(ZEROS)
    with pytest.raises(sw.FormatError, match="1.parquet"):
        next(scan)
    assert list(scan) == []


def test_a_table_larger_than_memory_is_a_memory_error(tmp_path):
    rows = pa.table({"x": pa.nulls(100_000, pa.list_(pa.float64()))})
    claimed = pa.schema({"x": pa.list_(pa.float64(), 2**23)}).serialize()
    with pq.ParquetWriter(tmp_path / "t", rows.schema, store_schema=False) as writer:
        writer.write(rows)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(claimed)})
    with pytest.raises(MemoryError, match="can be scanned"):
        sw.read_table(tmp_path / "t")


@pytest.mark.parametrize("name", ["t.arrow", "t.parquet"])
def test_the_highest_rank_is_within_the_limits(tmp_path, name):
    rows = [np.ones((1,) * 31 + (length,)) for length in [1, 2]]
    sw.write_table({"x": rows}, tmp_path / name, dialect="list")
    assert_rows(sw.read_table(tmp_path / name)["x"], rows)


def test_an_empty_row_may_follow_empty_inner_lists(tmp_path):
    """Found by fuzzing."""
    lists = pa.array([[[], []], []], pa.list_(pa.list_(pa.int32())))
    pq.write_table(pa.table({"x": lists}), tmp_path / "t")
    assert [row.shape for row in sw.read_table(tmp_path / "t")["x"]] == [(2, 0), (0, 0)]


def test_a_shape_that_no_tensor_can_have_is_not_written(tmp_path):
    """Found by fuzzing."""
    no_rows = typed(pa.array([], pa.list_(pa.int8())), "ray.data.arrow_tensor", [2**31] * 3)
    with pytest.raises(OverflowError, match="2147483648"):
        sw.write_table(no_rows, tmp_path / "t.arrow")
