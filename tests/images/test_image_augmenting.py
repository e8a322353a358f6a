"""The augmentations' draws, their chains, `views`, and what they refuse."""

import pickle
from itertools import permutations

import numpy as np
import pytest
import torch
from image_tools import by_pillow, encoded, photograph, rows_of, table_of
from scipy.stats import chisquare, ks_2samp, kstest, norm, uniform
from torchvision.transforms import v2

import stridewise as sw

X = sw.col("x")
PHOTO = np.asarray(photograph("astronaut", (40, 30)))
UNLIKELY = 1e-4


def drawn(expression, picture=PHOTO, count=2000, seed=0):
    batch = {"x": np.broadcast_to(picture, (count, *picture.shape))}
    return sw.Collator({"x": sw.Field(source=expression)})(batch, seed=seed)["x"]


@pytest.fixture
def one_torch_thread():
    """On small pictures, torch's threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def by_torchvision(transform, picture, count):
    torch.manual_seed(0)
    picture = torch.from_numpy(picture.copy()).permute(2, 0, 1)
    return np.stack([transform(picture).permute(1, 2, 0) for _ in range(count)])


@pytest.mark.parametrize(
    "expression",
    [
        X.color_jitter((0.1, 0.5), p=0.3),
        X.grayscale(p=0.3),
        X.solarize(p=0.3),
        X.gaussian_blur(3, 1, p=0.3),
        X.random_erase(p=0.3, value=1),
    ],
    ids=str,
)
def test_p_is_the_chance_that_a_step_applies(expression):
    changed = (drawn(expression) != PHOTO).any(axis=(1, 2, 3))
    assert abs(changed.mean() - 0.3) < 0.04


@pytest.mark.parametrize(("amount", "least", "most"), [(0.4, 0.6, 1.4), (1.5, 0, 2.5)])
def test_a_jitters_factor_is_uniform(amount, least, most):
    levels = np.arange(101, dtype=np.uint8)[None]
    factors = (drawn(X.color_jitter(amount), levels)[:, 0, 1:] + 0.5).sum(axis=1) / 5050
    assert kstest(factors, uniform(least, most - least).cdf).pvalue > UNLIKELY


def test_each_order_of_a_jitter_is_as_likely():
    fixed = {"brightness": 1.6, "contrast": 0.6, "saturation": 1.9, "hue": 0.2}
    fixed = {name: (amount, amount) for name, amount in fixed.items()}
    orders = []
    for order in permutations(fixed):
        expression = X
        for name in order:
            expression = expression.color_jitter(**{name: fixed[name]})
        orders.append(drawn(expression, count=1).tobytes())
    found = [picture.tobytes() for picture in drawn(X.color_jitter(**fixed))]
    assert len(set(orders)) == 24
    assert chisquare([found.count(order) for order in orders], [2000 / 24] * 24).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (X.color_jitter(0.4, 0.4, 0.2, 0.1), v2.ColorJitter(0.4, 0.4, 0.2, 0.1)),
        (X.gaussian_blur(9), v2.GaussianBlur(9)),
        (X.rand_augment(), v2.RandAugment()),
    ],
    ids=["color_jitter", "gaussian_blur", "rand_augment"],
)
@pytest.mark.usefixtures("one_torch_thread")
def test_whole_steps_have_torchvisions_distributions(ours, theirs):
    def summary(pictures):
        changes = np.abs(pictures.astype(int) - PHOTO).mean(axis=(1, 2, 3))
        return [changes.round(), *pictures.mean(axis=(1, 2)).round().T]

    expected = summary(by_torchvision(theirs, PHOTO, 600))
    for found, wanted in zip(summary(drawn(ours)), expected, strict=True):
        assert ks_2samp(found, wanted, method="asymp").pvalue > UNLIKELY


@pytest.mark.parametrize("options", [{}, {"scale": (0.3, 0.9), "ratio": (1.0, 4.0)}])
def test_erased_parts_have_torchvisions_distribution(options):
    def parts(pictures):
        rows, columns = (pictures == 0).any(axis=(2, 3)), (pictures == 0).any(axis=(1, 3))
        assert ((pictures == 0).sum(axis=(1, 2, 3)) == rows.sum(1) * columns.sum(1)).all()
        return [rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)]

    white = np.ones((30, 40, 1), np.uint8)
    expected = parts(by_torchvision(v2.RandomErasing(1, **options), white, 1500))
    found = parts(drawn(X.random_erase(p=1, **options), white))
    for ours, theirs in zip(found, expected, strict=True):
        assert ks_2samp(ours, theirs, method="asymp").pvalue > UNLIKELY


def test_what_an_erased_part_becomes():
    def erased(value, dtype):
        black = np.zeros((60, 60, 3), dtype)
        pixels = drawn(X.random_erase(p=1, value=value), black, count=10).reshape(-1, 3)
        return pixels[pixels.any(axis=1)]

    assert (erased((123.7, 116.3, 104), "uint8") == [124, 116, 104]).all()
    assert (erased(-0.5, "float16") == -0.5).all() and (erased(-100, "int64") == -100).all()
    assert chisquare(np.bincount(erased("random", "uint8").ravel())).pvalue > UNLIKELY
    assert kstest(erased("random", "float32").ravel(), norm.cdf).pvalue > UNLIKELY


def test_a_chain_gives_what_its_steps_give_one_by_one():
    steps = [X.color_jitter(0.4, 0.4, 0.4, 0.1, p=0.8)]
    steps += [steps[-1].grayscale(p=0.3)]
    steps += [steps[-1].rand_augment()]
    steps += [steps[-1].gaussian_blur(5, p=0.5)]
    steps += [steps[-1].random_erase(value="random")]
    steps += [steps[-1].solarize(p=0.5), steps[-1].trivial_augment()]
    stored = np.stack([PHOTO] * 50)

    def batch(wanted):
        fields = {str(at): sw.Field(source=steps[at]) for at in wanted}
        return sw.Collator(fields)({"x": stored}, seed=3)

    one_by_one = batch(range(len(steps)))
    for wanted in [[5], [5, 6], [1, 6]]:
        for name, found in batch(wanted).items():
            np.testing.assert_equal(found, one_by_one[name])
    assert (stored == PHOTO).all()


@pytest.mark.parametrize("level", ["portable", "avx2"])
@pytest.mark.slow
def test_batches_do_not_depend_on_threads_or_instruction_sets(level, run_python, monkeypatch):
    """The second file is large enough to be decoded at a reduced size."""
    crop = X.decode_image().random_resized_crop((45, 91), scale=(0.5, 1), interpolation="bicubic")
    steps = crop.color_jitter(0.4, 0.4, 0.4, 0.3).rand_augment(3).gaussian_blur(9).views(64)
    rows = {"x": [encoded(photograph("coffee", size), "JPEG") for size in [(150, 99), (1250, 850)]]}
    collator = sw.Collator({"x": sw.Field(source=steps)})
    expected = sw.asarray(collator(rows, seed=0)["x"]).digest()
    monkeypatch.setenv("STRIDEWISE_SIMD", level)
    found = run_python(f"""
        import pickle
        sw.set_num_threads(1)
        collator, rows = pickle.loads({pickle.dumps((collator, rows))!r})
        print(sw.asarray(collator(rows, seed=0)["x"]).digest())
    """)
    assert found == str(expected)


def test_views_are_independent_draws():
    ramp = np.arange(64, dtype=np.uint8).reshape(8, 8, 1)
    crop = X.random_crop((1, 1))
    fields = {"a": crop.views(2), "b": crop.views(3), "c": crop.views(2, key=1), "d": crop}
    fields |= {"e": crop.views(2).views(2)}
    collator = sw.Collator({name: sw.Field(source=source) for name, source in fields.items()})
    batch = collator({"x": [ramp] * 2000}, seed=0)
    assert batch["b"].shape == (2000, 3, 1, 1, 1) and batch["e"].shape == (2000, 2, 2, 1, 1, 1)
    places = np.concatenate([views.reshape(2000, -1) for views in batch.values()], axis=1).T
    assert np.abs(np.corrcoef(places) - np.eye(12)).max() < 0.1
    assert all(chisquare(np.bincount(view)).pvalue > UNLIKELY for view in places)


def test_views_make_what_precedes_their_draws_once():
    calls = []

    def note(picture):
        calls.append(picture.shape)
        return picture

    views = drawn(X.apply(note).random_resized_crop(8).color_jitter(0.4).views(5), count=3)
    assert views.shape == (3, 5, 8, 8, 3) and len(calls) == 3


def test_a_mask_and_boxes_follow_each_view():
    def augment(image):
        return image.random_crop((20, 20)).random_flip().pad((1, 2, 3, 4))

    picture = np.zeros((30, 40, 3), np.uint8)
    picture[12:18, 15:25] = 255
    sources = {
        "image": augment(X).gaussian_blur(1).views(4),
        "mask": augment(sw.col("mask")).views(4),
        "boxes": sw.col("boxes").boxes_in(augment(X).solarize(255)).views(4),
    }
    rows = [{"x": picture, "mask": picture[..., 0] > 0, "boxes": [[15, 12, 25, 18]]}] * 20
    batch = sw.Collator({name: sw.Field(source=s) for name, s in sources.items()})(rows, seed=0)
    np.testing.assert_equal(batch["image"][..., 0] > 0, batch["mask"])
    for mask, box in zip(
        batch["mask"].reshape(80, 26, 24), batch["boxes"].reshape(80, 4), strict=True
    ):
        rows, columns = np.nonzero(mask)
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_views_of_a_jpeg_are_those_of_its_whole_pixels():
    files = [encoded(photograph("coffee", (90 + row, 80)), "JPEG") for row in range(20)]

    def views(image):
        return image.random_flip().random_resized_crop(16, scale=(0.02, 0.1)).views(2)

    found = rows_of(views(sw.col("image").decode_image()), table_of(files))
    stored = {"image": [by_pillow(file) for file in files]}
    np.testing.assert_equal(found, rows_of(views(sw.col("image")), stored))


@pytest.mark.parametrize(
    "text",
    [
        "col('x').color_jitter(brightness=0.4, hue=(-0.1, 0.2), p=0.8, key=1)",
        "col('x').grayscale(p=0.2).solarize(threshold=100.0, key=2).trivial_augment(key=1)",
        "col('x').gaussian_blur((3, 5), sigma=(1.0, 1.0), p=0.5).rand_augment(num_ops=3, magnitude=0)",
        "col('x').random_erase(p=1.0, scale=(0.1, 0.2), ratio=(1.0, 2.0), value='random')",
        "col('x').pad(2).pad((1, 2), value=(1, 2.5, 3)).random_erase(value=7)",
        "col('x').random_crop((None, 9)).random_flip().views(3, key=1).views(2)",
        "col('x').resize('size', cover=True).center_crop(col('size').cast('int32'))",
    ],
)
def test_steps_print_and_pickle_as_they_were_written(text):
    expression = eval(text, {"col": sw.col})
    assert repr(expression) == text
    batch = {"x": [PHOTO] * 4, "size": [[9, 12]] * 4}
    copy = pickle.loads(pickle.dumps(expression))
    np.testing.assert_equal(rows_of(copy, batch), rows_of(expression, batch))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: X.color_jitter(-0.1), "brightness is a number from 0"),
        (lambda: X.color_jitter(contrast=(2, 1)), "contrast is"),
        (lambda: X.color_jitter(saturation=float("nan")), "saturation is"),
        (lambda: X.color_jitter(hue=0.6), "hue is a number from 0 to 0.5"),
        (lambda: X.color_jitter((1, 2, 3)), "one number or two"),
        (lambda: X.grayscale(p=20), "probability"),
        (lambda: X.solarize(0.5), "such as 128"),
        (lambda: X.gaussian_blur(4), "must be odd"),
        (lambda: X.gaussian_blur(3, 0), "sigma"),
        (lambda: X.rand_augment(magnitude=31), "from 0 to 30"),
        (lambda: X.random_erase(scale=(0.5, 2)), "up to 1"),
        (lambda: X.random_erase(value="noise"), "random"),
        (lambda: X.pad((1, 2, 3)), "left, top, right, bottom"),
        (lambda: X.pad(-1), "negative"),
        (lambda: X.views(0), "at least 1"),
        (lambda: X.random_flip().views(200).views(200), "may take"),
        (lambda: X.resize(9, cover=True, max_size=10), "exclude"),
        (lambda: sw.col("b").boxes_in(X.rand_augment().random_flip()), "follow rand_augment"),
        (lambda: sw.col("b").boxes_in(X.trivial_augment()), "follow trivial_augment"),
        (lambda: sw.col("b").boxes_in(X.random_flip().views(2)), r"boxes_in\(image\).views"),
    ],
)
def test_wrong_arguments_raise_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        (X.cast("float32").color_jitter(0.1), TypeError, "uint8 pixels, not float32"),
        (X.grayscale(p=0), ValueError, "1 or 3 channels on the last axis, not 4"),
        (X.pad(1, (1, 2, 3)), ValueError, "3 numbers, but the image has 4 channels"),
        (X.pad(1, -100), OverflowError, "cast them first"),
        (X.cast("int32").random_erase(value="random"), TypeError, "uint8 or float"),
    ],
    ids=str,
)
def test_wrong_pixels_raise_when_the_loader_is_made(expression, error, message):
    table = sw.Table({"x": np.zeros((2, 5, 5, 4), np.uint8)})
    with pytest.raises(error, match=message):
        sw.Loader(table, {"x": sw.Field(source=expression)}, batch_size=2)


def test_an_error_in_a_chain_names_its_step():
    rgba = sw.col("image").decode_image("RGBA").color_jitter(0.1).solarize()
    with pytest.raises(ValueError, match=r"color_jitter.*1 or 3 channels"):
        rows_of(rgba, table_of([encoded(photograph(), "PNG")]))
