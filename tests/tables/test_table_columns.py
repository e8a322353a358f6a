"""Columns as other libraries make them, and views that are long, wide or large."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from column_tools import assert_rows, rows_of

import stridewise as sw

MEMORY = """
import contextlib, pickle, resource

def memory(key):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(key))
"""


def lists(column):
    return [None if row is None else row.numpy().tolist() for row in column]


@pytest.mark.parametrize("axes", [None, [1, 0, 2], [2, 0, 1]], ids=str)
def test_lists_of_fixed_shape_tensors_keep_the_inner_shape(tmp_path, axes):
    stored = np.arange(96, dtype="float32").reshape(4, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=axes)
    tensors = kind.wrap_array(pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))
    frames = stored.transpose(0, *(1 + np.array(axes or range(3))))
    clips = pa.ListArray.from_arrays([0, 3, 3, 4], tensors)
    objects = pa.ListArray.from_arrays(
        [0, 3, 3, 4], pa.StructArray.from_arrays([tensors], ["mask"])
    )
    pq.write_table(pa.table({"clip": clips, "objects": objects}), tmp_path / "t")
    for table in [sw.Table({"clip": clips, "objects": objects}), sw.read_table(tmp_path / "t")]:
        for name in ["clip", "objects.mask"]:
            assert_rows(table[name], [frames[:3], frames[:0], frames[3:]])
    pairs = pa.FixedSizeListArray.from_arrays(tensors, 2)
    assert_rows(sw.Column(pairs), [frames[:2], frames[2:]])
    assert_rows(sw.Column(pa.LargeListArray.from_arrays([0, 1], clips)), [frames[None, :3]])


def test_dictionaries_of_numbers_are_numbers():
    labels = pa.array([7, None, 9, 7], pa.int16()).dictionary_encode()
    table = sw.Table({"label": labels, "tags": pa.ListArray.from_arrays([2, 2, 3, 4, 4], labels)})
    assert table.tensor_names == ["label", "tags"] and table["label"].dtype == np.int16
    assert lists(table[1:]["label"]) == [None, 9, 7]
    assert lists(table["tags"]) == [[], [9], [7], []]


def test_slices_of_lists_of_booleans():
    rows = [[True] * (n % 3) + [n % 2 == 0] for n in range(20)]
    for start in range(0, 20, 3):
        assert lists(sw.Column(pa.array(rows)[start : start + 5])) == rows[start : start + 5]


def test_polars_may_have_nulls_of_no_type():
    columns = {
        "id": [7, 8],
        "note": [None] * 2,
        "tags": [[], [None]],
        "s": [{"a": None, "b": 1}] * 2,
    }
    table = sw.Table(pl.DataFrame(columns))
    assert table.to_arrow().to_pydict() == columns
    assert list(sw.Column(pl.Series([None]))) == [None]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2)])
def test_a_binary_column_is_a_list_of_bytes(kind):
    blobs = [b"\xff\0", None, b"ab"]
    column = pa.array(blobs, kind)
    table = sw.Table({"blob": column, "image": pa.StructArray.from_arrays([column], ["bytes"])})
    assert table.tensor_names == [] and table["blob"] == table["image.bytes"] == blobs
    assert pickle.loads(pickle.dumps(table[::-1]))["image.bytes"] == blobs[::-1]


def test_a_nan_from_pandas_is_no_null():
    frame = pd.DataFrame(
        {
            "number": [1.0, np.nan, 2.0],
            "list": [[1.0, np.nan], np.nan, None],
            "name": pd.Series(["a", np.nan, None], dtype=object),
            "masked": pd.array([1.0, None, 2.0], "Float64"),
        }
    )
    table = sw.Table(frame)
    assert_rows(table["number"], [1.0, np.nan, 2.0])
    assert_rows(table["list"], [[1.0, np.nan], None, None])
    assert_rows(table["masked"], [1.0, None, 2.0])
    assert table["name"] == ["a", None, None]
    assert_rows(sw.Column(frame["number"]), [1.0, np.nan, 2.0])


def test_numpy_takes_rows_of_one_shape_at_once():
    values = np.arange(24, dtype="int16").reshape(4, 2, 3)
    from_lists = pa.array(values.tolist(), pa.list_(pa.list_(pa.int16())))
    for column, expected in [
        (sw.Column(values), values),
        (sw.Column(from_lists)[1:], values[1:]),
        (sw.Column.concat([values, values]), np.concatenate([values, values])),
        (sw.Table({"x": values}).take([3, 0])["x"], values[[3, 0]]),
        (sw.Column(values)[:0], values[:0]),
        (sw.Column(values[:, 0, 0]), values[:, 0, 0]),
    ]:
        np.testing.assert_array_equal(np.asarray(column), expected, strict=True)
        assert np.array(column).flags.writeable and np.asarray(column, "f4").dtype == "f4"
    assert np.shares_memory(np.asarray(sw.Column(values), copy=False), values)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(sw.Column.concat([values, values]), copy=False)
    with pytest.raises(ValueError, match="inhomogeneous"):
        np.asarray(sw.Column(rows_of([(1,), (2,)])))


def test_chains_of_views_agree_with_lists():
    rng = np.random.default_rng(0)

    def part(numbers):
        make = pa.table if numbers[0] % 2 else dict
        records = {"s": [{"n": n} for n in numbers], "name": [str(n) for n in numbers]}
        return sw.Table(make({"ids": [[n] * (n % 3) for n in numbers], **records}))

    numbers = list(range(5))
    table = part(numbers)
    for step in range(5, 200):
        picks = rng.integers(0, len(numbers), 6).tolist()
        table = sw.Table.concat([table.take(picks)[1:], part([step]), table[:1]])
        numbers = [numbers[at] for at in picks][1:] + [step] + numbers[:1]
        if step % 11 == 0:
            assert lists(table["ids"]) == [[n] * (n % 3) for n in numbers]
            assert lists(table["s.n"]) == numbers
            assert pa.table(table)["name"].to_pylist() == table["name"] == list(map(str, numbers))


def test_long_chains_of_views_are_read_and_dropped_on_a_small_stack(run_python):
    script = """
        import threading

        def work():
            table = again = sw.Table({"id": np.arange(4)})
            for step in range(4, 5000):
                table = sw.Table.concat([table.take([1, 2, 3]), {"id": np.array([step])}])
                again = sw.Table({"id": again["id"]}).take([1, 2, 3, 0])
            print(np.asarray(table["id"]), np.asarray(again["id"]))

        threading.stack_size(1 << 19)
        threading.Thread(target=work).start()
    """
    assert run_python(script) == "[4996 4997 4998 4999] [0 1 2 3]"


def test_the_columns_of_a_view_share_its_row_numbers(run_python):
    script = """
order = np.random.default_rng(0).permutation(200_000)
shuffled = sw.Table({f"c{n}": np.zeros(200_000, "int8") for n in range(100)}).take(order)
before = memory("RssAnon")
views = shuffled[1:], shuffled.take(order), shuffled[::2]
print(memory("RssAnon") - before)
"""
    assert int(run_python(MEMORY + script)) < 16 << 20


def test_text_that_does_not_fit_in_memory_raises(run_python):
    script = """
texts, blobs = ["x" * 2**16] * 64, [b"x" * 2**16] * 64
table = sw.Table.concat([sw.Table({"text": texts, "blob": blobs})] * 256)
limit = memory("VmSize") + 2**27
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for work in [
    lambda: table["text"],
    lambda: table["blob"],
    lambda: pickle.dumps(table),
    lambda: table[::-1].__arrow_c_stream__(),
    lambda: sw.Table({"text": texts * 256}),
]:
    try:
        work()
    except MemoryError:
        print("raised")
"""
    assert run_python(MEMORY + script).split() == ["raised"] * 5


def test_a_shuffled_view_is_written_in_bounded_memory(run_python, tmp_path):
    script = f"""
part = sw.Table({{"id": np.arange(1024), "text": ["x" * 2**12] * 1024}})
table = sw.Table.concat([part] * 128)
before = memory("VmHWM")
sw.write_table(table[::-1], "{tmp_path}/t.arrow", compression="lz4")
print(memory("VmHWM") - before)
"""
    assert int(run_python(MEMORY + script)) < 300 << 20
