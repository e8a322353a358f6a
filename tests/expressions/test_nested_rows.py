"""Text, lists and structs as rows, against pyarrow and naive loops."""

import datetime
import decimal
import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
from row_tools import ROUTES, made, plain

import stridewise as sw
from stridewise import Field, col

MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string())])
TYPES = {
    "text": pa.string(),
    "bytes": pa.binary(),
    "texts": pa.list_(pa.string()),
    "blobs": pa.large_list(pa.large_binary()),
    "pages": pa.list_(pa.list_(pa.large_string())),
    "chat": pa.list_(MESSAGE),
    "record": pa.struct(
        [
            ("score", pa.float64()),
            ("ids", pa.list_(pa.int32())),
            ("spans", pa.list_(pa.list_(pa.int16()))),
            ("turns", pa.list_(MESSAGE)),
            ("inner", pa.struct([("flag", pa.bool_())])),
        ]
    ),
}
LISTS = ["texts", "blobs", "pages", "chat"]


def value_of(kind, rng):
    if rng.random() < 0.15:
        return None
    if pa.types.is_struct(kind):
        return {child.name: value_of(child.type, rng) for child in kind}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [value_of(kind.value_type, rng) for _ in range(rng.randrange(5))]
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return "".join(rng.choices("aé猫🙂 ", k=rng.randrange(6)))
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return rng.randbytes(rng.randrange(4))
    if pa.types.is_boolean(kind):
        return rng.random() < 0.5
    return rng.random() if pa.types.is_floating(kind) else rng.randrange(100)


def column(name, count=40):
    rng = random.Random(name)
    rows = [value_of(TYPES[name], rng) for _ in range(count)]
    return rows, pa.table({"x": pa.array(rows, TYPES[name])})


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", TYPES)
def test_a_field_and_apply_give_rows_as_they_are(name, route, tmp_path):
    rows, table = column(name)
    assert made("x", table, route, tmp_path) == rows
    boxed = col("x").apply(lambda row: {"row": row})
    assert made(boxed, table, route, tmp_path) == [
        row if row is None else {"row": row} for row in rows
    ]


@pytest.mark.parametrize("name", TYPES)
def test_a_column_is_read_by_name(name):
    rows, table = column(name)
    assert sw.Table(table)["x"] == rows
    assert sw.Table(table.slice(3)).take([5, 0])["x"] == [rows[8], rows[3]]
    assert sw.Table({"x": rows})["x"] == rows


def test_children_of_lists_of_structs_are_columns():
    rows, table = column("chat")
    roles = [row and [message and message["role"] for message in row] for row in rows]
    assert sw.Table(table)["x.role"] == roles


@pytest.mark.parametrize("name", [*LISTS, "record"])
def test_computed_columns_keep_their_values(name):
    rows, table = column(name)
    same = col("x").slice(0) if name in LISTS else col("x").fill_null({"score": 1.0})
    wider = sw.Table(table).with_columns(same=same, boxed=col("x").apply(lambda row: {"a": row}))
    filler = None if name in LISTS else {child.name: None for child in TYPES[name]} | {"score": 1.0}
    assert wider.to_arrow()["same"].to_pylist() == [filler if row is None else row for row in rows]
    assert wider["boxed"] == [row if row is None else {"a": row} for row in rows]


def test_times_decimals_and_maps_in_structs_are_handed_on():
    record = {
        "at": datetime.datetime(2020, 1, 2, 3, 4, 5),
        "day": datetime.date(2020, 1, 2),
        "took": datetime.timedelta(seconds=3),
        "price": decimal.Decimal("-1.50"),
    }
    kind = pa.struct([*pa.array([record]).type, ("tags", pa.map_(pa.string(), pa.int64()))])
    rows = [[record | {"tags": [("a", 1)]}, None], []]
    table = sw.Table(pa.table({"x": pa.array(rows, pa.list_(kind))}))
    assert table["x"][0][0] == record | {"tags": [["a", 1]]}
    assert table.with_columns(y=col("x").slice(0)).to_arrow()["y"].to_pylist() == rows
    assert sw.Table({"x": [[record]]}).to_arrow()["x"].to_pylist() == [[record]]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["text", "bytes", *LISTS])
def test_slices_are_pythons(name, route, tmp_path):
    rows, table = column(name)
    for start, stop in [(1, 3), (-2, None), (3, 1)]:
        expected = [row and row[start:stop] for row in rows]
        assert made(col("x").slice(start, stop), table, route, tmp_path) == expected


def filled(row, kind, fits, value):
    if row is None:
        return value if fits(kind) else None
    if isinstance(row, dict):
        return {child.name: filled(row[child.name], child.type, fits, value) for child in kind}
    if isinstance(row, list):
        return [filled(item, kind.value_type, fits, value) for item in row]
    return row


def is_text(kind):
    return kind in (pa.string(), pa.large_string())


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("name", "value", "fits"),
    [
        *[(name, "?", is_text) for name in ["text", "texts", "pages", "chat", "record"]],
        ("bytes", b"\xff", pa.types.is_binary),
        ("blobs", b"", pa.types.is_large_binary),
        ("texts", ["none"], pa.types.is_list),
        ("pages", [], pa.types.is_list),
        ("chat", {"role": "user", "content": ""}, pa.types.is_struct),
    ],
)
def test_fill_null_fills_where_its_value_belongs(name, value, fits, route, tmp_path):
    rows, table = column(name)
    expected = [filled(row, TYPES[name], fits, value) for row in rows]
    assert made(col("x").fill_null(value), table, route, tmp_path) == expected


def test_a_list_fills_a_null_list_of_numbers_and_a_number_a_child():
    table = pa.table(
        {"x": pa.array([[1, 2], None], pa.list_(pa.uint8())), "s": [{"n": 1}, {"n": None}]}
    )
    fields = {
        "empty": Field(source=col("x").fill_null([]), lengths="n"),
        "seven": Field(source=col("x").fill_null([7])),
        "s": Field(source=col("s").fill_null(5)),
    }
    batch = sw.Collator(fields)(table)
    assert batch["n"].tolist() == [2, 0] and batch["s"] == [{"n": 1}, {"n": 5}]
    assert batch["seven"].tolist() == [[1, 2], [7, 0]] and batch["seven"].dtype == np.uint8
    with pytest.raises(OverflowError, match="300 does not fit uint8"):
        sw.Collator({"x": Field(source=col("x").fill_null([300]))})(table)


@pytest.mark.parametrize("route", ROUTES)
def test_lists_and_lone_items_are_joined(route, tmp_path):
    texts, table = column("texts")
    table = table.append_column("first", column("text")[1]["x"])
    pairs = zip(table["first"].to_pylist(), texts, strict=True)
    expected = [None if None in (first, rest) else [first, *rest] for first, rest in pairs]
    assert made(sw.concat_list(["first", "x"]), table, route, tmp_path) == expected


@pytest.mark.parametrize(
    "step",
    [
        col("x").fill_null("it's"),
        col("x").fill_null(b"\x00"),
        col("x").fill_null([]),
        col("x").fill_null({"a": [1.5], "b": None, "c": {"d": True}}),
        col("x").sample(),
        col("x").sample(3, key=2),
        col("x").read_bytes(),
        col("x").read_bytes("s3://bucket/images"),
        col("x").apply(len, threads=1),
    ],
    ids=str,
)
def test_steps_pickle_and_print_as_they_were_written(step):
    assert pickle.loads(pickle.dumps(step)).equals(step)
    assert eval(repr(step)).equals(step)


@pytest.mark.parametrize(
    ("field", "words"),
    [
        (Field(source="texts", dtype="int64"), "dtype needs numbers.*lists of text.*tokenize"),
        (Field(source=col("texts").sample(), mask="m"), "mask needs numbers.*are text"),
        (Field(source="record", packed=True), "packed needs numbers.*structs.*child"),
        (Field(source=col("texts").cast("int64")), "lists of text, not numbers"),
        (Field(source=col("text").sample()), "text, not lists"),
        (Field(source=col("record").slice(1)), "slice a child"),
        (Field(source=col("text").fill_null(0)), "a number, which has no place"),
        (Field(source=col("texts").fill_null(b"")), "bytes, which has no place"),
        (Field(source=col("chat").fill_null({"rôle": ""})), "a struct, which has no place"),
        (Field(source=sw.concat_list(["texts", 0])), "text cannot be joined with numbers"),
        (Field(source=col("chat").read_bytes()), "structs, not paths"),
    ],
)
def test_what_the_types_show_raises_when_the_loader_is_made(field, words):
    table = pa.table({name: column(name)[1]["x"] for name in TYPES})
    with pytest.raises(TypeError, match=f'field "y".*{words}'):
        sw.Loader(table, {"y": field}, batch_size=2)


def test_lists_are_bucketed_by_their_items_and_grouped_by_value():
    table = {"x": [["a"], ["b", "c"], ["a"], ["b", "c"], ["bc"], ["bc"]]}
    batches = sw.Loader(table, {"x": Field()}, batch_size=2, group_by="x")
    assert sorted(batch["x"] for batch in batches) == [
        [row, row] for row in [["a"], ["b", "c"], ["bc"]]
    ]


def test_a_row_outlives_its_table():
    collator = sw.Collator({"x": Field()})
    batch = collator(pa.table({"x": [{"ids": [1, 2], "name": "a"}]}))
    batch["x"][0]["ids"][0] = 9
    assert plain(batch["x"]) == [{"ids": [9, 2], "name": "a"}]


def test_a_list_that_holds_itself_is_refused():
    endless = ["a"]
    endless.append(endless)
    with pytest.raises(ValueError, match="nested deeper than the limit of 64"):
        sw.Collator({"x": Field(source=col("x").apply(lambda row: endless))})({"x": [1]})
