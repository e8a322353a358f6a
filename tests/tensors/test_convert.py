import numpy as np
import pytest
from engine_tools import (
    DTYPES,
    FLOATS,
    REALS,
    assert_same_bits,
    convert,
    pick,
    random_shape,
    random_view,
)

import stridewise as sw

pytestmark = pytest.mark.usefixtures("threads")


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_any_view_to_any_dtype_and_order(source):
    rng = np.random.default_rng(DTYPES.index(source))
    for target in REALS if source in REALS else [source] * 10:
        for rank in range(7):
            x = random_view(rng, random_shape(rng, rank, 3000), source)
            permute = tuple(rng.permutation(rank).tolist())
            expected = convert(x, permute=permute, dtype=target)
            result = sw.convert(x, permute=permute, dtype=target)
            assert_same_bits(result, expected)
            assert result.numpy().flags.c_contiguous
            out = random_view(rng, expected.shape, target, broadcast=False)
            sw.convert(x, permute=permute, out=out)
            assert_same_bits(out, expected)


@pytest.mark.parametrize("seed", range(40))
def test_views_large_enough_for_threads_and_streaming(seed):
    rng = np.random.default_rng(seed)
    source, target = pick(
        rng, [("u1", "u1"), ("f2", "f2"), ("f4", "f4"), ("i8", "i8"), ("u1", "f4"), ("i4", "f8")]
    )
    rank = int(rng.integers(2, 6))
    elements = pick(rng, [1 << 20, 9 << 20]) // np.dtype(target).itemsize
    shape = list(random_shape(rng, rank - 1, elements // 100))
    shape.insert(rng.integers(rank), elements // max(int(np.prod(shape)), 1) + 1)
    x = np.resize(rng.integers(0, 99, 10_007).astype(source), shape)[:: pick(rng, [1, -1])]
    permute = tuple(rng.permutation(rank).tolist())
    expected = x.transpose(permute).astype(target, order="C")
    assert_same_bits(sw.convert(x, permute=permute, dtype=expected.dtype), expected)
    block = np.full(expected.nbytes + 200, 0xA5, np.uint8)
    start = int(rng.integers(1, 100))
    out = block[start : start + expected.nbytes].view(target).reshape(expected.shape)
    sw.convert(x, permute=permute, out=out)
    assert_same_bits(out, expected)
    assert np.all(block[:start] == 0xA5) and np.all(block[start + expected.nbytes :] == 0xA5)


@pytest.mark.parametrize("normalises", [False, True])
@pytest.mark.parametrize(("source", "target"), [("f4", "f4"), ("u1", "f4"), ("f8", "f2")])
def test_one_long_run_that_is_read_in_turns_is_whole(source, target, normalises):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, ((3 << 20) // np.dtype(target).itemsize + 11, 3)).astype(source)
    mean = [1.0, 20.0, 300.0] if normalises else None
    expected = (x - np.array(mean or 0)).astype(target)
    for start in (0, 24, 33):
        block = np.full(expected.nbytes + 99, 0xA5, np.uint8)
        out = block[start : start + expected.nbytes].view(target).reshape(x.shape)
        sw.convert(x, mean=mean, out=out)
        assert_same_bits(out, expected)
        assert np.all(block[:start] == 0xA5) and np.all(block[start + expected.nbytes :] == 0xA5)


@pytest.mark.parametrize("source", REALS, ids=str)
def test_normalising_follows_the_stated_arithmetic(source):
    rng = np.random.default_rng(REALS.index(source))
    for target in [None, *FLOATS, np.dtype("int16")] * 4:
        rank = int(rng.integers(1, 6))
        x = random_view(rng, random_shape(rng, rank, 5000), source)
        axis = int(rng.integers(-rank, rank))
        options = {
            "permute": tuple(rng.permutation(rank).tolist()),
            "dtype": target,
            "channel_axis": axis,
        }
        for name in ("scale", "mean", "std"):
            options[name] = pick(
                rng, [None, rng.uniform(0.5, 2), rng.uniform(0.5, 2, x.shape[axis])]
            )
        assert_same_bits(sw.convert(x, **options), convert(x, **options))


@pytest.mark.parametrize("channel_axis", [0, 1])
def test_a_large_normalised_transpose_keeps_each_channel(channel_axis):
    x = np.random.default_rng(0).integers(0, 256, (1501, 1511), np.uint8)
    options = {
        "permute": (1, 0),
        "mean": np.arange(x.shape[channel_axis]),
        "channel_axis": channel_axis,
    }
    assert_same_bits(sw.convert(x, **options), convert(x, **options).copy())


@pytest.mark.parametrize("shape", [(4096, 4096), (4097, 4095)])
def test_a_large_transpose_is_exact(shape):
    x = np.arange(np.prod(shape), dtype=np.uint32).view(np.float32).reshape(shape)
    assert sw.convert(x, permute=(1, 0)).tobytes() == x.T.tobytes()


@pytest.mark.parametrize("options", [{}, {"scale": 3, "mean": 1}])
@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a.T, lambda a: a[::-1], lambda a: a[:, ::-1]]
)
def test_out_may_overlap_the_source(view, options):
    x = np.random.default_rng(0).random((600, 600), np.float32)
    expected = convert(view(x), **options)
    sw.convert(view(x), out=x, **options)
    assert_same_bits(x, expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"permute": (0, 0)}, ValueError, r"permute: \[0, 0\]"),
        ({"permute": (0,)}, ValueError, "not a permutation of 2"),
        ({"permute": (0, 2)}, ValueError, r"\[0, 2\]"),
        ({"mean": [1, 2]}, ValueError, r"mean has 2 values.*3 channels"),
        ({"scale": [1]}, ValueError, r"scale has 1 values.*3 channels"),
        ({"mean": [1, 2, 3], "channel_axis": 2}, ValueError, "channel_axis: axis 2"),
        ({"std": [1, 0, 1]}, ValueError, "std must be finite and not zero"),
        ({"mean": float("nan")}, ValueError, "mean must be finite"),
        ({"dtype": "float64"}, ValueError, "float64, but out holds float32"),
        ({"permute": (1, 0)}, ValueError, r"out has shape \[2, 3\].*\[3, 2\]"),
        ({"dtype": "float24"}, TypeError, "float24"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(options, error, message):
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(error, match=message):
        sw.convert(np.ones((2, 3), np.uint8), out=out, **options)
    assert np.all(out == 7)


def test_out_must_be_writable_and_not_overlap_itself():
    x, block = np.ones((3, 3)), np.zeros(9)
    with pytest.raises(ValueError, match="read-only"):
        sw.convert(x, out=np.broadcast_to(block[:3], (3, 3)))
    with pytest.raises(ValueError, match="overlaps itself"):
        sw.convert(x, out=np.lib.stride_tricks.as_strided(block, (3, 3), (8, 8)))


def test_an_impossible_result_is_refused():
    with pytest.raises(MemoryError):
        sw.convert(np.broadcast_to(np.uint8(0), (1 << 30, 1 << 30)))
    with pytest.raises(OverflowError, match="overflows"):
        sw.convert(np.broadcast_to(np.uint8(0), (1 << 31, 1 << 31)), dtype="float64")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_take_equals_numpy(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for rank in [1, 2, 3, 4, 5] * 4:
        x, axis = (
            random_view(rng, random_shape(rng, rank, 3000), dtype),
            int(rng.integers(-rank, rank)),
        )
        extent = x.shape[axis]
        indices = (
            rng.integers(-extent, extent, pick(rng, [0, 1, 7, 300])) if extent else np.zeros(0, int)
        )
        expected = np.take(x, indices, axis)
        assert_same_bits(sw.take(x, indices, axis=axis), expected)
        out = np.empty_like(expected, order="F")
        sw.take(x, indices, axis=axis, out=out)
        assert_same_bits(out, expected)


def test_take_may_shuffle_in_place():
    x, order = np.arange(3000.0).reshape(100, 30), np.random.default_rng(0).permutation(100)
    expected = x[order]
    sw.take(x, order, out=x)
    assert_same_bits(x, expected)


@pytest.mark.parametrize("index", [3, -4, 2**62])
def test_take_checks_every_index_first(index):
    out = np.full(2, 7.0)
    with pytest.raises(IndexError, match=f"index {index} is out of range for length 3"):
        sw.take(np.zeros(3), [0, index], out=out)
    assert np.all(out == 7)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("u1", (2048, 4608)),
        ("u1", (3001, 2999)),
        ("u2", (1100, 4096)),
        ("f4", (8,) * 7),
        ("f4", (35, 70, 30, 31)),
        ("f4", (256 * 33 + 1, 250)),
        # The last tile of these has one column, and one row.
        ("f4", (256 * 17 + 1, 512)),
        ("f8", (64, 512 * 65 + 1)),
    ],
)
@pytest.mark.parametrize("misalignment", [0, 16, 61])
def test_large_transposes_are_whole_wherever_their_rows_start(dtype, shape, misalignment):
    x = np.resize(np.random.default_rng(0).integers(0, 250, 10_007).astype(dtype), shape)
    block = np.full(x.nbytes + 200, 0xA5, np.uint8)
    start = -block.ctypes.data % 64 + misalignment
    out = block[start : start + x.nbytes].view(dtype).reshape(shape[::-1])
    sw.convert(x.T, out=out)
    assert_same_bits(out, x.T.copy())
    assert np.all(block[:start] == 0xA5) and np.all(block[start + x.nbytes :] == 0xA5)
