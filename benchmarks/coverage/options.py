"""The Loader's options over a Parquet file of token rows, beside pyarrow and a NumPy loop."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw

from ..harness import Array, Workload

BATCH, BUDGET, PACK = 48, 6000, 1000


class Rows:
    """The peer, which reads the whole file, and gives the count of the tokens that it batches."""

    def __init__(self, path: str) -> None:
        table = pq.read_table(path).combine_chunks()
        ids = table["ids"].chunk(0)
        self.values, self.offsets = ids.values.to_numpy(), ids.offsets.to_numpy()
        self.lengths, self.groups = np.diff(self.offsets), table["group"].to_numpy()
        self.order = np.random.default_rng(0).permutation(len(table))

    def joined(self, rows: Array) -> Array:
        lengths = self.lengths[rows]
        shifts = self.offsets[rows] - (lengths.cumsum() - lengths)
        joined: Array = self.values[shifts.repeat(lengths) + np.arange(lengths.sum())]
        return joined

    def padded(self, rows: Array) -> Array:
        lengths = self.lengths[rows]
        batch = np.zeros((len(rows), lengths.max()), self.values.dtype)
        batch[np.arange(batch.shape[1]) < lengths[:, None]] = self.joined(rows)
        return batch

    def in_batches(self, order: Array) -> Iterator[Array]:
        return (self.padded(order[at : at + BATCH]) for at in range(0, len(order), BATCH))

    def by_length(self) -> Array:
        order: Array = self.order[self.lengths[self.order].argsort(kind="stable")]
        return order

    def in_budget(self) -> Iterator[Array]:
        order = self.by_length()[::-1]
        while len(order):
            count = BUDGET // self.lengths[order[0]]
            yield self.padded(order[:count])
            order = order[count:]

    def in_groups(self) -> Iterator[Array]:
        for group in np.unique(self.groups):
            yield from self.in_batches(self.order[self.groups[self.order] == group])

    def wrapped(self) -> Iterator[Array]:
        tokens = self.joined(self.order)
        return (tokens[at : at + 8 * PACK].copy() for at in range(0, len(tokens), 8 * PACK))

    def next_fit(self) -> Iterator[Array]:
        """Packs that are less full than best fit's, and quicker to plan."""
        ends, start = self.lengths[self.order].cumsum(), 0
        while start < len(ends):
            stop = ends.searchsorted((ends[start - 1] if start else 0) + PACK, "right")
            tokens = self.joined(self.order[start:stop])
            yield np.pad(tokens, (0, PACK - len(tokens)))
            start = stop


def tokens_in(batches: Iterable[Any]) -> int:
    return sum(int(np.count_nonzero(batch)) for batch in batches)


def workloads(open_rows: Callable[[str], Any], is_large: bool) -> Iterator[Workload]:
    """2,400 or 240,000 rows of 1 to 200 tokens, shuffled unless it is said otherwise."""
    count = 240_000 if is_large else 2400
    rng = np.random.default_rng(0)
    ends = np.append(0, rng.integers(1, 201, count).cumsum()).astype("int32")
    ids = pa.ListArray.from_arrays(ends, rng.integers(1, 30_000, ends[-1], "int32"))
    folder = tempfile.TemporaryDirectory()
    path = f"{folder.name}/rows.parquet"
    pq.write_table(pa.table({"ids": ids, "group": rng.integers(0, 9, count)}), path, 20_000)

    def new_loader(change: Callable[[Any], Any] = lambda rows: rows, **options: Any) -> sw.Loader:
        fields = {"ids": sw.Field(packed="pack_to" in options)}
        options = {"batch_size": BATCH, "shuffle": True} | options
        return sw.Loader(change(open_rows(path)), fields, **options)

    def second_half(go_on: Callable[[sw.Loader], None]) -> sw.Loader:
        go_on(loader := new_loader())
        return loader

    half = count // BATCH // 2
    state = second_half(lambda loader: loader.skip(half)).state_dict()
    whole, packs = int(ends[-1]), {"pack_to": PACK, "batch_size": 8}

    def shuffled(rows: Rows, part: slice = slice(None)) -> Iterator[Array]:
        return rows.in_batches(rows.order[part])

    def case(share: float, peer: Callable[[Rows], Any] = shuffled, **options: Any) -> Any:
        return share, partial(new_loader, **options), peer

    def weighted(rows: Any) -> sw.Mix:
        return sw.Mix({"a": rows, "b": rows}, weights={"a": 3, "b": 1}, by="ids")

    halved = partial(shuffled, part=slice(None, None, 2))
    cases = {
        "No `shuffle`": case(1, lambda rows: rows.in_batches(np.arange(count)), shuffle=False),
        "`shuffle`": case(1),
        "`prefetch=0`": case(1, prefetch=0),
        "`steps`, `drop_last`": case(1, steps=2 * half, drop_last=True),
        "`bad_rows`": case(1, bad_rows="replace"),
        '`format="torch"`': case(1, format="torch"),
        "`transform`": case(1, transform=lambda batch, rng: batch),
        "`lanes`": case(1, lanes=8),
        "`rank`, `world_size`": case(0.5, halved, rank=1, world_size=2),
        "`indices`": case(0.5, halved, indices=rng.permutation(count)[::2]),
        "`bucket_by`": case(1, lambda rows: rows.in_batches(rows.by_length()), bucket_by="ids"),
        "`max_tokens`": case(
            1, Rows.in_budget, bucket_by="ids", max_tokens=BUDGET, batch_size=None
        ),
        "`group_by`": case(1, Rows.in_groups, group_by="group"),
        "`pack_to`, wrapped": case(1, Rows.wrapped, packing="wrapped", **packs),
        "`pack_to`, best fit": case(1, Rows.next_fit, too_long="split", **packs),
        "`skip`": (0.5, partial(second_half, lambda loader: loader.skip(half)), halved),
        "`load_state_dict`": (
            0.5,
            partial(second_half, lambda x: x.load_state_dict(state)),
            halved,
        ),
        "`Mix(by=)`": case(1, change=weighted, steps=2 * half),
        "`slice`": case(0.5, halved, change=lambda rows: rows.slice(count // 2)),
        "`map`": case(1, change=lambda rows: rows.map(lambda piece: piece)),
        "`filter`": case(
            5 / 9,
            lambda rows: rows.in_batches(rows.order[rows.groups[rows.order] > 3]),
            change=lambda rows: rows.filter(sw.col("group") > 3),
        ),
        "`with_columns`": case(
            1,
            lambda rows: (batch * 2 for batch in shuffled(rows)),
            change=lambda rows: rows.with_columns(ids=sw.col("ids") * 2),
        ),
    }

    def ours(make: Callable[[], sw.Loader]) -> int:
        return tokens_in(batch["ids"] for batch in make())

    def theirs(peer: Callable[[Rows], Any]) -> int:
        return tokens_in(peer(Rows(path)))

    def check(share: float, tokens: int) -> None:
        assert abs(tokens / whole - share) < 0.04, tokens / whole

    with folder:
        for name, (share, make, peer) in cases.items():
            peers = {"pyarrow and NumPy": partial(theirs, peer)}
            yield Workload(name, partial(ours, make), peers, partial(check, share))
