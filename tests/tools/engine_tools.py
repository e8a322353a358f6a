"""Random views, and what NumPy says that the engine should make of them."""

import functools

import ml_dtypes
import numpy as np

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
NARROW_FLOATS = [
    np.dtype(t)
    for t in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
]
FLOATS = [*NARROW_FLOATS, np.dtype("float32"), np.dtype("float64")]
REALS = [np.dtype(bool), *INTEGERS, *FLOATS]
DTYPES = [*REALS, np.dtype("complex64"), np.dtype("complex128")]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_shape(rng, rank, most):
    shape = [int(pick(rng, [1, 2, 3, 5, 8, 17, 64, 131, 1000])) for _ in range(rank)]
    while np.prod(shape) > most:
        shape[np.argmax(shape)] //= 2
    if rank and rng.random() < 0.05:
        shape[rng.integers(rank)] = 0
    return tuple(shape)


def random_view(rng, shape, dtype, *, broadcast=True):
    """A view of numbers from 0 to 99: permuted, stepped, reversed, broadcast or misaligned."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = [pick(rng, [1] * 8 + [-1, 2, -3] + [0] * broadcast) for _ in shape]
    extents = [n * abs(step) if step else 1 for n, step in zip(shape, steps, strict=True)]
    values = np.asarray(rng.random([extents[axis] for axis in order]) * 99).astype(dtype)
    offset = pick(rng, [0, 0, 1, 3])
    block = np.zeros(values.nbytes + offset, np.uint8)[offset:].view(dtype).reshape(values.shape)
    block[...] = values
    view = block.transpose(np.argsort(order))[(..., *(slice(None, None, s or 1) for s in steps))]
    return np.broadcast_to(view, shape) if 0 in steps else view


def every_value(dtype):
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def exact(x):
    """The values in a type that holds every integer and float exactly."""
    with np.errstate(invalid="ignore"):
        return (x.astype(np.float32) if x.dtype in NARROW_FLOATS else x).astype(np.longdouble)


@functools.cache
def _midpoints(dtype):
    """The borders between a narrow float's non-negative codes, up to the one that overflows."""
    values = exact(every_value(dtype))
    finite = values[: np.argmin(np.isfinite(values))]
    steps = np.append(finite, 2 * finite[-1] - finite[-2])
    return (steps[:-1] + steps[1:]) / 2


def cast(x, dtype, *, saturate=False):
    """`x` as `dtype`. ml_dtypes rounds wide values twice, so narrow floats are looked up."""
    if x.dtype == dtype and not saturate:
        return x.copy()
    value = exact(x)
    if dtype.kind == "b":
        return np.asarray(value != 0)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        low, high = np.array([limits.min, limits.max], dtype).astype(np.longdouble)
        whole = np.trunc(value)
        if not saturate and not np.all((whole >= low) & (whole <= high)):
            raise OverflowError
        return np.asarray(np.clip(np.where(np.isnan(whole), 0, whole), low, high)).astype(dtype)
    if saturate:
        largest = np.longdouble(float(ml_dtypes.finfo(dtype).max))
        value = np.asarray(np.clip(value, -largest, largest))
    if dtype not in NARROW_FLOATS:
        with np.errstate(over="ignore", invalid="ignore"):
            return value.astype(dtype)
    low, high = (np.searchsorted(_midpoints(dtype), np.abs(value), s) for s in ("left", "right"))
    code = np.where(low % 2 == 0, low, high) | np.signbit(value) << (8 * dtype.itemsize - 1)
    rounded = np.array(code, f"u{dtype.itemsize}").view(dtype)
    rounded[np.isnan(value)] = np.nan
    return rounded


def convert(
    x, *, permute=None, dtype=None, scale=None, mean=None, std=None, channel_axis=-1, saturate=False
):
    normalises = any(constant is not None for constant in (scale, mean, std))
    dtype = np.dtype(dtype or (np.float32 if normalises and x.dtype.kind in "biu" else x.dtype))
    if normalises:
        wide = np.dtype("f8") in (x.dtype, dtype) or (x.dtype in INTEGERS and x.itemsize > 2)
        working = np.float64 if wide else np.float32

        def along(constant, neutral):
            constant = np.asarray(neutral if constant is None else constant, working)
            trailing = x.ndim - 1 - channel_axis % x.ndim if constant.ndim else 0
            return constant.reshape(constant.shape + (1,) * trailing)

        x = np.asarray((x.astype(working) * along(scale, 1) - along(mean, 0)) * (1 / along(std, 1)))
    return cast(x, dtype, saturate=saturate).transpose(permute or range(x.ndim))


def assert_same_bits(found, expected):
    """NaNs may differ in their payloads."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.tobytes() != expected.tobytes():
        nan = np.isnan(exact(expected))
        np.testing.assert_array_equal(exact(found), exact(expected))
        assert found[~nan].tobytes() == expected[~nan].tobytes()
