"""Shuffled, padded batches of token shards, as users of other libraries get them."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import datasets
import litdata
import numpy as np
import polars as pl
import pyarrow.fs
import pyarrow.parquet as pq
import torch

from .harness import Array
from .peers import pad

BATCH_SIZE = 64
COLUMN = "input_ids"


def _rows_of(lists: Any) -> list[Array]:
    """Views of the rows of a chunked Arrow array of lists."""
    rows = []
    for chunk in lists.chunks:
        values, offsets = chunk.values.to_numpy(), chunk.offsets.to_numpy().tolist()
        rows += [values[start:end] for start, end in itertools.pairwise(offsets)]
    return rows


def _by_hand(read: Callable[[list[str]], Any], shards: Sequence[str], held: int) -> Iterator[Array]:
    """Shuffles among `held` shards at a time, while a thread reads the next ones."""
    rng = np.random.default_rng(0)
    shuffled = [shards[number] for number in rng.permutation(len(shards))]
    groups = [shuffled[start : start + held] for start in range(0, len(shards), held)]
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read, groups[0])
        for following in [*groups[1:], None]:
            rows = _rows_of(coming.result()[COLUMN])
            if following:
                coming = reader.submit(read, following)
            order = rng.permutation(len(rows)).tolist()
            for start in range(0, len(rows), BATCH_SIZE):
                yield pad([rows[row] for row in order[start : start + BATCH_SIZE]])


def with_polars(shards: Sequence[str], held: int, endpoint: str | None = None) -> Iterator[Array]:
    options = {"aws_endpoint_url": endpoint} if endpoint else None

    def read(group: list[str]) -> Any:
        return pl.scan_parquet(group, storage_options=options).select(COLUMN).collect().to_arrow()

    return _by_hand(read, shards, held)


def with_pyarrow(shards: Sequence[str], held: int, endpoint: str | None = None) -> Iterator[Array]:
    system = pyarrow.fs.S3FileSystem(endpoint_override=endpoint) if endpoint else None

    def read(group: list[str]) -> Any:
        return pq.read_table(group, columns=[COLUMN], filesystem=system)

    return _by_hand(read, [shard.removeprefix("s3://") for shard in shards], held)


def _streamed_dataset(shards: Sequence[str], held_rows: int) -> Any:
    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    # It would sleep for five seconds after each epoch.
    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
    dataset = datasets.load_dataset(
        "parquet", data_files=list(shards), split="train", streaming=True, columns=[COLUMN]
    )
    return dataset.shuffle(seed=0, buffer_size=held_rows)


def with_datasets(shards: Sequence[str], held_rows: int) -> Iterator[Array]:
    """As its manual has it, where a row is a list of Python's numbers."""
    for batch in _streamed_dataset(shards, held_rows).iter(BATCH_SIZE):
        yield pad([np.array(row, np.int32) for row in batch[COLUMN]])


def with_datasets_as_arrow(shards: Sequence[str], held_rows: int) -> Iterator[Array]:
    for batch in _streamed_dataset(shards, held_rows).with_format("arrow").iter(BATCH_SIZE):
        yield pad(_rows_of(batch[COLUMN]))


def write_for_litdata(rows: Sequence[Array], folder: Path, chunk_rows: int) -> None:
    cache = litdata.streaming.Cache(str(folder), chunk_size=chunk_rows)
    for number, row in enumerate(rows):
        cache[number] = row
    cache.done()
    cache.merge()


def _padded_tensor(rows: list[Array]) -> torch.Tensor:
    return torch.from_numpy(pad(rows))


def with_litdata(url: str, endpoint: str, workers: int) -> Iterator[Array]:
    """Its cache begins empty, as it does for a corpus that is larger than the disk."""
    # It has no option for a server without TLS.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    with tempfile.TemporaryDirectory() as cache:
        options = {"endpoint_url": endpoint}
        dataset = litdata.StreamingDataset(url, cache, shuffle=True, storage_options=options)
        for batch in litdata.StreamingDataLoader(
            dataset, batch_size=BATCH_SIZE, num_workers=workers, collate_fn=_padded_tensor
        ):
            yield batch.numpy()
