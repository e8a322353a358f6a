"""An epoch of one expression, beside a loop that makes the same batches with another library."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

import stridewise as sw

from ..harness import Array, Workload


def padded(rows: Sequence[Any]) -> Array:
    """Rows that differ only on their first axis."""
    first = np.asarray(rows[0])
    batch = np.zeros((len(rows), max(map(len, rows)), *first.shape[1:]), first.dtype)
    for slot, row in zip(batch, rows, strict=True):
        slot[: len(row)] = row
    return batch


def last_of(batches: Iterable[Any]) -> tuple[int, Any]:
    """The last batch, with its number."""
    return deque(enumerate(batches), maxlen=1)[0]


@dataclass
class Epochs:
    table: sw.Table
    batch_size: int

    def workload(
        self,
        name: str,
        source: sw.Expr,
        peer: str,
        make: Callable[[slice], Any],
        tolerance: float | None = 0,
        **options: Any,
    ) -> Workload:
        """`make` gives the batch of some rows. Without a tolerance only shapes are compared, since
        the peer has random draws of its own."""
        starts = range(0, len(self.table), self.batch_size)
        batches = [slice(start, start + self.batch_size) for start in starts]
        expected = np.asarray(make(batches[-1]))
        fields = {"x": sw.Field(source=source, **options)}

        def ours() -> tuple[int, Any]:
            loader = sw.Loader(self.table, fields, batch_size=self.batch_size)
            return last_of(batch["x"] for batch in loader)

        def on_threads() -> tuple[int, Any]:
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                return last_of(threads.map(make, batches))

        def check(result: tuple[int, Any]) -> None:
            number, found = result[0], np.asarray(result[1])
            assert (number, found.shape) == (len(batches) - 1, expected.shape), found.shape
            if tolerance is not None:
                distance = np.abs(found.astype("float64") - expected).mean()
                assert distance <= tolerance, distance

        peers = {peer: lambda: last_of(map(make, batches)), f"{peer} on threads": on_threads}
        return Workload(name, ours, peers, check)

    def by_row(
        self,
        name: str,
        source: sw.Expr,
        peer: str,
        rows: Sequence[Any],
        make: Callable[[Any], Any],
        tolerance: float | None = 0,
    ) -> Workload:
        """The same, where `make` gives one row."""
        return self.workload(
            name, source, peer, lambda some: padded([make(row) for row in rows[some]]), tolerance
        )
