"""`stridewise convert`, checked with the reference reader of each format."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from command_tools import (
    CORPUS,
    VOWELS,
    assert_equal,
    ragged_rows,
    read_arrow,
    refusal,
    run,
    run_json,
    save_folder,
    write_arrow,
)
from huggingface_hub import hf_hub_download

GRID = np.arange(24, dtype=np.float32).reshape(4, 2, 3) / 7
CLIPS = [np.full((length, 2), length, np.int16) for length in (3, 0, 5, 1, 4, 2, 9, 8, 7, 6, 11)]
MODEL = {"dense.weight": GRID[0], "norm.weight": GRID[0, 0], "step": np.array(7)}
SUFFIXES = [
    "npy",
    "npz",
    "safetensors",
    "safetensors.index.json",
    "arrow",
    "arrows",
    "feather",
    "parquet",
]

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_a_real_checkpoint_becomes_bfloat16_as_torch_would_make_it():
    source = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    run("convert", source, "half.safetensors", "--dtype", "bfloat16")
    with (
        safetensors.safe_open(source, "pt") as before,
        safetensors.safe_open("half.safetensors", "pt") as after,
    ):
        assert after.metadata() == before.metadata() == {"format": "pt"}
        names = before.keys()
        assert after.keys() == names
        assert before.get_tensor("embeddings.position_ids").dtype == torch.int64
        for name in names:
            old, new = before.get_tensor(name), after.get_tensor(name)
            expected = old.to(torch.bfloat16) if old.is_floating_point() else old
            assert new.dtype == expected.dtype
            assert torch.equal(new.view(torch.uint8), expected.view(torch.uint8))


@pytest.mark.parametrize("first", SUFFIXES)
@pytest.mark.slow
def test_any_format_converts_to_any_other(first):
    np.save("start.npy", np.asfortranarray(GRID))
    run("convert", "start.npy", f"a.{first}")
    for second in SUFFIXES[1:]:
        run("convert", f"a.{first}", f"b.{second}", "--overwrite")
        run("convert", f"b.{second}", "end.npy", "--overwrite")
        assert_equal(np.load("end.npy"), GRID)


def test_keep_spares_tensors_the_cast_or_else_picks_them():
    safetensors.numpy.save_file(MODEL, "in.safetensors")
    run("convert", "in.safetensors", "out.npz", "--dtype", "float16", "--keep", "norm*")
    for name, array in np.load("out.npz").items():
        assert_equal(array, MODEL[name].astype("f2") if name == "dense.weight" else MODEL[name])
    run("convert", "in.safetensors", "few.npz", "--keep", "*.weight", "--skip", "dense*")
    assert np.load("few.npz").files == ["norm.weight"]
    assert '"nrom*" matches none' in refusal(
        "convert", "in.safetensors", "x.npz", "--keep", "nrom*"
    )


@pytest.mark.parametrize("between", ["npz", "parquet", "safetensors.index.json"])
def test_a_checkpoint_keeps_names_dtypes_and_metadata_through(between):
    safetensors.numpy.save_file(MODEL, "in.safetensors", {"format": "pt"})
    run("convert", "in.safetensors", f"between.{between}")
    run("convert", f"between.{between}", "out.safetensors")
    with safetensors.safe_open("out.safetensors", "np") as file:
        assert (file.keys(), file.metadata()) == (sorted(MODEL), {"format": "pt"})
        for name, array in MODEL.items():
            assert_equal(file.get_tensor(name), array)


def test_shards_hold_no_more_than_asked():
    np.savez("in.npz", a=GRID, b=GRID, c=GRID)
    run("convert", "in.npz", "m.safetensors.index.json", "--shard-size", "0.2kB")
    shards = json.loads(Path("m.safetensors.index.json").read_text())["weight_map"]
    assert list(shards.values()) == [f"m-0000{n}-of-00002.safetensors" for n in (1, 1, 2)]
    assert_equal(safetensors.numpy.load_file(shards["c"])["c"], GRID)
    assert "an input" in refusal("convert", "m.safetensors.index.json", shards["c"])


def test_types_that_we_cannot_compute_with_are_listed_and_copied():
    scales = torch.tensor([1, 127, 200], dtype=torch.uint8).view(torch.float8_e8m0fnu)
    packed = torch.tensor([[7, 9]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    safetensors.torch.save_file({"s": scales, "p": packed, "x": torch.ones(2)}, "in.safetensors")
    listed = {
        t["name"]: (t["dtype"], t["shape"]) for t in run_json("info", "in.safetensors")["tensors"]
    }
    assert listed == {"s": ("F8_E8M0", [3]), "p": ("F4", [1, 4]), "x": ("float32", [2])}
    run("convert", "in.safetensors", "out.safetensors", "--dtype", "bfloat16")
    out = safetensors.torch.load_file("out.safetensors")
    assert (out["p"].dtype, out["p"].view(torch.uint8).tolist()) == (packed.dtype, [[7, 9]])
    assert (out["s"].dtype, out["x"].dtype) == (scales.dtype, torch.bfloat16)


def test_a_folder_of_arrays_becomes_named_rows_in_natural_order_and_back():
    save_folder("clips", CLIPS)
    Path("clips/README.md").write_text("notes")
    run("convert", "clips", "clips.arrow")
    table = read_arrow("clips.arrow")
    assert table["name"].to_pylist() == [f"clip{n}" for n in range(len(CLIPS))]
    run("convert", "clips.arrow", "again/")
    for number, (row, clip) in enumerate(zip(ragged_rows(table["array"]), CLIPS, strict=True)):
        assert_equal(row, clip)
        assert_equal(np.load(f"again/clip{number}.npy"), clip)


def test_arrays_of_one_shape_make_a_fixed_column_or_one_stack():
    save_folder("grids", GRID)
    run("convert", "grids/*.npy", "out.arrow")
    assert_equal(read_arrow("out.arrow")["array"].chunk(0).to_numpy_ndarray(), GRID)
    for source in ("grids", "out.arrow"):
        run("convert", source, "stack.npy", "--overwrite")
        assert_equal(np.load("stack.npy"), GRID)


def test_more_files_than_may_be_open_at_once_convert():
    save_folder("many", np.arange(1500))
    run("convert", "many", "out.parquet")
    assert pq.read_table("out.parquet")["array"].to_pylist() == list(range(1500))


def test_unlike_arrays_of_one_length_are_columns():
    np.savez_compressed("set.npz", x=GRID, y=np.arange(4))
    run("convert", "set.npz", "out.arrow", "--dtype", "float64")
    table = read_arrow("out.arrow")
    assert_equal(table["x"].chunk(0).to_numpy_ndarray(), GRID.astype(np.float64))
    assert_equal(table["y"].to_numpy(), np.arange(4))


def test_rows_overrides_the_default():
    np.savez("pair.npz", q=GRID, k=GRID)
    run("convert", "pair.npz", "rows.arrow")
    run("convert", "pair.npz", "columns.arrow", "--rows", "first-axis")
    assert read_arrow("rows.arrow")["name"].to_pylist() == ["q", "k"]
    assert read_arrow("columns.arrow").column_names == ["q", "k"]
    run("convert", "columns.arrow", "split.npz", "--rows", "arrays", "--only", "k")
    assert np.load("split.npz").files == ["k.0", "k.1", "k.2", "k.3"]


def test_files_of_the_same_names_are_a_row_each():
    for number, clip in enumerate(CLIPS[:3]):
        np.savez(f"s{number}.npz", audio=clip, label=number)
    run("convert", "s0.npz", "s1.npz", "s2.npz", "out.arrow")
    table = read_arrow("out.arrow")
    assert table.select(["name", "label"]).to_pylist()[2] == {"name": "s2", "label": 2}
    assert_equal(ragged_rows(table["audio"])[2], CLIPS[2])
    run("convert", "s0.npz", "s1.npz", "merged.npz")
    assert np.load("merged.npz").files == ["s0.audio", "s0.label", "s1.audio", "s1.label"]


def test_a_ragged_table_becomes_numbered_arrays_and_back():
    original = read_arrow(VOWELS)
    assert '["split"]' in run("convert", VOWELS, "v.npz", "--compression", "deflate").stderr
    arrays = np.load("v.npz")
    assert_equal(arrays["features.007"], ragged_rows(original["features"])[7])
    assert_equal(arrays["speaker"], original["speaker"].to_numpy())
    run("convert", "v.npz", "v.arrow")
    assert read_arrow("v.arrow").to_pylist() == original.drop_columns("split").to_pylist()


def test_null_rows_get_no_array_and_come_back_null():
    write_arrow("in.arrow", {"x": [[1], None, [2, 3], None], "n": [0.5, 1, 2, 3]})
    assert "2 null rows" in run("convert", "in.arrow", "out.npz").stderr
    assert np.load("out.npz").files == ["x.0", "x.2", "n"]
    run("convert", "out.npz", "out.arrow")
    run("diff", "in.arrow", "out.arrow")


def test_tables_are_joined_and_cast_and_keep_their_text_and_metadata():
    write_arrow("a.arrow", {"x": [[0.1]], "n": [1], "text": ["one"]}, {"owner": "me"})
    pq.write_table(pa.table({"x": [[0.2, 0.3]], "n": [2], "text": ["two"]}), "b.parquet")
    options = ["--dtype", "float32", "--dialect", "list", "--compression", "zstd"]
    run("convert", "a.arrow", "b.parquet", "out.parquet", *options)
    table = pq.read_table("out.parquet")
    x = [np.float32(row).tolist() for row in ([0.1], [0.2, 0.3])]
    assert table.to_pydict() == {"x": x, "n": [1, 2], "text": ["one", "two"]}
    assert table.schema.metadata[b"owner"] == b"me"
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"


def test_a_forgotten_output_does_not_cost_the_last_input():
    save_folder("grids", GRID)
    inputs = sorted(Path("grids").iterdir())
    assert "looks like an input" in refusal("convert", *inputs)
    run("convert", inputs[0], "--dtype", "float64", inputs[3], "out.npy")
    assert_equal(np.load("out.npy"), GRID[::3].astype(np.float64))


def test_a_table_without_rows_keeps_its_shape():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(GRID)
    write_arrow("in.arrow", {"x": tensors[:0]})
    run("convert", "in.arrow", "out.npy")
    assert_equal(np.load("out.npy"), GRID[:0])


def test_rows_that_a_header_only_claims_are_refused():
    np.save("hollow.npy", np.zeros((1 << 50, 0)))
    assert "rows that hold no values" in refusal("convert", "hollow.npy", "out.arrow")


def test_names_never_become_paths_outside_the_folder(tmp_path):
    names = ["../up", str(tmp_path / "absolute"), "..", "", "a\\b", "\x1b[2J", "%2E."]
    safetensors.numpy.save_file(dict.fromkeys(names, GRID), "in.safetensors")
    run("convert", "in.safetensors", "deep/out/")
    written = [path for path in tmp_path.rglob("*.npy")]
    assert len(written) == len(names)
    assert all(path.parent == tmp_path / "deep/out" and path.name.isprintable() for path in written)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.npy", "a.npy"], "a.npy: this is an input"),
        (["a.npy", "link.npy"], "link.npy: this is an input"),
        (["a.npy", "b.npy", "."], "this is an input"),
        (["a.npy", "out.csv"], "out.csv: the name must end in"),
        (["a.npy", "absent/out.npz"], "absent/out.npz: No such file"),
        (["a.npy", VOWELS, "out.npz"], "a table cannot be joined"),
        (["a.npy", "b.npy", "out.arrow"], "b.npy: int64 [3] cannot share a column"),
        (["a.npy", "b.npy", "out.npy"], "do not stack"),
        (["a.npy", "out.npz", "--dtype", "bfloat16"], "cannot record bfloat16"),
        (["a.npy", "out.npz", "--dtype", "int8"], "a.npy: "),
        (["a.npy", "out.npz", "--dialect", "ray"], "--dialect is for tables"),
        (["a.npy", "out.arrow", "--compression", "snappy"], "no snappy"),
        ([VOWELS, "out.npy"], "pick one with --only"),
        ([CORPUS / "refuse/bad_crc_stored.npz", "out/"], "bad CRC"),
    ],
)
def test_trouble_is_named_and_changes_nothing(arguments, cause):
    np.save("a.npy", GRID * 1000)
    np.save("b.npy", np.arange(3))
    os.symlink("a.npy", "link.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in refusal("convert", *arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--skip", "x[0]"], ["x0", "y"]),
        (["--only", "x[0]"], ["x[0]"]),
        (["--only", "x[01]"], ["x0"]),
    ],
)
def test_a_name_that_is_there_is_no_glob(options, names):
    write_arrow("in.arrow", {"x[0]": [1], "x0": [2], "y": [3]})
    run("convert", "in.arrow", "out.arrow", *options)
    assert read_arrow("out.arrow").column_names == names


def test_null_rows_do_not_vanish_from_a_stack():
    write_arrow("in.arrow", {"x": [[1, 2], None, [3, 4]]})
    assert "write npz" in refusal("convert", "in.arrow", "out.npy")
    run("convert", "in.arrow", "out.npz")
    assert np.load("out.npz").files == ["x.0", "x.2"]
