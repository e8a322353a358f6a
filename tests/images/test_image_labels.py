"""Masks, boxes and transforms that would come out wrong beside their images."""

import functools
import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

import stridewise as sw
from stridewise import Field, col

PHOTO = col("file").decode_image()
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def one_row(rows, **columns):
    return sw.Collator({"x": Field(source=rows)})({k: [v] for k, v in columns.items()})["x"][0]


def two_classes(has_palette=True):
    mask = Image.fromarray(np.pad(np.full((20, 20), 15, np.uint8), 10))
    if has_palette:
        mask.putpalette([part for index in range(256) for part in (index, 0, 255 - index)])
    return mask


@pytest.mark.parametrize(
    "steps",
    [
        lambda mask: mask.resize((27, 27)),
        lambda mask: mask.random_flip().center_crop((30, 30)).resize(27, interpolation="bicubic"),
        lambda mask: mask.cast("int64").random_resized_crop(27, scale=(0.8, 1)),
    ],
)
def test_resizing_the_indices_of_a_palette_invents_no_class(steps, tmp_path):
    two_classes().save(tmp_path / "mask.png")
    for file in [encoded(two_classes()), encoded(two_classes(), "BMP"), str(tmp_path / "mask.png")]:
        resized = one_row(steps(col("file").decode_image("unchanged")), file=file)
        assert np.unique(resized).tolist() == [0, 15]


@pytest.mark.parametrize(("mode", "has_palette"), [("unchanged", False), ("L", True)])
def test_shades_of_grey_are_still_blended(mode, has_palette):
    resized = col("file").decode_image(mode).resize((27, 27))
    assert len(np.unique(one_row(resized, file=encoded(two_classes(has_palette))))) > 2


@pytest.mark.parametrize(
    ("box", "format"),
    [([150, 60, 20, 30], "xyxy"), ([10, 60, 20, 30], "xyxy"), ([50, 50, -5, 5], "xywh")],
)
def test_an_inverted_box_raises(box, format):
    file = encoded(Image.new("RGB", (200, 100)))
    with pytest.raises(ValueError, match=f'inverted in format="{format}"'):
        one_row(col("boxes").boxes_in(PHOTO, format=format), file=file, boxes=[[1, 1, 1, 1], box])


def test_a_box_that_fits_only_the_stored_pixels_raises():
    def moved(box, orientation, **options):
        exif = Image.Exif()
        exif[0x0112] = orientation
        file = encoded(Image.new("RGB", (200, 100)), "JPEG", exif=exif)
        boxes = col("boxes").boxes_in(col("file").decode_image(**options).random_flip(p=0))
        return one_row(boxes, file=file, boxes=[box])[0].tolist()

    with pytest.raises(ValueError, match="exif=False"):
        moved([150, 10, 190, 50], orientation=6)
    assert moved([150, 10, 190, 50], orientation=6, exif=False) == [150, 10, 190, 50]
    assert moved([10, 150, 50, 190], orientation=6) == [10, 150, 50, 190]
    assert moved([10, 50, 50, 190], orientation=1) == [10, 50, 50, 100]


@pytest.mark.parametrize(
    "steps",
    [
        lambda image: image.resize((4, 4)),
        lambda image: image.resize(6).center_crop((4, 4)),
        lambda image: image.random_resized_crop(4).random_flip().apply(np.flipud),
    ],
)
def test_a_batch_of_only_broken_images_has_the_shape_of_the_others(steps):
    image = steps(col("file").decode_image(errors="null"))
    field = Field(source=image, nulls="pad", mean=[1, 2, 3], permute=(2, 0, 1), lengths="heights")
    table = {"file": [encoded(Image.fromarray(PIXELS)), b"junk"]}
    with pytest.warns(UserWarning, match="null row"):
        good, broken = sw.Loader(table, {"x": field}, batch_size=1)
    assert good["x"].shape == broken["x"].shape == (1, 3, 4, 4)
    assert broken["heights"].tolist() == [0]


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomSolarize(128, p=1),
        v2.Compose([v2.RandomInvert(p=1), v2.ToImage()]),
        torch.nn.Sequential(transforms.RandomInvert(p=1)),
        functools.partial(v2.functional.solarize, threshold=128),
    ],
)
def test_a_torchvision_transform_is_not_given_arrays(transform):
    with pytest.raises(TypeError, match='as_="pil" or as_="torch"'):
        sw.Loader({"file": [b""]}, {"x": Field(source=PHOTO.apply(transform))}, batch_size=1)


def test_a_transform_that_begins_by_converting_an_array_is_given_one():
    inverted = PHOTO.apply(v2.Compose([v2.ToPILImage(), v2.RandomInvert(p=1)]))
    assert np.array_equal(one_row(inverted, file=encoded(Image.fromarray(PIXELS))), ~PIXELS)


@pytest.mark.parametrize("as_", ["pil", "torch"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_transform_acts_on_pil_images_and_on_torchs_tensors(as_, channels):
    pixels = PIXELS[..., :channels]
    transform = v2.Compose([v2.RandomHorizontalFlip(p=1), v2.RandomInvert(p=1)])
    rows = col("file").decode_image("unchanged").apply(transform, as_=as_)
    made = one_row(
        pickle.loads(pickle.dumps(rows)), file=encoded(Image.fromarray(pixels.squeeze()))
    )
    assert np.array_equal(made, ~pixels[:, ::-1])


def test_rows_that_are_no_pictures_keep_their_axes_for_torch():
    total = col("x").apply(lambda x, y: torch.add(x, y).sum(0), as_="torch", with_columns="x")
    assert np.array_equal(one_row(total, x=PIXELS.astype(int)), 2 * PIXELS.sum(0))
    with pytest.raises(ValueError, match="as_ is"):
        col("x").apply(abs, as_="jax")
