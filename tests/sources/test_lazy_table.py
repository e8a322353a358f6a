"""open_table, and what a LazyTable does without a Loader."""

import os
import pickle
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw

SHARD_ROWS = [7, 0, 1, 12]
ROWS = sum(SHARD_ROWS)
EXPECTED = pa.table(
    {
        "ids": [list(range(row, row + row % 4)) for row in range(ROWS)],
        "row": range(ROWS),
        "text": [f"row {row}" for row in range(ROWS)],
        "meta": [{"weight": row / 2, "source": "web"} for row in range(ROWS)],
    }
)
WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=3),
    "arrow": lambda table, path: pa.feather.write_feather(table, path, "uncompressed", chunksize=3),
    "feather": lambda table, path: pa.feather.write_feather(table, path, "zstd", chunksize=3),
}


def write_shards(folder, extension="parquet"):
    ends = np.cumsum(SHARD_ROWS)
    for number, (end, count) in enumerate(zip(ends, SHARD_ROWS, strict=True)):
        WRITERS[extension](EXPECTED[end - count : end], folder / f"part-{number}.{extension}")
    return folder


@pytest.fixture(scope="module", params=WRITERS)
def table(request, tmp_path_factory):
    return sw.open_table(write_shards(tmp_path_factory.mktemp("shards"), request.param))


def listed(table):
    return table.to_arrow("list").to_pylist()


def doubled(piece):
    return {"twice": np.asarray(piece["row"]) * 2, "text": piece["text"]}


def test_it_has_the_length_and_the_names_of_its_files(table):
    assert isinstance(table, sw.LazyTable)
    assert (len(table), table.column_names) == (ROWS, EXPECTED.column_names)
    assert (table.tensor_names, table.classes) == (["ids", "row"], None)
    assert ["meta.weight" in table, "weight" in table, 0 in table] == [True, False, False]


def test_its_repr_says_where_its_files_are(tmp_path):
    sw.write_table({"row": [1, 2]}, tmp_path / "a.parquet")
    table = sw.open_table(tmp_path)
    expected = f'2 rows in 1 part of 1 file, columns=["row"], first_file="{tmp_path}/a.parquet"'
    assert repr(table) == f"LazyTable({expected})"
    assert repr(table.map(doubled)) == f"LazyTable({expected}).map(...)"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(-ROWS, ROWS - 1), max_size=30), st.slices(ROWS))
def test_take_and_slices_give_the_rows_that_a_list_would(table, indices, some):
    rows = EXPECTED.to_pylist()
    assert listed(table.take(indices)) == [rows[index] for index in indices]
    assert listed(table[some]) == rows[some]


def test_a_row_is_a_dict(table):
    row = table[np.int32(-5)]
    assert (row["ids"].tolist(), row["row"], row["text"]) == ([15, 16, 17], 15, "row 15")
    assert [row["row"] for row in table] == list(range(ROWS))
    assert [row["text"] for row in table.__getitems__([9, 2])] == ["row 9", "row 2"]


def test_select_picks_columns_and_children(table):
    table[0]
    selected = table.select(["meta", "row", "text"]).select(["text", "meta.weight"])
    assert selected.column_names == ["text", "meta.weight"]
    assert selected[1] == {"text": "row 1", "meta.weight": 0.5}
    assert len(table.select([])[2:9]) == 7
    with pytest.raises(KeyError, match='no column "row"'):
        selected.select(["row"])


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (ROWS, IndexError, "out of range"),
        (-ROWS - 1, IndexError, "out of range"),
        (2**70, IndexError, "out of range"),
        ("row", TypeError, r"select\(\['row'\]\)"),
        ([1, 2], TypeError, "take is for lists"),
        (1.0, TypeError, "not by float"),
    ],
)
def test_a_wrong_key_is_refused(table, key, error, message):
    with pytest.raises(error, match=message):
        table[key]


def test_rows_come_from_the_right_pieces_of_a_large_part(tmp_path):
    values = np.arange(6000, dtype="int32").repeat(1024).reshape(6000, 1024)
    sw.write_table({"values": values}, tmp_path / "large.parquet", batch_bytes=1 << 30)
    assert pq.ParquetFile(tmp_path / "large.parquet").num_row_groups == 1
    table = sw.open_table(tmp_path)
    for indices in ([5999, 0], [2047, 2048, 4100], [3000], range(0, 6000, 7)):
        assert np.array_equal(np.asarray(table.take(indices)["values"]), values[indices])


def test_only_the_files_that_hold_the_rows_are_read(tmp_path):
    table = sw.open_table(write_shards(tmp_path))
    (tmp_path / "part-2.parquet").unlink()
    assert table.take([19, 6, 8])["text"] == ["row 19", "row 6", "row 8"]
    with pytest.raises(OSError, match=r"part-2\.parquet"):
        table[7]


def test_the_last_piece_is_not_read_again(tmp_path):
    table = sw.open_table(write_shards(tmp_path))
    table[4]
    (tmp_path / "part-0.parquet").unlink()
    assert [table[row]["row"] for row in (3, 5)] == [3, 5]


def test_open_table_takes_the_options_of_read_table(tmp_path):
    for split, year in [("train", 2020), ("train", 2021), ("test", 2020)]:
        folder = tmp_path / split / f"year={year}"
        folder.mkdir(parents=True)
        pq.write_table(EXPECTED[:2], folder / "part-0.parquet")
    table = sw.open_table(tmp_path, split="train", hive=True, columns=["year", "row"])
    expected = [{"year": year, "row": row} for year in (2020, 2021) for row in (0, 1)]
    assert listed(table[:]) == listed(pickle.loads(pickle.dumps(table))[:]) == expected
    with pytest.raises(ValueError, match="split"):
        sw.open_table(tmp_path)


def test_a_mapped_table_has_the_columns_of_its_function_and_no_length(table):
    mapped = table.map(doubled)
    assert (mapped.column_names, mapped.tensor_names) == (["twice", "text"], ["twice"])
    assert mapped.select(["text"]).column_names == ["text"]
    for use in (len, lambda t: t[0], lambda t: t[:1], lambda t: t.take([0])):
        with pytest.raises(TypeError, match="after map"):
            use(mapped)
    with pytest.raises(TypeError, match="takes a function"):
        table.map("doubled")
    with pytest.raises(TypeError, match="map's function returned: expected a dict.*not NoneType"):
        _ = table.map(lambda piece: None).column_names


def test_an_emptied_piece_does_not_reach_the_next_function(table):
    def late_rows(piece):
        return {"row": [row for row in np.asarray(piece["row"]).tolist() if row > 10]}

    def first_row(piece):
        return {"first": [piece[0]["row"]]}

    assert table.map(late_rows).map(first_row).column_names == ["first"]


def test_an_exception_in_the_function_keeps_its_type_and_traceback(table):
    def broken(piece):
        raise ZeroDivisionError("on purpose")

    with pytest.raises(ZeroDivisionError, match="on purpose") as raised:
        _ = table.map(broken).column_names
    report = "".join(traceback.format_exception(raised.value))
    assert "in broken" in report
    assert "part-0" in report


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_holds_the_steps_and_no_rows(table, protocol, tmp_path, monkeypatch):
    pickled = pickle.dumps(table.select(["text", "row"]), protocol)
    mapped = pickle.dumps(table.map(doubled).select(["twice"]), protocol)
    assert b"row 19" not in pickled
    monkeypatch.chdir(tmp_path)
    assert pickle.loads(pickled)[-1] == {"text": "row 19", "row": 19}
    assert pickle.loads(mapped).column_names == ["twice"]


def test_a_table_survives_a_change_of_folder_and_ignores_new_files(tmp_path, monkeypatch):
    monkeypatch.chdir(write_shards(tmp_path))
    table = sw.open_table(".")
    pq.write_table(EXPECTED, "part-9.parquet")
    monkeypatch.chdir("/")
    assert listed(pickle.loads(pickle.dumps(table))[:]) == EXPECTED.to_pylist()


def test_a_file_that_has_changed_raises(tmp_path):
    table = sw.open_table(write_shards(tmp_path))
    pickled = pickle.dumps(table)
    pq.write_table(EXPECTED[1:8], tmp_path / "new", row_group_size=3)
    os.replace(tmp_path / "new", tmp_path / "part-0.parquet")
    for read in (lambda: table[0], lambda: pickle.loads(pickled)[0]):
        with pytest.raises(OSError, match=r"part-0\.parquet.*changed"):
            read()


def test_a_pickle_from_a_later_release_is_refused(table):
    restore, (_, state) = table.__reduce__()
    with pytest.raises(ValueError, match="needs a newer stridewise"):
        restore(2, state)
