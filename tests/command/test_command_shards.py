"""The command on tar shards and Megatron datasets."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
from command_tools import refusal, run, run_json
from shard_tools import noise_of, numbered_tar, read_megatron, write_megatron

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def shards(in_empty_folder):
    for number in range(3):
        Path(f"{number}.tar").write_bytes(numbered_tar(range(2 * number, 2 * number + 2), 2000))


@pytest.mark.usefixtures("shards")
def test_tar_shards_are_described_shown_and_converted():
    assert [c["name"] for c in run_json("info", "{1..2}.tar")["columns"]] == [
        "__key__",
        "bin",
        "cls",
    ]
    assert "000002" in run("head", "{1..2}.tar").stdout
    run("convert", "{1..2}.tar", "all.parquet")
    expected = [{"__key__": f"{n:06}", "bin": noise_of(n, 2000), "cls": n} for n in range(2, 6)]
    assert pq.read_table("all.parquet").to_pylist() == expected


@pytest.mark.usefixtures("shards")
def test_a_missing_shard_is_named():
    assert "3.tar" in refusal("info", "{1..3}.tar")


@pytest.mark.parametrize("source", ["data", "data/a", "data/a.idx", "data/a.bin"])
def test_a_megatron_dataset_is_described_shown_and_converted(source):
    Path("data").mkdir()
    prefix = write_megatron(Path("data/a"), [[[11, 12], [13]], [[14]]])
    assert run_json("info", source)["rows"] == 2
    assert "13" in run("head", source).stdout
    run("convert", source, "a.parquet")
    assert pq.read_table("a.parquet")["input_ids"].to_pylist() == read_megatron(prefix)
