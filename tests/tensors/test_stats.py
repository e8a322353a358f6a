"""Statistics over ragged rows against NumPy."""

import pickle
import struct

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import stridewise as sw


def check(stats, rows, channel_axis=None):
    rows = [row.astype(np.float64) for row in rows if row is not None and row.size]
    if channel_axis is None:
        values = np.concatenate([row.ravel() for row in rows])
    else:
        moved = [np.moveaxis(row, channel_axis, 0) for row in rows]
        values = np.concatenate([row.reshape(len(row), -1) for row in moved], axis=1)
    np.testing.assert_array_equal(stats.count, (~np.isnan(values)).sum(-1))
    np.testing.assert_array_equal(stats.nan_count, np.isnan(values).sum(-1))
    np.testing.assert_array_equal(stats.min, np.nanmin(values, -1))
    np.testing.assert_array_equal(stats.max, np.nanmax(values, -1))
    np.testing.assert_allclose(stats.mean, np.nanmean(values, -1), rtol=1e-12)
    np.testing.assert_allclose(stats.std, np.nanstd(values, -1), rtol=1e-10)


def ragged(dtype, channel_axis, seed=0):
    """Short, long, empty, strided and null rows of three channels, with NaNs if they can be."""
    rng = np.random.default_rng(seed)
    rows = []
    for length in [0, *rng.integers(1, 900, 120), 20_000, 0]:
        row = rng.uniform(0, 100, (length, 2, 3)).round(1) * (rng.random((length, 2, 3)) < 0.9)
        if np.dtype(dtype).kind not in "biu":
            row[rng.random(row.shape) < 0.2] = np.nan
        row = np.moveaxis(row.astype(dtype), -1, channel_axis or 0)
        rows += [row if length % 2 else row.copy(), None]
    return rows


@pytest.mark.parametrize("channel_axis", [None, 0, 1, -1])
@pytest.mark.parametrize("dtype", [bool, "u1", "i2", "i4", "u8", ml_dtypes.bfloat16, "f4", "f8"])
def test_ragged_rows_have_the_statistics_of_their_elements(dtype, channel_axis):
    rows = ragged(dtype, channel_axis)
    check(sw.stats(rows, channel_axis=channel_axis), rows, channel_axis)
    check(sw.stats(sw.Column(rows), channel_axis=channel_axis), rows, channel_axis)


def test_many_short_rows_from_arrow():
    rng = np.random.default_rng(1)
    offsets = np.cumsum([0, *rng.integers(0, 9, 300_000)])
    values = rng.integers(0, 50_000, offsets[-1])
    check(sw.stats(pa.LargeListArray.from_arrays(offsets, values)), [values])


def test_an_array_has_a_row_per_first_index():
    embeddings = np.random.default_rng(2).normal(5, 2, (300, 3000)).astype(np.float32)
    check(sw.stats(embeddings, channel_axis=0), [embeddings], 1)


@pytest.mark.parametrize("channel_axis", [None, -1])
def test_pickled_parts_merge_into_the_whole(channel_axis):
    rows = ragged("f4", channel_axis)
    merged = sw.stats([], channel_axis=channel_axis)
    for part in (rows[:2], rows[2:3], rows[3:4], rows[4:]):
        merged = merged.merge(pickle.loads(pickle.dumps(sw.stats(part, channel_axis=channel_axis))))
    check(merged, rows, channel_axis)


def test_no_values_give_a_count_of_zero_and_nan():
    for rows, nans in [([], 0), ([None], 0), ([np.zeros((0, 3))], 0), ([np.full(5, np.nan)], 5)]:
        stats = sw.stats(rows)
        assert (stats.count, stats.nan_count) == (0, nans)
        assert np.isnan([stats.mean, stats.std, stats.min, stats.max]).all()
    assert sw.stats([np.zeros((0, 3))], channel_axis=1).count.tolist() == [0, 0, 0]


def test_a_constant_behind_nans_has_no_deviation():
    row = np.full(100_000, 1e9 + 0.1)
    row[:777] = np.nan
    stats = sw.stats([row, row[700:900]])
    assert (stats.mean, stats.std) == (1e9 + 0.1, 0)


def test_a_large_mean_costs_the_deviation_no_precision():
    rows = list(np.random.default_rng(3).normal(1e13, 1, (3000, 100)))
    assert sw.stats(rows).std == pytest.approx((np.array(rows) - 1e13).std(), rel=1e-12)


def test_infinities_are_values():
    stats = sw.stats([np.array([[np.inf, 1, np.inf], [1, -np.inf, -np.inf]])], channel_axis=1)
    np.testing.assert_array_equal(stats.mean, [np.inf, -np.inf, np.nan])
    assert stats.count.tolist() == [2, 2, 2] and np.isnan(stats.std).all()


def test_the_range_of_wide_integers_is_exact():
    signed = sw.stats([np.array([2**53 + 1, -(2**62) - 1])])
    unsigned = sw.stats([np.array([2**64 - 1, 3], np.uint64)])
    assert (signed.min, signed.max) == (-(2**62) - 1, 2**53 + 1)
    both = pickle.loads(pickle.dumps(signed.merge(unsigned)))
    assert (both.min, both.max) == (-(2**62) - 1, 2**64 - 1)


def test_the_figures_normalise_a_batch():
    rows = [row for row in ragged("u1", -1)[:20] if row is not None]
    stats = sw.stats(rows, channel_axis=-1)
    normal = sw.convert(np.concatenate(rows), mean=stats.mean, std=stats.std).numpy()
    np.testing.assert_allclose(normal.std((0, 1), np.float64), 1, rtol=1e-5)


def test_rows_that_disagree_are_named():
    rows = [np.ones((2, 3)), None, np.ones((2, 4))]
    with pytest.raises(ValueError, match=r"row 2: shape \[2, 4\] has 4 channels.*row 0 has 3"):
        sw.stats(rows, channel_axis=1)
    with pytest.raises(ValueError, match="row 0: channel_axis: axis 2"):
        sw.stats(rows, channel_axis=2)
    with pytest.raises(TypeError, match="complex64"):
        sw.stats([np.ones(2, np.complex64)])


def test_statistics_of_other_channels_do_not_merge():
    three, four = (sw.stats([np.ones(n)], channel_axis=0) for n in (3, 4))
    with pytest.raises(ValueError, match="3 and 4 channels"):
        three.merge(four)
    with pytest.raises(ValueError, match="per channel"):
        three.merge(sw.stats([np.ones(3)]))


def test_a_pickle_from_the_first_release_loads():
    words = struct.pack("<3Q4dQqqQqq", 1, 0, 4, 2, 10, -1, 8, 1, 7, 0, 1, 11, 0)
    stored = b"cbuiltins\ngetattr\n(cstridewise\nStats\nV_from_bytes\ntR(C%c%btR." % (
        len(words),
        words,
    )
    stats = pickle.loads(stored)
    assert (stats.count, stats.mean, stats.std) == (2, 9, 2)
    assert (stats.min, stats.max, stats.nan_count) == (7, 11, 4)
