"""With its numbers fixed, each augmentation is torchvision's, on real photographs."""

from functools import cache

import numpy as np
import pytest
import torch
from image_tools import photograph, rows_of
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import stridewise as sw

X = sw.col("x")


def pictures():
    """Of odd sizes, so that vector loops have tails, and some too small for any."""
    cat, coffee = np.asarray(photograph()), np.asarray(photograph("coffee", (150, 100)))
    portrait = np.asarray(photograph("astronaut", (128, 128)))
    return [cat, coffee, portrait, cat[..., 1:2], coffee[::-1, ::2], portrait[60:73, 50:63]]


def by_torchvision(function, picture):
    return function(torch.from_numpy(picture.copy()).permute(2, 0, 1)).permute(1, 2, 0).numpy()


def gap(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return np.abs(found.astype(int) - expected).max()


def assert_close(expression, function, levels=1):
    for picture in pictures():
        (found,) = rows_of(expression, {"x": [picture]})
        assert gap(found, by_torchvision(function, picture)) <= levels


@pytest.mark.parametrize("factor", [0.0, 0.37, 1.21, 1.99])
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_blends(name, factor):
    adjust = getattr(F, f"adjust_{name}")
    assert_close(X.color_jitter(**{name: (factor, factor)}), lambda x: adjust(x, factor))


@pytest.mark.parametrize("turn", [-0.5, -0.31, -0.02, 0.1, 1 / 3, 0.5])
def test_hue(turn):
    jitter = X.color_jitter(hue=(turn, turn))
    assert_close(jitter, lambda x: F.adjust_hue(x, turn))
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(18, -1, 3)
    expected = by_torchvision(lambda x: F.adjust_hue(x, turn), cube)
    assert gap(rows_of(jitter, {"x": [cube]})[0], expected) <= 1


def test_grayscale_keeps_the_channels():
    assert_close(X.grayscale(), v2.RandomGrayscale(p=1))


@pytest.mark.parametrize("threshold", [0, 1, 100.5, 128, 255])
def test_solarize(threshold):
    assert_close(X.solarize(threshold), lambda x: F.solarize(x, threshold), levels=0)


@pytest.mark.parametrize(
    ("size", "sigma"),
    [(1, 1.0), (3, 0.1), (5, 3.0), (9, 0.8), (23, 2.0), ((3, 11), 1.7), (23, 9.0)],
)
def test_gaussian_blur(size, sigma):
    assert_close(X.gaussian_blur(size, sigma), lambda x: F.gaussian_blur(x, size, sigma))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 3)])
def test_a_blur_wider_than_its_picture_reflects_again(shape):
    picture = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    bell = np.exp(-0.5 * (np.arange(-4, 5) / 2) ** 2)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(picture, 4, "reflect"), (9, 9))
    expected = (windows @ bell @ bell / bell.sum() ** 2).round().astype(np.uint8)
    assert gap(rows_of(X.gaussian_blur(9, 2), {"x": [picture]})[0], expected) <= 1


@pytest.mark.parametrize(
    ("padding", "value"), [(4, 0), ((1, 3), 255), ((0, 1, 2, 3), (9, 99, 199)), ([2], 114.2)]
)
def test_pad(padding, value):
    picture = pictures()[0]
    expected = by_torchvision(lambda x: F.pad(x, padding, fill=value), picture)
    assert gap(rows_of(X.pad(padding, value), {"x": [picture]})[0], expected) == 0


def outcomes(policy, picture, magnitudes):
    """All that one operation of a policy of torchvision's may make of a picture, by name.

    Each has three versions. Where a warp's pixel falls just between two old ones, torchvision's choice
    depends on the processor, so the other two are warped a trifle less and a trifle more.
    """

    @cache
    def outcome(name, amount):
        def operation(x):
            return policy._apply_image_or_video_transform(
                x, name, amount, policy.interpolation, policy._fill
            )

        return by_torchvision(operation, picture)

    made = {}
    for name, (scale, is_signed) in policy._AUGMENTATION_SPACE.items():
        amounts = scale(31, *picture.shape[:2])
        for magnitude in [None] if amounts is None else magnitudes:
            for sign in [1, -1] if is_signed else [1]:
                amount = 0.0 if amounts is None else sign * float(amounts[magnitude])
                trifle = 3e-4 * amount if name in ["ShearX", "ShearY", "Rotate"] else 0
                made[name, magnitude, sign] = [
                    outcome(name, amount + by * trifle) for by in [0, -1, 1]
                ]
    return made


def matches(found, made):
    """For each found picture, which of `made` are within a level of it in every pixel."""
    candidates = np.stack(list(made.values())).reshape(len(made), 3, -1).astype(np.int16)
    sample = candidates[..., ::41].copy()

    def are_near(candidates, levels):
        return (np.abs(candidates - levels) <= 1).any(axis=1).all(axis=1)

    @cache
    def agree(pixels):
        levels = np.frombuffer(pixels, np.uint8)
        # A sample of the pixels rules out most of them sooner.
        near = are_near(sample, levels[::41])
        near[near] = are_near(candidates[near], levels)
        return near

    return np.array([agree(picture.tobytes()) for picture in found])


@pytest.mark.parametrize("magnitude", [0, 4, 9, 14, 20, 30])
@pytest.mark.parametrize("picture", [0, 3])
def test_each_operation_of_rand_augment(picture, magnitude):
    picture = pictures()[picture]
    made = outcomes(v2.RandAugment(), picture, [magnitude])
    found = rows_of(X.rand_augment(1, magnitude), {"x": [picture] * 200})
    agree = matches(found, made)
    assert agree.any(axis=1).all() and agree.any(axis=0).all()


def assert_frequencies(found, made, chances):
    """Outcomes that look alike are counted together. Each count must be within 4.5 deviations."""
    agree = matches(found, made)
    assert agree.any(axis=1).all()
    alike = matches([versions[0] for versions in made.values()], made)
    expected = len(found) * (alike @ chances)
    assert (np.abs(agree.sum(axis=0) - expected) <= 4.5 * np.sqrt(expected) + 1).all()


def chances_of(made):
    names = [name for name, _, _ in made]
    return np.array([1 / 14 / names.count(name) for name in names])


def test_rand_augment_draws_as_torchvision_does():
    picture = np.asarray(photograph("astronaut", (24, 20))) // 2 + 40
    made = outcomes(v2.RandAugment(), picture, [20])
    found = rows_of(X.rand_augment(1, 20), {"x": [picture] * 6000})
    assert_frequencies(found, made, chances_of(made))


def test_trivial_augment_draws_as_torchvision_does():
    picture = np.asarray(photograph("astronaut", (20, 17))) // 2 + 40
    made = outcomes(v2.TrivialAugmentWide(), picture, range(31))
    found = rows_of(X.trivial_augment(), {"x": [picture] * 12000})
    assert_frequencies(found, made, chances_of(made))
