import ml_dtypes
import numpy as np
import pytest
from engine_tools import (
    FLOATS,
    INTEGERS,
    NARROW_FLOATS,
    REALS,
    assert_same_bits,
    cast,
    every_value,
    exact,
)

import stridewise as sw


def awkward_values(dtype):
    """Every value of a small type; else random bits, and the neighbours of limits and ties."""
    if dtype.kind == "b":
        return np.array([False, True] * 20)
    if dtype.itemsize <= 2:
        return every_value(dtype)
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 256, 4000 * dtype.itemsize, np.uint8).view(dtype)
    if dtype in INTEGERS:
        ties = [
            (1 << high) + (1 << max(high - bits, 0))
            for high in range(65)
            for bits in (0, 3, 4, 8, 11, 24, 53)
        ]
        near = [sign * tie + by for tie in ties for sign in (1, -1) for by in (-1, 0, 1)]
        limits = np.iinfo(dtype)
        return np.append(noise, np.array([n for n in near if limits.min <= n <= limits.max], dtype))
    grids = [np.unique(exact(every_value(narrow))) for narrow in NARROW_FLOATS]
    ties = [(grid[:-1] + grid[1:])[:: 1 + len(grid) // 2000] / 2 for grid in grids]
    limits = [
        sign * 2.0**bits + by
        for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)
        for sign in (1, -1)
        for by in (-1, -0.5, 0)
    ]
    points = np.concatenate([*ties, limits, [-0.0, 464, 61440, 65520, np.inf, -np.inf]]).astype(
        dtype
    )
    return np.concatenate(
        [noise, points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)]
    )


@pytest.mark.parametrize("source", REALS, ids=str)
def test_every_cast_rounds_once_and_saturates(source):
    x = awkward_values(source)
    for target in REALS:
        assert_same_bits(sw.convert(x, dtype=target, saturate=True), cast(x, target, saturate=True))
        if target not in INTEGERS:
            assert_same_bits(sw.convert(x, dtype=target), cast(x, target))


@pytest.mark.parametrize("source", REALS, ids=str)
def test_exactly_the_values_that_do_not_fit_an_integer_raise(source):
    x = awkward_values(source)
    for target in INTEGERS:
        fits = np.trunc(exact(x)) == exact(cast(x, target, saturate=True))
        assert_same_bits(sw.convert(x[fits], dtype=target), cast(x[fits], target))
        rest = x[~fits]
        order = np.argsort(exact(rest))
        below = np.count_nonzero(exact(rest) < 0)
        # The nearest misfit on each side, and the last, which is NaN if there is one.
        for misfit in rest[np.append(order[max(below - 1, 0) : below + 1], order[-1:])]:
            row = np.zeros(100, source)
            row[37] = misfit
            with pytest.raises(OverflowError, match=f"does not fit {target}"):
                sw.convert(row, dtype=target)


@pytest.mark.parametrize("source", NARROW_FLOATS, ids=str)
@pytest.mark.parametrize("target", FLOATS, ids=str)
def test_narrow_floats_agree_with_ml_dtypes_on_every_value(source, target):
    x = every_value(source)
    with np.errstate(all="ignore"):
        assert_same_bits(sw.convert(x, dtype=target), x.astype(np.float32).astype(target))


@pytest.mark.parametrize("target", NARROW_FLOATS, ids=str)
def test_float32_agrees_with_ml_dtypes(target):
    x = np.append(awkward_values(np.dtype("f4")), np.arange(0, 2**32, 4099, np.uint32).view("f4"))
    with np.errstate(all="ignore"):
        assert_same_bits(sw.convert(x, dtype=target), x.astype(target))


def test_e4m3fn_overflows_to_nan_unless_saturated():
    x = np.array([448, 464, 465, -1000], np.float32)
    plain, clamped = (
        sw.convert(x, dtype="float8_e4m3fn", saturate=s).numpy() for s in (False, True)
    )
    assert plain.dtype == ml_dtypes.float8_e4m3fn
    np.testing.assert_array_equal(plain.astype("f4"), [448, 448, np.nan, np.nan])
    np.testing.assert_array_equal(clamped.astype("f4"), [448, 448, 448, -448])


def test_any_nonzero_byte_is_true():
    flags = np.array([0, 1, 2, 255] * 20, np.uint8).view(bool)
    for target in REALS[1:]:
        assert_same_bits(
            sw.convert(flags, dtype=target), np.array([0, 1, 1, 1] * 20).astype(target)
        )


def test_an_overflow_names_the_value():
    with pytest.raises(OverflowError, match="300 does not fit uint8"):
        sw.convert(np.array([1, 300, 400]), dtype="uint8")


@pytest.mark.parametrize(("source", "target"), [("c8", "f4"), ("f4", "c8"), ("c8", "c16")])
def test_complex_values_are_not_computed(source, target):
    with pytest.raises(TypeError, match="complex"):
        sw.convert(np.ones(3, source), dtype=np.dtype(target))
