"""A resize makes only the pixels that a crop after it reads."""

import numpy as np
import pytest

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
    ]
    for stored in (sw.col("image"), sw.col("image").random_flip(p=1, key=1)):
        resized = stored.resize(12, interpolation=interpolation)
        for crop in crops:
            # A field of the resized image itself has all of it made.
            fields = {"x": sw.Field(source=crop(resized)), "all": sw.Field(source=resized)}
            expected = sw.Collator(fields)({"image": [image]}, seed=1)["x"]
            np.testing.assert_array_equal(made(image, crop(resized)), expected)


@pytest.mark.parametrize("shape", [(1, 4000, 3), (4000, 1, 3)])
def test_a_thin_image_takes_little_memory(shape, run_python):
    """Resized whole, it would take 750 MiB."""
    run_python(f"""
        centre = sw.col("image").resize(256).random_flip().center_crop((224, 224))
        batch = sw.Collator({{"x": sw.Field(source=centre)}})({{"image": [np.full({shape}, 7, "u1")]}})
        assert batch["x"].shape == (1, 224, 224, 3) and (np.asarray(batch["x"]) == 7).all()
        peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
        assert peak < 300 << 10, peak
    """)
