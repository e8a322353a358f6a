"""What the command does to files that were there before it, and what it says of idle options."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import assert_equal, read_arrow, refusal, run, run_json, write_arrow

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_batch_removes_an_earlier_run_and_nothing_else_that_is_named_alike():
    write_arrow("in.arrow", {"x": [[1], [2, 3], [4]]})
    run("batch", "in.arrow", "out", "-b", 1, "--format", "npz")
    np.savez("out/batch-00003.npz", readings=[1, 2, 3])
    shutil.copy("out/batch-00001.npz", "out/batch-20240101.npz")
    Path("out/batch-00009.safetensors").write_text("notes")
    mine = {name: held for name, held in contents("out").items() if name > "batch-00002.npz"}
    assert "left 3 files" in run("batch", "in.arrow", "out").stderr
    after = contents("out")
    assert after.pop("batch-00000.safetensors") and after == mine


def test_batch_does_not_overwrite_a_file_that_is_no_batch():
    write_arrow("in.arrow", {"x": [[1], [2, 3]]})
    os.mkdir("out")
    np.savez("out/batch-00001.npz", readings=[1, 2, 3])
    before = contents("out")
    assert "batch-00001.npz" in refusal("batch", "in.arrow", "out", "-b", 1, "--format", "npz")
    assert contents("out") == before


def test_convert_warns_of_earlier_arrays_that_would_be_read_with_the_new():
    write_arrow("old.arrow", {"x": [[1], [1, 1], [1]]})
    write_arrow("new.arrow", {"x": [[2], [2, 2]]})
    for _ in range(2):
        assert run("convert", "old.arrow", "out/").stderr == ""
    assert "such as x.2.npy" in run("convert", "new.arrow", "out/").stderr
    assert np.load("out/x.2.npy").tolist() == [1]


def test_convert_warns_of_an_output_that_joins_its_input_folder():
    os.mkdir("shards")
    write_arrow("shards/a.arrow", {"x": [1]})
    assert "will be read with it" in run("convert", "shards/", "shards/all.arrow").stderr
    for folder, is_read in [("shards/year=2024", True), ("shards/joined", False)]:
        os.mkdir(folder)
        said = run("convert", "shards", f"{folder}/all.arrow").stderr
        assert ("will be read with it" in said) == is_read


@pytest.mark.parametrize(
    "output", ["out/m.safetensors.index.json", "out/part-{:05}.arrow", "out/part-{}.parquet"]
)
def test_more_shards_are_written_than_files_can_be_open(output):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    os.mkdir("out")
    np.savez("in.npz", **{f"t{n}": np.full(64, n) for n in range(100)})
    command = ["stridewise", "convert", "in.npz", output, "--shard-size", "512B"]
    subprocess.run(command, preexec_fn=limit, check=True)
    assert len(os.listdir("out")) >= 100
    run("diff", "in.npz", "out")


def test_a_table_is_cut_into_shards_and_its_inputs_are_spared():
    rows = np.arange(40_000).reshape(400, 100).tolist()
    write_arrow("in.arrow", {"x": rows})
    report = run("convert", "in.arrow", "out/part-{:05}.parquet", "--shard-size", "64kB").stdout
    shards = sorted(Path("out").iterdir())
    assert len(shards) >= 4 and f"in {len(shards)} files" in report
    run("diff", "in.arrow", "out")
    assert "an input" in refusal("convert", "out", "out/part-{:05}.parquet", "--shard-size", "1MB")
    assert "part-{:05}" in refusal("convert", "in.arrow", "one.parquet", "--shard-size", "1MB")


@pytest.mark.parametrize("codec", ["zstd", "snappy", "gzip", "none"])
def test_parquet_keeps_its_compression_unless_told(codec):
    def written(*options):
        run("convert", "in.parquet", "out.parquet", *options)
        return pq.read_metadata("out.parquet").row_group(0).column(0).compression.lower()

    pq.write_table(pa.table({"x": [[1, 2], [3]]}), "in.parquet", compression=codec)
    assert written() == codec.replace("none", "uncompressed")
    assert written("--compression", "none") == "uncompressed"


def test_parquet_that_grows_much_gets_a_warning():
    table = pa.table({"x": np.arange(100_000) % 2})
    pq.write_table(table, "in.parquet", compression="none", use_dictionary=True)
    done = run("convert", "in.parquet", "out.parquet")
    has_grown = os.path.getsize("out.parquet") > 2 * os.path.getsize("in.parquet")
    assert ("--compression" in done.stderr) == has_grown


def test_cast_names_tensors_of_any_kind_and_goes_before_dtype():
    np.savez("in.npz", ids=[1, 300], mask=[1, 0], x=[0.5, 1], y=[0.25, 2], z=[1.0, 3])
    casts = ["--cast", "*=float32,ids=uint16", "--cast", "mask=bool", "--keep", "z"]
    run("convert", "in.npz", "out.npz", *casts)
    found = {name: array.dtype.name for name, array in np.load("out.npz").items()}
    assert found == {
        "ids": "uint16",
        "mask": "bool",
        "x": "float32",
        "y": "float32",
        "z": "float64",
    }
    run("convert", "in.npz", "out.arrow", "--rows=first-axis", "--dtype=float16", "--cast=y=int8")
    types = [str(kind) for kind in read_arrow("out.arrow").schema.types]
    assert types == ["int64", "int64", "halffloat", "int8", "halffloat"]
    assert "wider type" in refusal("convert", "in.npz", "x.npz", "--cast", "ids=uint8")
    assert "matches none" in refusal("convert", "in.npz", "x.npz", "--cast", "idz=uint8")


def test_dialect_keep_writes_columns_in_the_types_that_they_came_in():
    grid = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3), "f4"))
    table = pa.table({"ids": [[1, 300], [2]], "grid": grid, "text": ["a", "b"]})
    write_arrow("in.arrow", table)
    run("convert", "in.arrow", "same.arrow", "--dialect", "keep")
    assert read_arrow("same.arrow").equals(table)
    run("convert", "in.arrow", "out.parquet", "--dialect", "keep", "--cast", "ids=uint16")
    found = pq.read_table("out.parquet")
    assert found.to_pydict() == table.to_pydict()
    assert (found["ids"].type, found["grid"].type) == (pa.list_(pa.uint16()), grid.type)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["convert", "in.arrow", "out.arrow", "--dtype", "uint16"], "--cast GLOB=uint16"),
        (["convert", "in.arrow", "out.npz", "--dtype", "float16"], "--cast GLOB=float16"),
        (["convert", "in.arrow", "out.arrow", "--rows", "arrays"], "--rows did nothing"),
        (["convert", "in.arrow", "part-{:05}.arrow"], "--shard-size"),
        (["batch", "in.arrow", "out", "--dtype", "int8"], "--apply-to"),
        (["stats", "in.arrow", "--channel-axis", "2"], "--channel-axis did nothing"),
    ],
)
def test_an_option_that_does_nothing_gets_a_warning(arguments, words):
    write_arrow("in.arrow", {"label": [1, 2]})
    said = run(*arguments).stderr
    assert said.startswith("warning: ") and words in said


def test_names_that_are_not_utf8_are_read_and_stay_apart():
    os.mkdir("clips")
    for number, name in enumerate([b"caf\xe8", b"caf\xe9"]):
        np.save(os.fsdecode(b"clips/" + name + b".npy"), np.full(2, number))
    Path(os.fsdecode(b"clips/\xff.txt")).touch()
    output = os.fsdecode(b"\xe9.arrow")
    for source in ("clips", "clips/*.npy", os.fsdecode(b"clips/caf[\xe8\xe9].npy")):
        run("convert", source, output)
        os.rename(output, "out.arrow")
        assert read_arrow("out.arrow")["name"].to_pylist() == ["caf%E8", "caf%E9"]
    os.rename("out.arrow", output)
    run("batch", "*.arrow", os.fsdecode(b"\xe9"), "--format", "npz")
    batch = np.load(os.fsdecode(b"\xe9/batch-00000.npz"))
    assert_equal(batch["array"], np.array([[0, 0], [1, 1]]))
    assert run_json("info", output)["rows"] == 2
