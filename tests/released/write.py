"""Writes what the installed release stores, into a new folder named after its version, or after
the argument if there is one.

A folder is never written again: tests/package/test_released.py opens all of them with every later
release. A stream's order is not promised, so only the rows that its states leave are compared.
"""

import itertools
import json
import os
import pickle
import sys
from pathlib import Path

import corpora
import ml_dtypes  # noqa: F401 (teaches NumPy the names of its types)
import numpy as np
import streams

import stridewise as sw

DTYPES = [
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
    *("complex64", "complex128"),
]
GRID = np.arange(6).reshape(2, 3)
RAGGED = [GRID, None, GRID[:0], GRID[1:]]


def write_tables(table: sw.Table) -> None:
    for dialect in ("arrow", "ray", "list", "numbuf"):
        for suffix in ("arrow", "parquet"):
            sw.write_table(table, f"{dialect}.{suffix}", dialect=dialect)
    for compression, suffix in [("lz4", "arrows"), ("zstd", "arrow"), ("snappy", "parquet")]:
        sw.write_table(table, f"{compression}.{suffix}", compression=compression)


def write_bundles(tensors: dict[str, sw.Tensor]) -> None:
    sw.save("grid.npy", tensors["int16"])
    for suffix, lacking in [("npz", ("bfloat", "float8")), ("safetensors", ("complex128",))]:
        storable = {name: x for name, x in tensors.items() if not name.startswith(lacking)}
        sw.save(f"grids.{suffix}", storable, metadata={"step": "7"})


def started_loaders() -> dict[str, sw.Loader]:
    """Loaders that have yielded one batch of their second epoch."""
    table = sw.Table({"id": np.arange(10), "ids": [[n] * (n % 4 + 1) for n in range(10)]})
    fields = {"id": sw.Field(), "ids": sw.Field()}
    batching = {
        "rows": {"batch_size": 3},
        "tokens": {"max_tokens": 6, "bucket_by": "ids", "indices": range(1, 10)},
    }
    loaders = {}
    for name, options in batching.items():
        loaders[name] = loader = sw.Loader(table, fields, shuffle=True, seed=5, **options)
        loader.set_epoch(1)
        next(iter(loader))
    return loaders


def orders() -> list[dict[str, object]]:
    """A table's batches of a second epoch, and the state after the first, for many options."""
    table = {"id": np.arange(230), "ids": [[n] * (n * n % 11 + 1) for n in range(230)]}
    fields = {"id": sw.Field(), "ids": sw.Field(truncate_to=9)}
    batchings = [{"batch_size": 2}, {"batch_size": 7, "drop_last": True}, {"max_tokens": 40}]
    orderings = [{}, {"shuffle": True, "seed": 5}]
    buckets = [{}, {"bucket_by": "ids"}]
    shares = [{}, *({"rank": 3, "world_size": 4, "uneven": u} for u in ("repeat", "drop", "allow"))]
    found = []
    for batching, ordering, bucket, share in itertools.product(
        batchings, orderings, buckets, shares
    ):
        options = batching | ordering | bucket | share
        loader = sw.Loader(table, fields, **options)
        loader.set_epoch(1)
        one_pass = iter(loader)
        first = next(one_pass)
        state = loader.state_dict()
        batches = [batch["id"].tolist() for batch in [first, *one_pass]]
        found.append({"options": options, "state": state, "batches": batches})
    return found


def write_lines(name: str, records: list[dict[str, object]]) -> None:
    lines = (json.dumps(record, separators=(",", ":")) + "\n" for record in records)
    Path(name).write_text("".join(lines))


def main() -> None:
    folder = Path(__file__).with_name(sys.argv[1] if sys.argv[1:] else sw.__version__)
    folder.mkdir()
    os.chdir(folder)

    tensors = {dtype: sw.asarray(GRID.astype(dtype)) for dtype in DTYPES}
    columns: dict[str, object] = {"text": ["a", "größe", None, ""], "scalar": np.arange(4)}
    for dtype in ("bool", "int32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"):
        columns[f"ragged_{dtype}"] = [None if row is None else row.astype(dtype) for row in RAGGED]
        columns[f"fixed_{dtype}"] = np.stack([GRID, GRID[::-1]] * 2).astype(dtype)
    table = sw.Table(columns)
    write_tables(table)
    write_bundles(tensors)

    loaders = started_loaders()
    layout = sw.Layout((2, 3, 4), "bfloat16", order="F")
    field = sw.Field(source="x", dtype="float16", scale=2, pad_to=3, pad_value=-1, mask="mask")
    picklable = {
        "Tensor": tensors,
        "Column": sw.Column([GRID, None, GRID[0]], dtype="bfloat16"),
        "Table": table,
        "ChunkedArray": table["ragged_bfloat16"].to_arrow(),
        "Layout": layout,
        "Stats": sw.stats([[[1.0, 10.0], [3.0, np.nan]]], channel_axis=-1),
        "Field": field,
        "Collator": sw.Collator({"y": field}, format="dlpack"),
        "Loader": loaders["rows"],
    }
    for protocol in (4, 5):
        Path(f"protocol{protocol}.pickle").write_bytes(pickle.dumps(picklable, protocol))

    states = {name: loader.state_dict() for name, loader in loaders.items()}
    digests = {name: tensor.digest().hex() for name, tensor in tensors.items()}
    for name, values in [("loader_states", states), ("digests", digests)]:
        Path(f"{name}.json").write_text(json.dumps(values, indent=1) + "\n")
    write_lines("orders.jsonl", orders())

    streams.write_shards(Path("shards"))
    write_lines("streams.jsonl", streams.runs(Path("shards")))
    write_lines("draws.jsonl", streams.draws(Path("shards")))
    with streams.in_memory(Path("shards")) as url:
        Path("streams.pickle").write_bytes(pickle.dumps(streams.picklable(url)))

    raw = Path("corpora")
    corpora.write_files(raw)
    write_lines("corpora.jsonl", corpora.runs(raw))
    write_lines("augmentations.jsonl", [corpora.draws()])
    with streams.in_memory(raw) as url:
        Path("corpora.pickle").write_bytes(pickle.dumps(corpora.picklable(raw, url)))


if __name__ == "__main__":
    main()
