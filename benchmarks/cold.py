"""Shuffled batches from part of a mapped file that is not in the page cache."""

import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import stridewise as sw

from .harness import Array, Call, Workload

ROWS, ROW_BYTES, BATCH_SIZE, STEPS = 2**17, 4096, 64, 64
# A disk is fast only with several reads under way.
READERS = 16


def _evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _batches(table: sw.Table) -> list[Array]:
    loader = sw.Loader(table, {"x": sw.Field()}, batch_size=BATCH_SIZE, shuffle=True, steps=STEPS)
    return [batch["x"] for batch in loader]


def _ours(path: Path) -> list[Array]:
    _evict(path)
    return _batches(sw.read_table(path))


def _with_pread(path: Path, start: int, order: Array, threads: int) -> list[Array]:
    _evict(path)
    with path.open("rb", buffering=0) as file, ThreadPoolExecutor(threads) as pool:

        def read(rows: list[int]) -> Array:
            batch = np.empty((len(rows), ROW_BYTES), np.uint8)
            for slot, row in zip(batch, rows, strict=True):
                os.preadv(file.fileno(), [slot.data], start + row * ROW_BYTES)
            return batch

        return list(pool.map(read, order.tolist()))


@contextmanager
def _contestants() -> Iterator[tuple[Call, dict[str, Call], Callable[[list[Array]], None]]]:
    values = np.random.default_rng(0).integers(0, 2**63, (ROWS, ROW_BYTES // 8)).view(np.uint8)
    order = np.stack(_batches(sw.Table({"x": np.arange(ROWS)})))
    # The usual temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        arrow, npy = Path(folder, "rows.arrow"), Path(folder, "rows.npy")
        sw.write_table({"x": values}, arrow)
        np.save(npy, values)
        with_pread = partial(_with_pread, npy, npy.stat().st_size - values.nbytes, order)
        peers: dict[str, Call] = {
            "pread": partial(with_pread, 1),
            f"pread on {READERS} threads": partial(with_pread, READERS),
        }
        yield partial(_ours, arrow), peers, partial(np.testing.assert_array_equal, values[order])


def workloads() -> Iterator[Workload]:
    with _contestants() as (ours, peers, check):
        name = f"{STEPS * BATCH_SIZE:,} of {ROWS:,} rows of 4 KiB, from a cold file"
        yield Workload(name, ours, peers, check, lead_target=1)


def figures() -> Iterator[str]:
    yield "| Reader | Bytes from the disk over the rows' (target 3) |"
    yield "|---|--:|"
    with _contestants() as (ours, peers, _):
        for name, call in {"stridewise": ours, "pread": peers["pread"]}.items():
            before = psutil.Process().io_counters().read_bytes
            call()
            read = psutil.Process().io_counters().read_bytes - before
            yield f"| {name} | {read / (STEPS * BATCH_SIZE * ROW_BYTES):.2f} |"
