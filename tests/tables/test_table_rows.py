"""A Table as a map-style dataset: its rows as dicts, and its way to other processes."""

import datetime
import decimal
import os
import pickle
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pyarrow as pa
import pytest
import torch
from column_tools import assert_rows
from torch.utils.data import DataLoader, Subset
from transformers.trainer_utils import RemoveColumnsCollator

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

TOKENS = [[1, 2, 3], [4], [5, 6]]
TABLE = sw.Table({"ids": TOKENS, "score": np.float64([0.1, 0.2, 0.3]), "name": ["a", "b", "c"]})
FIELDS = {"ids": sw.Field(), "score": sw.Field(), "name": sw.Field()}


def test_a_row_is_a_dict_of_arrays_numbers_text_and_bytes():
    columns = {
        "ids": pa.array([None, [1, 2]], pa.list_(pa.int16())),
        "label": pa.array([None, 7], pa.uint8()),
        "name": pa.array([None, "größe"]).dictionary_encode(),
        "image": [None, {"bytes": b"\xff", "path": None, "size": [4, 3]}],
        "objects": [None, [{"kind": "cat"}]],
        "polygons": [None, [[1.0, 2.0], [3.0]]],
        "pairs": pa.array([None, [("a", "b")]], pa.map_(pa.string(), pa.string())),
        "when": [None, datetime.datetime(2024, 5, 6, 7, 8, 9)],
        "day": [None, datetime.date(2024, 5, 6)],
        "took": [None, datetime.timedelta(seconds=3)],
        "price": [None, decimal.Decimal("-1.25")],
    }
    table = sw.Table(pa.table(columns))
    assert table[0] == table[::-1][1] == dict.fromkeys(columns)
    row = table[np.int64(-1)]
    np.testing.assert_array_equal(row["ids"], np.int16([1, 2]), strict=True)
    assert row["ids"].flags.writeable and type(row["label"]) is np.uint8 and row["label"] == 7
    assert (row["name"], row["pairs"]) == ("größe", [["a", "b"]])
    assert (row["image"]["bytes"], row["image"]["size"].tolist()) == (b"\xff", [4, 3])
    assert [polygon.tolist() for polygon in row["polygons"]] == columns["polygons"][1]
    for name in ["objects", "when", "day", "took", "price"]:
        assert row[name] == columns[name][1]


def test_iterating_gives_the_rows():
    assert [(row["ids"].tolist(), row["name"]) for row in TABLE[1:]] == [([4], "b"), ([5, 6], "c")]
    assert list(TABLE[:0]) == []


def test_a_wrong_row_is_refused():
    for index in [3, -4, 2**70]:
        with pytest.raises(IndexError, match="out of range"):
            TABLE[index]
    for key in [True, 1.0, [0, 1]]:
        with pytest.raises(TypeError, match="take"):
            TABLE[key]


def test_several_rows_act_as_a_list_of_dicts():
    rows = TABLE.__getitems__([2, 0])
    assert isinstance(rows, Sequence) and len(rows) == 2
    assert [row["name"] for row in rows] == ["c", "a"] and rows[-1]["ids"].tolist() == TOKENS[0]
    assert [row["name"] for row in pickle.loads(pickle.dumps(rows))] == ["c", "a"]


def test_a_collator_reads_the_rows_without_making_them():
    unreadable = pa.array([pa.MonthDayNano([1, 2, 3])] * 3)
    rows = sw.Table({"ids": TOKENS, "interval": unreadable}).__getitems__([1, 2])
    assert sw.Collator({"ids": sw.Field()})(rows)["ids"].tolist() == [[4, 0], [5, 6]]
    with pytest.raises(TypeError, match="interval.*select"):
        rows[0]


def test_a_collator_sees_what_was_done_to_the_dicts():
    rows = TABLE.__getitems__([0, 1])
    rows.sort(key=lambda row: len(row["ids"]))
    rows[0]["ids"] += 10
    assert sw.Collator(FIELDS)(rows)["ids"].tolist() == [[14, 0, 0], [1, 2, 3]]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("as_in_trainer", [False, True])
def test_a_dataloader_batches_a_table_with_a_collator(workers, as_in_trainer):
    collate = sw.Collator(FIELDS, format="torch")
    if as_in_trainer:
        collate = RemoveColumnsCollator(collate, list(FIELDS))
    (batch,) = DataLoader(Subset(TABLE, [2, 1]), 2, collate_fn=collate, num_workers=workers)
    assert batch["ids"].tolist() == [[5, 6], [4, 0]] and batch["name"] == ["c", "b"]
    assert batch["score"].tolist() == [0.3, 0.2]


@pytest.mark.filterwarnings("error")
def test_a_dataloader_batches_a_table_by_itself():
    pixels = np.arange(12, dtype="uint8").reshape(3, 2, 2)
    table = sw.Table({"pixels": pixels, "weight": np.float32([1, 2, 3]), "name": ["a", "b", "c"]})
    (batch,) = DataLoader(table, 3)
    assert torch.equal(batch["pixels"], torch.from_numpy(pixels))
    assert batch["weight"].dtype == torch.float32 and batch["name"] == ["a", "b", "c"]


def mapped(name, first=0, dtype="int64"):
    numbers = range(first, first + 100)
    columns = {
        "x": np.repeat(np.array(numbers, dtype), 2000).reshape(100, -1),
        "image": [{"bytes": bytes([n]) * 2000, "id": n} for n in numbers],
    }
    sw.write_table(sw.Table(columns), name, batch_bytes=100_000)
    return sw.read_table(name)


def test_multiprocessing_sends_views_of_mapped_files_by_reference():
    first, second = mapped("0.arrow", dtype="int16"), mapped("1.arrows", 100)
    made = {"x": np.full((1, 2000), 200, "uint8"), "image": [{"id": 200, "bytes": b"\xc8" * 2000}]}
    both = sw.Table.concat([first, second, made])
    for view, numbers in [
        (both, range(201)),
        (both[:90], range(90)),
        (sw.Table.concat([both[::-1][:150], second[3:5]])[::2], [*range(200, 50, -2), 103]),
    ]:
        payload = ForkingPickler.dumps(view.select(["image.bytes", "x", "image"]))
        assert len(payload) < 40_000 < len(pickle.dumps(view)) / 4
        sent = pickle.loads(payload)
        assert_rows(sent["x"], [np.full(2000, n) for n in numbers])
        assert_rows(sent["image.id"], list(numbers))
        assert sent["image.bytes"] == [bytes([n]) * 2000 for n in numbers]


def test_a_worker_never_maps_other_rows():
    table = mapped("t.arrow")
    payload = ForkingPickler.dumps(table)
    mapped("t.arrow", 100)
    with pytest.raises(OSError, match="t.arrow.*changed"):
        pickle.loads(payload)
    # The rows of a file that has lost its name are still there to be copied.
    assert_rows(pickle.loads(ForkingPickler.dumps(table))["image.id"], list(range(100)))
    table = sw.read_table("t.arrow")
    os.utime("t.arrow", (1, 1))
    with pytest.raises(OSError, match="t.arrow.*changed"):
        ForkingPickler.dumps(table)


def test_a_spawned_worker_maps_the_file(run_python):
    mapped("t.arrow")
    script = """
        import multiprocessing, os

        def work(table):
            print(table[0]["x"][-1], "t.arrow" in open("/proc/self/maps").read())

        if __name__ == "__main__":
            table = sw.read_table("t.arrow").take([42])
            os.chdir("/")
            multiprocessing.get_context("spawn").Process(target=work, args=[table]).start()
    """
    assert run_python(script) == "42 True"
