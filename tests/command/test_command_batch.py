"""`stridewise batch`, against padding done with NumPy."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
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
from safetensors.numpy import load_file

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def batches():
    return [load_file(path) for path in sorted(Path("out").iterdir())]


def padded(rows):
    shape = np.max([row.shape for row in rows], axis=0)
    return np.stack([np.pad(row, [(0, n) for n in shape - row.shape]) for row in rows])


def test_the_example_data_becomes_padded_batches_and_a_report():
    report = run("batch", VOWELS, "out").stdout
    table = read_arrow(VOWELS)
    rows, speakers = ragged_rows(table["features"]), table["speaker"].to_numpy()
    assert len(batches()) == 20
    for start, batch in zip(range(0, 640, 32), batches(), strict=True):
        some = rows[start : start + 32]
        assert_equal(batch["row_index"], np.arange(start, start + 32))
        assert_equal(batch["features"], padded(some))
        assert_equal(batch["features_lengths"], np.array([len(row) for row in some]))
        assert_equal(batch["features_mask"], padded([np.ones(len(row), bool) for row in some]))
        assert_equal(batch["speaker"], speakers[start : start + 32])
    padding = 1 - sum(row.size for row in rows) / sum(b["features"].size for b in batches())
    for fact in ("640 rows", "20 batches", "[7..29, 12]", f"{padding:.1%}", "rows/s", "split"):
        assert fact in report
    assert run_json("batch", VOWELS, "out")["columns"][0]["padding"] == pytest.approx(padding)


def test_a_folder_of_images_becomes_normalised_channels_first_batches():
    random = np.random.default_rng(0)
    images = [random.integers(0, 256, (h, w, 3), np.uint8) for h, w in [(5, 7), (8, 2), (3, 3)]]
    save_folder("photos", images)
    options = ["--scale", "1/255", "--mean", "0.4,0.5,0.6", "--std", "0.25", "--permute", "2,0,1"]
    run("batch", "photos", "out", *options, "--format", "npz")
    batch = np.load("out/batch-00000.npz")
    expected = padded([(image / 255 - [0.4, 0.5, 0.6]) / 0.25 for image in images])
    assert batch["array"].dtype == np.float32
    np.testing.assert_allclose(batch["array"], expected.transpose(0, 3, 1, 2), atol=1e-6)
    assert_equal(batch["array_mask"], padded([np.ones(i.shape[:2], bool) for i in images]))
    assert batch["array_shapes"].tolist() == [list(image.shape) for image in images]


def test_options_shape_the_sequences_and_leave_the_labels():
    ids = pa.array([[1, 2, 3, 4, 5], [6], []], pa.list_(pa.int32()))
    write_arrow("in.arrow", {"ids": ids, "x": [[0.5]] * 3, "label": pa.array([7, 8, 9], pa.int8())})
    sides = ["--pad-side", "left", "--truncate-side", "left"]
    run(
        "batch",
        "in.arrow",
        "out",
        "--truncate-to",
        3,
        "--pad-value",
        -1,
        "--dtype",
        "int64",
        *sides,
    )
    [batch] = batches()
    assert_equal(batch["ids"], np.array([[3, 4, 5], [-1, -1, 6], [-1, -1, -1]]))
    assert_equal(batch["ids_mask"], batch["ids"] > 0)
    assert (batch["x"].dtype, batch["label"].dtype) == (np.float64, np.int8)
    run("batch", "in.arrow", "out", "--multiple-of", 4, "--apply-to", "x", "--skip", "label")
    [batch] = batches()
    assert (batch["ids"].shape, batch["x"].shape, "label" in batch) == ((3, 5), (3, 4), False)


def test_null_rows_are_masked_or_refused():
    write_arrow("in.arrow", {"x": [[1, 2], None, None], "y": [1, None, 3], "x_mask": [4, 5, 6]})
    run("batch", "in.arrow", "out", "-b", 2, "--nulls", "pad")
    first, second = batches()
    assert first["x_mask_"].tolist() == [[True, True], [False, False]]
    assert (first["y_mask"].tolist(), first["x_mask"].tolist()) == ([True, False], [4, 5])
    assert (second["x"].dtype, second["x_lengths"].tolist()) == (np.int64, [0])
    assert 'column "x": row 1' in refusal("batch", "in.arrow", "out", "--nulls", "error")


def test_the_order_is_that_of_a_loader():
    run(
        "batch",
        VOWELS,
        "out",
        "--shuffle",
        "--seed",
        3,
        "--max-tokens",
        500,
        "--bucket-by",
        "features",
    )
    options = {"shuffle": True, "seed": 3, "max_tokens": 500, "bucket_by": "features"}
    loader = sw.Loader(sw.read_table(VOWELS), {"features": sw.Field()}, **options)
    for ours, theirs in zip(batches(), loader, strict=True):
        assert_equal(ours["features"], theirs["features"])
        assert ours["features_mask"].size <= 500
    assert sorted(np.concatenate([batch["row_index"] for batch in batches()])) == list(range(640))


def test_a_new_run_replaces_the_old_batches_and_a_failed_one_leaves_them():
    run("batch", VOWELS, "out")
    Path("out/notes.txt").write_text("mine")
    run("batch", VOWELS, "out", "--batch-size", 300, "--drop-last")
    names = ["batch-00000.safetensors", "batch-00001.safetensors", "notes.txt"]
    assert sorted(os.listdir("out")) == names
    write_arrow("late.arrow", {"x": [[1], [2], [300]]})
    assert "row 2" in refusal("batch", "late.arrow", "out", "-b", 1, "--dtype", "int8")
    assert sorted(os.listdir("out")) == names and "features" in load_file(f"out/{names[0]}")
    assert "an input" in refusal("batch", f"out/{names[1]}", "out", "--only", "features")


def test_arrays_that_cannot_share_a_batch_are_named():
    save_folder("clips", [np.ones((2, 3), "f4"), np.ones((4, 3), "f8"), np.ones((1, 3), "f4")])
    assert "clip1.npy: float64 [4, 3]" in refusal("batch", "clips", "out")
    assert not Path("out").exists()
    run("batch", "clips", "out", "--dtype", "float16")
    assert batches()[0]["array"].dtype == np.float16
    assert "an input" in refusal("batch", "clips", "clips/", "--dtype", "float16")
    np.savez("model.npz", weight=np.ones((2, 3)), bias=np.ones(3))
    assert "cannot share a column" in refusal("batch", "model.npz", "out")


def test_a_column_of_nothing_but_nulls_is_all_masked():
    write_arrow("in.arrow", {"x": pa.array([None, None], pa.list_(pa.int8(), 3))})
    run("batch", "in.arrow", "out")
    assert batches()[0]["x_mask"].tolist() == [False, False]


@pytest.mark.parametrize("labels", [[1, None, 2], [None] * 3], ids=["one", "all"])
@pytest.mark.parametrize("kind", [pa.int64(), pa.float32()], ids=str)
def test_a_null_number_needs_a_value_of_its_own(labels, kind):
    write_arrow("in.arrow", {"ids": [[5], [6, 7], [8]], "label": pa.array(labels, kind)})
    for options in ([], ["--pad-value", 3]):
        assert "--pad-value label=-100" in refusal("batch", "in.arrow", "out", *options)
    run("batch", "in.arrow", "out", "--pad-value", "3,label=-100")
    assert batches()[0]["label"].tolist() == [label or -100 for label in labels]
    assert batches()[0]["ids"].tolist() == [[5, 3], [6, 7], [8, 3]]


def test_labels_are_not_padded_with_a_class():
    write_arrow("in.arrow", {"input_ids": [[5], [6, 7]], "labels": [[5], [6, 7]]})
    for options in ([], ["--pad-value", 2]):
        assert "--pad-value labels=-100" in refusal("batch", "in.arrow", "out", *options)
    run("batch", "in.arrow", "out", "--pad-value", 2, "--pad-value", "labels=-100")
    assert batches()[0]["input_ids"].tolist() == [[5, 2], [6, 7]]
    assert batches()[0]["labels"].tolist() == [[5, -100], [6, 7]]
    run("batch", "in.arrow", "out", "--only", "labels", "--pad-value", 255)
    assert batches()[0]["labels"].tolist() == [[5, 255], [6, 7]]


def test_labels_that_need_no_padding_need_no_value():
    write_arrow("in.arrow", {"labels": [[1, 2], [3, 4]]})
    run("batch", "in.arrow", "out")
    assert batches()[0]["labels"].tolist() == [[1, 2], [3, 4]]
    assert "labels=-100" in refusal("batch", "in.arrow", "out", "--pad-to", 3)


@pytest.mark.parametrize("names", [("short", "long"), ("long", "short")])
def test_max_tokens_bounds_every_ragged_column(names):
    lengths = {"short": np.arange(40) % 2 + 1, "long": np.arange(40) % 9 + 30}
    write_arrow("in.arrow", {name: [[1] * n for n in lengths[name]] for name in names})
    run("batch", "in.arrow", "out", "--max-tokens", 80)
    assert [len(batch["long"]) for batch in batches()] == [2] * 20
