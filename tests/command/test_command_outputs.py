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


def test_batch_replaces_its_earlier_run_in_any_format_and_nothing_else():
    write_arrow("in.arrow", {"x": [[1], [2, 3], [4]]})
    run("batch", "in.arrow", "out", "-b", 1, "--format", "npz")
    Path("out/notes.txt").write_text("mine")
    run("batch", "in.arrow", "out")
    assert sorted(os.listdir("out")) == ["batch-00000.safetensors", "notes.txt"]


@pytest.mark.parametrize("name", ["batch-20240101.npz", "batch-00007.npz", "best.npz"])
def test_batch_neither_removes_nor_leaves_a_file_that_would_pass_for_a_batch(name):
    write_arrow("in.arrow", {"x": [[1], [2, 3], [4]]})
    command = ["batch", "in.arrow", "out", "--format", "npz", "--overwrite"]
    run(*command, "-b", 1)
    shutil.copy("out/batch-00001.npz", f"out/{name}")
    before = contents("out")
    assert name in refusal(*command)
    assert contents("out") == before


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("convert", "out/t.parquet"),
        ("convert", "out/t.npz"),
        ("convert", "out/part-{:05}.arrow"),
        ("convert", "out/m.safetensors.index.json"),
        ("convert", "out"),
        ("show", "out/sheet.png"),
    ],
)
def test_an_output_that_exists_needs_overwrite(command, output):
    os.mkdir("out")
    options = ["--shard-size", "1MB"] if "{" in output else []
    np.savez("old.npz", x=np.eye(2))
    np.savez("new.npz", x=1 - np.eye(2))
    run(command, "old.npz", output, *options)
    before = contents("out")
    assert "--overwrite" in refusal(command, "new.npz", output, *options)
    assert contents("out") == before
    run(command, "new.npz", output, *options, "--overwrite")
    assert contents("out") != before and contents("out").keys() == before.keys()


def test_an_output_in_a_bucket_needs_overwrite(bucket):
    np.savez("in.npz", x=np.eye(2))
    for output in (f"{bucket.url}/t.parquet", f"{bucket.url}/arrays/"):
        run("convert", "in.npz", output)
        assert "--overwrite" in refusal("convert", "in.npz", output)
        run("convert", "in.npz", output, "--overwrite")


def test_batch_needs_overwrite_for_a_folder_that_is_not_its_own():
    write_arrow("in.arrow", {"x": [1]})
    os.makedirs("out/photos")
    assert "--overwrite" in refusal("batch", "in.arrow", "out")
    run("batch", "in.arrow", "out", "--overwrite")
    assert sorted(os.listdir("out")) == ["batch-00000.safetensors", "photos"]


def test_a_glob_with_the_output_forgotten_destroys_no_input():
    names = ["test.arrow", "train.arrow", "validation.arrow"]
    for number, name in enumerate(names):
        write_arrow(name, {"x": [number]})
    before = contents(".")
    assert "--overwrite" in refusal("convert", *names)
    assert contents(".") == before


def test_a_replaced_array_keeps_its_permissions():
    np.savez("in.npz", a=np.zeros(2))
    run("convert", "in.npz", "out/")
    os.chmod("out/a.npy", 0o600)
    run("convert", "in.npz", "out/", "--overwrite")
    assert os.stat("out/a.npy").st_mode & 0o777 == 0o600


def test_a_checkpoint_replaces_all_of_an_earlier_one_in_either_form():
    os.mkdir("out")
    np.savez("in.npz", **{f"w{n}": np.full(100, n) for n in range(4)})
    index = "out/m.safetensors.index.json"
    run("convert", "in.npz", "out/m.safetensors")
    assert "--overwrite" in refusal("convert", "in.npz", index)
    assert "an input" in refusal("convert", "out/m.safetensors", index, "--overwrite")
    for size, count in [("800B", 4), ("1600B", 2)]:
        run("convert", "in.npz", index, "--shard-size", size, "--overwrite")
        shards = [f"m-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)]
        assert sorted(os.listdir("out")) == [*shards, "m.safetensors.index.json"]
    run("convert", "in.npz", "out/m.safetensors", "--overwrite")
    assert os.listdir("out") == ["m.safetensors"]


def test_batch_does_not_overwrite_a_file_that_is_no_batch():
    write_arrow("in.arrow", {"x": [[1], [2, 3]]})
    os.mkdir("out")
    np.savez("out/batch-00001.npz", readings=[1, 2, 3])
    before = contents("out")
    assert "batch-00001.npz" in refusal("batch", "in.arrow", "out", "-b", 1, "--format", "npz")
    assert contents("out") == before


def test_new_arrays_are_not_left_among_old_ones():
    write_arrow("old.arrow", {"x": [[1], [1, 1], [1]]})
    write_arrow("new.arrow", {"x": [[2], [2, 2]]})
    run("convert", "old.arrow", "out/")
    before = contents("out")
    assert "x.2.npy" in refusal("convert", "new.arrow", "out/", "--overwrite")
    assert contents("out") == before


def test_an_output_that_would_join_its_input_is_refused():
    os.makedirs("shards/year=2024")
    write_arrow("shards/a.arrow", {"x": [1]})
    for source, output in [
        ("shards/", "shards/all.arrow"),
        ("shards", "shards/year=2024/all.parquet"),
        ("shards/*.arrow", "shards/all.arrow"),
    ]:
        assert "read as part of" in refusal("convert", source, output)
    run("convert", "shards", "shards/all.npz")
    run("convert", "shards/*.arrow", "shards/all.parquet")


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
    assert "an input" in refusal(
        "convert", shards[-1], "out/part-{:05}.parquet", "--shard-size=1MB"
    )
    assert "part-{:05}" in refusal("convert", "in.arrow", "one.parquet", "--shard-size", "1MB")


@pytest.mark.parametrize("codec", ["zstd", "snappy", "gzip", "none"])
def test_parquet_keeps_its_compression_unless_told(codec):
    def written(*options):
        run("convert", "in.parquet", "out.parquet", *options, "--overwrite")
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


@pytest.mark.parametrize("keep", [[], ["--dialect", "keep"]], ids=["by default", "asked"])
def test_columns_are_written_in_the_types_that_they_came_in(keep):
    grid = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3), "f4"))
    table = pa.table({"ids": [[1, 300], [2]], "grid": grid, "text": ["a", "b"]})
    write_arrow("in.arrow", table)
    run("convert", "in.arrow", "same.arrow", *keep)
    assert read_arrow("same.arrow").equals(table)
    run("convert", "in.arrow", "out.parquet", *keep, "--cast", "ids=uint16")
    found = pq.read_table("out.parquet")
    assert found.to_pydict() == table.to_pydict()
    assert (found["ids"].type, found["grid"].type) == (pa.list_(pa.uint16()), grid.type)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["convert", "in.arrow", "out.arrow", "--dtype", "uint16"], "--cast GLOB=uint16"),
        (["convert", "in.arrow", "out.npz", "--dtype", "float16"], "--cast GLOB=float16"),
        (["convert", "in.arrow", "out.arrow", "--rows", "arrays"], "--rows"),
        (["batch", "in.arrow", "out", "--rows", "arrays"], "--rows"),
        (["batch", "in.arrow", "out", "--pad-to", "8"], "--apply-to"),
        (["batch", "in.arrow", "out", "--channel-axis", "0"], "--mean"),
        (["batch", "in.arrow", "out", "--saturate"], "--dtype"),
        (["batch", "in.arrow", "out", "--truncate-side", "left"], "--truncate-to"),
        (["convert", "in.arrow", "part-{:05}.arrow"], "--shard-size"),
        (["batch", "in.arrow", "out", "--dtype", "int8"], "--apply-to"),
        (["stats", "in.arrow", "--channel-axis", "2"], "--channel-axis"),
    ],
)
def test_an_option_that_does_nothing_is_refused(arguments, words):
    write_arrow("in.arrow", {"label": [1, 2]})
    assert words in refusal(*arguments)
    assert os.listdir() == ["in.arrow"]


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
