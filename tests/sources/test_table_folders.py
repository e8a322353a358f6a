"""Folders that are not one table, and the ordinary ones that look a little like them."""
# ruff: noqa: F811

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from command_tools import refusal, run, run_json
from folder_tools import folder_of, numbers, parquet, publish  # noqa: F401

import stridewise as sw

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("in_empty_folder"),
]


def named(*stems):
    return [f"{stem}.parquet" for stem in stems]


@pytest.mark.parametrize(
    ("stems", "message"),
    [
        (["a-00000-of-00001", "a-00000-of-00002", "a-00001-of-00002"], "of-00001.*of-00002.*two"),
        (["a-00000-of-00001-12ab", "a-00000-of-00001-34cd"], "12ab.*34cd.*two writings"),
        (["train", "train-00000-of-00001"], "two writings"),
        (["a-00000-of-00003", "a-00002-of-00003"], "a-00001-of-00003.* is missing"),
        (["a-00000-of-00003", "a-00001-of-00003"], "a-00002-of-00003.* is missing"),
        (["a_1_of_3", "a_3_of_3"], "a_2_of_3.* is missing"),
        (["a/0-of-2", "a/1-of-2", "b/0-of-2"], "b/1-of-2.* is missing"),
        (["0", "later/0"], r"later/0.*\*\*"),
        (["0", "day=1/0"], "day=1/0"),
        (["a/0", "a/b/c/0"], "a/b/c/0"),
    ],
)
def test_a_folder_is_refused_where_a_glob_takes_what_it_matches(folder_of, stems, message):
    folder = folder_of(*named(*stems))
    with pytest.raises(ValueError, match=message):
        sw.open_table(folder)
    assert sorted(numbers(f"{folder}/**/*.parquet")) == list(range(len(stems)))


@pytest.mark.parametrize(
    "copy",
    [*named("a/0 (1)", "a/0 copy 2", "a/0 - Copy", "a/0_old", "a.bak/0", "backup/0")]
    + ["a/0.parquet.bak", "a/0.parquet~"],
)
def test_a_backup_copy_is_refused(folder_of, copy):
    folder = folder_of("a/0.parquet", copy)
    for source in [folder, f"{folder}/**"]:
        with pytest.raises(ValueError, match="backup copy"):
            sw.open_table(source)
    assert numbers([f"{folder}/a/0.parquet", f"{folder}/{copy}"]) == [0, 1]


@pytest.mark.parametrize(
    "stems",
    [
        ["chunk-000/file-000", "chunk-001/file-000"],
        ["a-00001-of-00002", "a-00002-of-00002"],
        ["a/0-of-2", "b/1-of-2"],
        ["jan/web-00000-of-00001", "may/web-00000-of-00001"],
        ["000000_0", "000000_0_copy_1"],
        ["old/0", "young/0"],
        ["_key=1/0", "_key=2/0"],
    ],
)
def test_ordinary_layouts_are_read(folder_of, stems):
    others = ["_temporary/0/0.parquet", "metadata/notes.json", "LICENSE"]
    folder = folder_of(*named(*stems), *others)
    assert numbers(folder) == numbers(f"{folder}/**/*.parquet") == [0, 1]


def test_only_the_split_that_is_read_must_be_whole(folder_of):
    folder = folder_of(*named("train-00000-of-00002", "test-00000-of-00001"))
    assert numbers(folder, split="test") == [1]


@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_with_a_log_of_its_files_is_refused(folder_of, log, kind):
    data = "t/data" if kind == "Iceberg" else "t"
    folder = folder_of(f"{data}/day=1/0.parquet", f"t/{log}")
    for below in ["", "t", data, f"{data}/day=1", "**/*.parquet"]:
        with pytest.raises(ValueError, match=f"{kind}.*list its current files"):
            sw.open_table(f"{folder}/{below}")
    assert numbers([f"{folder}/{data}/day=1/0.parquet"]) == [0]


@pytest.mark.parametrize(
    "names",
    [["000000_0", "000001_0"], ["0.parquet", "1"], ["0.bin", "1.bin"], ["0.pq", "1.parquet.gzip"]],
)
def test_tables_without_their_extension_need_a_format(folder_of, names):
    folder = folder_of(*names, "README.md", "LICENSE", "_SUCCESS")
    for source in [folder, f"{folder}/*"]:
        with pytest.raises(ValueError, match='format="parquet"'):
            sw.open_table(source)
        assert numbers(source, format="parquet") == [0, 1]


def test_format_picks_one_of_two_forms():
    pq.write_table(pa.table({"n": [0]}), "a.parquet")
    pyarrow.feather.write_feather(pa.table({"n": [1]}), "a.arrow")
    with pytest.raises(ValueError, match="a.arrow.*a.parquet.*format="):
        sw.read_table(".")
    assert [numbers(".", format=name) for name in ["parquet", "arrow"]] == [[0], [1]]
    with pytest.raises(ValueError, match="format= takes.*orc"):
        sw.read_table(".", format="orc")
    assert "--format" in refusal("stats", ".")
    assert run_json("head", ".", "--format", "arrow")["head"] == [{"n": 1}]


def test_only_info_and_head_read_several_splits():
    for number, split in enumerate(["test", "train"]):
        os.makedirs(f"set/{split}/day=1")
        Path(f"set/{split}/day=1/0.parquet").write_bytes(parquet(number))
    assert run_json("info", "set")["rows"] == 2
    assert "--split" in run("head", "set").stderr
    assert "--rows is for arrays" in refusal("head", "set", "--rows", "files")
    for command, *rest in [["convert", "a.arrow"], ["batch", "b"], ["stats"], ["diff", "set"]]:
        assert "--split" in refusal(command, "set", *rest)
    assert run_json("head", "set", "--split", "train")["head"] == [{"n": 1, "day": 1}]
    assert run_json("head", "set", "--split", "train", "--no-hive")["head"] == [{"n": 1}]


def test_arrays_of_several_splits_are_not_joined_unless_they_are_listed():
    for split in ["train", "test"]:
        np.save(f"{split}_0.npy", [1])
    run("info", ".")
    assert "different splits" in refusal("convert", "*.npy", "a.arrow")
    run("convert", "*train*", "a.arrow")
    run("convert", "train_0.npy", "test_0.npy", "b.arrow")
    assert [len(sw.read_table(name)) for name in ["a.arrow", "b.arrow"]] == [1, 2]


@pytest.mark.parametrize("older", ["model.safetensors", "model.safetensors.index.json"])
def test_a_checkpoint_in_both_forms_is_refused_whatever_their_times(older):
    sw.save("whole.safetensors", {"w": np.ones(2)})
    sw.save("model.safetensors.index.json", {"w": np.zeros(2)})
    os.rename("whole.safetensors", "model.safetensors")
    os.utime(older, (0, 0))
    with pytest.raises(ValueError, match="stale"):
        sw.load(".")
    assert "stale" in refusal("info", ".")
    os.remove("model-00001-of-00001.safetensors")
    assert sw.load(".")["w"].tolist() == [1, 1]


def test_one_shard_is_not_taken_for_the_checkpoint():
    sw.save("model-00002-of-00002.safetensors", {"w": np.ones(2)})
    with pytest.raises(ValueError, match="00001-of-00002.* is missing"):
        sw.load(".")
