"""Tables in memory."""

import pickle

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from column_tools import assert_rows, rows_of

import stridewise as sw

TOKENS = [[1, 2], [3], [], [4, 5, 6]]
NAMES = ["a", None, "größe", ""]


def lists(column):
    return [None if row is None else row.numpy().tolist() for row in column]


def test_a_dict_takes_columns_strings_and_arrow_arrays():
    rows, days = rows_of([(2,), (3,), None, (0,)]), pa.array(range(4), pa.date32())
    columns = {"rows": rows, "name": NAMES, "blob": [b"x", None, b"", b"\0"], "day": days}
    table = sw.Table(columns | {"label": np.array(list("wxyz")), "n": np.arange(4)})
    assert len(table) == 4 and table.tensor_names == ["rows", "n"]
    assert table.column_names == ["rows", "name", "blob", "day", "label", "n"]
    assert_rows(table["rows"], rows)
    assert table["name"] == NAMES and table["label"] == list("wxyz")
    exported = pa.table(table)
    assert exported["blob"].to_pylist() == columns["blob"] and exported["day"].chunk(0) == days
    assert "day" in table and "night" not in table and len(sw.Table({})) == 0


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ({"a": [1], "b": [1, 2]}, ValueError, '"b" has 2 rows.*"a" has 1'),
        ({"a": [[1], [[1], []]]}, ValueError, '"a": row 1'),
        ({"a": ["x", 1]}, TypeError, '"a": row 1'),
        ({1: [1]}, TypeError, "name"),
        ([1], TypeError, "list"),
        (pa.array([1]), TypeError, "not a table"),
        (datasets.DatasetDict(), TypeError, "split"),
    ],
)
def test_what_makes_no_table_is_refused(source, error, message):
    with pytest.raises(error, match=message):
        sw.Table(source)


def test_a_wrong_name_lists_the_columns():
    table = sw.Table({"ids": TOKENS, "day": pa.array(range(4), pa.date32())})
    with pytest.raises(KeyError, match="idz.*ids"):
        table["idz"]
    with pytest.raises(TypeError, match="day.*Date32.*cast"):
        table["day"]
    with pytest.raises(ValueError, match="two columns"):
        sw.Table(pa.table([[1], [2]], ["x", "x"]))["x"]


@pytest.mark.parametrize(
    "make",
    [pa.table, pa.record_batch, pl.DataFrame, pd.DataFrame, datasets.Dataset.from_dict]
    + [lambda columns: pa.table(columns).to_reader(1), lambda c: duckdb.from_arrow(pa.table(c))],
)
def test_every_librarys_table_is_read(make):
    table = sw.Table(make({"ids": TOKENS, "name": NAMES}))
    assert (lists(table["ids"]), table["name"]) == (TOKENS, NAMES)


def test_children_of_structs_and_of_lists_of_structs():
    audio = [{"wave": [1.5], "meta": {"rate": 8, "a.b": "x"}}, None]
    objects = [[{"box": [1, 2]}, {"box": [3, 4]}], []]
    table = sw.Table(pa.table({"audio": audio, "objects": objects, "audio.id": [7, 8]}))
    assert table.tensor_names == ["audio.id"] and lists(table["audio.id"]) == [7, 8]
    for view, order in [(table, 1), (table[::-1], -1)]:
        assert lists(view["audio.wave"]) == [[1.5], None][::order]
        assert lists(view["audio.meta.rate"]) == [8, None][::order]
        assert view["audio.meta.a.b"] == ["x", None][::order]
        assert [row.shape for row in view["objects.box"]] == [(2, 2), (0, 2)][::order]
    assert pa.table(table)["audio"].to_pylist() == audio
    with pytest.raises(KeyError, match="audio.loudness"):
        table["audio.loudness"]


def test_a_list_of_dicts_is_a_struct():
    table = sw.Table({"objects": [{"ids": [1], "name": "a"}, {"ids": [2, 3], "name": "b"}]})
    assert (lists(table["objects.ids"]), table["objects.name"]) == ([[1], [2, 3]], ["a", "b"])


def test_a_part_of_only_empty_lists_takes_dtype_and_rank_from_the_others():
    table = sw.Table.concat([pa.table({"x": [[], None]}), pa.table({"x": [[[1, 2]]]})])
    assert_rows(table["x"], [np.zeros((0, 2), "int64"), None, [[1, 2]]])


def test_a_field_shapes_a_column_of_only_empty_lists():
    collator = sw.Collator({"boxes": sw.Field(shape=(None, 4))})
    assert collator(pa.table({"boxes": [[], []]}))["boxes"].shape == (2, 0, 4)


def test_parts_may_differ_in_shapes_dialects_and_string_types():
    rows = rows_of([(2, 3), (2, 3), (1, 4), (5, 1), None])
    parts = [
        sw.Table({"x": rows[:2], "name": ["a", "b"]}).to_arrow("ray"),
        pl.DataFrame(sw.Table({"name": ["c", "d"], "x": rows[2:4]}).to_arrow("list")),
        pa.table({"x": [None], "name": pa.array(["e"]).dictionary_encode()}),
    ]
    table = sw.Table.concat(parts)
    for view in [table, sw.Table(pa.table(table)), pickle.loads(pickle.dumps(table))]:
        assert_rows(view["x"], rows)
        assert view["name"] == list("abcde")
    with pytest.raises(TypeError, match='"x".*int64.*float32'):
        sw.Table.concat([table, {"x": [1], "name": ["f"]}])["x"]
    with pytest.raises(ValueError, match="differ"):
        sw.Table.concat([table, {"x": [1]}])


def test_views_export_and_pickle_their_own_rows():
    count = 3000
    source = pa.table(
        {
            "ids": pa.chunked_array(
                [[[n] * (n % 3) for n in range(count)][a : a + 1000] for a in (0, 1000, 2000)]
            ),
            "name": pa.array(
                [f"a name longer than a view, {n}" for n in range(count)], pa.string_view()
            ),
            "tags": [[str(n)] for n in range(count)],
        },
        metadata={"source": "test"},
    )
    table, records = sw.Table(source), source.to_pylist()
    for view, rows in [
        (table[998:1003], range(998, 1003)),
        (table[5:5], []),
        (table.take([2999, 0, -1]), [2999, 0, 2999]),
        (table[::-1][10:2500].take(range(0, 2490, 2))[1:4], [2987, 2985, 2983]),
    ]:
        payload = pickle.dumps(view)
        assert len(payload) < 4000
        for found in [view, pickle.loads(payload)]:
            assert found.to_arrow("list").to_pylist() == [records[row] for row in rows]
            assert found.metadata == {"source": "test"}
    assert table[::-1].to_arrow("list").to_pylist() == records[::-1]
    assert pa.table(table.select(["tags", "ids"])).schema.metadata == {b"source": b"test"}


def test_invalid_text_is_refused_when_it_is_read():
    buffers = pa.array([b"\xff"]).buffers()
    table = sw.Table(pa.table({"x": [1], "name": pa.Array.from_buffers(pa.string(), 1, buffers)}))
    assert lists(table["x"]) == [1]
    with pytest.raises(ValueError, match="name.*UTF"):
        table["name"]


def test_a_dataset_is_viewed_through_its_filters_splits_and_shuffles():
    columns = {"ids": [[n] * (n % 4) for n in range(50)], "name": [str(n) for n in range(50)]}
    whole = datasets.Dataset.from_dict(columns)
    shuffled = whole.shuffle(seed=0)
    for dataset in [
        whole.select(range(5, 9)),
        whole.filter(lambda row: len(row["ids"]) > 1),
        whole.filter(lambda row: False),
        shuffled.train_test_split(0.2, seed=0)["test"].with_format("torch"),
        datasets.concatenate_datasets([shuffled, whole]),
    ]:
        table, expected = sw.Table(dataset), dataset.to_dict()
        assert (lists(table["ids"]), table["name"]) == (expected["ids"], expected["name"])
    stored = whole.data["ids"].chunk(0).values.to_numpy()
    row = next(row for row in sw.Table(shuffled)["ids"] if row.size)
    assert np.shares_memory(row.numpy(), stored)


def test_a_filter_may_leave_broken_rows_out():
    whole = datasets.Dataset.from_dict({"ids": [[1], [None], [2, 3]]})
    assert lists(sw.Table(whole.select([2, 0]))["ids"]) == [[2, 3], [1]]
    with pytest.raises(ValueError, match="row 1: null element"):
        sw.Table(whole.select([1, 0]))["ids"]
