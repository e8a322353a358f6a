"""Rows from `window`, `map` and `apply` that would be wrong, and the remedies that errors name."""

import numpy as np
import pyarrow as pa
import pytest
from datasets import Dataset

import stridewise as sw
from stridewise import Field, col

ID = {"id": Field()}


def numbered(folder, dtype="int64"):
    for number in range(4):
        ids = np.arange(10, dtype=dtype) + 10 * number
        sw.write_table({"id": ids}, folder / f"{number}.parquet")
    return sw.open_table(folder)


def pairs(table, **options):
    fields = {"pair": Field(source=col("id").window([0, 1], within="episode"))}
    return next(iter(sw.Loader(table, fields, batch_size=12, **options)))["pair"].tolist()


@pytest.mark.parametrize("episodes", [[0, 1, 0, 1], ["a", "a", "b", "a"], [[1], [2], [1], [1]]])
def test_an_episode_that_comes_back_raises(episodes):
    with pytest.raises(ValueError, match="comes back after another.*sort the table"):
        pairs({"id": [0, 1, 2, 3], "episode": episodes})


def test_windows_are_shuffled_by_the_loader_and_not_by_their_dataset():
    frames = Dataset.from_dict({"id": range(12), "episode": [7] * 6 + [1] * 6})
    assert dict(pairs(frames, shuffle=True)) == {n: n + (n % 6 < 5) for n in range(12)}
    with pytest.raises(ValueError, match="Loader's shuffle"):
        pairs(frames.shuffle(seed=0))


def test_a_datasets_transform_is_not_passed_over():
    dataset = Dataset.from_dict({"id": [1, 2]}).with_transform(lambda batch: batch)
    for use in [sw.Table, sw.Collator(ID), lambda rows: sw.Loader(rows, ID, batch_size=2)]:
        with pytest.raises(ValueError, match=r"with_format\(None\)"):
            use(dataset)
    assert sw.Collator(ID)(dataset.with_format(None))["id"].tolist() == [1, 2]


@pytest.mark.parametrize("wrap", [dict, sw.Table])
def test_a_map_may_fill_one_array_again(tmp_path, wrap):
    scratch = np.zeros(10, "int64")

    def doubled(piece):
        return wrap({"id": np.multiply(np.asarray(piece["id"]), 2, out=scratch)})

    loader = sw.Loader(numbered(tmp_path).map(doubled), ID, batch_size=40, prefetch=0)
    assert next(iter(loader))["id"].tolist() == list(range(0, 80, 2))


@pytest.mark.parametrize(("stored", "made"), [("int32", "int64"), ("int64", "int8")])
def test_the_batches_of_a_mix_with_a_mapped_source_have_one_dtype(tmp_path, stored, made):
    table = numbered(tmp_path, stored)
    mapped = table.map(lambda piece: {"id": np.ones(len(piece), made)})
    mix = sw.Mix({"stored": table, "made": mapped}, weights={"stored": 3, "made": 1})
    batches = sw.Loader(mix, ID, batch_size=1, steps=20)
    assert {str(batch["id"].dtype) for batch in batches} == {"int64"}


def test_a_map_that_keeps_nothing_is_named_as_the_cause(tmp_path):
    emptied = numbered(tmp_path).map(lambda piece: piece[:0])
    with pytest.raises(ValueError, match="empty after map"):
        list(sw.Loader(emptied, ID, batch_size=4, steps=3))


def test_a_mapped_table_is_not_said_to_have_slices(tmp_path):
    with pytest.raises(TypeError, match=r"collect\(\) reads all its rows"):
        sw.Table(numbered(tmp_path).map(lambda piece: piece))


def test_rows_to_be_packed_are_made_in_apply_or_in_map(tmp_path):
    applied = {"id": Field(source=col("id").apply(lambda n: np.full(n, n)), packed=True)}
    [batch] = sw.Loader({"id": [1, 2]}, applied, pack_to=4, batch_size=1)
    assert batch["id"].tolist() == [[2, 2, 1, 0]]
    mapped = numbered(tmp_path).map(lambda piece: {"id": pa.array([[1, 2]] * len(piece))})
    batches = sw.Loader(mapped, {"id": Field(packed=True)}, pack_to=4, batch_size=1)
    assert next(iter(batches))["id"].tolist() == [[1, 2, 1, 2]]
