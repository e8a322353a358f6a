"""The lazy tables, mixes, packs and random steps whose results each release records."""

import contextlib
import datetime
import itertools
import operator

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw

SHARD_ROWS = [31, 0, 12, 47]
ROWS = sum(SHARD_ROWS)
# A run's states are saved after this many batches.
STOP = 2
RESHARDED = {"rank": 0, "world_size": 1}
EVERY_OTHER = operator.itemgetter(slice(None, None, 2))


def tokens(row):
    return [row * 10 + n + 1 for n in range(row * row % 7 + 1)]


def write_shards(folder):
    folder.mkdir()
    rows = pa.table({"id": range(ROWS), "x": [tokens(row) for row in range(ROWS)]})
    for number, size in enumerate(SHARD_ROWS):
        shard = rows.slice(sum(SHARD_ROWS[:number]), size)
        pq.write_table(shard, folder / f"part-{number}.parquet", row_group_size=5)


def sources(folder):
    table, lazy = sw.read_table(folder), sw.open_table(folder)
    return {
        "table": table,
        "lazy": lazy,
        "mapped": lazy.map(EVERY_OTHER),
        "mix": sw.Mix({"a": lazy, "b": table[:9]}),
        "weighted": sw.Mix({"a": lazy, "b": table[:9]}, weights={"a": 2, "b": 1}),
    }


def loader(source, options):
    field = sw.Field(packed="pack_to" in options, pad_value=-1)
    made = sw.Loader(source, {"x": field}, **options)
    made.set_epoch(1)
    return made


def contents(batches):
    """The first token of each row, or of each stretch of one, in each batch."""
    found = []
    for batch in batches:
        values = batch["x"][batch["x"] >= 0]
        found.append(values[np.diff(values, prepend=-1) != 1].tolist())
    return found


def states_after(count, source, options, restored=None):
    states = []
    for rank in range(options["world_size"]):
        stopped = loader(source, options | {"rank": rank})
        if restored:
            stopped.load_state_dict(restored, reshard=True)
        list(itertools.islice(stopped, count))
        states.append(stopped.state_dict())
    return states


def runs(folder):
    """For many options, all ranks' states, and the batches and a state after a reshard."""
    batchings = [
        {"batch_size": 4},
        {"batch_size": 4, "steps": 14},
        {"batch_size": 4, "bucket_by": "x", "bucket_pool": 12},
        {"batch_size": 5, "max_tokens": 16},
        {"batch_size": 2, "pack_to": 9},
        {"batch_size": 2, "pack_to": 9, "packing": "wrapped"},
    ]
    found = []
    for (name, source), batching, shuffle in itertools.product(
        sources(folder).items(), batchings, (False, True)
    ):
        options = batching | {"shuffle": shuffle, "seed": 5, "rank": 1, "world_size": 2}
        options |= {"uneven": "allow"} | ({} if name == "table" else {"shuffle_buffer": 20})
        states = states_after(STOP, source, options)
        moved = loader(source, options | RESHARDED)
        moved.load_state_dict(states, reshard=True)
        run = {"source": name, "options": options, "states": states}
        run["resharded"] = contents(moved)
        run["resharded_states"] = states_after(1, source, options | RESHARDED, states)
        found.append(run)
    return found


def numbered_pixels(_):
    return np.arange(240, dtype=np.uint8).reshape(12, 20)


def drawn_number(_, generator):
    return generator.bit_generator.random_raw(1)


def draws(folder):
    """What each random step makes of the first rows of a table's second epoch."""
    picture = sw.col("id").apply(numbered_pixels)
    steps = {
        "crop": sw.col("x").random_crop(1),
        "other_crop": sw.col("x").random_crop(1, key=1),
        "flip": sw.col("x").random_flip(0),
        "corner": picture.random_crop((9, 9)).random_crop((1, 1)),
        "resized": picture.random_resized_crop((2, 2), interpolation="nearest"),
        "generator": sw.col("id").apply(drawn_number, random=True),
    }
    fields = {name: sw.Field(source=step) for name, step in steps.items()}
    batches = {"collator": sw.Collator(fields)(sw.read_table(folder)[:12], seed=5)}
    drawing = sw.Loader(sw.read_table(folder), fields, batch_size=12, shuffle=True, seed=5)
    drawing.set_epoch(1)
    batches["table"] = next(iter(drawing))
    return [
        {"source": name} | {step: values.tolist() for step, values in batch.items()}
        for name, batch in batches.items()
    ]


@contextlib.contextmanager
def in_memory(folder):
    """The folder's files, at a URL and with a version that are the same on every machine."""
    memory = fsspec.filesystem("memory")
    for path in folder.iterdir():
        memory.pipe_file(f"/released/{path.name}", path.read_bytes())
        stored = memory.store[f"/released/{path.name}"]
        stored.created = stored.modified = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
    try:
        yield "memory://released"
    finally:
        memory.rm("/released", recursive=True)


def expressions():
    """Every step, with arguments other than its defaults."""
    x, image = sw.col("x"), sw.col("image").decode_image("L", exif=False, errors="null")
    resized = image.resize(8, max_size=12, interpolation="bicubic")
    return [
        sw.concat_list([x.slice(1, -1), "id", 0, [1.5, 2]]).cast("float32"),
        x.fill_null(3).pad_jagged(4).where(x.full_like(1), -100),
        x.window([-1, 2], within="id", edge=0).in_bounds(),
        x.center_crop(5).random_crop((3,), key=1).random_flip(0, p=0.25, key=2),
        x.apply(np.add, with_columns=["id"]),
        resized.random_resized_crop((4, 6), scale=(0.5, 1), ratio=(1, 2), key=3),
        sw.col("boxes").boxes_in(resized, format="xywh"),
    ]


def picklable(url):
    lazy = sw.open_table(url)
    sources = {"halved": lazy.select(["id"]).map(EVERY_OTHER), "seven": {"id": [7]}}
    ended = sw.Field(source=sw.concat_list(["x", 0]), packed=True, pad_value=-1, segments="s")
    packs = sw.Loader(lazy, {"x": ended}, pack_to=16, batch_size=2, packing="wrapped")
    next(iter(packs))
    return {
        "LazyTable": lazy,
        "files": sw.open_files(url),
        "Mix": sw.Mix(sources, weights={"halved": 3, "seven": 1}, column="from"),
        "Expr": expressions(),
        "Loader": packs,
    }
