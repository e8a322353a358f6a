"""What the writers do about the files that were there before them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

EIGHT = {"id": np.arange(8)}


@pytest.fixture(params=["disk", "fsspec", pytest.param("s3", marks=pytest.mark.s3)])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("bucket").url + "/out"
    os.mkdir("out")
    return "out" if request.param == "disk" else f"memory://{tmp_path.name}"


def python(code, *before):
    command = [*before, sys.executable, "-W", "ignore", "-c", f"import stridewise as sw\n{code}"]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    "name", ["part-{:03}.parquet", "part-{:05}.arrow", "shard-{:05}.parquet", "part.parquet"]
)
def test_new_rows_are_not_left_among_old_shards(folder, name):
    sw.write_table(EIGHT, f"{folder}/part-{{:05}}.parquet", shard_bytes=32)
    with pytest.raises(FileExistsError, match="part-00000.parquet.*another folder"):
        sw.write_table(EIGHT, f"{folder}/{name}", shard_bytes=32 if "{" in name else None)
    assert len(sw.read_table(folder)) == 8


@pytest.mark.parametrize("name", ["part.arrow", "old.parquet", "part-00007.parquet"])
def test_shards_neither_join_nor_remove_a_file_of_no_earlier_run(name):
    sw.write_table(EIGHT, name)
    with pytest.raises(FileExistsError, match=name):
        sw.write_table(EIGHT, "part-{:05}.parquet", shard_bytes=32)
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", ["train-000.arrow", "train-00000-of-00001.parquet"])
def test_one_file_is_not_written_beside_its_own_shards(name):
    sw.write_table(EIGHT, name)
    with pytest.raises(FileExistsError, match=name):
        sw.write_table(EIGHT, "train.parquet")
    sw.write_table(EIGHT, "test.parquet")


def test_splits_writers_and_other_tables_share_a_folder():
    for stem in ["train", "test", "rank0", "rank1"]:
        sw.write_table(EIGHT, f"{stem}-{{:05}}.parquet", shard_bytes=32)
    sw.write_table({"text": ["a"]}, "notes-{}.parquet", shard_bytes=32)
    sw.write_table(EIGHT, "extra.parquet")
    assert len(os.listdir()) == 10


@pytest.mark.parametrize("name", ["part-{:05}.parquet", "{}.arrow", "part-{n}.arrow"])
def test_braces_need_shard_bytes(name):
    for write in (lambda: sw.write_table(EIGHT, name), lambda: sw.TableWriter(name)):
        with pytest.raises(ValueError, match="shard_bytes"):
            write()
    assert not os.listdir()


def test_shards_that_are_only_partly_in_place_are_reported():
    sw.write_table(EIGHT, "part-{}.arrow", shard_bytes=32)
    writer = sw.TableWriter("part-{}.arrow", shard_bytes=32)
    writer.write(EIGHT)
    os.remove("part-1.arrow")
    os.mkdir("part-1.arrow")
    with pytest.raises(OSError, match="only 1 of the 2 new files .* old ones"):
        writer.close()


@pytest.mark.parametrize("step", [1, -1], ids=["whole first", "shards first"])
def test_a_checkpoint_is_not_saved_beside_its_other_form(folder, step):
    old, new = ["m.safetensors", "m.safetensors.index.json"][::step]
    sw.save(f"{folder}/{old}", {"w": np.zeros(2)})
    with pytest.raises(FileExistsError, match="earlier checkpoint"):
        sw.save(f"{folder}/{new}", {"w": np.ones(2)})
    assert sw.load(folder)["w"].tolist() == [0, 0]


def test_saving_removes_the_shards_of_the_index_that_it_replaces_and_no_others():
    sw.save("m-00001-of-00002.safetensors", {"a": [0]})
    sw.save("m-00002-of-00002.safetensors", {"b": [0]})
    sw.save("optimizer.safetensors", {"a": [0]})
    with pytest.raises(FileExistsError, match="m-00001-of-00002"):
        sw.save("m.safetensors.index.json", {"a": [1]})
    Path("m.safetensors.index.json").write_text(
        '{"weight_map": {"a": "m-00001-of-00002.safetensors", "b": "m-00002-of-00002.safetensors"}}'
    )
    sw.save("m.safetensors.index.json", {"a": [1]})
    assert sorted(os.listdir()) == [
        "m-00001-of-00001.safetensors",
        "m.safetensors.index.json",
        "optimizer.safetensors",
    ]


def test_a_writer_that_is_never_closed_says_so():
    start = 'writer = sw.TableWriter("t.arrow")\nwriter.write({"id": [1]})\n'
    for ending in ["", "del writer"]:
        assert '"t.arrow" was not written' in python(start + ending).stderr
    assert not os.listdir()
    assert python(start + "writer.close()").stderr == ""


@pytest.mark.parametrize(
    "code",
    [
        "sw.write_table({'id': [1]}, 't.parquet')",
        "sw.write_table({'id': [1, 2]}, 'part-{}.arrow', shard_bytes=8)",
        "sw.save('m.safetensors', {'w': [1]})",
    ],
)
def test_files_are_synced_before_they_replace_others(code):
    def calls():
        python(code, "strace", "-f", "-o", ".calls", "-e", "trace=/sync|rename")
        return re.findall(r"(sync|rename)\w*\(", Path(".calls").read_text())

    renames = calls()
    assert set(renames) == {"rename"}
    assert calls() == ["sync"] * len(renames) + renames
