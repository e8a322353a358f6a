"""Resizes and random crops are torchvision's, and an image keeps its mask and its boxes."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from image_tools import by_pillow, distance, encoded, photograph, rows_of, table_of
from PIL import ExifTags, Image
from scipy.stats import ks_2samp
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

import stridewise as sw

X = sw.col("x")
INTERPOLATIONS = {
    "bilinear": InterpolationMode.BILINEAR,
    "bicubic": InterpolationMode.BICUBIC,
    "nearest": InterpolationMode.NEAREST_EXACT,
}


def resized(image, size, **options):
    return rows_of(X.resize(size, **options), sw.Table({"x": [image]}))[0]


def by_torchvision(image, size, interpolation="bilinear", max_size=None):
    planes = torch.from_numpy(np.atleast_3d(image).copy()).permute(2, 0, 1)
    planes = v2.functional.resize(planes, size, INTERPOLATIONS[interpolation], max_size)
    return planes.permute(1, 2, 0).numpy().reshape(*planes.shape[1:], *image.shape[2:])


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(
    "size", [224, (199, 301), (200, 77), (13, 300), (7, 5), (1, 1), (420, 350)]
)
def test_photographs_are_resized_as_torchvision_does(size, interpolation):
    photo = np.asarray(photograph("astronaut", (300, 200)))
    found = resized(photo, size, interpolation=interpolation)
    limit = 0 if interpolation == "nearest" else 0.35
    assert distance(found, by_torchvision(photo, size, interpolation)) <= limit


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("shape", "size"), [((1, 1), (9, 40)), ((3, 2), (50, 60)), ((3000, 40), (3, 33))]
)
def test_extreme_factors(shape, size, interpolation):
    image = np.random.default_rng(0).integers(60, 200, shape, np.uint8)
    found = resized(image, size, interpolation=interpolation)
    assert np.abs(found - by_torchvision(image.astype(float), size, interpolation)).max() < 1.2
    for level in (0, 255):
        assert (
            resized(np.full_like(image, level), size, interpolation=interpolation) == level
        ).all()


@pytest.mark.parametrize("channels", [(), (1,), (2,), (4,), (13,)])
@pytest.mark.parametrize(
    "dtype", ["uint8", "uint16", "int16", "int64", "float16", "float32", "float64"]
)
def test_any_number_of_channels_and_any_real_dtype(dtype, channels):
    greatest = {"uint8": 255, "uint16": 65535, "int64": 2**40}.get(dtype, 2000)
    grey = np.asarray(photograph().convert("L")) / 255
    image = (np.multiply.outer(grey, np.random.default_rng(0).random(channels)) * greatest).astype(
        dtype
    )
    tolerance = {"uint8": 1.2, "float32": 0.01, "float64": 1e-9}.get(dtype, 0.52)
    for size, interpolation in [((30, 120), "bilinear"), ((90, 41), "bicubic")]:
        found = resized(image, size, interpolation=interpolation)
        expected = by_torchvision(image.astype(float), size, interpolation)
        assert (found.dtype, found.shape) == (dtype, expected.shape)
        assert np.abs(found - expected).max() < tolerance


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_cubic_that_overshoots_is_clamped(dtype):
    edge = np.repeat(np.array([[0] * 20 + [np.iinfo(dtype).max] * 20], dtype), 40, axis=0)
    expected = by_torchvision(edge.astype(float), (40, 99), "bicubic").clip(0, edge.max())
    assert np.abs(resized(edge, (40, 99), interpolation="bicubic") - expected).max() < 0.6


def test_nearest_picks_the_pixels_that_torchvision_picks():
    rng = np.random.default_rng(0)
    images = [
        np.arange(height * width).reshape(height, width)
        for height, width in rng.integers(1, 99, (60, 2))
    ]
    for size in [(100, 224), (36, 130), (150, 20)]:
        rows = rows_of(X.resize(size, interpolation="nearest"), sw.Table({"x": images}))
        for found, image in zip(rows, images, strict=True):
            assert distance(found, by_torchvision(image, size, "nearest")) == 0


@pytest.mark.parametrize("dtype", ["bool", "complex64"])
def test_only_nearest_resizes_what_cannot_be_averaged(dtype):
    image = np.eye(3, dtype=dtype)
    assert (resized(image, 6, interpolation="nearest") == image.repeat(2, 0).repeat(2, 1)).all()
    with pytest.raises(TypeError, match='use interpolation="nearest"'):
        resized(image, 6)


@pytest.mark.parametrize("max_size", [None, 21, 33])
def test_the_shorter_side_is_rounded_as_torchvision_rounds_it(max_size):
    images = [
        np.zeros(shape, np.uint8) for shape in np.random.default_rng(0).integers(9, 70, (80, 2))
    ]
    expected = [by_torchvision(image, 20, max_size=max_size).shape for image in images]
    table, source = sw.Table({"x": images}), X.resize(20, max_size=max_size)
    assert [row.shape for row in rows_of(source, table)] == expected

    fields = {"x": sw.Field(source=source, lengths="heights")}
    (batch,) = sw.Loader(table, fields, batch_size=80, bucket_by="x")
    assert batch["heights"].tolist() == sorted(height for height, _ in expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_turned_and_cropped_views_are_resized_as_they_look(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = encoded(photograph(), "PNG", exif=exif)
    source = sw.col("image").decode_image().center_crop((51, 45)).resize((20, 60))
    top, left = (np.array(by_pillow(file).shape[:2]) - (51, 45)) // 2
    expected = by_torchvision(by_pillow(file)[top : top + 51, left : left + 45], (20, 60))
    assert distance(rows_of(source, table_of([file]))[0], expected) < 0.35


@pytest.mark.parametrize(
    ("shape", "message"),
    [((4,), "not of rank 1"), ((0, 5), "no pixels")],
)
def test_rows_that_are_no_images_are_refused(shape, message):
    for source in [X.resize(3), X.random_resized_crop((3, 3))]:
        with pytest.raises(ValueError, match=message):
            rows_of(source, sw.Table({"x": [np.zeros(shape, np.uint8)]}))


def test_a_size_past_all_memory_is_an_error():
    with pytest.raises((MemoryError, OverflowError)):
        resized(np.zeros((2, 2), np.uint8), (2, 2**45))


def drawn_regions(shape, count, **options):
    """The top, left, height and width of each crop, read from pixels that hold their own places."""
    places = np.stack(np.indices(shape, np.uint8), axis=-1)
    field = sw.Field(source=X.random_resized_crop(shape, interpolation="nearest", **options))
    batch = sw.Collator({"x": field})([{"x": places}] * count, seed=0)
    first, last = batch["x"][:, 0, 0].astype(int), batch["x"][:, -1, -1].astype(int)
    return np.hstack([first, last - first + 1])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((45, 60), {}),
        ((70, 20), {}),
        ((40, 40), {"scale": (0.4, 0.9), "ratio": (0.3, 2.0)}),
        ((10, 90), {"scale": (0.1, 0.5)}),
    ],
)
def test_crops_follow_torchvisions_distribution(shape, options):
    torch.manual_seed(0)
    transform, image = v2.RandomResizedCrop((8, 8), **options), torch.empty(1, *shape)
    draws = [transform.make_params([image]) for _ in range(3000)]
    theirs = np.array(
        [[draw[name] for name in ("top", "left", "height", "width")] for draw in draws]
    )
    ours = drawn_regions(shape, 3000, **options)

    def figures(regions):
        top, left, height, width = regions.T
        spare = np.array(shape) - regions[:, 2:] + 1
        return [top, left, height * width, width / height, top / spare[:, 0] - left / spare[:, 1]]

    for found, expected in zip(figures(ours), figures(theirs), strict=True):
        assert ks_2samp(found, expected).pvalue > 0.001


@pytest.mark.parametrize("shape", [(7, 99), (99, 8), (1, 1), (30, 33)])
def test_a_crop_that_never_fits_is_torchvisions_central_one(shape):
    options = {"scale": (2.0, 3.0)} if shape != (1, 1) else {}
    draw = v2.RandomResizedCrop((8, 8), **options).make_params([torch.empty(1, *shape)])
    expected = [draw[name] for name in ("top", "left", "height", "width")]
    assert drawn_regions(shape, 5, **options).tolist() == [expected] * 5


def test_a_resized_crop_sees_nothing_outside_its_region():
    photo = np.asarray(photograph())
    places = np.stack(np.indices(photo.shape[:2]), axis=-1)
    fields = {
        "x": sw.Field(source=X.random_resized_crop((24, 40))),
        "places": sw.Field(
            source=sw.col("places").random_resized_crop((128, 128), interpolation="nearest")
        ),
    }
    batch = sw.Collator(fields)({"x": [photo] * 12, "places": [places] * 12}, seed=1)
    for found, kept in zip(batch["x"], batch["places"], strict=True):
        (top, left), (bottom, right) = kept[0, 0], kept[-1, -1] + 1
        assert distance(found, by_torchvision(photo[top:bottom, left:right], (24, 40))) < 0.35


def scenes(count):
    """Images of differing sizes, each with a white box, and that box as a mask and as numbers."""
    rng, rows = np.random.default_rng(0), []
    for height, width in rng.integers(50, 90, (count, 2)):
        left, top, right, bottom = box = np.cumsum(rng.integers(5, 25, (2, 2)), axis=0).ravel()
        mask = np.zeros((height, width), np.uint8)
        mask[top:bottom, left:right] = 1
        image = Image.fromarray(mask * 255)
        files = {
            "image": encoded(image.convert("RGB"), "PNG"),
            "mask": encoded(Image.fromarray(mask), "PNG"),
        }
        rows.append({**files, "boxes": [box.tolist()]})
    return sw.Table(pa.Table.from_pylist(rows))


def aligned_fields(steps):
    image = steps(sw.col("image").decode_image(), "bilinear")
    return {
        "image": sw.Field(source=image),
        "mask": sw.Field(source=steps(sw.col("mask").decode_image("unchanged"), "nearest")),
        "boxes": sw.Field(source=sw.col("boxes").boxes_in(image)),
    }


def augmented(x, how):
    return x.random_resized_crop((48, 64), interpolation=how).random_flip().random_flip(axis=0)


def cropped(x, how):
    return (
        x.random_flip()
        .resize(60, interpolation=how)
        .random_crop((50, 50))
        .slice(5)
        .center_crop((40, 30))
    )


@pytest.mark.parametrize("steps", [augmented, cropped])
def test_an_image_its_mask_and_its_boxes_stay_aligned(steps):
    batch = sw.Collator(aligned_fields(steps))(scenes(60), seed=0)
    rows, columns = np.indices(batch["mask"].shape[1:3]) + 0.5
    for image, mask, [box] in zip(
        batch["image"], batch["mask"][..., 0], batch["boxes"], strict=True
    ):
        left, top, right, bottom = box
        # How far each pixel's centre is inside the box. One on its edge may go either way.
        depth = np.min([columns - left, right - columns, rows - top, bottom - rows], axis=0)
        assert (mask == (depth > 0))[np.abs(depth) > 1e-3].all()
        assert (image[mask == 1] >= 60).all() and (image[mask == 0] <= 140).all()
    assert 0.05 < batch["mask"].mean() < 0.5


@pytest.mark.parametrize("format", ["xyxy", "xywh"])
def test_boxes_move_as_torchvisions_do(format):
    image = np.zeros((60, 90, 3), np.uint8)
    corners = np.array([[0, 0, 90, 60], [30.5, 20, 50, 41], [2, 25, 9, 30], [70, -5, 99, 30]])
    boxes = corners - (format == "xywh") * np.pad(corners[:, :2], [(0, 0), (2, 0)])
    steps = v2.Compose([v2.Resize(80), v2.CenterCrop((50, 70)), v2.RandomHorizontalFlip(1)])
    theirs = tv_tensors.BoundingBoxes(boxes, format=format.upper(), canvas_size=(60, 90))
    expected = steps(theirs).numpy()

    moved = sw.col("boxes").boxes_in(
        X.resize(80).center_crop((50, 70)).random_flip(p=1), format=format
    )
    (found,) = rows_of(moved, sw.Table({"x": [image], "boxes": [boxes]}))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert found[2, 2] == (0 if format == "xywh" else found[2, 0])


def test_boxes_may_be_none_or_one_but_must_have_four_numbers():
    image, moved = np.zeros((10, 10), np.uint8), sw.col("boxes").boxes_in(X.resize(20))

    def boxes_of(*rows):
        return rows_of(moved, [{"x": image, "boxes": boxes} for boxes in rows])

    assert [boxes.shape for boxes in boxes_of([], [[1, 2, 3, 4]])] == [(0, 4), (1, 4)]
    assert boxes_of([1, 2, 3, 4])[0].tolist() == [[2, 4, 6, 8]]
    with pytest.raises(ValueError, match=r"boxes have shape \[n, 4\], not \[1, 5\]"):
        boxes_of([[1, 2, 3, 4, 5]])


def test_batches_depend_on_the_epoch_and_the_key_but_not_on_the_threads():
    table, photo = scenes(12), sw.col("image").decode_image()
    fields = aligned_fields(augmented) | {
        "first": sw.Field(source=photo.random_resized_crop((16, 16))),
        "second": sw.Field(source=photo.random_resized_crop((16, 16), key=1)),
    }

    def run(threads, prefetch, epoch=0):
        sw.set_num_threads(threads)
        loader = sw.Loader(table, fields, batch_size=4, prefetch=prefetch)
        loader.set_epoch(epoch)
        return list(loader)

    before = sw.get_num_threads()
    try:
        expected = run(1, 0)
        for threads, prefetch in [(1, 4), (2, 0), (5, 4)]:
            np.testing.assert_equal(run(threads, prefetch), expected)
        assert not np.array_equal(run(2, 4, epoch=1)[0]["first"], expected[0]["first"])
    finally:
        sw.set_num_threads(before)
    assert not np.array_equal(expected[0]["first"], expected[0]["second"])
