"""CSV and TSV, against pyarrow and Python's own parser."""

import csv
import datetime
import io
import random

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from corpus_tools import arrow, documents, read, scanned, write

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

ROWS = [{name: row[name] for name in ("id", "text", "score", "ok")} for row in documents(1500)]
CLEAN = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]


def by_python(separator, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, ROWS[0], delimiter=separator, **options)
    writer.writeheader()
    writer.writerows(ROWS)
    return text.getvalue().encode()


def by_pyarrow(separator):
    text = io.BytesIO()
    options = pyarrow.csv.WriteOptions(delimiter=separator)
    pyarrow.csv.write_csv(pa.Table.from_pylist(ROWS), text, options)
    return text.getvalue()


WRITERS = {
    "python": by_python,
    "all quoted": lambda separator: by_python(separator, quoting=csv.QUOTE_ALL),
    "pyarrow": by_pyarrow,
    "polars": lambda separator: pl.DataFrame(ROWS).write_csv(separator=separator).encode(),
}


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.csv.gz", "a.tsv.zst"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_gives_what_pyarrow_gives(name, writer):
    separator = "," if "csv" in name else "\t"
    text = WRITERS[writer](separator)
    options = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True)
    expected = pyarrow.csv.read_csv(pa.BufferReader(text), parse_options=options)
    assert arrow(sw.read_table(write(name, text))).equals(expected)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_pieces_never_begin_within_quotes(name, newline, threads):
    rng = random.Random(3)
    parts = ["x", ",", '"', '""', "\n", "\r\n", '\n7,"a",b\n', " "]
    rows = [
        ["r" + "".join(rng.choices(parts, k=rng.randrange(9))) for _ in "abc"] for _ in range(2000)
    ]
    quoted = (",".join('"' + field.replace('"', '""') + '"' for field in row) for row in rows)
    write(name, newline.join(["a,b,c", *quoted, '5" disk,2\'3",end']))
    found = [list(row.values()) for row in scanned(name, batch_bytes=1)]
    assert found == [*rows, ['5" disk', "2'3\"", "end"]]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (["007", "12"], ["007", "12"]),
        (["+4930123", "12"], ["+4930123", "12"]),
        (["1", "123456789012345678901234567"], ["1", "123456789012345678901234567"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["1e999", "1"], ["1e999", "1"]),
        (["0", "-12", " 3 ", "", "NA"], [0, -12, 3, None, None]),
        (["1", ".5", "+1.5", "1e3", "-inf"], [1.0, 0.5, 1.5, 1000.0, float("-inf")]),
        (["TRUE", "false", ""], [True, False, None]),
        (["NA", "DE", "", '""', " x "], ["NA", "DE", None, "", " x "]),
        (["2024-01-02", "1"], ["2024-01-02", "1"]),
    ],
    ids=str,
)
def test_a_column_has_the_type_that_loses_nothing(fields, expected):
    write("a.csv", "".join(f"x,{field}\n" for field in ["y", *fields]))
    assert [repr(row["y"]) for row in read("a.csv")] == list(map(repr, expected))


def test_any_columns_are_read_without_the_others():
    rng = random.Random(4)
    values = ["", "x", "1", "long " * 9, '5" disk', "a,b", "two\nlines"]
    rows = [{"id": n, **{name: rng.choice(values) for name in "abcdefghij"}} for n in range(300)]
    pl.DataFrame(rows).write_csv("a.csv")
    for _ in range(20):
        names = rng.sample(list(rows[0]), rng.randrange(1, 4))
        assert read("a.csv", columns=names) == [{name: row[name] for name in names} for row in rows]


@pytest.mark.parametrize("count", [29, 31])
def test_fields_that_are_not_read_are_still_counted(count):
    lengths = {"c": 30, "x": 30, "y": count, "z": 30}
    lines = [",".join(f"{letter}{n}" for n in range(length)) for letter, length in lengths.items()]
    with pytest.raises(sw.FormatError, match=f"line 3: the row has {count} fields"):
        read(write("a.csv", "\n".join(lines)), columns=["c1"])


def test_a_point_that_may_mark_thousands_stays_text_beside_decimal_commas():
    write("a.tsv", "price\tcount\tshare\n0,5\t1.200\t0.125\n2\t7\t1.500\n")
    assert read("a.tsv")[0] == {"price": "0,5", "count": "1.200", "share": 0.125}
    assert read(write("a.tsv", "count\n1.200\n")) == [{"count": 1.2}]


def test_a_late_code_is_not_made_a_number():
    write("a.csv", "zip,pad\n" + f"10115,{'x' * 1000}\n" * 1200 + "01067,x\n")
    with pytest.raises(
        sw.FormatError, match=r'a.csv: line 1202: column "zip": "01067" does not fit'
    ):
        scanned("a.csv")
    assert read("a.csv")[-1]["zip"] == "01067"
    assert scanned("a.csv", schema=pa.schema({"zip": pa.int16()}))[-1] == {"zip": 1067}


def test_a_schema_picks_columns_by_name():
    write("a.csv", "n,day,flag,other\n1,2024-02-29,1,x\n")
    schema = pa.schema({"flag": pa.bool_(), "day": pa.date32(), "n": pa.string()})
    assert read("a.csv", schema=schema) == [
        {"flag": True, "day": datetime.date(2024, 2, 29), "n": "1"}
    ]
    with pytest.raises(sw.FormatError, match="differ from those of the schema"):
        sw.open_table("a.csv", schema=pa.schema({"absent": pa.int8()}))
    with pytest.raises(TypeError, match="nested"):
        sw.open_table("a.csv", schema=pa.schema({"n": pa.list_(pa.int8())}))


def test_names_and_a_separator_describe_a_file_without_a_header():
    assert read(write("a.csv", "1;a\n2;b"), names=["id", "name"], separator=";") == CLEAN
    assert read(write("a.txt", "1\ta\n2\tb"), names=["id", "name"], format="tsv") == CLEAN
    with pytest.raises(sw.FormatError, match=r"line 1: .* but names= has 2: .*separator=\";\""):
        read("a.csv", names=["id", "name"])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.csv", {"separator": ";;"}, "one character"),
        ("a.csv", {"separator": '"'}, "no quote"),
        ("a.csv", {"names": ["a", "a"]}, "a different name"),
        ("a.jsonl", {"separator": ";"}, "separator= is for CSV and TSV"),
        ("a.csv", {"quote_char": ","}, "neither the separator"),
        ("a.jsonl", {"quote_char": None}, "quote_char= is for CSV and TSV"),
        ("a.jsonl", {"names": ["a"]}, "names= is for CSV and TSV"),
        ("a.parquet", {"schema": pa.schema([])}, "schema= is for JSON, CSV and tar"),
    ],
)
def test_options_that_cannot_work_raise(name, options, cause):
    with pytest.raises(ValueError, match=cause):
        sw.open_table(write(name, "a\n"), **options)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff"id","name"\r\n1,a\r\n2,b\r\n',
        "\n\nid,name\n\n1,a\n  \n2,b\n\n\n",
        "id,name\r1,a\r2,b",
        "id,name\r\r\n1,a\r\r\n2,b\r\r\n",
        "id , name\n1,a\n2,b",
        'id, name\n1, a\n2,  "b"',
        "id,name,,\n1,a,,\n2,b,,\n",
        "sep=;\r\nid;name\r\n1;a\r\n2;b\r\n",
    ],
    ids=repr,
)
def test_files_as_people_save_them_give_the_clean_table(text):
    assert read(write("a.csv", text)) == CLEAN


@pytest.mark.parametrize("quote", [None, "'"])
def test_quote_char_says_what_encloses_a_field(quote):
    write("a.tsv", "a\tb\n\"Hi,\" she said\t\"open\n'x''y'\tclosed\"\n")
    options = pyarrow.csv.ParseOptions(delimiter="\t", quote_char=quote or False)
    expected = pyarrow.csv.read_csv("a.tsv", parse_options=options).to_pylist()
    assert read("a.tsv", quote_char=quote) == expected


def test_a_space_after_each_separator_is_read_as_python_skips_it():
    text = "a, b\n" + 'x , "1,\n2"\n' * 300
    expected = list(csv.DictReader(io.StringIO(text), skipinitialspace=True))
    assert scanned(write("a.csv", text), batch_bytes=1) == expected


def test_a_row_of_only_separators_is_one_of_nulls_under_a_schema():
    schema = pa.schema({"id": pa.int64(), "name": pa.string()})
    assert read(write("a.csv", "id,name\n,\n"), schema=schema) == [{"id": None, "name": None}]


def test_the_index_of_pandas_is_a_column_without_a_name():
    pl.DataFrame(CLEAN).to_pandas().to_csv("a.csv")
    assert read("a.csv") == pyarrow.csv.read_csv("a.csv").to_pylist()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"id;name\n1;a\n", 'line 1: .*pass separator=";"'),
        (b'"id";"name"\n1;"a"\n', 'line 1: .*pass separator=";"'),
        (b"id\tname\n1\ta\n", r'line 1: .*pass separator="\\t"'),
        (b"Sales report\n\nid,name\n1,a\n", "line 3: .*`Sales report` is a title"),
        (b"Sales report,\nid,name\n1,a\n", "line 2: .*a title above the header"),
        (b"Sales\nExported today\nid,name\n1,a\n", "line 3: .*`Sales` is a title"),
        (b"a,b\n1,2\n,\n", "line 3: the row has only separators.*schema="),
        (b"0.5,3\n1.5,4\n", "only numbers.*names="),
        (b"a,a\n1,2\n", 'two columns are named "a"'),
        (b'a,b\n1,"x\ny"\n3\n', "line 4: the row has 1 field, but the header has 2"),
        (b"a,b\n1,2\n3,4,5\n", "line 3: the row has 3 fields"),
        (b"a,b\n1,2\na,b\n3,4\n", "line 3: the header comes again"),
        (b'a,b\n1,"x\n2,y\n', "line 2: a quote is never closed"),
        (b'a,b\n1,"x" y\n', "line 2: text follows a closing quote.*quote_char=None"),
        (b"a,b\n1,caf\xe9\n", "line 2: the byte 0xe9 is not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"PK\x03\x04\x14\0", "Excel workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unclear_or_broken_file_raises_with_its_line_and_cause(data, cause):
    with pytest.raises(sw.FormatError, match=f"a.csv: .*{cause}"):
        read(write("a.csv", data))


def test_files_are_joined_by_their_headers():
    write("d/0.csv", "id,name\n1,a\n")
    write("d/1.csv.gz", "name,id\nb,2\n")
    write("d/2.csv", "")
    write("d/3.csv", "id,name\n")
    assert read("d") == CLEAN
    write("d/4.csv", "id,name,more\n3,c,lost\n")
    with pytest.raises(sw.FormatError, match=r"4.csv: its columns .* differ"):
        read("d")
