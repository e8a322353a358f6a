"""JSON Lines and JSON arrays, against pyarrow and Python's own parser."""

import datetime
import gzip
import json
import math
import random

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.json
import pytest
from corpus_tools import arrow, documents, json_lines, read, scanned, write

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

ROWS = documents(1500)
# Longer than the sample from which types are learnt.
FILLER = [{"id": number, "pad": "x" * 1000} for number in range(1200)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.NDJSON", "a.json", "a.json.gz", "a.jsonl.zst"])
@pytest.mark.parametrize("ascii_only", [True, False])
def test_a_file_gives_what_pyarrow_gives(name, ascii_only):
    text = json_lines(ROWS, ensure_ascii=ascii_only)
    expected = pyarrow.json.read_json(pa.BufferReader(text))
    assert arrow(sw.read_table(write(name, text))).equals(expected)


def test_files_of_polars_and_pandas_are_read():
    frame = pl.DataFrame(ROWS)
    frame.write_ndjson("polars.jsonl")
    frame.write_json("polars.json")
    assert read("polars.jsonl") == read("polars.json") == ROWS
    frame.select("id", "text").to_pandas().to_json("pandas.jsonl", orient="records", lines=True)
    assert read("pandas.jsonl") == pyarrow.json.read_json("pandas.jsonl").to_pylist()


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.json", "a.json.gz"])
@pytest.mark.parametrize("batch_bytes", [1, 30_000])
def test_pieces_of_any_size_hold_each_row_once(name, batch_bytes, threads):
    rows = [*ROWS[:300], {**ROWS[0], "text": "long " * 70_000}, *ROWS[300:600]]
    write(name, rows if "jsonl" in name else json.dumps(rows, indent=1))
    assert scanned(name, batch_bytes=batch_bytes) == rows


def test_members_and_frames_may_end_anywhere():
    text = json_lines(ROWS)
    parts = [text[:1000], b"", text[1000:77_777], text[77_777:]]
    with open("a.jsonl.gz", "wb") as file:
        file.write(b"".join(map(gzip.compress, parts)) + bytes(700))
    with open("a.jsonl.zst", "wb") as file:
        file.write(b"".join(pa.compress(part, "zstd", asbytes=True) for part in parts))
    assert read("a.jsonl.gz") == scanned("a.jsonl.zst", batch_bytes=9000) == ROWS


def test_the_contents_say_whether_a_file_is_compressed():
    write("plain.jsonl", ROWS[:9]).rename("unpacked.jsonl.gz")
    write("packed.gz", ROWS[:9]).rename("packed.jsonl")
    assert read("unpacked.jsonl.gz") == read("packed.jsonl") == ROWS[:9]


def test_numbers_are_read_exactly():
    rng = random.Random(1)
    texts = ["0.1", "-0.0", "1e23", "5e-324", "1.7976931348623157E+308", "9007199254740993.0"]
    texts += [f"{rng.uniform(-1e6, 1e6):.{rng.randrange(1, 22)}f}" for _ in range(3000)]
    write("floats.jsonl", "".join(f'{{"x":{text}}}\n' for text in texts))
    assert [row["x"].hex() for row in read("floats.jsonl")] == [float(t).hex() for t in texts]
    for values in [[-(2**63), 2**63 - 1, 10**18], [0, 2**64 - 1], [1, 0.5, 10**20]]:
        assert read(write("a.jsonl", [{"x": x} for x in values])) == [{"x": x} for x in values]
    odd = read(write("a.jsonl", [{"x": math.nan}, {"x": -math.inf}]))
    assert math.isnan(odd[0]["x"]) and odd[1]["x"] == -math.inf


@pytest.mark.parametrize("values", [[2**53 + 1, 0.5], [-1, 2**64 - 1], [2**70 + 1], [1, "1"]])
def test_values_that_share_no_type_raise(values):
    with pytest.raises(sw.FormatError, match=r'a.jsonl: line \d: column "x": .* does not fit'):
        read(write("a.jsonl", [{"x": x, "id": 0} for x in values]))
    assert len(read("a.jsonl", columns=["id"])) == len(values)


def test_a_missing_key_is_null_and_keys_come_in_any_order():
    write("a.jsonl", '{"a":1,"b":{"c":[1]}}\n{"b":{},"\\u0061":2}\n{}\n{"b":null}')
    assert read("a.jsonl") == pyarrow.json.read_json("a.jsonl").to_pylist()


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"id": 0.5}, 'column "id": 0.5 does not fit the type int64.*schema='),
        ({"id": 1, "late": True}, 'the key "late" is new.*schema='),
    ],
)
def test_a_scan_refuses_what_its_sample_lacked_and_read_table_learns_it(name, last, cause):
    write(name, [*FILLER, last])
    with pytest.raises(sw.FormatError, match=f"{name}: line 1201: {cause}"):
        scanned(name)
    assert read(name)[-1] == {"pad": None, **last}
    assert len(scanned(name, columns=["pad"])) == 1201


def test_read_table_finds_a_column_that_comes_late():
    write("a.jsonl", [*FILLER, {"late": 7}])
    assert read("a.jsonl", columns=["late"])[-2:] == [{"late": None}, {"late": 7}]


def test_a_new_key_in_a_struct_raises_unless_only_other_children_are_read():
    write("a.jsonl", [*({"meta": row} for row in FILLER), {"meta": {"id": 5, "new": 1}}])
    with pytest.raises(sw.FormatError, match=r'line 1201: column "meta": the key "new"'):
        scanned("a.jsonl", columns=["meta"])
    assert scanned("a.jsonl", columns=["meta.id"])[-1] == {"meta.id": 5}


def test_a_sample_grows_while_a_column_has_only_nulls():
    write("a.jsonl", [*({**row, "x": None} for row in FILLER), {"x": "late"}])
    assert scanned("a.jsonl")[-1]["x"] == "late"


def test_a_schema_gives_the_columns_and_their_types():
    schema = pa.schema(
        {
            "small": pa.uint8(),
            "half": pa.float16(),
            "pair": pa.list_(pa.float32(), 2),
            "ids": pa.large_list(pa.int32()),
            "day": pa.date32(),
            "time": pa.timestamp("ms", "UTC"),
            "meta": pa.struct({"name": pa.large_string()}),
            "absent": pa.string(),
        }
    )
    row = {"small": 255, "half": 1.5, "pair": [1, 0.25], "ids": [7], "meta": {"name": "n", "x": 1}}
    write(
        "a.jsonl", [{**row, "day": "2024-02-29", "time": "1970-01-01T01:00:00.5+01:00"}, {"y": 1}]
    )
    day, time = datetime.date(2024, 2, 29), 500
    expected = pa.Table.from_pylist(
        [{**row, "half": np.float16(1.5), "day": day, "time": time}, {}], schema
    )
    assert arrow(sw.read_table("a.jsonl", schema=schema)).equals(expected)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.int8(), 128),
        (pa.uint64(), -1),
        (pa.int64(), 1.0),
        (pa.int64(), "1"),
        (pa.int64(), True),
        (pa.bool_(), 1),
        (pa.string(), 1),
        (pa.string(), ["a"]),
        (pa.float32(), 1e39),
        (pa.list_(pa.int64(), 2), [1]),
        (pa.timestamp("s"), "2024-01-01T00:00:00.5"),
    ],
    ids=str,
)
def test_no_value_is_coerced(kind, value):
    write("a.jsonl", [{}, {"x": value}])
    with pytest.raises(sw.FormatError, match=r'a.jsonl: line 2: column "x": .* does not fit'):
        read("a.jsonl", schema=pa.schema({"x": kind}))


def test_a_schema_is_checked_at_opening():
    write("a.jsonl", [{"x": None}])
    with pytest.raises(TypeError, match='"x" the type Binary'):
        sw.open_table("a.jsonl", schema=pa.schema({"x": pa.binary()}))
    with pytest.raises(TypeError, match="schema= takes an Arrow schema"):
        sw.open_table("a.jsonl", schema=7)
    with pytest.raises(sw.FormatError, match=r"line 1: .*null or missing"):
        read("a.jsonl", schema=pa.schema([pa.field("x", pa.int8(), nullable=False)]))


def test_arrows_json_type_keeps_values_of_any_shape():
    values = [{"b": 1, "a": [None]}, "text", 2.5]
    write("a.jsonl", [{"x": value} for value in values])
    rows = read("a.jsonl", schema=pa.schema({"x": pa.json_()}))
    assert [row["x"] for row in rows] == list(map(json.dumps, values))


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"a":1}\r\n{"a":2}\r\n',
        '\n\n  {"a":1}  \n \t\n\n{ "a" : 2 }',
        '\ufeff{"a":1}\n\ufeff{"a":2}\n',
        '\ufeff\r\n [\r\n {"a": 1},\r\n {"a": 2}\r\n ]\r\n\r\n',
    ],
)
def test_files_as_editors_save_them_give_the_clean_table(text):
    assert read(write("a.json", text)) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize("text", ["", "\n", "[]", "[ ]\n"])
def test_a_file_may_have_no_rows(text):
    assert len(sw.read_table(write("b.json", text))) == 0
    assert read(["b.json", write("a.json", '{"a":1}')]) == [{"a": 1}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"a":"x"}\n{"a":"cut', "line 2: .*cut short"),
        (b'{"a":"x"}\n\n{"a":1.', "line 3: .*broken JSON"),
        (b'{"a":1}\n{"a":1,}', "line 2: .*a key in double quotes"),
        (b'{"a":1}\n{"a":01}', "line 2: .*a value should come before `01}`"),
        (b'{"a":1}\n{"a":1,"a":2}', 'line 2: the key "a" comes twice'),
        (b'{"a":1}{"a":2}\n', "line 1: .*the end of the line"),
        (b'{"a":1}\r{"a":2}\r', "line 1: .*carriage return"),
        (b'{"a":1}\n[1]\n', r"line 2: a row must be a JSON object, not \[1\]"),
        (b'{"a":"x"}\n{"a":"caf\xe9"}', "line 2: the byte 0xe9 is not UTF-8"),
        (b'{"a":"x"}\n{"a":"\\ud83d"}', "line 2: .*half a character"),
        (b'{"a":"x"}\n{"a":"a\0\0"}', "line 2: .*control character"),
        ('{"a":1}\n'.encode("utf-16"), "UTF-16"),
        (b'{\n  "rows": [{"a": 1}]\n}', "spread over several lines"),
        (b'[{"a":1},\n{"a":2},\n', "line 3: truncated file"),
        (b'[{"a":1},\n{"a":2} {"a":3}]', "line 2: .*a comma"),
        (b'[{"a":1}]\n[{"a":2}]\n', "line 1: .*the end of the file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>", "HTML page"),
        (b"BZh91AY&SY", "bzip2"),
        (b'{"a":' + b"[" * 60 + b"]" * 60 + b"}", "line 1: .*limit of 50 levels"),
        (b'{"a":1}\n{"b":' + b"[" * 100_000, "line 2: .*limit of 500 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_raises_with_its_name_line_and_cause(data, cause):
    with pytest.raises(sw.FormatError, match=f"a.jsonl: .*{cause}"):
        read(write("a.jsonl", data))


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst"])
@pytest.mark.parametrize("lost", [1, 3000, 10**9])
def test_a_compressed_file_that_is_cut_raises(name, lost):
    path = write(name, ROWS)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(sw.FormatError, match=rf"{name}: (line \d+: truncated|empty) file"):
        read(name)


def test_a_wrong_checksum_raises():
    data = bytearray(write("a.jsonl.gz", ROWS).read_bytes())
    data[-6] ^= 1
    with open("a.jsonl.gz", "wb") as file:
        file.write(data)
    with pytest.raises(sw.FormatError, match=r"a.jsonl.gz: line \d+: damaged gzip data"):
        read("a.jsonl.gz")


@pytest.mark.slow
def test_a_line_past_the_limit_is_refused():
    with open("a.jsonl.gz", "wb") as file:
        file.write(gzip.compress(b'{"a":"b"}\n{"a":"') + gzip.compress(b"x" * (1 << 20)) * 5000)
    with pytest.raises(sw.FormatError, match="line 2: a row is longer than the limit of 268435456"):
        sw.open_table("a.jsonl.gz")


def test_an_object_that_is_a_map_is_refused_only_where_it_is_read():
    write("a.jsonl", [{"id": 1, "counts": {f"word{n}": n for n in range(5000)}}])
    with pytest.raises(sw.FormatError, match="past the limit of 4096"):
        read("a.jsonl")
    assert read("a.jsonl", columns=["id"]) == [{"id": 1}]


def test_damage_is_refused_or_read_as_python_reads_it():
    rng = random.Random(2)
    line = json.dumps({"a": [1, -2.5e3, None], "b": {"c": 'x"é\n', "d": True}})
    schema = pa.schema({"a": pa.json_(), "b": pa.struct({"c": pa.string()})})
    for _ in range(400):
        at = rng.randrange(len(line))
        text = line[:at] + rng.choice(["", *'{}[]",:\\-.0eux ']) + line[at + rng.randrange(2) :]
        write("a.jsonl", "{}\n" + text)
        try:
            expected = json.loads(text)
        except ValueError:
            with pytest.raises(sw.FormatError, match="line 2"):
                read("a.jsonl", schema=schema)
            continue
        row = read("a.jsonl", schema=schema)[1]
        assert json.loads(row["a"] or "null") == expected.get("a")
        assert (row["b"] or {}).get("c") == expected.get("b", {}).get("c")
