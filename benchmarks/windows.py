"""An epoch of shuffled windows over time series in a Parquet file."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib.stride_tricks import sliding_window_view

import stridewise as sw

from .harness import Array, Workload

SERIES, STEPS, WINDOW, BATCH_SIZE = 9, 100_000, 400, 256
NAMES = [f"series{number}" for number in range(SERIES)]

Epoch = Callable[[], Iterator[Array]]


def with_ours(path: Path, window: sw.Expr, *, streams: bool) -> Iterator[Array]:
    table = sw.open_table(path) if streams else sw.read_table(path)
    fields = {"x": sw.Field(source=window)}
    return (batch["x"] for batch in sw.Loader(table, fields, batch_size=BATCH_SIZE, shuffle=True))


def _shuffled(windows: Array, starts: Array) -> Iterator[Array]:
    order = np.random.default_rng(0).permutation(starts)
    return (windows[order[at : at + BATCH_SIZE]] for at in range(0, len(order), BATCH_SIZE))


def wide_with_numpy(path: Path) -> Iterator[Array]:
    values = np.stack([column.to_numpy() for column in pq.read_table(path).columns], axis=1)
    windows = sliding_window_view(values, (WINDOW, SERIES))[:, 0]
    return _shuffled(windows, np.arange(len(windows)))


def long_with_numpy(path: Path) -> Iterator[Array]:
    series, values = (column.to_numpy() for column in pq.read_table(path).columns)
    starts = np.flatnonzero(series[: 1 - WINDOW] == series[WINDOW - 1 :])
    return _shuffled(sliding_window_view(values, WINDOW), starts)


def _run(epoch: Epoch) -> Epoch:
    """Drops each batch as it comes, as a training loop does. The check runs the epoch again."""
    for _ in epoch():
        pass
    return epoch


def _workloads(
    what: str,
    path: Path,
    window: sw.Expr,
    peer: Callable[[Path], Iterator[Array]],
    target: float | None,
) -> Iterator[Workload]:
    def digests(epoch: Epoch) -> Array:
        """A number for each window, which depends on every bit of it and on the order of its steps."""
        rows = (batch.reshape(len(batch), -1).view("uint32") for batch in epoch())
        return np.concatenate(
            [row @ np.arange(1, 2 * row.shape[1], 2, dtype="uint32") for row in rows]
        )

    expected = np.sort(digests(partial(peer, path)))

    def check(epoch: Epoch) -> None:
        np.testing.assert_array_equal(np.sort(digests(epoch)), expected)

    for name, streams in [(f"Shuffled windows of {what}", False), ("The same, streamed", True)]:
        ours = partial(_run, partial(with_ours, path, window, streams=streams))
        peers = {"NumPy": partial(_run, partial(peer, path))}
        yield Workload(name, ours, peers, check, lead_target=target)


def workloads() -> Iterator[Workload]:
    values = np.random.default_rng(0).standard_normal((SERIES, STEPS), "float32").cumsum(axis=1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wide.parquet")
        pq.write_table(pa.table(dict(zip(NAMES, values, strict=True))), path)
        window = sw.stack(NAMES).window(range(WINDOW), edge="drop")
        what = f"{WINDOW} steps over {SERIES} series side by side"
        yield from _workloads(what, path, window, wide_with_numpy, 1.2)

        path = Path(folder, "long.parquet")
        series = np.repeat(np.arange(SERIES), STEPS)
        pq.write_table(pa.table({"series": series, "value": values.ravel()}), path)
        window = sw.col("value").window(range(WINDOW), within="series", edge="drop")
        what = f"{WINDOW} steps within {SERIES} series end to end"
        yield from _workloads(what, path, window, long_with_numpy, None)
