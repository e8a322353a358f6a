"""Trains from a Mix of Parquet, gzipped JSON Lines and tar for a long time, and fails unless memory,
threads and descriptors stay flat. `make soak` runs it under tests/with-local-s3, where it also reads
a bucket, with and without a cache.

One pass lasts for the whole run. Beside it, epoch after epoch goes through new tables and Loaders,
which are dropped in mid-pass and resumed, and must give the rows of an unbroken run.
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

import boto3
import numpy as np
import psutil
from recipe_tools import checked_ids, mix_of, recipe_fields, write_corpus

import stridewise as sw

# Fewer than would reach the end of a source.
STEPS = 30
BATCHINGS = [{"batch_size": 32}, {"max_tokens": 4096, "bucket_by": "tokens", "bucket_pool": 256}]
# What the last quarter of the run may hold beyond the second. The first is for warming up.
ALLOWED_GROWTH = {"MiB": 16, "threads": 1, "descriptors": 4}
# The run is compared in quarters, and each needs a few readings.
LEAST_EPOCHS = 20


def new_loader(local, place, **options):
    folder, storage = place
    mix = mix_of(folder, **storage)
    return sw.Loader(mix, recipe_fields(local), shuffle=True, shuffle_buffer=600, **options)


def go_through_epoch(local, place, seed):
    """Stops twice on the way, and goes on in a new Loader. Gives the count of rows."""
    rng, found, state = np.random.default_rng(seed), [], None
    options = {"seed": seed, "steps": STEPS, **rng.choice(BATCHINGS)}
    for steps in [*rng.integers(1, STEPS // 2, 2), None]:
        loader = new_loader(local, place, **options)
        if state:
            loader.load_state_dict(json.loads(state))
        found += checked_ids(itertools.islice(loader, steps))
        state = json.dumps(loader.state_dict())
    assert found == checked_ids(new_loader(local, (local, {}), **options))
    assert len(set(found)) == len(found)
    return 2 * len(found)


def places_of(local):
    """The folders that hold the corpus, each with the options to open it with."""
    places = [(local, {})]
    if "STRIDEWISE_LOCAL_S3" in os.environ:
        client = boto3.client("s3")
        for path in local.iterdir():
            client.put_object(
                Bucket="data", Key=f"{local.name}/{path.name}", Body=path.read_bytes()
            )
        url = f"s3://data/{local.name}"
        places += [(url, {}), (url, {"cache": local / ".cache"})]
    return places


def held():
    process = psutil.Process()
    memory = process.memory_info()
    anonymous = (memory.rss - memory.shared) / 2**20
    return {"MiB": anonymous, "threads": process.num_threads(), "descriptors": process.num_fds()}


def soak(local, seconds, cores):
    """What the process held after each epoch."""
    write_corpus(local, shards=2, shard_rows=300)
    places = places_of(local)
    endless = iter(new_loader(local, places[-1], batch_size=32, steps=2**40))
    readings, rows, start, work_before = [], 0, time.monotonic(), time.process_time()
    while time.monotonic() - start < seconds or len(readings) < LEAST_EPOCHS:
        epoch = len(readings)
        rows += len(checked_ids(itertools.islice(endless, 50)))
        rows += go_through_epoch(local, places[epoch % len(places)], epoch)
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
        grown = report(soak(Path(local), arguments.seconds, arguments.cores))
    sys.exit(f"these have grown: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main()
