"""An epoch of shuffled, padded batches from Parquet shards, on a disk and in a bucket."""

import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw

from . import s3
from . import streaming_peers as peers
from .harness import Array, Call, Workload
from .streaming_peers import BATCH_SIZE, COLUMN

SHARDS, SHARD_ROWS, LENGTHS, VOCABULARY = 16, 8000, range(8, 2048), 50_000
HELD_SHARDS = 4
HELD_ROWS = HELD_SHARDS * SHARD_ROWS
DELAY = 0.03
# A row's digest is its product with these, so padding adds nothing to it.
WEIGHTS = np.random.default_rng(0).integers(1, 2**31, LENGTHS.stop, "int32")


class Corpus:
    """Shards as pyarrow writes them by default, on disk and in a bucket, and LitData's chunks."""

    def __init__(self) -> None:
        self.bucket, self._folder = s3.Bucket(), tempfile.TemporaryDirectory()
        self.names = [f"part-{shard:02}.parquet" for shard in range(SHARDS)]
        self.paths = [os.path.join(self._folder.name, name) for name in self.names]
        self.url = f"s3://{self.bucket.name}/parquet"
        self.litdata_url = f"s3://{self.bucket.name}/litdata"
        rng, rows = np.random.default_rng(1), []
        for name, path in zip(self.names, self.paths, strict=True):
            ends = rng.integers(LENGTHS.start, LENGTHS.stop, SHARD_ROWS).cumsum()
            tokens = rng.integers(1, VOCABULARY, ends[-1], "int32")
            lists = pa.ListArray.from_arrays(np.append(0, ends).astype("int32"), tokens)
            pq.write_table(pa.table({COLUMN: lists}), path)
            self.bucket.put(f"parquet/{name}", Path(path))
            rows += np.split(tokens, ends[:-1])
        self.digests = np.array([row @ WEIGHTS[: len(row)] for row in rows])
        with tempfile.TemporaryDirectory() as chunks:
            peers.write_for_litdata(rows, Path(chunks), SHARD_ROWS)
            for chunk in Path(chunks).iterdir():
                self.bucket.put(f"litdata/{chunk.name}", chunk)


@functools.cache
def corpus() -> Corpus:
    return Corpus()


def epoch(batches: Callable[..., Iterable[Array]], *arguments: Any) -> Call:
    """A pass over `batches(*arguments)`. The first, which is checked and not timed, gives digests."""
    passes = 0

    def digest(batch: Array) -> Array:
        assert len(batch) <= BATCH_SIZE and batch[:, -1].any(), "a batch is too large"
        digests: Array = batch @ WEIGHTS[: batch.shape[1]]
        return digests

    def run() -> list[Any]:
        nonlocal passes
        passes += 1
        return list(map(digest if passes == 1 else len, batches(*arguments)))

    return run


def has_shuffled(digests: Array) -> Callable[[list[Array]], None]:
    def check(batches: list[Array]) -> None:
        found = np.concatenate(batches)
        assert not np.array_equal(found[:BATCH_SIZE], digests[:BATCH_SIZE]), "it did not shuffle"
        np.testing.assert_array_equal(np.sort(found), np.sort(digests))

    return check


def ours(source: str | Sequence[str], held_rows: int, endpoint: str | None) -> Iterator[Array]:
    table = sw.open_table(source, storage_options={"endpoint_url": endpoint})
    return _shuffled(table, held_rows)


def _shuffled(table: sw.LazyTable, held_rows: int) -> Iterator[Array]:
    loader = sw.Loader(
        table, {COLUMN: sw.Field()}, batch_size=BATCH_SIZE, shuffle=True, shuffle_buffer=held_rows
    )
    return (batch[COLUMN] for batch in loader)


def _from_disk(data: Corpus) -> Iterator[Workload]:
    yield Workload(
        f"{len(data.digests):,} rows of 8 to 2,047 tokens, shuffled from {SHARDS} Parquet shards",
        epoch(ours, data.paths, HELD_ROWS, None),
        {
            "Polars": epoch(peers.with_polars, data.paths, HELD_SHARDS),
            "pyarrow": epoch(peers.with_pyarrow, data.paths, HELD_SHARDS),
            "datasets, as Arrow": epoch(peers.with_datasets_as_arrow, data.paths, HELD_ROWS),
        },
        has_shuffled(data.digests),
        lead_target=2,
    )
    some, held_rows = data.paths[: SHARDS // 4], HELD_ROWS // 4
    yield Workload(
        "A quarter of that, against datasets as it comes",
        epoch(ours, some, held_rows, None),
        {"datasets": epoch(peers.with_datasets, some, held_rows)},
        has_shuffled(data.digests[: len(some) * SHARD_ROWS]),
        lead_target=40,
    )


def _from_bucket(data: Corpus, far: str, near: str) -> Iterator[Workload]:
    check, urls = has_shuffled(data.digests), [f"{data.url}/{name}" for name in data.names]
    # For s3:// datasets needs s3fs, which pins boto3's version. It sends the same requests here.
    on_the_web = [url.replace("s3:/", far) for url in urls]
    yield Workload(
        f"All of it from S3, with {DELAY * 1e3:.0f} ms added to each request",
        epoch(ours, data.url, HELD_ROWS, far),
        {
            "Polars": epoch(peers.with_polars, urls, HELD_SHARDS, far),
            "pyarrow": epoch(peers.with_pyarrow, urls, HELD_SHARDS, far),
            "LitData, 0 workers": epoch(peers.with_litdata, data.litdata_url, far, 0),
            "LitData, 2 workers": epoch(peers.with_litdata, data.litdata_url, far, 2),
            "datasets, as Arrow": epoch(peers.with_datasets_as_arrow, on_the_web, HELD_ROWS),
        },
        check,
        lead_target=2,
    )
    yield Workload(
        "The same, against no delay",
        epoch(ours, data.url, HELD_ROWS, far),
        {"stridewise with no delay": epoch(ours, data.url, HELD_ROWS, near)},
        check,
        lead_target=0.5,
    )


def _from_cache(data: Corpus, relay: s3.Relay) -> Iterator[Workload]:
    """The table stays open from epoch to epoch, as it does in training."""

    def batches(table: sw.LazyTable) -> Iterator[Array]:
        return _shuffled(table, HELD_ROWS)

    with tempfile.TemporaryDirectory() as cache:
        table = sw.open_table(data.url, storage_options={"endpoint_url": relay.url}, cache=cache)
        assert sum(map(len, batches(table))) == len(data.digests)
        _, before = relay.counts()
        yield Workload(
            "Its later epochs with a cache, against the local disk",
            epoch(batches, table),
            {"stridewise from the disk": epoch(batches, sw.open_table(data.paths))},
            has_shuffled(data.digests),
            lead_target=0.9,
        )
        assert relay.counts()[1] - before < 0.01 * sum(map(os.path.getsize, data.paths))


def workloads() -> Iterator[Workload]:
    yield from _from_disk(corpus())
    with s3.Relay(DELAY) as far, s3.Relay(0) as near:
        yield from _from_bucket(corpus(), far.url, near.url)
        yield from _from_cache(corpus(), far)


def _in_new_process(*arguments: str) -> Any:
    command = [sys.executable, "-m", "benchmarks.one_stream", *arguments]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))


def figures() -> Iterator[str]:
    """A table of what an epoch from S3 takes at one and ten times the rows."""
    yield (
        "| Times the rows | Parquet MB | Peak anonymous MB, above the imports | Bytes fetched over "
        "needed | Requests | Opening, ms | First batch, ms | Resuming, ms |"
    )
    yield "|--:|--:|--:|--:|--:|--:|--:|--:|"
    data, copies = corpus(), 1
    for times in (1, 10):
        for copy, name in itertools.product(range(copies, times), data.names):
            data.bucket.copy(f"parquet/{name}", f"parquet/copy-{copy}-{name}")
        copies, needed = times, times * sum(map(os.path.getsize, data.paths))
        with s3.Relay(DELAY) as relay:
            arguments = (data.url, relay.url, str(HELD_ROWS))
            whole = _in_new_process(*arguments)
            requests, fetched = relay.counts()
            resumed = _in_new_process(*arguments, json.dumps(whole["state"]))
        waits = (whole["open"], whole["first"], resumed["first"])
        cells = [times, round(needed / 1e6), round(whole["peak"] / 1e6), f"{fetched / needed:.2f}"]
        cells += [requests, *(round(seconds * 1e3) for seconds in waits)]
        yield f"| {' | '.join(map(str, cells))} |"
