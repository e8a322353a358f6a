"""How well a stream mixes a table that is sorted by label."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw

ROWS = 100_000
LABEL_COUNTS = (20, 1000)
SHARDS = 20
ROWS_PER_GROUP = 1000
BATCH = 256
BUFFERS = (1000, 10_000)


def _labels_per_batch(batches: Iterable[Any], expected: Any) -> str:
    labels = [np.asarray(batch["label"]) for batch in batches]
    np.testing.assert_array_equal(np.sort(np.concatenate(labels)), expected)
    counts = [len(np.unique(batch)) for batch in labels if len(batch) == BATCH]
    return f"{np.mean(counts):.1f}"


def _lines(label_count: int) -> Iterator[str]:
    labels = np.arange(label_count).repeat(ROWS // label_count)
    shuffled = np.split(np.random.default_rng(0).permutation(labels), range(BATCH, ROWS, BATCH))
    full = _labels_per_batch(({"label": batch} for batch in shuffled), labels)
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/part-{number:02}.parquet" for number in range(SHARDS)]
        for file, part in zip(files, np.split(labels, SHARDS), strict=True):
            pq.write_table(pa.table({"label": part}), file, row_group_size=ROWS_PER_GROUP)
        lazy, fields = sw.open_table(folder), {"label": sw.Field()}
        streamed = datasets.IterableDataset.from_parquet(files)
        for size in BUFFERS:
            ours = sw.Loader(lazy, fields, batch_size=BATCH, shuffle=True, shuffle_buffer=size)
            theirs = streamed.shuffle(seed=0, buffer_size=size).iter(BATCH)
            counts = " | ".join(_labels_per_batch(batches, labels) for batches in (ours, theirs))
            yield f"| {label_count:,} | {size:,} | {counts} | {full} |"


def table() -> Iterator[str]:
    """The mean count of different labels in a batch, for buffers of several sizes."""
    yield "| Labels | Buffer, rows | stridewise | datasets | A full shuffle |"
    yield "|--:|--:|--:|--:|--:|"
    for label_count in LABEL_COUNTS:
        yield from _lines(label_count)
