"""Eight processes read a bucket through one cache, while some are killed, files are replaced,
entries are damaged and the disk fills. Usage: cache_upsets.py BUCKET FOLDER"""

import contextlib
import errno
import multiprocessing
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import stridewise as sw

SHARDS, ROWS, WIDTH, READERS = 4, 400, 256, 8
# The upsets go on until there have been this many of them, and of whole epochs.
UPSETS, EPOCHS = 60, 80


def values_of(ids, editions):
    return (ids[:, None] * 7919 + editions[:, None] * 104729) ^ np.arange(WIDTH)


def publish(client, bucket, shard, edition):
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids, editions = np.arange(shard * ROWS, (shard + 1) * ROWS), np.full(ROWS, edition)
    values = pa.FixedSizeListArray.from_arrays(values_of(ids, editions).ravel(), WIDTH)
    table, out = pa.table({"id": ids, "edition": editions, "x": values}), pa.BufferOutputStream()
    pq.write_table(table, out, compression="none", use_dictionary=False, row_group_size=100)
    client.put_object(Bucket=bucket, Key=f"{shard}.parquet", Body=out.getvalue().to_pybytes())


def read(bucket, folder, published, epochs, cached, number):
    fields = {name: sw.Field() for name in ("id", "edition", "x")}
    while True:
        oldest, seen = np.array(published[:]), []
        try:
            table = sw.open_table(f"s3://{bucket}", cache=folder, cache_bytes=1 << 30)
            loader = sw.Loader(table, fields, batch_size=64, shuffle=True, seed=epochs[number])
            for batch in loader:
                ids, editions = np.asarray(batch["id"]), np.asarray(batch["edition"])
                np.testing.assert_array_equal(batch["x"], values_of(ids, editions))
                assert (editions >= oldest[ids // ROWS]).all(), "a replaced file was served"
                seen += ids.tolist()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            continue
        assert sorted(seen) == list(range(SHARDS * ROWS))
        epochs[number] += 1
        cached[number] += loader.report().to_dict()["bytes_cached"]


def damage(folder, rng):
    with contextlib.suppress(OSError, IndexError):
        entry = rng.choice([path for path in folder.rglob("*") if path.is_file()])
        at = rng.randrange(entry.stat().st_size + 1)
        with entry.open("r+b") as file:
            if rng.random() < 0.3:
                file.truncate(at)
            else:
                os.pwrite(file.fileno(), rng.randbytes(9), at)


def fill(folder):
    """Leaves no room, not even for the pages that an entry has lost."""
    for entry in list(folder.glob("*/*/*"))[:1]:
        entry.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        (folder / "filler").write_bytes(bytes(16 << 20))


def main(bucket, folder):
    import boto3

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", folder], check=True)
    client, rng = boto3.client("s3"), random.Random(0)
    processes = multiprocessing.get_context("spawn")
    published = processes.RawArray("q", SHARDS)
    epochs, cached = processes.RawArray("q", READERS), processes.RawArray("q", READERS)

    def start(number):
        arguments = (bucket, folder, published, epochs, cached, number)
        reader = processes.Process(target=read, args=arguments, daemon=True)
        reader.start()
        return reader

    for shard in range(SHARDS):
        publish(client, bucket, shard, 0)
    readers = [start(number) for number in range(READERS)]
    upsets = 0
    while upsets < UPSETS or sum(epochs) < EPOCHS:
        # Each upset waits for an epoch, so that a slow machine has as much of both.
        before = sum(epochs)
        while sum(epochs) == before:
            assert all(reader.is_alive() for reader in readers), "a reader failed"
            time.sleep(0.01)
        upsets += 1
        damage(folder, rng)
        if upsets % 5 == 0:
            shard = rng.randrange(SHARDS)
            publish(client, bucket, shard, published[shard] + 1)
            published[shard] += 1
        if upsets % 7 == 0:
            number = rng.randrange(READERS)
            readers[number].kill()
            readers[number].join()
            readers[number] = start(number)
        if upsets == UPSETS // 2:
            fill(folder)
        if upsets == UPSETS * 3 // 4:
            (folder / "filler").unlink()
    assert all(reader.is_alive() for reader in readers) and sum(cached) > 0


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
