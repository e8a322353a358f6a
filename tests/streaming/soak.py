"""Streams shuffled Parquet for a long time, and fails unless memory, threads and descriptors stay
flat. `make soak` runs it under tests/with-local-s3, where it reads a bucket as well as the disk.

One pass lasts for the whole run. Beside it, epoch after epoch goes through new tables and Loaders,
which are dropped in mid-pass and resumed, and must give each row once.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import stridewise as sw

SHARDS, SHARD_ROWS, PART_BYTES = 6, 500, 200_000
# The map drops the rows whose id is a multiple of this.
DROPPED_EVERY = 7
BATCHINGS = [{"batch_size": 32}, {"max_tokens": 8192, "bucket_by": "tokens", "bucket_pool": 256}]
# What the last quarter of the run may hold beyond the second. The first is for warming up.
ALLOWED_GROWTH = {"MiB": 16, "threads": 1, "descriptors": 4}
# The run is compared in quarters, and each needs a few readings.
LEAST_EPOCHS = 20


def length_of(row):
    return 1 + row * 7919 % 500


def write_shards(folder):
    for shard in range(SHARDS):
        ids = np.arange(SHARD_ROWS) + shard * SHARD_ROWS
        rows = {"id": ids, "tokens": [row + np.arange(length_of(row)) for row in ids]}
        path = f"{folder}/part-{shard}.parquet"
        sw.write_table(rows, path, compression="zstd", batch_bytes=PART_BYTES)


def without_some_rows(piece):
    return piece.take(np.flatnonzero(np.asarray(piece["id"]) % DROPPED_EVERY))


def new_loader(folder, **options):
    table = sw.open_table(folder).map(without_some_rows)
    fields = {
        "id": sw.Field(),
        "tokens": sw.Field(lengths="lengths"),
        "negated": sw.Field(source=sw.col("id").apply(np.negative)),
    }
    return sw.Loader(table, fields, shuffle=True, shuffle_buffer=600, **options)


def checked_ids(batches):
    found = []
    for batch in batches:
        ids = batch["id"]
        assert np.array_equal(batch["tokens"][:, 0], ids) and np.array_equal(batch["negated"], -ids)
        assert np.array_equal(batch["lengths"], length_of(ids))
        found += ids.tolist()
    return found


def go_through_epoch(folder, epoch):
    """Stops twice on the way, and goes on in a new Loader. Gives the count of rows."""
    rng, found, state = np.random.default_rng(epoch), [], None
    batching = rng.choice(BATCHINGS)
    for steps in [*rng.integers(1, 25, 2), None]:
        loader = new_loader(folder, **batching)
        if state is None:
            loader.set_epoch(epoch)
        else:
            loader.load_state_dict(json.loads(state))
        found += checked_ids(itertools.islice(loader, steps))
        state = json.dumps(loader.state_dict())
    assert sorted(found) == [row for row in range(SHARDS * SHARD_ROWS) if row % DROPPED_EVERY]
    return len(found)


def held():
    process = psutil.Process()
    memory = process.memory_info()
    anonymous = (memory.rss - memory.shared) / 2**20
    return {"MiB": anonymous, "threads": process.num_threads(), "descriptors": process.num_fds()}


def soak(folders, seconds, cores):
    """What the process held after each epoch."""
    endless = iter(new_loader(folders[-1], batch_size=32, steps=2**40))
    readings, rows, start, work_before = [], 0, time.monotonic(), time.process_time()
    while time.monotonic() - start < seconds or len(readings) < LEAST_EPOCHS:
        epoch = len(readings)
        rows += len(checked_ids(itertools.islice(endless, 50)))
        rows += go_through_epoch(folders[epoch % len(folders)], epoch)
        due = start + (time.process_time() - work_before) / cores
        time.sleep(max(due - time.monotonic(), 0))
        readings.append(held())
    print(f"{rows:,} rows in {len(readings):,} epochs and {time.monotonic() - start:.0f} s")
    return readings


def report(readings):
    """Prints the median of each quarter, and gives the names of what has grown."""
    grown = []
    for name, allowed in ALLOWED_GROWTH.items():
        values = [reading[name] for reading in readings]
        quarters = [statistics.median(quarter) for quarter in np.array_split(values, 4)]
        print(f"{name:12}", *(f"{median:8.1f}" for median in quarters), f"  most {max(values):.1f}")
        if quarters[-1] > quarters[1] + allowed:
            grown.append(name)
    return grown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--cores", type=float, default=np.inf, help="sleep to use only this many")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as local:
        folders = [local]
        if "STRIDEWISE_LOCAL_S3" in os.environ:
            folders.append(f"s3://data/{Path(local).name}")
        for folder in folders:
            write_shards(folder)
        grown = report(soak(folders, arguments.seconds, arguments.cores))
    sys.exit(f"these have grown: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main()
