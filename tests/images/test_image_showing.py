"""`show` draws a batch as the model will see it."""

import numpy as np
import pytest
from image_tools import photograph
from PIL import Image

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")
PHOTO = np.asarray(photograph(size=(300, 280)))
NORMAL = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def shown(batch, **options):
    sw.show(batch, "batch.png", **options)
    return np.asarray(Image.open("batch.png"))


@pytest.mark.parametrize("format", ["numpy", "torch"])
def test_the_normalisation_is_undone(format):
    field = sw.Field(scale=1 / 255, permute=(2, 0, 1), **NORMAL)
    table = sw.Table({"x": PHOTO[None] // 2, "label": np.array([3])})
    (batch,) = sw.Loader(table, {"x": field, "label": sw.Field()}, batch_size=1, format=format)
    np.testing.assert_equal(shown(batch, **NORMAL), PHOTO // 2)
    assert shown(batch).max() == 255


def test_each_view_and_each_mask_is_a_tile_and_the_rest_is_left_out():
    batch = {
        "views": np.broadcast_to(PHOTO, (3, 2, *PHOTO.shape)),
        "masks": np.stack([PHOTO[..., 0] // 64] * 3).astype(np.int64),
        "boxes": [np.zeros((5, 4), np.float32)] * 3,
        "ids": np.zeros((3, 77), np.int32),
        "captions": ["a", "b", "c"],
    }
    sheet = shown(batch)
    assert sheet.shape == (3 * 284 + 4, 3 * 304 + 4, 3)
    np.testing.assert_equal(sheet[288:568, 612:912], PHOTO)
    assert len(np.unique(sheet[572:852, 4:304].reshape(-1, 3), axis=0)) == 4
    np.testing.assert_equal(shown(batch["views"], limit=1), PHOTO)


def test_what_cannot_be_drawn_raises():
    with pytest.raises(ValueError, match="no pictures"):
        shown({"ids": np.zeros((3, 77))})
    with pytest.raises(ValueError, match=r"end in \.png"):
        sw.show(PHOTO[None], "batch.jpg")


def test_small_views_are_not_drawn_larger_than_large_ones():
    assert shown({"large": PHOTO[None], "small": PHOTO[None, :96, :96]}).shape[1] == 2 * 304 + 4
