"""Parts of a table whose types differ a little, joined by every route."""

import datetime
import decimal
import pickle

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from column_tools import DIALECTS, assert_rows

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def concatenated(parts):
    return sw.Table.concat(parts)


def pickled(parts):
    return pickle.loads(pickle.dumps(sw.Table.concat(parts)))


def shuffled_and_exported(parts):
    table = sw.Table.concat(parts)
    return sw.Table(pa.table(table[::-1]))[::-1]


def streamed(parts, name="t.arrow", **options):
    with sw.TableWriter(name, **options) as writer:
        for part in parts:
            writer.write(part)
    return sw.read_table(name)


def streamed_to_parquet(parts):
    return streamed(parts, "t.parquet", compression="zstd")


def kept(parts):
    return streamed(parts, dialect="keep")


def sharded(parts):
    for number, part in enumerate(parts):
        sw.write_table(part, f"part-{number}.parquet", dialect="keep")
    return sw.read_table("part-*.parquet")


def scanned(parts):
    sharded(parts)
    return streamed(sw.scan_table("part-*.parquet"))


def fetched(parts):
    sharded(parts)
    return sw.open_table("part-*.parquet")[::-1][::-1]


ROUTES = [
    concatenated,
    pickled,
    shuffled_and_exported,
    streamed,
    streamed_to_parquet,
    kept,
    sharded,
]
each_route = pytest.mark.parametrize("join", [*ROUTES, scanned, fetched])
both_orders = pytest.mark.parametrize("order", [1, -1])


def lists(column):
    return [None if row is None else row.numpy().tolist() for row in column]


def extremes(dtype):
    limits = (np.iinfo if "int" in dtype else ml_dtypes.finfo)(dtype)
    return np.array([[limits.min, limits.max]], dtype)


@each_route
@both_orders
def test_numbers_are_widened_without_loss(join, order):
    trios = [
        ("int32", "int64", "int64"),
        ("uint8", "int8", "int16"),
        ("uint32", "int16", "int64"),
        ("float16", "float64", "float64"),
        ("bfloat16", "float16", "float32"),
    ]
    parts = [{str(trio): extremes(trio[at]) for trio in trios} for at in (0, 1)][::order]
    table = join(parts)
    for trio in trios:
        expected = [part[str(trio)][0].astype(trio[2]) for part in parts]
        assert_rows(table[str(trio)], expected)


def test_any_rows_have_the_dtype_of_all():
    table = sw.Table.concat([{"x": np.int8([1, 2])}, pa.table({"x": [2**40]})])
    for view in [table[:1], table.take([1]), table[:0], table[:2].take([0])]:
        assert view["x"].dtype == np.int64
    assert table[0]["x"].dtype == np.int64


@pytest.mark.parametrize("join", [concatenated, streamed])
@pytest.mark.parametrize("other", ["float64", "uint64", "bool"])
def test_numbers_of_another_kind_are_refused(join, other):
    with pytest.raises(TypeError, match=f"{other} follow rows of int32; cast"):
        join([{"x": np.int32([1])}, {"x": np.ones(1, other)}])["x"]


# A piece that is read alone cannot take the extents of its empty rows from the others.
@pytest.mark.parametrize("join", ROUTES)
@both_orders
@pytest.mark.parametrize("make", [dict, pa.table])
def test_a_part_without_values_takes_the_type_of_the_others(join, order, make):
    blank = {"ids": [None, []], "boxes": [[], None], "n": [None, None], "name": [None, None]}
    full = {"ids": [np.int16([1])], "boxes": np.ones((1, 2, 4), "float16"), "n": [7], "name": ["a"]}
    table = join([make(blank), full][::order])

    def around(blank_rows, row):
        return [*blank_rows, row] if order == 1 else [row, *blank_rows]

    assert_rows(table["ids"], around([None, np.int16([])], np.int16([1])))
    assert_rows(table["boxes"], around([np.ones((0, 4), "float16"), None], full["boxes"][0]))
    assert_rows(table["n"], around([None, None], 7))
    assert table["name"] == around([None, None], "a")


@each_route
@both_orders
def test_a_part_that_is_null_throughout_may_have_any_type(join, order):
    values = {"name": ["a"], "ids": [[1, 2]], "n": [7], "box": [{"width": 3}]}
    guessed = {"name": pa.float64(), "ids": pa.string(), "n": pa.float64(), "box": pa.int32()}
    blank = pa.table({name: pa.nulls(2, kind) for name, kind in guessed.items()})
    table = join([blank, pa.table(values)][::order]).to_arrow("list")
    assert table.to_pydict() == {name: [None, None, *row][::order] for name, row in values.items()}


@both_orders
def test_a_child_is_read_alone_though_a_shard_has_no_struct(order):
    parts = [{"boxes": [[]], "size": [None]}, {"boxes": [[{"top": 4}]], "size": [{"width": 3}]}]
    sharded([pa.table(part) for part in parts][::order])
    names = ["boxes.top", "size.width"]
    for table in [sw.read_table(".", columns=names), sw.open_table(".").select(names)[:]]:
        assert [lists(table[name])[::order] for name in names] == [[[], [4]], [None, 3]]
    (batch,) = sw.Loader(sw.open_table("."), {"boxes.top": sw.Field()}, batch_size=2)
    assert batch["boxes.top"].tolist() == [[0], [4]][::order]
    with pytest.raises(KeyError, match="boxes.left"):
        sw.read_table(".", columns=["boxes.left"])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_writer_loosens_a_column_many_times(dialect):
    parts = [[None], [[]], np.ones((1, 2, 3), "int8"), [None], np.full((1, 1, 3), 300, "int16")]
    column = streamed([{"x": part} for part in parts], dialect=dialect)["x"]
    assert column.dtype == np.int16
    assert lists(column) == [None, [], [[1] * 3] * 2, None, [[300] * 3]]


def test_rows_of_mixed_ranks_keep_them_in_the_numbuf_dialect():
    rows = [np.ones((2, 2), "float32"), np.ones(0, "float32")]
    assert_rows(streamed([{"x": [row]} for row in rows], dialect="numbuf")["x"], rows)


@each_route
@both_orders
def test_children_of_structs_are_matched_by_name(join, order):
    first = {"size": {"width": 640, "height": 480}, "objects": [{"x": 1, "tag": "a", "y": 2}]}
    second = {"size": {"height": 600, "width": 800}, "objects": [{"tag": None, "y": 4, "x": 3}]}
    records = [first, second, {"size": None, "objects": []}][::order]
    table = join([pa.Table.from_pylist([record]) for record in records])
    assert lists(table["size.width"]) == [640, 800, None][::order]
    assert lists(table["objects.x"]) == [[1], [3], []][::order]
    assert pa.table(table).to_pylist() == records


def test_structs_with_other_children_are_refused():
    parts = [pa.table({"s": [{"a": 1, "b": 2}]}), pa.table({"s": [{"a": 3, "c": 4}]})]
    assert lists(sw.Table.concat(parts)["s.a"]) == [1, 3]
    for join in [pickled, streamed]:
        with pytest.raises(TypeError, match="cannot follow"):
            join(parts)


@each_route
@both_orders
def test_other_types_may_be_spelt_differently(join, order):
    def pairs(value):
        return pa.array([[("k", value)]], pa.map_(pa.string(), pa.array([value]).type))

    first = {
        "tags": pa.array([["a"]], pa.large_list(pa.string_view())),
        "kind": pa.array(["cat"]).dictionary_encode(),
        "blob": pa.array([b"ab"], pa.binary(2)),
        "price": [decimal.Decimal("1.25")],
        "meta": pa.array([{"n": 1}], pa.struct({"n": pa.int8()})),
        "pairs": pairs({"a": 1, "b": 2}),
        "when": pa.array([datetime.datetime(1960, 5, 6)], pa.timestamp("ms")),
        "took": pa.array([datetime.timedelta(microseconds=1)], pa.duration("us")),
    }
    second = {
        "tags": [["b", None]],
        "kind": pa.array(["dog"], pa.large_string()),
        "blob": pa.array([b"cde"], pa.large_binary()),
        "price": [decimal.Decimal("1000.50")],
        "meta": [{"n": 2**40}],
        "pairs": pairs({"b": 3, "a": 4}),
        "when": pa.array([datetime.datetime(2024, 5, 6, microsecond=7)], pa.timestamp("us")),
        "took": pa.array([datetime.timedelta(days=2)], pa.duration("s")),
    }
    parts = [pa.table(first), pa.table(second)][::order]
    assert pa.table(join(parts)).to_pylist() == [part.to_pylist()[0] for part in parts]


def test_a_time_that_the_finer_unit_cannot_hold_is_refused():
    times = [pa.array([2**40], pa.timestamp("s")), pa.array([0], pa.timestamp("ns"))]
    with pytest.raises(OverflowError, match="does not fit"):
        sw.Table.concat([{"when": part} for part in times]).to_arrow()


def test_list_views_that_hold_no_tensors_follow_those_that_do():
    views = pa.ListViewArray.from_arrays([2, 0, 0], [1, 2, 1], pa.array([1, None, 3]))
    found = streamed([{"x": views[:1]}, {"x": views[1:]}]).to_arrow()["x"]
    assert found.to_pylist() == [[3], [1, None], [1]]
    assert sw.Table({"x": views})[1] == {"x": [1, None]}


def test_dictionaries_may_outgrow_their_keys():
    kind = pa.dictionary(pa.int8(), pa.string())
    words = [[f"{part} {n}" for n in range(100)] for part in "ab"]
    table = sw.Table.concat([pa.table({"word": pa.array(part, kind)}) for part in words])
    assert pa.table(table[::-1])["word"].to_pylist() == (words[0] + words[1])[::-1]


@pytest.mark.parametrize("name", ["t.arrow", "t.parquet"])
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("odd", [[[1, 2], [3]], [[1, None]], [None, [1, 2]]], ids=str)
def test_a_column_that_turns_out_to_hold_no_tensors_is_carried(name, dialect, odd):
    rows = [[[1, 2], [3, 4]], None, [], odd, [[5]]]
    parts = [pa.table({"x": pa.array([row], pa.list_(pa.list_(pa.int16())))}) for row in rows]
    assert streamed(parts, name, dialect=dialect).to_arrow()["x"].to_pylist() == rows
    sw.write_table(pa.concat_tables(parts), name, dialect=dialect)
    assert sw.read_table(name).to_arrow("keep")["x"].type.value_type.value_type == pa.int16()


def test_lists_of_a_fixed_size_stay_so_when_they_are_carried():
    kind, rows = pa.list_(pa.float32(), 2), [[1.0, 2.0], None, [3.0, None]]
    found = streamed([pa.table({"x": pa.array([row], kind)}) for row in rows]).to_arrow()["x"]
    assert (found.type, found.to_pylist()) == (kind, rows)


@pytest.mark.parametrize("name", ["t.arrows", "t.parquet"])
def test_the_dialect_keep_writes_the_types_that_came(name):
    frames = np.arange(24, dtype="uint8").reshape(2, 3, 4).transpose(0, 2, 1)
    columns = {
        "ids": pa.array([[1, 2], [3]], pa.large_list(pa.int32())),
        "embedding": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "frames": pa.FixedShapeTensorArray.from_numpy_ndarray(frames),
        "day": [datetime.date(2020, 2, 29), None],
    }
    required = pa.field("n", pa.int8(), nullable=False, metadata={"unit": "kg"})
    source = pa.table(columns).append_column(required, [pa.array([7, 8], pa.int8())])
    sw.write_table(source, "source.arrows", dialect="keep")
    for view, expected in [
        (sw.Table(source), source),
        (sw.Table(source)[::-1], source.take([1, 0])),
        (sw.open_table("source.arrows").take([1]), source.take([1])),
    ]:
        sw.write_table(view, name, dialect="keep")
        found = pq.read_table(name) if name == "t.parquet" else pa.ipc.open_stream(name).read_all()
        assert found.equals(expected) and found.field("n").metadata[b"unit"] == b"kg"


def test_rows_of_a_lazy_table_keep_their_dictionary():
    codes = pa.chunked_array([pa.array(part).dictionary_encode() for part in ([1, None], [7, 1])])
    pq.write_table(pa.table({"x": codes}), "t.parquet", row_group_size=2)
    assert sw.open_table("t.parquet")[1:].to_arrow("keep")["x"].to_pylist() == [None, 7, 1]


def test_the_dialect_keep_comes_near_where_no_type_came_or_several_did():
    assert (
        sw.Table({"x": [[1], []]}).to_arrow("keep")["x"].type
        == sw.Column([[1], []]).to_arrow().type
    )
    stacks = [np.ones((1, 2, 3)), np.zeros((1, 3, 2))]
    table = kept([sw.Table({"x": stack}).to_arrow("ray") for stack in stacks])
    assert_rows(table["x"], [stack[0] for stack in stacks])
    assert table.to_arrow("keep").schema == table.to_arrow("ray").schema
