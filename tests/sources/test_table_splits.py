"""Splits, configurations and partitions, by the names of files, on disk and at URLs."""
# ruff: noqa: F811

import os

import datasets
import pyarrow as pa
import pyarrow.dataset
import pytest
from folder_tools import folder_of, numbers, parquet, publish  # noqa: F401

import stridewise as sw

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train-0000{}-of-00002.parquet", "test-00000-of-00001.parquet"),
        ("data/train-0000{}-of-00002-ab12.parquet", "data/test-00000-of-00001-cd34.parquet"),
        ("train/{}.parquet", "test/0.parquet"),
        ("data/training/day=1/{}.parquet", "data/testing/day=1/0.parquet"),
        ("plain_text/train/000{}.parquet", "plain_text/test/0000.parquet"),
        ("Train-{}.PARQUET", "TEST.parquet"),
        ("set=train/{}.parquet", "set=test/0.parquet"),
        ("my_train_{}.parquet", "my-test.parquet"),
        ("split=train/{}.parquet", "split=test/0.parquet"),
    ],
)
def test_a_split_is_picked_by_the_conventions_of_the_hub(folder_of, train, test):
    folder = folder_of(train.format(0), train.format(1), test, "README.md")
    assert numbers(folder, split="train") == [0, 1]
    assert numbers(f"{folder}/**/*.parquet", split="test") == [2]
    with pytest.raises(ValueError, match="no split .validation.*test.*train"):
        sw.read_table(folder, split="validation")
    with pytest.raises(ValueError, match="splits.*test.*train"):
        sw.open_table(folder)


def test_a_split_may_have_any_name(folder_of):
    names = ["train", "train_sft", "unsupervised"]
    folder = folder_of(*[f"{name}-00000-of-00001.parquet" for name in names], "extra/0.parquet")
    assert [numbers(folder, split=name) for name in [*names, "extra"]] == [[0], [1], [2], [3]]


def test_mixed_splits_are_refused_unless_each_file_is_named(folder_of):
    names = ["test-00000-of-00001.parquet", "train-00000-of-00001.parquet"]
    folder = folder_of(*names)
    for source in [folder, f"{folder}/*.parquet"]:
        for read in [sw.read_table, sw.scan_table, sw.open_table]:
            with pytest.raises(ValueError, match="splits.*test.*train.*split="):
                read(source)
    files = [f"{folder}/{name}" for name in names]
    assert (numbers(files), numbers(files, split="train")) == ([0, 1], [1])


def test_files_of_no_split_are_for_training(folder_of):
    folder = folder_of("part-0.parquet", "part-1.parquet")
    assert numbers(folder, split="train") == [0, 1]
    with pytest.raises(ValueError, match="no split"):
        sw.read_table(folder, split="test")
    with pytest.raises(ValueError, match="no split .train. among ..test"):
        sw.read_table(folder_of("test/0.parquet") + "/test", split="train")


def test_a_repository_of_one_split_needs_no_option(folder_of):
    assert numbers(folder_of("data/train-00000-of-00001.parquet", "README.md")) == [0]


def test_a_saved_dataset_dict_gives_one_split(publish, tmp_path):
    rows = datasets.Dataset.from_dict({"n": range(5)})
    datasets.DatasetDict(train=rows, mine=rows.select([3])).save_to_disk(tmp_path / "saved")
    folder = publish(tmp_path / "saved")
    assert numbers(folder, split="train") == list(range(5))
    assert numbers(folder, split="mine") == [3]


def test_a_hugging_face_cache_gives_the_dataset_and_not_its_maps(publish, tmp_path):
    files = {"train": tmp_path / "a.parquet", "extra": tmp_path / "b.parquet"}
    for number, path in enumerate(files.values()):
        path.write_bytes(parquet(number + 1))
    paths = {split: str(path) for split, path in files.items()}
    loaded = datasets.DatasetDict.from_parquet(paths, cache_dir=str(tmp_path / "cache"))
    loaded["train"].map(lambda row: {"n": -row["n"]})
    (cache,) = tmp_path.rglob("cache-*.arrow")
    folder = publish(cache.parent)
    assert (numbers(folder, split="train"), numbers(folder, split="extra")) == ([1], [2])
    with pytest.raises(ValueError, match="splits"):
        numbers(folder)
    assert numbers(f"{folder}/*.arrow", split="train") == [1]
    assert numbers(f"{folder}/cache-*.arrow") == [-1]


def test_partitions_become_the_columns_that_pyarrow_wrote(publish, tmp_path):
    rows = {"n": [0, 1, 2, 3], "year": [-1, 9, 10, None], "city": ["a b/ü", "7", "x=y", "z"]}
    options = {"format": "parquet", "partitioning": ["year", "city"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(pa.table(rows), tmp_path / "table", **options)
    folder = publish(tmp_path / "table")
    assert pa.table(sw.read_table(folder)).sort_by("n").to_pydict() == rows
    assert sw.read_table(folder, hive=False).column_names == ["n"]


def test_a_split_that_is_a_column_is_not_mixed_unseen(folder_of):
    folder = folder_of("split=test/0.parquet", "split=train/0.parquet")
    assert sw.open_table(folder, hive=True)[:]["split"] == ["test", "train"]
    with pytest.raises(ValueError, match="splits"):
        sw.open_table(folder)


def test_globs_and_odd_names_work_everywhere(folder_of):
    names = ["a b+c/2.parquet", "a b+c/10.parquet", "a%20/é/1.parquet", "b/1", ".x/1.parquet"]
    folder = folder_of(*names, "b/_metadata")
    assert numbers(f"{folder}/a b+c") == numbers(f"{folder}/a b+c/") == [0, 1]
    assert numbers(f"{folder}/**/*.parquet") == [0, 1, 2]
    for source in ["[ab]*/?", "b"]:
        assert numbers(f"{folder}/{source}", format="parquet") == [3]
    for missing in ["c", "c/", "a b", "*.arrow", "c/*"]:
        with pytest.raises(FileNotFoundError, match=os.path.basename(folder)):
            sw.read_table(f"{folder}/{missing}")


@pytest.mark.parametrize(
    "held_out", ["test", "Val_0", "holdout-00000-of-00001", "held_out", "dev/0"]
)
def test_unnamed_files_beside_a_held_out_split_are_for_training(folder_of, held_out):
    folder = folder_of("data-00000-of-00001.parquet", f"{held_out}.parquet")
    for source in [folder, f"{folder}/**/*.parquet"]:
        with pytest.raises(ValueError, match="another split.*split="):
            sw.open_table(source)
        assert numbers(source, split="train") == [0]


@pytest.mark.parametrize("name", ["data/{}/train/0.parquet", "data/{}/train-0.parquet"])
def test_a_split_of_several_configurations_is_refused(folder_of, name):
    folder = folder_of(name.format("fra"), name.format("deu"))
    for source, split in [(folder, "train"), (folder, None), (f"{folder}/**/*.parquet", None)]:
        with pytest.raises(ValueError, match="deu.*fra.*config="):
            sw.open_table(source, split=split)
    assert numbers(folder, config="deu") == numbers(folder, config="data/deu") == [1]
    assert numbers([f"{folder}/data/fra", f"{folder}/data/deu"], split="train") == [0, 1]
    with pytest.raises(ValueError, match="no config .eng"):
        numbers(folder, config="eng")


def test_only_the_folders_below_the_source_are_columns(folder_of):
    folder = folder_of("rate=0.1/day=1/0.parquet", "rate=0.1/day=2/0.parquet")
    for source in [f"{folder}/rate=0.1", f"{folder}/rate=0.1/*/*"]:
        assert pa.table(sw.read_table(source)).to_pydict() == {"n": [0, 1], "day": [1, 2]}
    assert sw.read_table(f"{folder}/rate=0.1/day=1/0.parquet").column_names == ["n"]
    named = sw.read_table([f"{folder}/rate=0.1/day=1/0.parquet"], hive=True)
    assert named.column_names == ["n", "rate", "day"]


def test_each_folder_of_a_list_gives_the_split_that_it_would_alone(folder_of):
    folder = folder_of("a/0.parquet", "b/train.parquet", "b/test.parquet", "c/test.parquet")
    folders = [f"{folder}/{name}" for name in "abc"]
    assert (numbers(folders, split="train"), numbers(folders, split="test")) == ([0, 1], [2, 3])
    with pytest.raises(ValueError, match="no split .dev"):
        numbers(folders, split="dev")


@pytest.mark.parametrize("odd", ["007", "+1", "-0", "9" * 20])
def test_partitions_are_integers_only_if_they_print_back_the_same(folder_of, odd):
    table = sw.read_table(folder_of("zip=7/0.parquet", f"zip={odd}/0.parquet"))
    assert sorted(table["zip"]) == sorted(["7", odd])


def test_a_state_fits_the_same_files_with_and_without_their_partitions(folder_of):
    folder = folder_of("day=1/0.parquet", "day=2/0.parquet")
    first, second = (
        sw.Loader(sw.open_table(folder, hive=hive), {"n": sw.Field()}, batch_size=1)
        for hive in [False, None]
    )
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [batch["n"].tolist() for batch in second] == [[1]]
