"""What several groups need of the libraries that we are compared with."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from .harness import Array, Call


def xla(function: Callable[[Any], Any], x: Array) -> Call:
    """`function` compiled by XLA, with its operand already in XLA's memory."""
    compiled, placed = jax.jit(function), jax.device_put(x)
    return lambda: compiled(placed).block_until_ready()


def ragged(
    seed: int, count: int, lengths: range, trailing: Sequence[int], dtype: str
) -> list[Array]:
    """Separately allocated rows of random lengths."""
    rng = np.random.default_rng(seed)
    shapes = [(n, *trailing) for n in rng.integers(lengths.start, lengths.stop, count)]
    if dtype == "float32":
        return [rng.random(shape, np.float32) for shape in shapes]
    return [rng.integers(1, 30_000, shape).astype(dtype) for shape in shapes]


def pad(rows: Sequence[Array]) -> Array:
    """The loop that users write."""
    batch = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
    for slot, row in zip(batch, rows, strict=True):
        slot[: len(row)] = row
    return batch


def pad_from_offsets(values: Array, offsets: Array, indices: Array) -> Array:
    """The same loop over rows that lie end to end, with no array made for each."""
    starts, ends = offsets[indices], offsets[indices + 1]
    batch = np.zeros((len(indices), (ends - starts).max(), *values.shape[1:]), values.dtype)
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        batch[i, : end - start] = values[start:end]
    return batch


def tensor_struct(rows: Sequence[Array]) -> Any:
    """The storage of Arrow's variable-shape tensor type, built by hand."""
    offsets = np.zeros(len(rows) + 1, np.int32)
    np.cumsum([row.size for row in rows], out=offsets[1:])
    data = pa.ListArray.from_arrays(offsets, np.concatenate(rows).ravel())
    extents = np.array([row.shape for row in rows], np.int32)
    shapes = pa.FixedSizeListArray.from_arrays(extents.ravel(), extents.shape[1])
    return pa.StructArray.from_arrays([data, shapes], ["data", "shape"])
