"""Runs that stop in the middle of an epoch, over every kind of source and batching.

As a script it records them with the installed release, in the new folder `states-VERSION`: the
states of all ranks, the rows that they had given, and those that each went on to give.
"""

import itertools
import json
import operator
import tempfile
from pathlib import Path

import numpy as np

import stridewise as sw

SHARDS = Path(__file__).with_name("0.2.0") / "shards"
# The rows of the shards, and those of the other source of a mix.
FIRST, SECOND = range(90), range(100, 131)
FLOATS = [0.1 * row for row in range(10)]
CLASSES = ["cat", "dog"]
EPOCH = 1
EVERY_OTHER = operator.itemgetter(slice(None, None, 2))

BATCHINGS = {
    "plain": {"batch_size": 4},
    "buckets": {"batch_size": 4, "bucket_by": "x"},
    "pools": {"batch_size": 3, "bucket_by": "x", "bucket_pool": 9},
    "budget": {"max_tokens": 16},
    "sorted_budget": {"max_tokens": 16, "bucket_by": "x", "bucket_pool": 12},
    "best_fit": {"batch_size": 2, "pack_to": 9},
    "wrapped": {"batch_size": 2, "pack_to": 5, "packing": "wrapped"},
    "steps": {"batch_size": 4, "steps": 12},
    "packed_steps": {"batch_size": 2, "pack_to": 5, "packing": "wrapped", "steps": 12},
    "drop_last": {"batch_size": 7, "drop_last": True},
    "drop": {"batch_size": 4, "uneven": "drop"},
    "repeat": {"batch_size": 4, "uneven": "repeat"},
}
# For each set of ranks in turn, the batches that each gives.
STOPS = [
    [[5]],
    [[3, 3, 3]],
    [[2, 2], [2, 2, 2]],
    [[1, 2, 1], [2], [1, 1]],
    [[4, 1]],
    [[1], [99, 2]],
]


def tokens(row):
    return [row * 10 + n + 1 for n in range(row * row % 7 + 1)]


def in_memory(rows):
    return sw.Table({"x": [tokens(row) for row in rows]})


def write_files(folder):
    for row in FIRST:
        path = folder / CLASSES[row % 2] / f"{row}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text("")


def tokens_of_file(path):
    return np.array(tokens(int(Path(path).stem)))


def sources(files):
    """`files` is a folder from `write_files`."""
    lazy = sw.open_table(SHARDS)
    mixed = {"a": lazy, "b": in_memory(SECOND)}
    held = mixed | {"a": in_memory(FIRST)}
    weights = {"a": 2, "b": 1}
    return {
        "table": in_memory(FIRST),
        "lazy": lazy,
        "files": sw.open_files(files),
        "mapped": lazy.map(EVERY_OTHER),
        "mix": sw.Mix(mixed),
        "mix_in_memory": sw.Mix(held),
        "weighted": sw.Mix(mixed, weights=weights),
        "weighted_in_memory": sw.Mix(held, weights=weights),
        "weighted_mapped": sw.Mix(mixed | {"a": lazy.map(EVERY_OTHER)}, weights=weights),
    }


def loader(tables, run, rank, world_size, **changes):
    options = run["options"] | changes
    source = sw.col("path").apply(tokens_of_file) if run["source"] == "files" else "x"
    field = sw.Field(source=source, packed="pack_to" in options, pad_value=-1)
    return sw.Loader(
        tables[run["source"]], {"x": field}, rank=rank, world_size=world_size, **options
    )


def contents(run, batches):
    """The first token of each row, or every token if packs cut rows."""
    found = [token for batch in batches for token in batch["x"][batch["x"] >= 0].tolist()]
    return found if "packing" in run["options"] else [token for token in found if token % 10 == 1]


def other_batches(run):
    options = run["options"]
    if "max_tokens" in options:
        return {"max_tokens": options["max_tokens"] + 5}
    return {"batch_size": 2 if options["batch_size"] == 3 else 3}


def record(tables, run):
    """Adds what happens to `run`, which has a source, options and stops."""
    states, given = None, []
    for stage, counts in enumerate(run["stops"]):
        # The last reshard changes the batches too.
        changes = other_batches(run) if stage == len(run["stops"]) - 2 else {}
        ranks = [loader(tables, run, rank, len(counts), **changes) for rank in range(len(counts))]
        for stopped, count in zip(ranks, counts, strict=True):
            stopped.set_epoch(EPOCH)
            if states:
                stopped.load_state_dict(states, reshard=True)
            given += contents(run, itertools.islice(stopped, count))
        states = [stopped.state_dict() for stopped in ranks]
    rests = []
    for resumed in ranks:
        resumed.load_state_dict(states)
        rests.append(list(resumed) if resumed.epoch == EPOCH else [])
    return run | {
        "states": states,
        "given": given,
        "rests": [contents(run, rest) for rest in rests],
        "batches": list(map(len, rests)),
    }


def is_possible(source, options):
    is_counted = not {"max_tokens", "pack_to"} & set(options)
    if source == "files":
        return is_counted and "bucket_by" not in options
    if source == "weighted_mapped":
        return "steps" in options
    return source != "mapped" or options["uneven"] == "allow"


def runs(names):
    """Each source with each batching, while the stops and `shuffle` take turns."""
    for (row, source), (column, name) in itertools.product(enumerate(names), enumerate(BATCHINGS)):
        options = {"seed": 5, "uneven": "allow"} | BATCHINGS[name]
        if source != "table" and "memory" not in source:
            options["shuffle_buffer"] = 20
        for turn in (0, 2) if is_possible(source, options) else ():
            stops = STOPS[(row + column + turn) % len(STOPS)]
            shuffle = (row + column + turn) % 5 > 0
            run = {"source": source, "batching": name, "stops": stops}
            yield run | {"options": options | {"shuffle": shuffle}}


def others(files):
    """States whose rows a later release stores or numbers otherwise."""
    floats = sw.Loader({"y": FLOATS}, {"y": sw.Field()}, batch_size=4)
    labels = sw.Loader(sw.open_files(files), {"label": sw.Field()}, batch_size=4)
    for started in (floats, labels):
        next(iter(started))
    return {"floats": floats.state_dict(), "labels": labels.state_dict()}


def main():
    folder = Path(__file__).with_name(f"states-{sw.__version__}")
    folder.mkdir()
    with tempfile.TemporaryDirectory() as files:
        write_files(Path(files))
        tables = sources(files)
        records = [record(tables, run) for run in runs(tables)]
        (folder / "others.json").write_text(json.dumps(others(files), indent=1) + "\n")
        started = [run | {"stops": [[0, 0]]} for run in records if run["batching"] == "plain"]
        started += [run | {"stops": [[0, 0]]} for run in records if "steps" in run["batching"]]
        records += [record(tables, run) for run in started[::4]]
    lines = (json.dumps(one, separators=(",", ":")) + "\n" for one in records)
    (folder / "runs.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
