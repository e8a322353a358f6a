"""An epoch of a click log, from Parquet shards to shuffled batches of dense and sparse features."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

import stridewise as sw

from . import gil
from .harness import Array, Workload

SHARDS, SHARD_ROWS, BATCH_SIZE, BUCKETS = 8, 250_000, 4096, 1_000_003
COUNTS = [f"count{number}" for number in range(13)]
KINDS = [f"kind{number}" for number in range(26)]
# The most categories in a column, and the share of each column that is null.
LOGS = [(10_000, 0.0), (1_000_000, 0.1)]

# The labels, the dense features and the sparse ones.
Batch = tuple[Array, Array, Array]
Epoch = Callable[[Path], Iterator[Batch]]


def write_log(folder: Path, categories: int, missing: float) -> None:
    """Shards as pyarrow writes them by default. Categories are 8 hex digits, by Zipf's law."""
    rng = np.random.default_rng(0)
    vocabularies = [
        pa.array([f"{code:08x}" for code in rng.integers(0, 2**32, int(size)).tolist()])
        for size in np.geomspace(4, categories, len(KINDS)).astype(int)
    ]

    def with_nulls(values: Array) -> pa.Array:
        return pa.array(values, mask=rng.random(SHARD_ROWS) < missing)

    for shard in range(SHARDS):
        columns = {"label": pa.array(rng.random(SHARD_ROWS) < 0.25).cast("int32")}
        for name in COUNTS:
            columns[name] = with_nulls(rng.lognormal(2, 2, SHARD_ROWS).astype("int64"))
        for name, words in zip(KINDS, vocabularies, strict=True):
            ranks = (len(words) ** rng.random(SHARD_ROWS)).astype("int64") - 1
            columns[name] = words.take(with_nulls(ranks))
        pq.write_table(pa.table(columns), folder / f"part-{shard}.parquet")


def with_ours(folder: Path) -> Iterator[Batch]:
    dense = sw.stack([sw.col(name).fill_null(0).cast("float32") for name in COUNTS]).log1p()
    sparse = sw.stack([sw.col(name).fill_null("").hash(BUCKETS) for name in KINDS])
    fields = {"label": sw.Field(), "dense": sw.Field(source=dense)}
    fields["sparse"] = sw.Field(source=sparse)
    for batch in sw.Loader(sw.open_table(folder), fields, batch_size=BATCH_SIZE, shuffle=True):
        yield batch["label"], batch["dense"], batch["sparse"]


def with_polars(folder: Path) -> Iterator[Batch]:
    dense = pl.col(COUNTS).fill_null(0).cast(pl.Float32).log1p()
    sparse = (pl.col(KINDS).fill_null("").hash() % BUCKETS).cast(pl.Int64)
    log = pl.scan_parquet(folder).select("label", dense, sparse).collect()
    arrays = [log[names].to_numpy(order="c") for names in (COUNTS, KINDS)]
    labels, order = log["label"].to_numpy(), np.random.default_rng(0).permutation(len(log))
    for start in range(0, len(order), BATCH_SIZE):
        rows = order[start : start + BATCH_SIZE]
        yield labels.take(rows), arrays[0].take(rows, axis=0), arrays[1].take(rows, axis=0)


def _checker(folder: Path) -> Callable[[Epoch], None]:
    """Sums weighted by the label show that each row's features are its own, in any order."""
    log = pq.read_table(folder)
    labels = log["label"].to_numpy()
    counts = np.stack([log[name].fill_null(0).to_numpy() for name in COUNTS], axis=1)
    dense_sums = (1 + labels) @ np.log1p(counts)

    def sparse_sums(bucket_of: Callable[[pa.Array], Array]) -> list[int]:
        coded = (log[name].fill_null("").combine_chunks().dictionary_encode() for name in KINDS)
        return [(1 + labels) @ bucket_of(one.dictionary)[one.indices.to_numpy()] for one in coded]

    def with_xxhash(words: pa.Array) -> Array:
        return np.array(
            [xxhash.xxh3_64_intdigest(word) % BUCKETS for word in words.cast("binary").to_pylist()]
        )

    def with_own_hash(words: pa.Array) -> Array:
        return (pl.Series(words).hash() % BUCKETS).cast(pl.Int64).to_numpy()

    expected: dict[Epoch, list[int]] = {
        with_ours: sparse_sums(with_xxhash),
        with_polars: sparse_sums(with_own_hash),
    }

    def check(epoch: Epoch) -> None:
        found, dense, sparse = map(np.concatenate, zip(*epoch(folder), strict=True))
        assert not np.array_equal(found[:BATCH_SIZE], labels[:BATCH_SIZE]), "it did not shuffle"
        assert (len(found), found.sum()) == (len(labels), labels.sum())
        np.testing.assert_allclose((1.0 + found) @ dense, dense_sums, rtol=1e-6)
        np.testing.assert_array_equal((1 + found) @ sparse, expected[epoch])

    return check


def _run(epoch: Epoch, folder: Path) -> Epoch:
    """Drops each batch as it comes, as a training loop does. The check runs the epoch again."""
    for _ in epoch(folder):
        pass
    return epoch


def workloads() -> Iterator[Workload]:
    for categories, missing in LOGS:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_log(folder, categories, missing)
            yield Workload(
                f"Shuffled clicks from Parquet: {len(COUNTS)} counts, {len(KINDS)} texts of up to "
                f"{categories:,} values, {missing:.0%} null",
                partial(_run, with_ours, folder),
                {"Polars and NumPy": partial(_run, with_polars, folder)},
                _checker(folder),
                lead_target=2,
            )


def figures() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_log(folder, *LOGS[0])
        _run(with_ours, folder)
        share = gil.share(partial(with_ours, folder))
    yield f"The click log's loop holds the GIL {share:.1%} of the time."
