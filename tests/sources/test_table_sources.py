"""Which files a source names, and how their rows join."""

import json
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from column_tools import assert_rows

import stridewise as sw


def shard(path, *numbers, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"n": list(numbers), **more}), path)
    return path


def numbers(source):
    read = pa.table(sw.read_table(source))["n"].to_pylist()
    assert [n for part in sw.scan_table(source) for n in pa.table(part)["n"].to_pylist()] == read
    return read


@pytest.fixture
def parts(tmp_path):
    for number in [10, 2, 1]:
        shard(tmp_path / f"part-{number}.parquet", number)
    shard(tmp_path / "_metadata", -1)
    shard(tmp_path / ".part-3.parquet.tmp", -1)
    shard(tmp_path / "other/part-4.parquet", 4)
    for name in ["_SUCCESS", ".part-1.parquet.crc", "README.md", "LICENSE"]:
        (tmp_path / name).write_text("" if name == "_SUCCESS" else "text")
    (tmp_path / "state.json").write_text('{"step": 3}')
    return tmp_path


def test_folders_and_globs_give_their_tables_in_natural_order(parts):
    assert numbers(parts / "**/*.parquet") == [4, 1, 2, 10]
    (parts / "other/part-4.parquet").unlink()
    for source in [parts, str(parts), parts / "*", parts / "part-*.parquet"]:
        assert numbers(source) == [1, 2, 10]


def test_a_list_keeps_its_order(parts):
    assert numbers([parts / "part-10.parquet", parts / "other", parts / "part-?.*"]) == [
        10,
        4,
        1,
        2,
    ]


def test_a_name_that_exists_is_no_glob(tmp_path):
    shard(tmp_path / "a1.parquet", 1)
    assert numbers(shard(tmp_path / "a[1].parquet", 2)) == [2]


def test_partitions_are_searched(tmp_path):
    shard(tmp_path / "year=10/day=1/a.parquet", 2)
    shard(tmp_path / "year=9/day=1/a.parquet", 1)
    assert numbers(tmp_path) == [1, 2]


def test_the_content_decides_the_format(tmp_path):
    shard(tmp_path / "0.arrow", 0)
    pyarrow.feather.write_feather(pa.table({"n": [1]}), tmp_path / "1.parquet")
    shard(tmp_path / "2.PQ", 2)
    assert numbers(tmp_path) == [0, 1, 2]
    assert numbers(shard(tmp_path / "3", 3)) == [3]


@pytest.mark.parametrize("suffix", [".parquet", ".bin", ""])
def test_a_broken_shard_is_not_passed_over(tmp_path, suffix):
    shard(tmp_path / f"part-0{suffix}", 0)
    (tmp_path / f"part-1{suffix}").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(sw.FormatError, match="part-1.*Git LFS"):
        sw.read_table(tmp_path, format=None if suffix == ".parquet" else "parquet")


def test_a_source_without_tables_is_refused(tmp_path):
    for missing in [tmp_path / "a.arrow", tmp_path / "*.arrow", tmp_path / "a[.arrow"]:
        with pytest.raises(FileNotFoundError, match="arrow"):
            sw.scan_table(missing)
    with pytest.raises(sw.FormatError, match="no Arrow or Parquet file"):
        sw.read_table(tmp_path)
    with pytest.raises(ValueError, match="empty"):
        sw.read_table([])
    with pytest.raises(TypeError):
        sw.read_table(3)
    np.save(tmp_path / "a.npy", [1])
    with pytest.raises(sw.FormatError, match="npy.*not a table"):
        sw.read_table(tmp_path / "a.npy")


def test_a_saved_dataset_gives_the_files_it_lists(tmp_path):
    rows = datasets.Dataset.from_dict({"n": range(12)})
    rows.save_to_disk(tmp_path / "one", num_shards=11)
    shutil.copy(tmp_path / "one/data-00000-of-00011.arrow", tmp_path / "one/cache-1f.arrow")
    assert numbers(tmp_path / "one") == list(range(12))

    datasets.DatasetDict(train=rows).save_to_disk(tmp_path / "single")
    assert numbers(tmp_path / "single") == list(range(12))
    datasets.DatasetDict(train=rows, test=rows.select([3])).save_to_disk(tmp_path / "splits")
    assert numbers(tmp_path / "splits/test") == [3]
    with pytest.raises(ValueError, match='"train", "test"'):
        sw.read_table(tmp_path / "splits")


def test_a_state_file_may_come_from_an_editor_on_windows(tmp_path):
    datasets.DatasetDict(train=datasets.Dataset.from_dict({"n": [0, 1]})).save_to_disk(tmp_path)
    for path in tmp_path.rglob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert numbers(tmp_path) == [0, 1]


def test_bare_tokens_are_refused_with_a_way_to_read_them(tmp_path):
    np.arange(4096, dtype="uint16").tofile(path := tmp_path / "train.bin")
    for read in [sw.load, sw.open_table]:
        with pytest.raises(sw.FormatError, match="numpy.memmap"):
            read(path)
    table = sw.Table({"ids": np.memmap(path, "uint16", "r").reshape(-1, 64)})
    assert table["ids"][1].tolist() == list(range(64, 128))


@pytest.mark.parametrize("name", ["../outside.parquet", "/outside.parquet"])
def test_a_saved_dataset_cannot_name_files_elsewhere(tmp_path, name):
    shard(tmp_path / "outside.parquet", 1)
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/state.json").write_text(json.dumps({"_data_files": [{"filename": name}]}))
    with pytest.raises(sw.FormatError, match="not inside the folder"):
        sw.read_table(tmp_path / "saved")


def test_shards_may_differ_in_shapes(tmp_path):
    stacks = [np.arange(12.0).reshape(2, 2, 3), np.arange(4.0).reshape(1, 4, 1)]
    for index, stack in enumerate(stacks):
        column = pa.FixedShapeTensorArray.from_numpy_ndarray(stack)
        pq.write_table(pa.table({"x": column}), tmp_path / f"{index}.parquet")
    assert_rows(sw.read_table(tmp_path)["x"], [*stacks[0], *stacks[1]])


def test_shards_with_other_columns_are_named(tmp_path):
    shard(tmp_path / "a.parquet", 1)
    shard(tmp_path / "b.parquet", 2, extra=[3])
    for read in [sw.read_table, lambda source: list(sw.scan_table(source))]:
        with pytest.raises(sw.FormatError, match="b.parquet does not match .*a.parquet.*extra"):
            read(tmp_path)
    assert len(sw.read_table(tmp_path, columns=["n"])) == 2


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather])
def test_columns_are_chosen_and_ordered(tmp_path, write):
    path = tmp_path / "table"
    boxes = [{"area": 1.5, "kind": "cat"}, {"area": 2.5, "kind": "dog"}]
    views = pa.array(["a string too long to be held inline", "b"], pa.string_view())
    write(pa.table({"text": views, "box": boxes, "a.b": [[1], [2, 3]], "n": [7, 8]}), path)
    table = sw.read_table(path, columns=["n", "box.area", "a.b"])
    assert table.column_names == ["n", "box.area", "a.b"]
    assert_rows(table["box.area"], [1.5, 2.5])
    assert_rows(table["a.b"], [[1], [2, 3]])
    assert_rows(sw.read_table(path, columns=["n"])["n"], [7, 8])
    assert [len(part) for part in sw.scan_table(path, columns=[])] == [2]
    with pytest.raises(KeyError, match="missing.*text"):
        sw.read_table(path, columns=["missing"])
    with pytest.raises(TypeError, match="list of names"):
        sw.read_table(path, columns="n")
