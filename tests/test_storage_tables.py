"""Which files make a table: splits, partitions and globs, on disk and at URLs."""

import io
import os
import uuid

import datasets
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import stridewise as sw

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def parquet(*values):
    pq.write_table(pa.table({"n": values}), file := io.BytesIO())
    return file.getvalue()


def numbers(source, **options):
    return pa.table(sw.read_table(source, **options))["n"].to_pylist()


@pytest.fixture(params=["disk", "fsspec", pytest.param("s3", marks=pytest.mark.s3)])
def publish(request):
    """Gives a function from a local folder to a source that has the same files."""
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return lambda folder: bucket.put_folder(uuid.uuid4().hex, folder)

    def in_memory(folder):
        system, url = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
        system.put(str(folder), url, recursive=True)
        request.addfinalizer(lambda: system.rm(url, recursive=True))
        return url

    return in_memory if request.param == "fsspec" else str


@pytest.fixture
def folder_of(publish, tmp_path):
    """Gives a function from names to a folder in which each file holds its place among them."""

    def make(*names):
        root = tmp_path / uuid.uuid4().hex
        for number, name in enumerate(names):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(b"text" if name.endswith(".md") else parquet(number))
        return publish(root)

    return make


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train-0000{}-of-00002.parquet", "test-00000-of-00001.parquet"),
        ("data/train-0000{}-of-00002-ab12.parquet", "data/test-00000-of-00001-cd34.parquet"),
        ("train/{}.parquet", "test/0.parquet"),
        ("data/training/day=1/{}.parquet", "data/testing/day=1/0.parquet"),
        ("plain_text/train/000{}.parquet", "plain_text/test/0000.parquet"),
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
    with pytest.raises(ValueError, match="splits.*test.*train|a split can reach"):
        sw.open_table(folder)


def test_a_split_may_have_any_name(folder_of):
    names = ["train", "train_sft", "unsupervised"]
    folder = folder_of(*[f"{name}-00000-of-00001.parquet" for name in names], "extra/0.parquet")
    assert [numbers(folder, split=name) for name in [*names, "extra"]] == [[0], [1], [2], [3]]


def test_mixed_splits_are_read_with_a_warning_unless_each_file_is_named(folder_of):
    names = ["test-00000-of-00001.parquet", "train-00000-of-00001.parquet"]
    folder = folder_of(*names)
    for source in [folder, f"{folder}/*.parquet"]:
        with pytest.warns(UserWarning, match="splits.*test.*train"):
            assert numbers(source) == [0, 1]
    files = [f"{folder}/{name}" for name in names]
    assert (numbers(files), numbers(files, split="train")) == ([0, 1], [1])


def test_files_of_no_split_are_for_training(folder_of):
    folder = folder_of("part-0.parquet", "part-1.parquet", "other/2.parquet")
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
    with pytest.warns(UserWarning, match="splits"):
        assert numbers(folder) == [2, 1]
    assert numbers(f"{folder}/*.arrow", split="train") == [1]
    assert numbers(f"{folder}/cache-*.arrow") == [-1]


def test_partitions_become_the_columns_that_pyarrow_wrote(publish, tmp_path):
    rows = {"n": [0, 1, 2, 3], "year": [-1, 9, 10, None], "city": ["a b/ü", "7", "x=y", "z"]}
    options = {"format": "parquet", "partitioning": ["year", "city"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(pa.table(rows), tmp_path / "table", **options)
    folder = publish(tmp_path / "table")
    assert pa.table(sw.read_table(folder, hive=True)).sort_by("n").to_pydict() == rows
    assert sw.read_table(folder).column_names == ["n"]


def test_a_split_that_is_a_column_is_not_mixed_unseen(folder_of):
    folder = folder_of("split=test/0.parquet", "split=train/0.parquet")
    assert sw.open_table(folder, hive=True)[:]["split"] == ["test", "train"]


def test_globs_and_odd_names_work_everywhere(folder_of):
    names = ["a b+c/2.parquet", "a b+c/10.parquet", "a%20/é/1.parquet", "b/1", ".x/1.parquet"]
    folder = folder_of(*names, "b/_metadata")
    assert numbers(f"{folder}/a b+c") == numbers(f"{folder}/a b+c/") == [0, 1]
    assert numbers(f"{folder}/**/*.parquet") == [0, 1, 2]
    assert numbers(f"{folder}/[ab]*/?") == numbers(f"{folder}/b") == [3]
    for missing in ["c", "c/", "a b", "*.arrow", "c/*"]:
        with pytest.raises(FileNotFoundError, match=os.path.basename(folder)):
            sw.read_table(f"{folder}/{missing}")


def test_only_the_columns_that_are_used_are_fetched(bucket, relay, tmp_path):
    rng = np.random.default_rng(0)
    table = pa.table({name: rng.integers(0, 2**62, 200_000) for name in "abcd"})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=50_000)
    url = bucket.put("t.parquet", tmp_path / "t.parquet")
    found = sw.read_table(url, columns=["c"], storage_options=relay.options)
    assert pa.table(found) == table.select(["c"])
    assert relay.sent < 0.3 * (tmp_path / "t.parquet").stat().st_size


def test_a_list_of_web_addresses_is_a_table_and_a_glob_is_explained(web):
    for number in range(3):
        (web.folder / f"{number}.parquet").write_bytes(parquet(number))
    assert numbers([f"{web.url}/{number}.parquet?v=1" for number in [2, 0]]) == [2, 0]
    for source in [f"{web.url}/*.parquet", f"{web.url}/"]:
        with pytest.raises(FileNotFoundError, match="list the files"):
            sw.read_table(source)
