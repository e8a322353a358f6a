"""Tables whose every row and token names itself, and ranks that are run side by side."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw
from stridewise import Field

# Token `n` of row `r` is `r * STRIDE + n`, and padding is -1.
STRIDE = 1000
PADDED = {"id": Field(), "x": Field(pad_value=-1)}
PACKED = {"id": Field(), "x": Field(packed=True, pad_value=-1)}


def length_of(row):
    return 1 + row * 7919 % 23


def rows_of(ids):
    ids = list(ids)
    tokens = [range(row * STRIDE, row * STRIDE + length_of(row)) for row in ids]
    return pa.table(
        {"id": pa.array(ids, pa.int64()), "x": pa.array(map(list, tokens), pa.list_(pa.int64()))}
    )


def tokens_of(ids):
    return [row * STRIDE + n for row in ids for n in range(length_of(row))]


def write_shards(folder, sizes, part_rows, first=0, suffix="parquet"):
    """Shards of these sizes, written by pyarrow. Gives the folder."""
    folder.mkdir()
    for number, size in enumerate(sizes):
        table, path = rows_of(range(first, first + size)), folder / f"part-{number}.{suffix}"
        if suffix == "parquet":
            pq.write_table(table, path, row_group_size=part_rows)
        else:
            with pa.ipc.new_file(path, table.schema) as writer:
                writer.write_table(table, part_rows)
        first += size
    return folder


def fields_for(options):
    return PACKED if "pack_to" in options else PADDED


def ranks_of(table, world_size, **options):
    fields = fields_for(options)
    return [
        sw.Loader(table, fields, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def contents(batches):
    return [batch["x"].tolist() for batch in batches]


def tokens(batches):
    return [token for batch in batches for token in batch["x"][batch["x"] >= 0].tolist()]


def joined(lists):
    return list(itertools.chain.from_iterable(lists))


def saved(loader):
    """Its state, as it comes back from a file."""
    return json.loads(json.dumps(loader.state_dict()))


def random_sizes(rng):
    """Shard sizes with empty ones among them, and at least one row."""
    sizes = rng.integers(0, 40, rng.integers(1, 7)) * (rng.random() < 0.9)
    return np.append(sizes * (rng.random(len(sizes)) < 0.8), rng.integers(1, 9)).tolist()


KINDS = ["table", "lazy", "mapped", "mix"]
STREAMS = KINDS[1:]
COUNTED_KINDS = ["table", "lazy", "mix"]


def stored(table, folder, files=3, part_rows=10):
    """A LazyTable of these rows, which pyarrow writes to `folder`."""
    table = pa.table(table)
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        pq.write_table(table.take(rows), folder / f"{number}.parquet", row_group_size=part_rows)
    return sw.open_table(folder)


def unchanged(piece):
    return piece


def as_source(kind, table, folder):
    """The rows of `table` as one of KINDS. A mix has two thirds in files, and the rest in memory."""
    table = pa.table(table)
    if kind == "table":
        return sw.Table(table)
    if kind == "mix":
        border = 2 * len(table) // 3
        return sw.Mix({"files": stored(table[:border], folder), "memory": table[border:]})
    lazy = stored(table, folder)
    return lazy.map(unchanged) if kind == "mapped" else lazy


def in_turn(loaders, steps=None):
    """The batches of a pass, or of its first `steps`, as the ranks take them from rank 0 on."""
    ranks = [list(itertools.islice(loader, steps)) for loader in loaders]
    return [batch for step in itertools.zip_longest(*ranks) for batch in step if batch is not None]


def resumed(loaders, earlier, **options):
    """`loaders`, once each has loaded the list of the `earlier` ranks' states."""
    states = [saved(loader) for loader in earlier]
    for loader in loaders:
        loader.load_state_dict(states, **options)
    return loaders


def linked(table, folder, count):
    """A LazyTable of `count` equal shards, which take the disk space of one."""
    folder.mkdir()
    pq.write_table(pa.table(table), folder / "0.parquet")
    for number in range(1, count):
        (folder / f"{number}.parquet").hardlink_to(folder / "0.parquet")
    return sw.open_table(folder)


def lists_of(lengths, dtype="int8"):
    """An Arrow column of rows of ones."""
    offsets = np.r_[0, np.cumsum(lengths)].astype("int32")
    return pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], dtype))
