"""The command on encoded images, against Pillow."""

import io
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import assert_equal, refusal, run, run_json, write_arrow
from PIL import Image
from safetensors.numpy import load_file

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def gradient(height, width):
    y, x = np.mgrid[:height, :width]
    return np.dstack([255 * y // height, 255 * x // width, 0 * x + height]).astype(np.uint8)


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


PIXELS = [gradient(30, 40), gradient(50, 20), gradient(24, 24)]


def write_photos(*extra):
    files = [*map(encoded, PIXELS), *extra]
    images = [file and {"bytes": file, "path": "a.png"} for file in files]
    pq.write_table(pa.table({"image": images, "label": range(len(files))}), "photos.parquet")


def first_batch():
    return load_file("out/batch-00000.safetensors")


def test_info_and_head_read_the_headers():
    write_photos(encoded(PIXELS[0][..., 0], "JPEG"), None, b"not an image")
    images = run_json("info", "photos.parquet")["columns"][0]["images"]
    assert (images["formats"], images["modes"]) == ({"PNG": 3, "JPEG": 1}, {"RGB": 3, "L": 1})
    assert (images["min_shape"], images["max_shape"]) == ([24, 20, 1], [50, 40, 3])
    assert (images["null_rows"], images["broken_rows"]) == (1, 1)
    assert "3 PNG RGB, 1 broken row" in run("info", "photos.parquet").stdout
    assert "<PNG RGB 30 x 40" in run("head", "photos.parquet").stdout


def test_other_bytes_are_not_taken_for_images():
    write_arrow("in.arrow", {"blob": [encoded(PIXELS[0]), b"BM", b"text", b"more"], "n": range(4)})
    assert "images" not in run_json("info", "in.arrow")["columns"][0]
    assert "no column holds encoded images" in refusal("batch", "in.arrow", "out", "--decode")


def test_stats_are_those_of_the_decoded_pixels():
    write_photos(None, encoded(PIXELS[0])[:60])
    found = run_json("stats", "photos.parquet", "--only", "image", "--channel-axis", -1)
    pixels = np.concatenate([image.reshape(-1, 3) for image in PIXELS])
    assert found["columns"][0]["mean"] == pytest.approx(pixels.mean(axis=0))
    assert found["columns"][0]["std"] == pytest.approx(pixels.std(axis=0))


def test_show_draws_an_encoded_image_as_it_is():
    write_photos(encoded(gradient(255, 300)), encoded(gradient(9, 5000)))
    run("show", "photos.parquet", "out.png", "--start", 3, "--limit", 1)
    assert_equal(np.asarray(Image.open("out.png")), gradient(255, 300))
    assert "5 tiles" in run("show", "photos.parquet", "out.png", "--overwrite").stdout
    assert max(Image.open("out.png").size) < 4096


def test_batch_decodes_only_when_told():
    write_photos()
    assert run_json("batch", "photos.parquet", "out")["left_out"] == ["image"]
    assert run_json("batch", "photos.parquet", "out", "--decode")["left_out"] == []
    batch = first_batch()
    assert batch["image_shapes"].tolist() == [list(image.shape) for image in PIXELS]
    for padded, mask, image in zip(batch["image"], batch["image_mask"], PIXELS, strict=True):
        assert_equal(padded[mask], image.reshape(-1, 3))


def test_batch_resizes_crops_and_normalises():
    write_photos()
    options = ["--resize", "16,20", "--center-crop", 12, "--scale", "1/255", "--permute", "2,0,1"]
    run("batch", "photos.parquet", "out", *options)
    batch = first_batch()
    resized = [Image.fromarray(image).resize((20, 16), Image.BILINEAR) for image in PIXELS]
    expected = np.stack(resized)[:, 2:14, 4:16].transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(batch["image"], expected, atol=1.5 / 255)
    assert sorted(batch) == ["image", "label", "row_index"]
    run("batch", "photos.parquet", "out", "--resize", 10, "--image-mode", "L")
    assert first_batch()["image_shapes"].tolist() == [[10, 13, 1], [25, 10, 1], [10, 10, 1]]


def test_a_broken_image_stops_batch_or_is_masked():
    write_photos(encoded(PIXELS[0])[:60])
    message = refusal("batch", "photos.parquet", "out", "--resize", "8,8", "--shuffle")
    assert "photos.parquet" in message and "row 3" in message and not Path("out").exists()
    done = run("batch", "photos.parquet", "out", "--resize", "8,8", "--allow-broken")
    assert done.stderr.startswith("warning: ")
    assert first_batch()["image_mask"].any(axis=1).tolist() == [True, True, True, False]


def test_a_folder_of_images_is_a_table_with_labels():
    for name, image in zip(["cat/1.png", "cat/2.JPEG", "dog/1.png"], PIXELS, strict=True):
        os.makedirs(Path("pets", name).parent, exist_ok=True)
        Path("pets", name).write_bytes(encoded(image))
    Path("pets/README.md").write_text("notes")
    assert run_json("info", "pets")["rows"] == 3
    run("batch", "pets", "out", "--center-crop", 20)
    assert first_batch()["label"].tolist() == [0, 0, 1]
    assert_equal(first_batch()["image"][0], PIXELS[0][5:25, 10:30])
    run("convert", "pets", "pets.parquet")
    assert pq.read_table("pets.parquet")["image"].to_pylist() == [*map(encoded, PIXELS)]
    assert "1 tile" in run("show", "pets/dog/1.png", "out.png").stdout
    assert "read as part of" in refusal("show", "pets", "pets/dog/sheet.png")


@pytest.mark.parametrize("order", [[], ["--shuffle"]])
def test_a_broken_file_in_a_folder_of_images_is_named(order):
    os.mkdir("pets")
    for number, image in enumerate(PIXELS):
        Path(f"pets/{number}.png").write_bytes(encoded(image)[: 60 if number == 1 else None])
    assert "pets/1.png" in refusal("batch", "pets", "out", "-b", 2, *order)


def test_the_splits_of_a_folder_of_images_are_not_taken_for_classes():
    for folder in ["train/cat", "train/dog", "test/cat"]:
        os.makedirs(f"pets/{folder}")
        Path(f"pets/{folder}/1.png").write_bytes(encoded(PIXELS[0]))
    for command in [["batch", "pets", "out"], ["convert", "pets", "out.arrow"], ["stats", "pets"]]:
        assert "--split" in refusal(*command)
    assert "--split" in run("info", "pets").stderr
    run("convert", "pets", "all.parquet", "--skip", "label")
    assert pq.read_table("all.parquet").column_names == ["path", "image"]

    assert "--classes" in refusal("batch", "pets", "out", "--split", "train")
    assert run("batch", "pets", "out", "--split", "Training", "--classes", "dog,cat").stderr == ""
    assert first_batch()["label"].tolist() == [1, 0]


def test_a_broken_table_is_not_passed_over_for_the_images_beside_it():
    os.mkdir("pets")
    Path("pets/1.png").write_bytes(encoded(PIXELS[0]))
    pq.write_table(pa.table({"n": [1]}), "pets/000000_0")
    assert "--format parquet" in refusal("info", "pets")
