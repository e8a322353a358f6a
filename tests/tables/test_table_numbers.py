"""Shards whose column holds integers in some and floats in others."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def write(*columns):
    for number, column in enumerate(columns):
        pq.write_table(pa.table({"x": column, "n": [7] * len(column)}), f"{number}.parquet")


def read(name):
    return [sw.read_table(".")[name]]


def scanned(name):
    return [table[name] for table in sw.scan_table(".")]


def fetched(name):
    table = sw.open_table(".").select([name])
    return [table[row : row + 1][name] for row in range(len(table))]


def rows_of(columns):
    return [None if row is None else row.tolist() for column in columns for row in column]


each_route = pytest.mark.parametrize("route", [read, scanned, fetched])
both_orders = pytest.mark.parametrize("order", [1, -1])


@each_route
@both_orders
@pytest.mark.parametrize(
    ("integers", "floats"),
    [
        (pa.array([2**60, None]), pa.array([0.5])),
        (pa.array([3], pa.uint8()), pa.array([0.5], pa.float32())),
        (pa.array([[1, 2], []]), pa.array([[0.25]])),
        (pa.array([5, 5]).dictionary_encode(), pa.array([1.5])),
    ],
)
def test_integers_and_floats_are_float64_together(route, order, integers, floats):
    shards = [integers, floats][::order]
    write(*shards)
    columns = route("x")
    assert {column.dtype for column in columns} == {np.dtype("float64")}
    assert rows_of(columns) == shards[0].to_pylist() + shards[1].to_pylist()


@each_route
def test_the_children_of_structs_join_too(route):
    write([[{"box": [1, 2], "id": 3}]], [[{"box": [0.5, 4.0], "id": 5}]])
    assert rows_of(route("x.box")) == [[[1.0, 2.0]], [[0.5, 4.0]]]
    assert {column.dtype for column in route("x.box")} == {np.dtype("float64")}
    assert {column.dtype for column in route("x.id")} == {np.dtype("int64")}


@each_route
@pytest.mark.parametrize("dialect", ["arrow", "ray", "numbuf"])
def test_tensors_of_other_shapes_join(route, dialect):
    integers, floats = [np.ones((1, 2), "int32"), np.ones((2, 2), "int32")], np.full((1, 3, 2), 0.5)
    sw.write_table({"x": integers}, "0.arrow", dialect=dialect)
    sw.write_table({"x": floats.astype("float32")}, "1.arrow")
    assert {column.dtype for column in route("x")} == {np.dtype("float64")}
    assert rows_of(route("x")) == [row.tolist() for row in [*integers, *floats]]


def test_a_mapped_table_reaches_a_worker_as_floats():
    sw.write_table({"x": [1, 2]}, "0.arrow")
    sw.write_table({"x": [0.5]}, "1.arrow")
    table = pickle.loads(ForkingPickler.dumps(sw.read_table(".")))
    assert rows_of([table["x"]]) == [1.0, 2.0, 0.5]


def test_a_loader_casts_the_joined_column():
    write([1, 2], [0.5])
    fields = {"x": sw.Field(source=sw.col("x").cast("float32"))}
    (batch,) = sw.Loader(sw.open_table("."), fields, batch_size=3)
    assert batch["x"].tolist() == [1, 2, 0.5]


@each_route
@both_orders
@pytest.mark.parametrize("large", [pa.array([2**53 + 1]), pa.array([2**64 - 1], pa.uint64())])
def test_an_integer_that_float64_would_round_raises(route, order, large):
    write(*[large, [0.5]][::order])
    with pytest.raises(sw.FormatError, match='[01].parquet.*column "x".*float'):
        route("x")


def test_the_other_columns_outlive_an_integer_that_would_round():
    write([2**53 + 1], [0.5])
    assert rows_of(read("n")) == rows_of(fetched("n")) == [7, 7]


@each_route
@both_orders
@pytest.mark.parametrize(
    ("full", "blank"),
    [
        (pa.array([2**53 + 1]), pa.nulls(2, pa.float64())),
        (pa.array([[1, 2]], pa.list_(pa.int32())), pa.array([[], None], pa.list_(pa.float32()))),
        (pa.array([0.5], pa.float32()), pa.nulls(1, pa.int64())),
    ],
)
def test_a_shard_without_values_has_no_say(route, order, full, blank):
    shards = [full, blank][::order]
    write(*shards)
    columns = route("x")
    assert {column.dtype for column in columns} == {sw.Column(full).dtype}
    assert rows_of(columns) == shards[0].to_pylist() + shards[1].to_pylist()
