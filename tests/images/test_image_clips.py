"""Clips, lists of images, and sizes that leave an axis alone or come from a column."""

import math

import numpy as np
import pyarrow as pa
import pytest
from image_tools import by_pillow, encoded, photograph, rows_of

import stridewise as sw

X = sw.col("x")
NAMES = ["astronaut", "chelsea", "coffee"]
CLIP = np.stack([photograph(name, (40, 30)) for name in NAMES])
STEPS = {
    "resize": lambda x: x.resize(20),
    "resized crop": lambda x: x.random_resized_crop((9, 11)).random_flip(),
    "crop": lambda x: x.pad(1).random_flip().random_crop((12, 9)),
    "part of a resize": lambda x: x.resize((50, 50)).random_flip(-3).random_crop((8, 8)),
    "colours": lambda x: x.resize((9, 9)).color_jitter(0.4, 0.4, 0.4, 0.1).gaussian_blur(5),
    "policies": lambda x: x.rand_augment().trivial_augment().random_erase(value="random"),
}


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_every_frame_of_a_clip_gets_the_draws_of_a_picture(steps):
    frames = [rows_of(steps(X), {"x": [frame] * 8}) for frame in CLIP]
    np.testing.assert_equal(rows_of(steps(X), {"x": [CLIP] * 8}), np.stack(frames, axis=1))


@pytest.mark.parametrize("grows", [0, 7], ids=["of one size", "of several"])
@pytest.mark.parametrize("name", ["resized crop", "crop", "part of a resize", "colours", "bare"])
def test_a_list_of_encoded_images_is_a_clip(name, grows):
    steps = STEPS.get(name, lambda x: x.random_flip().random_crop((12, 9)))
    sizes = [(60 + grows * at, 50) for at in range(3)]
    files = [encoded(photograph(*each), "JPEG") for each in zip(NAMES, sizes, strict=True)]
    frames = [rows_of(steps(X), {"x": [by_pillow(file)] * 8}) for file in files]
    for row in [files, [{"bytes": file, "path": None} for file in files]]:
        found = rows_of(steps(X.decode_image()), pa.table({"x": [row] * 8}))
        np.testing.assert_equal(found, np.stack(frames, axis=1))


def test_a_broken_image_in_a_list_is_named():
    file = encoded(photograph(), "PNG")
    with pytest.raises(sw.FormatError, match="item 1"):
        rows_of(X.decode_image(), pa.table({"x": [[file, file[:99]]]}))


def test_a_list_of_palettes_is_resized_by_the_nearest():
    indices = photograph().quantize(4).point(lambda index: index * 50)
    indices.putpalette(bytes(range(256)) * 3)
    table = pa.table({"x": [[encoded(indices, "PNG")] * 2]})
    (found,) = rows_of(X.decode_image("unchanged").resize((20, 20)), table)
    assert set(np.unique(found)) <= set(np.unique(indices))


def test_the_list_itself_cannot_be_cropped_while_its_images_differ():
    files = [encoded(photograph(size=(9 + at, 9)), "PNG") for at in range(3)]
    with pytest.raises(ValueError, match="resize or pad them first"):
        rows_of(X.decode_image().random_crop((2, 4, 4)), pa.table({"x": [files]}))


def test_a_crop_can_leave_the_time_axis_alone():
    found = rows_of(X.random_crop((None, 4, 5)), {"x": [CLIP] * 4})
    frames = [rows_of(X.random_crop((4, 5)), {"x": [frame] * 4}) for frame in CLIP]
    np.testing.assert_equal(found, np.stack(frames, axis=1))


def test_axes_that_are_named_count_from_the_first():
    def made(expression):
        return rows_of(expression, {"x": [CLIP]})[0]

    np.testing.assert_equal(made(X.center_crop((1, 10, None))), CLIP[1:2, 10:20])
    np.testing.assert_equal(made(X.random_flip(1, p=1)), CLIP[:, ::-1])
    np.testing.assert_equal(made(X.pad(0).random_flip(p=1)), CLIP[:, :, ::-1])
    np.testing.assert_equal(made(X.pad(0).random_flip(1, p=1)), CLIP[:, ::-1])
    np.testing.assert_equal(made(X.pad(0).center_crop((1, 10, 10))), CLIP[1:2, 10:20, 15:25])


@pytest.mark.parametrize("first", [False, True], ids=["channels last", "channels first"])
def test_a_stored_clip_must_be_told_its_axes(first):
    clip = np.moveaxis(CLIP, -1, 1) if first else CLIP
    for step, remedy in [(X.random_flip(), "axis=-2"), (X.random_crop((2, 9)), "None, height")]:
        with pytest.raises(ValueError, match=remedy):
            rows_of(step, {"x": [clip]})
    steps = X.random_flip(-1 if first else -2, p=1).center_crop((None,) * (1 + first) + (10, 20))
    (found,) = rows_of(steps, {"x": [clip]})
    expected = CLIP[:, 10:20, 10:30][:, :, ::-1]
    np.testing.assert_equal(np.moveaxis(found, 1, -1) if first else found, expected)


def test_a_flip_turns_no_picture_upside_down_unasked():
    with pytest.raises(ValueError, match="axis=-1"):
        rows_of(X.random_flip(), {"x": [np.moveaxis(CLIP[0], -1, 0)]})
    np.testing.assert_equal(rows_of(X.random_flip(p=1), {"x": [CLIP[0]]})[0], CLIP[0, :, ::-1])


def test_a_clip_without_frames_keeps_its_size():
    assert rows_of(X.resize((4, 5)).grayscale(), {"x": [CLIP[:0]]})[0].shape == (0, 4, 5, 3)


def test_boxes_follow_a_clip():
    def boxes(pixels):
        image = X.random_resized_crop((9, 11)).random_flip().pad(2).random_crop((8, 8))
        return rows_of(sw.col("b").boxes_in(image), [{"x": pixels, "b": [[5, 6, 30, 20]]}] * 8)

    np.testing.assert_equal(boxes(CLIP), boxes(CLIP[0]))


@pytest.mark.parametrize(
    ("size", "cover", "expected"),
    [
        ((None, 7), False, (30, 7)),
        ((None, 9, None), False, (9, 40)),
        ((None, 7), True, (6, 7)),
        ((15, 15), True, (15, 20)),
        ((10, 30), True, (23, 30)),
        ((60, 80), True, (60, 80)),
        (15, True, (15, 20)),
    ],
)
def test_sizes(size, cover, expected):
    (found,) = rows_of(X.resize(size, cover=cover), {"x": [CLIP[0]]})
    np.testing.assert_equal(found, rows_of(X.resize(expected), {"x": [CLIP[0]]})[0])


def test_each_row_takes_its_size_from_a_column():
    sizes = np.random.default_rng(0).integers(1, 50, (12, 2)).tolist()
    file = encoded(photograph(size=(90, 70)), "JPEG")
    table = pa.table({"x": [file] * 12, "size": sizes, "side": [size[0] for size in sizes]})
    photo = X.decode_image()
    for size in ["size", sw.col("size").cast("uint8")]:
        found = rows_of(photo.resize(size, cover=True).center_crop(size), table)
        for picture, (height, width) in zip(found, sizes, strict=True):
            covering = max(height, math.ceil(width * 7 / 9)), max(width, math.ceil(height * 9 / 7))
            expected = X.resize(covering).center_crop((height, width))
            np.testing.assert_equal(picture, rows_of(expected, {"x": [by_pillow(file)]})[0])
    assert [list(x.shape[:2]) for x in rows_of(photo.random_resized_crop("size"), table)] == sizes
    assert [x.shape[0] for x in rows_of(photo.resize("side"), table)] == table["side"].to_pylist()


def test_a_size_may_come_from_the_decoded_image():
    photo = X.decode_image()
    half = photo.apply(lambda pixels: np.array(pixels.shape[:2]) // 2)
    (found,) = rows_of(photo.center_crop(half), {"x": [encoded(photograph(size=(40, 20)), "JPEG")]})
    assert found.shape == (10, 20, 3)


@pytest.mark.parametrize(
    ("size", "error", "message"),
    [
        ([4.0, 4.0], TypeError, "whole numbers, not float"),
        ([4, 0], ValueError, r"\[4, 0\].*at least 1"),
        ([4, 4, 4], ValueError, "height and a width"),
        ("big", TypeError, "size"),
    ],
)
def test_a_wrong_size_in_a_column_raises(size, error, message):
    with pytest.raises(error, match=message):
        rows_of(X.pad(0).center_crop("size"), {"x": [CLIP[0]], "size": [size]})


PICTURE_STEPS = {
    "gaussian_blur": lambda x: x.gaussian_blur(5, (1, 1)),
    "resize": lambda x: x.resize(20),
    "random_resized_crop": lambda x: x.random_resized_crop(20),
    "random_erase": lambda x: x.random_erase(p=1),
    "pad": lambda x: x.pad(2),
    "solarize": lambda x: x.solarize(),
}


@pytest.mark.parametrize("step", [*PICTURE_STEPS.values(), lambda x: x.color_jitter(0.4)])
@pytest.mark.parametrize("pixels", [CLIP[0], CLIP[0, :8, :8, :1], CLIP])
def test_channels_that_come_first_are_refused_with_a_remedy(step, pixels):
    planes = np.moveaxis(pixels, -1, -3)
    for rows in [{"x": [planes]}, sw.Table({"x": planes[None]})]:
        with pytest.raises(ValueError, match=r"np.moveaxis\(x, -3, -1\)"):
            rows_of(step(X), rows)
        found = rows_of(step(X.apply(lambda x: np.moveaxis(x, -3, -1))), rows)
        np.testing.assert_equal(found, rows_of(step(X), {"x": [pixels]}))


@pytest.mark.parametrize("step", PICTURE_STEPS.values(), ids=PICTURE_STEPS)
def test_many_bands_must_come_last(step):
    for shape in [(64, 64, 13), (3, 40, 13), (9, 9, 200), (32, 64, 64), (3, 40, 3)]:
        assert rows_of(step(X), {"x": [np.ones(shape, np.uint8)]})[0].shape[2] == shape[2]
    with pytest.raises(ValueError, match="moveaxis"):
        rows_of(step(X), {"x": [np.ones((13, 64, 64), np.uint8)]})


def test_a_height_and_a_width_do_not_crop_the_channels():
    planes = np.moveaxis(CLIP[0], -1, 0)
    with pytest.raises(ValueError, match=r"\(None, height, width\)"):
        rows_of(X.center_crop((10, 20)), {"x": [planes]})
    (found,) = rows_of(X.center_crop((None, 10, 20)), {"x": [planes]})
    np.testing.assert_equal(found, planes[:, 10:20, 10:30])
    np.testing.assert_equal(rows_of(X.center_crop((3, 10)), {"x": [planes]})[0], planes[:, 10:20])
