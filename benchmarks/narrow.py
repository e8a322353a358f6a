"""Epochs of the many narrow columns that recommenders read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import stridewise as sw

from .harness import Array, Workload

SCALAR_COLUMNS, LIST_COLUMNS, LONGEST_LIST = 26, 8, 10
# About as many parts as a Parquet file of these rows has row groups.
CHUNKS = 16

# Makes the outputs of one batch from the numbers of its rows.
Take = Callable[[Array], Iterable[Array]]
Epoch = Callable[[], Iterable[Iterable[Array]]]


def _run(epoch: Epoch) -> Epoch:
    """Drops each batch as it comes, as a training loop does. The check runs the epoch again."""
    for _ in epoch():
        pass
    return epoch


@dataclass
class Epochs:
    """Every contestant gives these rows in this order, which is made before the clock starts."""

    order: Array
    batch_size: int
    is_shuffled: bool

    def of_peer(self, take: Take) -> Iterator[list[Array]]:
        for start in range(0, len(self.order), self.batch_size):
            yield list(take(self.order[start : start + self.batch_size]))

    def workload(
        self, what: str, table: Any, fields: Any, takes: Mapping[str, Take], target: float
    ) -> Workload:
        indices = self.order if self.is_shuffled else None
        loader = sw.Loader(table, fields, batch_size=self.batch_size, indices=indices)
        peers = {name: partial(self.of_peer, take) for name, take in takes.items()}

        def check(epoch: Epoch) -> None:
            for batch, expected in zip(epoch(), next(iter(peers.values()))(), strict=True):
                assert all(np.array_equal(*pair) for pair in zip(batch, expected, strict=True))

        kind = "Shuffled" if self.is_shuffled else "Unshuffled"
        return Workload(
            f"{kind} batches of {self.batch_size:,} from {what}",
            partial(_run, lambda: (batch.values() for batch in loader)),
            {name: partial(_run, epoch) for name, epoch in peers.items()},
            check,
            lead_target=target,
        )


def scalars(shuffled: Epochs) -> Iterator[Workload]:
    rng, rows = np.random.default_rng(1), len(shuffled.order)
    columns = {f"n{at}": rng.integers(0, 10**6, rows) for at in range(SCALAR_COLUMNS)}
    table, fields = pa.table(columns), {name: sw.Field() for name in columns}
    what = f"{SCALAR_COLUMNS} int64 scalar columns"
    takes: dict[str, Take] = {
        "NumPy": lambda rows: [column.take(rows) for column in columns.values()],
        "pyarrow": lambda rows: [column.to_numpy() for column in table.take(rows).columns],
    }
    yield shuffled.workload(what, table, fields, takes, 1.5)

    # The peers keep their whole columns.
    chunked = pa.Table.from_batches(table.to_batches(max_chunksize=rows // CHUNKS + 1))
    yield shuffled.workload(f"the same, in {CHUNKS} chunks", chunked, fields, takes, 1)

    def stack(rows: Array) -> list[Array]:
        return [np.stack([column.take(rows) for column in columns.values()], axis=1)]

    joined = {"x": sw.Field(source=sw.concat_list(list(columns)))}
    yield shuffled.workload("the same, side by side", table, joined, {"NumPy": stack}, 1)

    def copy_slices(rows: Array) -> list[Array]:
        run = slice(rows[0], rows[-1] + 1)
        return [column[run].copy() for column in columns.values()]

    in_order = Epochs(np.arange(rows), shuffled.batch_size, is_shuffled=False)
    yield in_order.workload(what, table, fields, {"NumPy's slices": copy_slices, **takes}, 1)


def short_lists(shuffled: Epochs) -> Workload:
    rng, columns = np.random.default_rng(2), {}
    for at in range(LIST_COLUMNS):
        lengths = rng.integers(0, LONGEST_LIST + 1, len(shuffled.order))
        offsets = np.cumsum([0, *lengths], dtype=np.int32)
        ids = rng.integers(0, 10**6, offsets[-1])
        columns[f"ids{at}"] = pa.ListArray.from_arrays(offsets, ids)

    def take(rows: Array) -> Iterator[Array]:
        for column in columns.values():
            taken = column.take(rows)
            yield from (taken.values.to_numpy(), taken.offsets.to_numpy())

    fields = {name: sw.Field(packed=True, offsets=f"{name} offsets") for name in columns}
    what = f"{LIST_COLUMNS} columns of 0 to {LONGEST_LIST} ids, packed"
    return shuffled.workload(what, pa.table(columns), fields, {"pyarrow": take}, 2)


def workloads(rows: int = 400_000, batch_size: int = 4096) -> Iterator[Workload]:
    shuffled = Epochs(np.random.default_rng(0).permutation(rows), batch_size, is_shuffled=True)
    yield from scalars(shuffled)
    yield short_lists(shuffled)
