"""What the Loader's engine costs: its first batch, its memory, its shuffle, a Mix, and many ranks.

The large tables are hard links to one shard, which is in the page cache.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import stridewise as sw

from .harness import Array, Workload, race
from .one_loader import MIXED_BUFFER_ROWS, MIXED_SOURCES

MIB = 1 << 20
DEFAULT_BUFFER, SPARE = 512 * MIB, 256 * MIB
TEXT_ROWS, WORDS, VOCABULARY = 40_000, range(40, 760), 30_000
CLASSES, CLASS_ROWS, IMAGE_BYTES = 1000, 1280, 100_000
TABLE_ROWS = 500_000
RANKS, RANK_SHARDS, RANK_SHARD_ROWS = (8, 128, 8192), 8192, 2000


def _linked(shard: Path, names: list[Path]) -> None:
    for name in names:
        name.parent.mkdir(parents=True, exist_ok=True)
        os.link(shard, name)


def _text(folder: Path) -> float:
    """Writes 10 GB of made-up words in Zipf's proportions, and gives the bytes of a row."""
    rng = np.random.default_rng(0)
    letters = rng.integers(97, 123, (VOCABULARY, 8), "uint8")
    words = [word[: 2 + number % 7].tobytes().decode() for number, word in enumerate(letters)]
    ends = rng.integers(WORDS.start, WORDS.stop, TEXT_ROWS).cumsum()
    drawn = pa.array(words).take(rng.zipf(1.2, ends[-1]) % VOCABULARY)
    rows = pa.ListArray.from_arrays(np.append(0, ends).astype("int32"), drawn)
    text = pc.binary_join(rows, " ")
    pq.write_table(pa.table({"text": text}), folder / "shard", row_group_size=10_000)
    shards = -(-(10**10) // text.nbytes)
    _linked(folder / "shard", [folder / f"text/{number}.parquet" for number in range(shards)])
    return float(text.nbytes / TEXT_ROWS)


def _labelled(folder: Path) -> None:
    """A file for each class, which is one row group with pages of under 1 MiB."""
    rng = np.random.default_rng(0)
    table = pa.table({"image": [rng.bytes(IMAGE_BYTES) for _ in range(CLASS_ROWS)]})
    options = {"use_dictionary": False, "write_batch_size": 1, "data_page_size": 900_000}
    pq.write_table(table, folder / "class", **options)
    names = [folder / f"labelled/label={label}/0.parquet" for label in range(CLASSES)]
    _linked(folder / "class", names)


def _in_new_process(case: str, folder: Path) -> Any:
    command = [sys.executable, "-m", "benchmarks.one_loader", case, str(folder)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))


def _streams(folder: Path) -> Iterator[str]:
    yield (
        "| Stream from a local disk | First batch, s | After a resume, s | Peak anonymous MiB "
        "(twice the buffers and 256) | Labels in a batch of 256 (120) |"
    )
    yield "|---|--:|--:|--:|--:|"
    small_buffer = _text(folder) * MIXED_BUFFER_ROWS
    _labelled(folder)
    buffer = f"a buffer of {MIXED_BUFFER_ROWS:,} rows"
    for name, case, files, buffer_bytes in [
        ("10 GB of text, with defaults", "text", "text", DEFAULT_BUFFER),
        (f"A Mix of {MIXED_SOURCES} such sources, {buffer}", "mixed", "text", small_buffer),
        (f"A map that keeps one row in 20, {buffer}", "filtered", "text", small_buffer),
        ("1.28M rows of 100 KB in 1,000 sorted classes", "labelled", "labelled", DEFAULT_BUFFER),
    ]:
        found = _in_new_process(case, folder / files)
        peak = f"{found['peak'] / MIB:.0f} ({(2 * buffer_bytes + SPARE) / MIB:.0f})"
        labels = f"{found['labels']:.0f}" if found["labels"] else ""
        yield f"| {name} | {found['first']:.2f} | {found['resumed']:.2f} | {peak} | {labels} |"


def _ranks(folder: Path) -> Iterator[str]:
    yield "| Ranks | Making a packing Loader of 8,192 shards, ms | A state, bytes | Resharded, bytes |"
    yield "|--:|--:|--:|--:|"
    lengths = np.random.default_rng(0).integers(1, 64, RANK_SHARD_ROWS)
    tokens = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), np.ones(lengths.sum(), "i1"))
    pq.write_table(pa.table({"tokens": tokens}), folder / "tokens")
    _linked(folder / "tokens", [folder / f"ranks/{n}.parquet" for n in range(RANK_SHARDS)])
    table, fields = sw.open_table(folder / "ranks"), {"tokens": sw.Field(packed=True)}

    def make(ranks: int, rank: int = 0) -> sw.Loader:
        options: dict[str, Any] = {"shuffle": True, "shuffle_buffer": 1000, "prefetch": 0}
        sizes: dict[str, Any] = {"pack_to": 512, "batch_size": 4, "steps": 10**6}
        return sw.Loader(table, fields, rank=rank, world_size=ranks, **options, **sizes)

    def after_a_step(loader: sw.Loader) -> Any:
        next(iter(loader))
        return loader.state_dict()

    seconds = race({f"_{ranks}": partial(make, ranks) for ranks in RANKS})
    for ranks in RANKS:
        states = [after_a_step(make(ranks, rank)) for rank in range(ranks)]
        fewer = make(ranks - 1)
        fewer.load_state_dict(states, reshard=True)
        own, resharded = (len(json.dumps(state)) for state in (states[0], after_a_step(fewer)))
        yield f"| {ranks:,} | {seconds[f'_{ranks}'] * 1e3:.2f} | {own:,} | {resharded:,} |"


def figures() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _streams(Path(folder))
        yield ""
        yield from _ranks(Path(folder))


def workloads() -> Iterator[Workload]:
    """A Mix of one Table, beside that Table. To take at most 1.2 times as long is a lead of 0.83."""
    rng = np.random.default_rng(0)
    ends = rng.integers(1, 64, TABLE_ROWS).cumsum()
    tokens = pa.ListArray.from_arrays(np.append(0, ends), rng.integers(1, 999, ends[-1], "int32"))
    table = sw.Table(pa.table({"id": np.arange(TABLE_ROWS), "tokens": tokens}))

    def epoch(rows: Any, fields: dict[str, sw.Field], options: dict[str, Any]) -> list[Array]:
        return [batch["id"] for batch in sw.Loader(rows, fields, shuffle=True, **options)]

    def has_each_row(batches: list[Array]) -> None:
        np.testing.assert_array_equal(np.sort(np.concatenate(batches)), np.arange(TABLE_ROWS))

    padded = {"id": sw.Field(), "tokens": sw.Field()}
    packed = {"id": sw.Field(), "tokens": sw.Field(packed=True)}
    cases: list[tuple[str, dict[str, sw.Field], dict[str, Any]]] = [
        ("scalars in batches of 4,096", {"id": sw.Field()}, {"batch_size": 4096}),
        ("short lists in batches of 64", padded, {"batch_size": 64}),
        ("the same in buckets", padded, {"batch_size": 64, "bucket_by": "tokens"}),
        ("the same in best-fit packs", packed, {"batch_size": 8, "pack_to": 1024}),
    ]
    for name, fields, options in cases:
        yield Workload(
            f"A Mix of one Table: {name}",
            partial(epoch, sw.Mix({"only": table}), fields, options),
            {"the Table": partial(epoch, table, fields, options)},
            has_each_row,
            lead_target=0.83,
        )
