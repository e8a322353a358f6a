"""`stridewise info`, `stats`, `diff` and `show`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import (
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
from PIL import Image
from safetensors.numpy import save_file

GRID = np.arange(24, dtype=np.float32).reshape(4, 2, 3)

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_info_lists_a_tables_columns():
    info = run_json("info", VOWELS)
    features, speaker, split = info["columns"]
    assert (info["format"], info["rows"]) == ("arrow_ipc_file", 640)
    assert info["metadata"]["license"] == "CC BY 4.0"
    shapes = [features[key] for key in ("shape", "min_shape", "max_shape")]
    assert shapes == [[None, 12], [7, 12], [29, 12]]
    assert (speaker["dtype"], speaker["shape"], split["dtype"]) == ("int64", [], None)
    assert "arrow.variable_shape_tensor" in run("info", VOWELS).stdout


def test_info_lists_tensors_whatever_the_file_is_called():
    save_file({"w": GRID}, "weights.bin", {"format": "np"})
    info = run_json("info", "weights.bin")
    assert info["tensors"] == [{"name": "w", "dtype": "float32", "shape": [4, 2, 3], "bytes": 96}]
    assert (info["format"], info["metadata"]) == ("safetensors", {"format": "np"})
    assert "float32  [4, 2, 3]" in run("info", "weights.bin").stdout


def test_stats_of_a_ragged_column_are_numpys():
    rows = ragged_rows(read_arrow(VOWELS)["features"])
    frames = np.concatenate(rows).astype(np.float64)
    whole = run_json("stats", VOWELS)["columns"][0]
    channels = run_json("stats", VOWELS, "--channel-axis", -1)["columns"][0]
    for name in ("mean", "std", "min", "max"):
        assert whole[name] == pytest.approx(getattr(frames, name)(), rel=1e-5)
        assert channels[name] == pytest.approx(getattr(frames, name)(axis=0), rel=1e-4)
    lengths = np.bincount([len(row) for row in rows])
    assert all(lengths[bin["length"]] == bin["rows"] for bin in whole["lengths"])
    bars = [line.split() for line in run("stats", VOWELS).stdout.splitlines() if "█" in line]
    assert bars[0][:2] == ["7..8", str(lengths[7:9].sum())]
    assert sum(int(bar[1]) for bar in bars) == 640


def test_stats_of_awkward_tensors_are_strict_json():
    odd = {"nan": [1.0, np.nan, 3.0], "inf": [np.inf], "big": [2**63 - 1], "z": [1j], "none": []}
    np.savez("x.npz", **odd)
    found = {tensor["name"]: tensor for tensor in run_json("stats", "x.npz")["tensors"]}
    assert [found["nan"][key] for key in ("count", "nan_count", "mean", "std")] == [2, 1, 2, 1]
    assert (found["inf"]["max"], found["big"]["max"]) == ("Infinity", 2**63 - 1)
    assert found["none"]["mean"] == "NaN" and "mean" not in found["z"]


def test_stats_takes_a_folder_of_arrays_for_one_column():
    save_folder("clips", [np.ones(2), np.ones(2), np.full(4, 3.0)])
    [column] = run_json("stats", "clips")["columns"]
    assert (column["count"], column["mean"]) == (8, 2)
    assert column["lengths"] == [{"length": 2, "rows": 2}, {"length": 4, "rows": 1}]


def test_diff_ignores_format_order_and_layout():
    odd = np.array([np.nan, np.inf, 0.0])
    np.savez("a.npz", x=np.asfortranarray(GRID).astype(">f4"), odd=odd)
    save_file({"odd": odd, "x": GRID}, "b.safetensors", {"k": "v"})
    assert "the same" in run("diff", "a.npz", "b.safetensors").stdout


def test_diff_says_where_first_and_by_how_much():
    a = np.zeros((3, 1000, 1000), np.float32) + 2
    b = a.copy()
    b[2, 500, 7], b[2, 900, 0] = 2.5, 1
    np.save("a.npy", a)
    np.save("b.npy", b)
    [found] = run_json("diff", "a.npy", "b.npy", status=1)["differences"]
    assert found["first"] == {"row": None, "index": [2, 500, 7], "a": 2, "b": 2.5}
    assert (found["differing_values"], found["max_absolute"], found["max_relative"]) == (2, 1, 1)
    run("diff", "a.npy", "b.npy", "--atol", 1)
    run("diff", "a.npy", "b.npy", "--atol", 0.4, "--rtol", 0.5, status=1)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ({"x": GRID}, {"y": GRID}, "only in b.npz"),
        ({"x": GRID}, {"x": GRID.ravel()}, "shape [4, 2, 3] against [24]"),
        ({"x": GRID}, {"x": GRID.astype("f8")}, "dtype float32 against float64"),
        ({"x": 2**53}, {"x": 2**53 + 1}, "9007199254740992 against 9007199254740993"),
        ({"x": [np.nan]}, {"x": [1.0]}, "NaN against 1.0"),
        ({"x": [1 + 1j]}, {"x": [1 + 2j]}, "1.0+1j against 1.0+2j"),
        ({"x": ["cat"]}, {"x": ["dog"]}, "bytes"),
    ],
)
def test_diff_finds_each_kind_of_difference(a, b, words):
    np.savez("a.npz", **a)
    np.savez("b.npz", **b)
    assert words in run("diff", "a.npz", "b.npz", status=1).stdout


def test_diff_compares_tables_by_row_however_they_are_cut():
    boxes = [{"label": "a", "box": [1, 2]}] * 4
    a = {"x": [[1.0], [2.0, 3.0], None, [4.0]], "text": list("abcd"), "objects": boxes}
    write_arrow("a.arrow", a)
    pq.write_table(pa.table(a), "same.parquet", row_group_size=3)
    run("diff", "a.arrow", "same.parquet")
    b = {"x": [[1.0], [2.0, 9.0], [], [4.0]], "text": list("abcX"), "objects": [None, *boxes[1:]]}
    pq.write_table(pa.table(b), "b.parquet", row_group_size=3)
    x, text, objects = run_json("diff", "a.arrow", "b.parquet", status=1)["differences"]
    assert x["first"] == {"row": 1, "index": [1], "a": 3, "b": 9}
    assert "row 2: null against shape [0]" in x["description"]
    assert 'row 3: "d" against "X"' in text["description"] and objects["differing_rows"] == 1
    pq.write_table(pa.table(a)[:3], "short.parquet")
    assert "4 rows against 3" in run("diff", "a.arrow", "short.parquet", status=1).stdout


def test_diff_compares_a_table_with_arrays():
    write_arrow("a.arrow", {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(GRID)})
    np.save("same.npy", GRID)
    np.save("other.npy", np.where(GRID == 20, 0, GRID))
    run("diff", "a.arrow", "same.npy")
    assert "[3, 0, 2]: 0.0 against 20.0" in run("diff", "other.npy", "a.arrow", status=1).stdout


def shown(*arguments):
    run("show", *arguments, "out.png", "--overwrite")
    return np.asarray(Image.open("out.png"))


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.transpose(2, 0, 1) / 255])
def test_show_draws_an_image_as_it_is(form):
    image = np.random.default_rng(0).integers(0, 256, (300, 280, 3), np.uint8)
    np.save("image.npy", form(image))
    assert_equal(shown("image.npy"), image)


def test_show_draws_rows_side_by_side_at_their_own_sizes():
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    save_folder(
        "photos", [np.full((10 * n + 10, 20, 3), c, np.uint8) for n, c in enumerate(colours)]
    )
    run("convert", "photos", "photos.parquet")
    for source in ("photos", "photos.parquet"):
        sheet = shown(source)
        red, green, blue = ((sheet == colour).all(axis=-1).sum() for colour in colours)
        assert red > 0 and (green, blue) == (2 * red, 3 * red)
        assert not (shown(source, "--start", 1, "--limit", 1) != colours[1]).any()


def test_show_draws_other_tensors_as_heat_maps():
    np.save("x.npy", np.array([[-1, 0], [1, np.nan]]))
    picture = shown("x.npy").astype(int)
    low, zero, high, nan = picture[0, 0], picture[0, -1], picture[-1, 0], picture[-1, -1]
    assert low.argmax() == 2 and zero.min() > 240 and high.argmax() == 0
    assert nan.tolist() == [255, 0, 255]
    assert "must end in .png" in refusal("show", "x.npy", "x.npy")


@pytest.mark.parametrize(
    "shape", [(), (0,), (5_000_000,), (3, 0, 3), (1, 100_000), (2, 5, 6, 7, 8)]
)
def test_show_draws_any_shape_at_a_bounded_size(shape):
    np.save("x.npy", np.zeros(shape, np.int8))
    assert max(shown("x.npy").shape) <= 4096
