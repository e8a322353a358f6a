"""Common mistakes with columns and tables, whose errors must say what to do instead."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

TABLE = sw.Table({"x": [[1, 2], [3]], "name": ["a", "b"]})


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (str, "read_table"),
        (lambda path: [path], "read_table"),
        (pq.ParquetFile, "read_table"),
        (pl.scan_parquet, "collect"),
        (sw.scan_table, "loop over"),
        (lambda path: [TABLE, TABLE], "Table.concat"),
        (lambda path: [{"x": 1}], "from_pylist"),
        (lambda path: np.ones((2, 2)), "name the column"),
        (lambda path: pa.array([1]), "give it a name"),
        (lambda path: {"polygons": [[[1], [2, 3]]]}, "pyarrow.array"),
    ],
)
def test_what_is_taken_for_a_table_is_pointed_the_way(make, remedy):
    sw.write_table(TABLE, "t.parquet")
    with pytest.raises((TypeError, ValueError), match=remedy):
        sw.write_table(make("t.parquet"), "out.arrow")


@pytest.mark.parametrize("use", [sw.Column, sw.collate, sw.stats])
def test_a_table_that_is_taken_for_a_column_says_how_to_pick_one(use):
    sw.write_table(TABLE, "t.arrow")
    for table in [TABLE, sw.open_table("t.arrow")]:
        with pytest.raises(TypeError, match=r"\[name\]"):
            use(table)


def test_one_item_is_not_taken_for_a_list_of_them():
    with pytest.raises(TypeError, match=r"as in \['x'\]"):
        TABLE.select("x")
    with pytest.raises(TypeError, match="list of tables"):
        sw.Table.concat(TABLE.select(["x"]))


def test_a_wide_table_lists_only_its_first_columns():
    with pytest.raises(KeyError, match=r'"c99"\] and 900 more'):
        sw.Table({f"c{number}": [1] for number in range(1000)})["absent"]


def test_ragged_rows_are_no_array_unless_it_is_of_objects():
    with pytest.raises(ValueError, match="collate"):
        np.asarray(TABLE["x"])
    assert [len(row) for row in np.asarray(TABLE["x"], object)] == [2, 1]


def test_a_writer_shows_its_file():
    with sw.TableWriter("t.arrow") as writer:
        assert repr(writer) == '<TableWriter: "t.arrow", open>'
    assert repr(writer) == '<TableWriter: "t.arrow", closed>'
