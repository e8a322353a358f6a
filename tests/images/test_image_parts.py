"""Of a baseline JPEG only the cropped part is decoded, and nothing in a batch shows it."""

import random

import numpy as np
import pytest
from damage import damaged
from image_tools import by_pillow, encoded, photograph, rows_of, table_of
from PIL import ExifTags, Image

import stridewise as sw

IMAGE = sw.col("image")
KINDS = {
    "4:4:4": {"subsampling": 0},
    "4:2:2": {"subsampling": 1},
    "4:2:0": {"subsampling": 2},
    "grey": {},
}
OPTIONS = [
    {"quality": 90},
    {"quality": 5, "optimize": True},
    {"quality": 100},
    {"quality": 100, "optimize": True, "restart_marker_blocks": 1},
    {"quality": 75, "restart_marker_rows": 1},
]


def jpegs(kind, count, least):
    """No two are alike, so pixels that another image left in memory cannot pass for right."""
    rng, files = np.random.default_rng(0), []
    for index, size in enumerate(rng.integers(least, 70, (count, 2)).tolist()):
        image = photograph("astronaut", tuple(size))
        if index % 3 == 0:
            # Noise has the longest codes, and blocks that end with no symbol to say so.
            image = Image.fromarray(rng.choice(np.uint8([0, 255]), (*size, 3)))
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 1 + index % 8
        options = KINDS[kind] | OPTIONS[index % len(OPTIONS)]
        image = image.convert("L") if kind == "grey" else image
        files.append(encoded(image, "JPEG", exif=exif, **options))
    return files


@pytest.mark.parametrize("kind", KINDS)
def test_baseline_jpegs_equal_pillows(kind):
    files = jpegs(kind, 60, least=5)
    found = rows_of(IMAGE.decode_image(), table_of(files))
    np.testing.assert_equal(found, [by_pillow(file) for file in files])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "views",
    [
        lambda x: [x.random_crop((1, 1))],
        lambda x: [x.random_crop((17, 32)).random_flip()],
        lambda x: [x.center_crop((16, 99, 2))],
        lambda x: [x.random_resized_crop((70, 70), interpolation="nearest")],
        lambda x: [x.random_crop((5, 5)), x.random_crop((9, 9), key=1)],
        lambda x: [x.random_crop((5, 5)), x],
        lambda x: [x.random_crop((5, 5)), x.random_flip().random_crop((5, 5))],
    ],
    ids=["pixel", "crop", "centre", "resized", "two views", "whole too", "flipped first"],
)
def test_crops_are_those_of_pillows_whole_image(kind, views):
    def batch(image, table):
        fields = [sw.Field(source=view, as_list=True) for view in views(image)]
        return sw.Collator({str(at): field for at, field in enumerate(fields)})(table, seed=1)

    files = jpegs(kind, 40, least=30)
    found = batch(IMAGE.decode_image(), table_of(files))
    np.testing.assert_equal(found, batch(IMAGE, {"image": [by_pillow(file) for file in files]}))


@pytest.mark.filterwarnings("ignore:decode_image made a broken image a null row")
def test_whether_an_image_is_broken_does_not_depend_on_the_crop():
    rng = random.Random(0)
    files = [bytes(damaged(file, rng)) for file in jpegs("4:2:0", 10, least=40) * 30]

    def survives(source):
        field = sw.Field(source=source.random_crop((3, 3)), nulls="pad", lengths="heights")
        return sw.Collator({"x": field})(table_of(files))["heights"] > 0

    image = IMAGE.decode_image(errors="null", max_pixels=10_000)
    whole = survives(image.random_flip())
    np.testing.assert_equal(survives(image), whole)
    assert 0.2 < whole.mean() < 0.8
