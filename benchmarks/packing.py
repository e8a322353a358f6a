"""An epoch of token rows in best-fit packs."""

from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from trl import pack_dataset

import stridewise as sw

from .harness import Array, Workload
from .peers import ragged

PACKS_IN_BATCH = 16
LEAST_FULL = 0.99

# A batch's tokens and positions.
Packs = tuple[Array, Array]


def _with_trl(dataset: Any, pack_to: int) -> Iterator[Packs]:
    """TRL plans the packs and joins their rows, and NumPy pads them and counts the positions."""
    packed = pack_dataset(dataset, pack_to, map_kwargs={"keep_in_memory": True}).data.table
    ids, lengths = (packed[name].combine_chunks() for name in ("ids", "seq_lengths"))
    values, starts = ids.values.to_numpy(), ids.offsets.to_numpy()
    counts, firsts = lengths.values.to_numpy(), lengths.offsets.to_numpy()
    ramp, order = np.arange(pack_to), np.random.default_rng(0).permutation(len(ids))
    for chosen in np.split(order, range(PACKS_IN_BATCH, len(order), PACKS_IN_BATCH)):
        tokens = np.zeros((len(chosen), pack_to), values.dtype)
        positions = np.empty((len(chosen), pack_to), np.int64)
        for slot, pack in enumerate(chosen.tolist()):
            end = 0
            for length in counts[firsts[pack] : firsts[pack + 1]].tolist():
                positions[slot, end : end + length] = ramp[:length]
                end += length
            tokens[slot, :end] = values[starts[pack] : starts[pack + 1]]
            positions[slot, end:] = ramp[: pack_to - end]
        yield tokens, positions


def packs(count: int = 32_000, pack_to: int = 2048) -> Workload:
    rows = ragged(0, count, range(8, pack_to), (), "int32")
    datasets.disable_progress_bars()
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    table = pa.table({"ids": pa.ListArray.from_arrays(offsets, np.concatenate(rows))})
    dataset, fields = datasets.Dataset(table), {"ids": sw.Field(packed=True, positions="at")}

    def with_ours() -> Iterator[Packs]:
        loader = sw.Loader(table, fields, batch_size=PACKS_IN_BATCH, pack_to=pack_to, shuffle=True)
        return ((batch["ids"], batch["at"]) for batch in loader)

    # No token is 0. Their sum, weighted by position, is the same however whole rows are packed.
    weighted = sum(int(row @ np.arange(1, len(row) + 1)) for row in rows)

    def check(result: Any) -> None:
        make_batches, made = result
        found = slots = 0
        for tokens, positions in make_batches():
            found += int((tokens * (positions + 1)).sum())
            slots += tokens.size
        assert (found, slots) == (weighted, made * pack_to)
        assert make_batches is not with_ours or offsets[-1] / slots > LEAST_FULL

    def timed(make_batches: Any) -> Any:
        return lambda: (make_batches, sum(len(tokens) for tokens, _ in make_batches()))

    return Workload(
        f"{count:,} token rows into best-fit packs of {pack_to:,}, planning included",
        timed(with_ours),
        {"TRL and NumPy": timed(lambda: _with_trl(dataset, pack_to))},
        check,
        lead_target=5,
    )


def workloads() -> Iterator[Workload]:
    yield packs()
