"""Reductions against NumPy."""

import itertools
import os
import subprocess
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw

NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [np.dtype(dtype) for dtype in [bool, *INTEGERS, *NARROW, np.float32, np.float64]]
INEXACT = ["sum", "mean", "var", "std"]
NAMES = [*INEXACT, "min", "max", "argmin", "argmax", "any", "all", "count_nonzero"]


def reference(name, x, axis=None, keepdims=False, **options):
    """NumPy's answer, computed in float64 and given in the dtype that we promise."""
    is_float = x.dtype.kind not in "biu"
    wide = x.astype(np.float64) if is_float else x
    with warnings.catch_warnings(action="ignore"):
        if name.startswith("arg") and isinstance(axis, tuple):
            axes = sorted(a % x.ndim for a in axis)
            moved = np.moveaxis(wide, axes, range(-len(axes), 0))
            kept = moved.shape[: x.ndim - len(axes)]
            count = int(np.prod(moved.shape[len(kept) :]))
            result = getattr(np, name)(moved.reshape(*kept, count), axis=-1)
            return np.expand_dims(result, axes) if keepdims else np.asarray(result)
        result = np.asarray(getattr(np, name)(wide, axis=axis, keepdims=keepdims, **options))
        if name in ("min", "max"):
            return result.astype(x.dtype)
        if name in INEXACT and is_float and x.dtype != np.float64:
            return result.astype(np.float32)
        return result


def check(name, x, axis=None, **options):
    expected = reference(name, x, axis, **options)
    found = getattr(sw, name)(x, axis, **options).numpy()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.flags.c_contiguous
    if name in INEXACT and expected.dtype.kind == "f":
        largest = np.abs(np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)).max(initial=0)
        rtol = 2e-7 if expected.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=largest * 1e-11)
    elif x.dtype in NARROW:
        np.testing.assert_array_equal(found.astype(np.float64), expected.astype(np.float64))
    else:
        np.testing.assert_array_equal(found, expected)


def random_values(rng, shape, dtype):
    """Ties and zeros, or the whole range; and at times a few NaNs and infinities."""
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0.002, 0.5, 0.998]))
    if rng.random() < 0.3:
        return np.asarray(rng.integers(0, 3, shape)).astype(dtype)
    if dtype.kind in "iu":
        return np.asarray(
            rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        )
    x = np.asarray(rng.normal(3, 10, shape))
    if x.size and rng.random() < 0.3:
        x.flat[rng.integers(0, x.size, 3)] = rng.choice([np.nan, np.inf, -np.inf], 3)
    return x.astype(dtype)


def misaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


@st.composite
def views(draw):
    """A permuted, stepped, reversed, broadcast or misaligned array, and axes of it."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    extents = [1, 2, 3, 4, 5, 8, 17, 33, 100, 257, 600, 2049, 5000, 70_000]
    shape = []
    for _ in range(rng.integers(0, 7)):
        shape.append(rng.choice([n for n in extents if n * np.prod(shape) <= 300_000]))
    rng.shuffle(shape)
    x = random_values(rng, shape, DTYPES[rng.integers(len(DTYPES))])
    if rng.random() < 0.2:
        x = misaligned(x)
    if rng.random() < 0.4:
        cuts = [np.s_[:], np.s_[:], np.s_[::-1], np.s_[::2], np.s_[:40], np.s_[::-3]]
        x = x[(*(cuts[i] for i in rng.integers(len(cuts), size=x.ndim)), ...)]
    if rng.random() < 0.15:
        x = np.broadcast_to(x, (3, *x.shape))
    if rng.random() < 0.4:
        x = x.transpose(rng.permutation(x.ndim))
    axes = [int(a - x.ndim * rng.integers(2)) for a in rng.permutation(x.ndim) if rng.integers(2)]
    return x, None if rng.random() < 0.15 else axes[0] if len(axes) == 1 else tuple(axes)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=250, derandomize=True, deadline=None)
@given(view=views(), keepdims=st.booleans())
def test_any_view_reduces_as_in_numpy(name, view, keepdims):
    check(name, *view, keepdims=keepdims)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_reduces_along_long_and_short_axes(dtype):
    rng = np.random.default_rng(1)
    for shape in [(300, 270), (40_000, 3)]:
        x = random_values(rng, shape, dtype)
        for name in NAMES:
            for axis in (0, 1, None):
                check(name, x, axis)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "i4", "f4", "i8", "f8"])
def test_rows_of_any_length_and_number_reduce_as_in_numpy(dtype):
    rng = np.random.default_rng(5)
    near_powers = [2**power + gap for power in (7, 9, 11, 13, 14, 15, 16) for gap in (-1, 0, 3)]
    for length in [*range(1, 100), *near_powers]:
        x = random_values(rng, (rng.integers(1, 11), length + 2), np.dtype(dtype))[:, 1:-1]
        for name in ("sum", "var", "min", "argmax", "count_nonzero"):
            check(name, x, 1)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("length", [7, 131, 2100])
def test_an_extreme_is_found_at_every_position_of_a_row(dtype, length):
    positions = np.arange(length)
    alone, onwards = positions[:, None] == positions, positions[:, None] <= positions
    for marks in (alone, onwards):
        high, low = marks.astype(dtype), (~marks).astype(dtype)
        np.testing.assert_array_equal(sw.argmax(high, 1), positions)
        np.testing.assert_array_equal(sw.argmin(low, 1), positions)
        assert [sw.argmax(row).numpy() for row in high] == list(positions)
        assert sw.max(high, 1).numpy().all() and not sw.min(low, 1).numpy().any()
        if high.dtype.kind == "f":
            for background in (np.inf, -np.inf):
                x = np.where(marks, -np.nan, background).astype(dtype)
                for name in ("min", "max", "argmin", "argmax"):
                    check(name, x, 1)


@pytest.mark.parametrize("name", ["argmin", "argmax"])
def test_zeros_of_either_sign_tie(name):
    x = np.random.default_rng(6).choice(np.float32([0.0, -0.0]), (20, 3000))
    assert not getattr(sw, name)(x, 1).numpy().any()
    assert getattr(sw, name)(x).numpy() == 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (0, 0), (2, 0, 4)], ids=str)
def test_empty_input_follows_numpy(name, shape):
    for dtype in (np.float32, np.uint8, bool):
        x = np.zeros(shape, dtype)
        for axis in (None, 0, -1):
            try:
                reference(name, x, axis)
            except ValueError:
                with pytest.raises(ValueError, match=f"{name}.*empty"):
                    getattr(sw, name)(x, axis)
            else:
                check(name, x, axis)


@pytest.mark.parametrize("ddof", [1, 1.5, 4, 5, -1])
def test_ddof_follows_numpy(ddof):
    x = np.array([[1, 2], [4, 2], [9, 2], [3, 2]], np.float32)
    check("var", x, 0, ddof=ddof)
    check("std", x.astype(np.uint8), 0, ddof=ddof)


@pytest.mark.parametrize("name", ["argmin", "argmax"])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_the_first_of_equal_extremes_wins_in_any_layout(name, special):
    x = np.zeros((700, 900), np.float32)
    x[[3, 3, 300, 699, 698], [800, 70, 5, 899, 5]] = special
    for view in (x, x.T, x[::-1], x[:, ::-1], x.reshape(-1, 3)):
        for axis in (None, 0, 1):
            check(name, view, axis)


def test_any_and_all_find_a_single_value_anywhere():
    for position in (0, 40_000, 1_500_000, 2_999_999):
        x = np.zeros(3_000_000, bool)
        x[position] = True
        for view, axis in [(x, None), (x.reshape(-1, 3), 0), (x.reshape(3, -1), 1)]:
            check("any", view, axis)
            check("all", ~view, axis)


@pytest.mark.parametrize("name", NAMES)
def test_every_nonzero_byte_of_a_bool_is_one_true(name):
    raw = np.random.default_rng(2).choice(np.uint8([0, 1, 2, 128, 255]), (300, 20))
    for x, axis in itertools.product([raw, raw.reshape(20, 300), raw[:, ::2]], [None, 0, 1]):
        found = getattr(sw, name)(x.view(bool), axis).numpy()
        expected = reference(name, x != 0, axis)
        np.testing.assert_allclose(found.view(np.uint8) if found.dtype == bool else found, expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_limits_of_an_integer_type_overflow_no_accumulator(dtype):
    for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max):
        x = np.full((200_000, 2), limit, dtype)
        for view, axis in [(x, None), (x, 0), (x.reshape(8, -1), 1)]:
            check("sum", view, axis)
            check("mean", view, axis)
            assert not sw.var(view, axis).numpy().any()


@pytest.mark.parametrize("order", "CF")
def test_twenty_million_float32_ones_have_mean_one(order):
    x = np.ones((20_000_000, 2), np.float32, order)
    assert sw.mean(x, 0).numpy().tolist() == [1, 1]
    assert sw.sum(x.T, 1).numpy().tolist() == [20_000_000] * 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1_000_003, 3), (1100, 1100)], ids=str)
def test_a_constant_has_no_deviation(dtype, shape):
    x = np.full(shape, 1e6 + 0.1, dtype)
    for axis in (None, 0, 1):
        assert not sw.std(x, axis).numpy().any()


@pytest.mark.parametrize(("dtype", "mean", "rtol"), [("f4", 1e6, 1e-7), ("f8", 1e13, 1e-13)])
@pytest.mark.parametrize("order", "CF")
def test_a_large_mean_costs_the_variance_no_precision(dtype, mean, rtol, order):
    x = np.random.default_rng(3).normal(mean, 1, (2_000_000, 2)).astype(dtype, order)
    centred = (x - mean).astype(np.float64, "F")
    np.testing.assert_allclose(sw.var(x, 0).numpy(), centred.var(0), rtol=rtol)


def test_a_variance_too_large_for_float64_is_infinite():
    assert sw.var(np.array([1e200, -1e200, 5e199])).numpy() == np.inf


DIGESTS = """
import numpy as np, stridewise as sw
values = np.random.default_rng(4).normal(size=600_000)
for x in (values, values.astype(np.float32), values.astype(np.float16)):
    for shape in [(200_000, 3), (60_000, 10), (500, 1200), (6000, 100)]:
        for axis in (None, 0, 1):
            print([f(x.reshape(shape), axis).digest() for f in (sw.sum, sw.std, sw.max)])
    stats = sw.stats(x.reshape(2000, 100, 3), channel_axis=-1)
    print(stats.mean.tolist(), stats.std.tolist())
"""


def test_results_do_not_depend_on_threads_or_kernels():
    def run(**settings):
        return subprocess.check_output([sys.executable, "-c", DIGESTS], env=os.environ | settings)

    assert run(STRIDEWISE_NUM_THREADS="3") == run(
        STRIDEWISE_NUM_THREADS="1", STRIDEWISE_SIMD="portable"
    )


@pytest.mark.parametrize(
    ("x", "axis", "error", "message"),
    [
        (np.ones((2, 3)), 2, ValueError, "axis 2 is out of range for rank 2"),
        (np.ones((2, 3)), (1, -1), ValueError, "repeated"),
        (np.ones((2, 3)), 1.0, TypeError, "float"),
        (np.ones(2, np.complex64), None, TypeError, "complex64"),
        (np.broadcast_to(np.uint8(1), (2, 2**55)), 0, MemoryError, "allocate"),
    ],
)
def test_bad_arguments_are_named(x, axis, error, message):
    with pytest.raises(error, match=message):
        sw.sum(x, axis)
