"""A large JPEG that is only shrunk is decoded at a reduced size, and stays close to torchvision's."""

from functools import cache

import numpy as np
import pytest
import torch
from image_tools import by_pillow, distance, encoded, photograph, rows_of, table_of
from PIL import ExifTags, Image
from torchvision.transforms.v2 import functional as F

import stridewise as sw

IMAGE = sw.col("image")
PHOTO = IMAGE.decode_image()


@cache
def large(subsampling=2, orientation=1):
    """A mosaic has detail in every pixel, which an enlargement lacks. It fills no whole blocks."""
    names = ["astronaut", "coffee", "chelsea"]
    names = ["grass", "gravel", "brick"] if subsampling == "grey" else names
    tiles = [np.asarray(photograph(name, (419, 291))) for name in names]
    image = Image.fromarray(np.concatenate([np.hstack(np.roll(tiles, at, 0)) for at in range(3)]))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if subsampling == "grey":
        return encoded(image, "JPEG", quality=90, exif=exif)
    return encoded(image, "JPEG", quality=90, subsampling=subsampling, exif=exif)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("subsampling", [0, 1, 2, "grey"])
def test_each_reduction_is_within_a_level_of_torchvisions(subsampling, interpolation):
    file = large(subsampling)
    whole = torch.from_numpy(by_pillow(file).copy()).permute(2, 0, 1)
    # These are the largest sizes that are reduced by 2, 4 and 8, and so the worst.
    for side in [218, 97, 43]:
        expected = F.resize(whole, [side], F.InterpolationMode(interpolation)).permute(1, 2, 0)
        (found,) = rows_of(PHOTO.resize(side, interpolation=interpolation), table_of([file]))
        assert distance(found, expected.numpy()) < 1


@pytest.mark.parametrize("orientation", [1, 2, 3, 5, 6, 8])
@pytest.mark.parametrize(
    "steps",
    [
        lambda x: x.random_flip().random_resized_crop(64).views(3),
        lambda x: x.random_flip(0).resize(100).random_flip().random_crop((50, 60)).views(2),
    ],
    ids=["resized crops", "crops of a resize"],
)
def test_crops_and_flips_keep_their_places(steps, orientation):
    file = large(orientation=orientation)
    found = rows_of(steps(PHOTO), table_of([file] * 2))
    expected = rows_of(steps(IMAGE), {"image": [by_pillow(file)] * 2})
    for ours, theirs in zip(np.concatenate(found), np.concatenate(expected), strict=True):
        assert 0 < distance(ours, theirs) < 1


def test_boxes_go_by_the_full_size():
    def boxes(image, pixels):
        source = sw.col("boxes").boxes_in(image.random_flip().random_resized_crop(32))
        return rows_of(source, [{"image": pixels, "boxes": [[300, 200, 900, 700]]}] * 4)

    np.testing.assert_equal(boxes(PHOTO, large()), boxes(IMAGE, by_pillow(large())))


def test_whatever_else_reads_the_image_gets_all_of_it():
    def batch(image, pixels):
        sources = [image.resize(32), image.random_crop((9, 9))]
        fields = {str(at): sw.Field(source=source) for at, source in enumerate(sources)}
        return sw.Collator(fields)({"image": [pixels]}, seed=0)

    np.testing.assert_equal(batch(PHOTO, large()), batch(IMAGE, by_pillow(large())))


def test_a_cut_file_is_refused_all_the_same():
    with pytest.raises(sw.FormatError, match="truncated"):
        rows_of(PHOTO.resize(32), table_of([large()[:-5000] + b"\xff\xd9"]))
