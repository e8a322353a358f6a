"""A resize makes only the pixels that a crop after it reads."""

import numpy as np
import pytest
import torch
from image_tools import photograph
from torchvision.transforms.v2 import functional as F

import stridewise as sw


def made(image, source):
    return np.asarray(sw.Collator({"x": sw.Field(source=source)})({"image": [image]}, seed=1)["x"])


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 40, 3), "u1"), ((90, 25, 1), "u1"), ((12, 70), "f4"), ((31, 2, 2), "i2")],
)
def test_the_pixels_are_those_of_the_whole_resized_image(shape, dtype, interpolation):
    image = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    crops = [
        lambda x: x.center_crop((9, 7)),
        lambda x: x.random_flip(p=1).random_flip(axis=0, p=1).random_crop((5, 20)),
        lambda x: x.random_resized_crop((6, 6), scale=(0.05, 0.1)),
        lambda x: x.random_crop((3, 4)).views(3),
    ]
    for stored in (sw.col("image"), sw.col("image").random_flip(p=1, key=1)):
        resized = stored.resize(12, interpolation=interpolation)
        for crop in crops:
            # A field of the resized image itself has all of it made.
            fields = {"x": sw.Field(source=crop(resized)), "all": sw.Field(source=resized)}
            expected = sw.Collator(fields)({"image": [image]}, seed=1)["x"]
            np.testing.assert_array_equal(made(image, crop(resized)), expected)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_thin_image_that_is_made_square_is_torchvisions(dtype, interpolation):
    image = np.asarray(photograph(size=(400, 3))).astype(dtype)
    mode = F.InterpolationMode(interpolation.replace("nearest", "nearest-exact"))
    expected = F.resize(torch.from_numpy(image).permute(2, 0, 1), [30, 40], mode).permute(1, 2, 0)
    (found,) = made(image, sw.col("image").resize((30, 40), interpolation=interpolation))
    np.testing.assert_allclose(found, expected, atol=1)


@pytest.mark.parametrize("shape", [(1, 200_000, 3), (200_000, 1, 3)])
def test_a_thin_image_takes_little_memory(shape, run_python):
    """Resized whole by its shorter side, it would take 37 GiB."""
    run_python(f"""
        def peak():
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) << 10

        row = {{"image": [np.full({shape}, 7, "u1")], "size": [[224, 224]]}}
        image, before = sw.col("image"), peak()
        for source in [
            image.resize(256).random_flip().center_crop((224, 224)),
            image.resize("size", cover=True, interpolation="nearest").random_crop("size"),
            image.resize((224, 224)),
            image.resize((224, 224), interpolation="nearest"),
            image.random_resized_crop(224),
            image.resize((1, 8000)).resize(256).random_crop((224, 224)).views(4),
        ]:
            batch = np.asarray(sw.Collator({{"x": sw.Field(source=source)}})(row, seed=0)["x"])
            assert batch.shape[-3:] == (224, 224, 3) and (batch == 7).all(), source
            assert peak() - before < 40 << 20, (source, peak() - before)
    """)


def test_a_size_that_cannot_be_held_is_refused_at_once():
    with pytest.raises(MemoryError, match="cannot allocate"):
        made(np.zeros((3, 4, 3), "u1"), sw.col("image").resize(10**8))
