"""The ways of reading and writing rows that no other group times."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

import stridewise as sw

from ..harness import Workload
from ..text_data import texts


def documents(count: int) -> Any:
    rng = np.random.default_rng(0)
    numbers = {"score": rng.random(count), "day": np.arange(count) * 40 // count}
    return pa.table({"id": np.arange(count), "text": texts(count, 100, rng), **numbers})


def _rows_in(batches: Iterable[Any]) -> int:
    return sum(map(len, batches))


def _is(expected: int, found: int) -> None:
    assert found == expected, found


def tables(is_large: bool) -> Iterator[Workload]:
    """2,000 or 200,000 short documents."""
    count = 200_000 if is_large else 2000
    rows = documents(count)
    with tempfile.TemporaryDirectory() as folder:
        parquet, arrow, days, out = (
            f"{folder}/{name}" for name in ["t.parquet", "t.arrow", "days", "out.parquet"]
        )
        pq.write_table(rows, parquet, row_group_size=10_000)
        pl.DataFrame(rows).write_ipc(arrow, compression="zstd")
        pq.write_to_dataset(rows, days, partition_cols=["day"])
        picked = np.random.default_rng(0).choice(count, 100)
        good, good_count = sw.col("score") > 0.5, int((rows["score"].to_numpy() > 0.5).sum())

        def as_text(source: Any) -> int:
            batches = sw.Loader(source, {"text": sw.Field()}, batch_size=64)
            return _rows_in(batch["text"] for batch in batches)

        def by_pyarrow(**options: Any) -> Any:
            return pq.ParquetFile(parquet).iter_batches(**options)

        def written(write: Callable[[], object]) -> int:
            write()
            return int(pq.read_metadata(out).num_rows)

        good_rows = pl.scan_parquet(parquet).filter(pl.col("score") > 0.5)
        cases: dict[str, tuple[int, Callable[[], int], str, Callable[[], int]]] = {
            "`read_table`, text in Parquet": (
                count,
                lambda: len(sw.read_table(parquet)),
                "Polars",
                lambda: len(pl.read_parquet(parquet)),
            ),
            "`read_table`, Arrow with zstd": (
                count,
                lambda: len(sw.read_table(arrow)),
                "Polars",
                lambda: len(pl.read_ipc(arrow)),
            ),
            "`read_table`, 40 partitions": (
                count,
                lambda: len(sw.read_table(days)),
                "Polars",
                lambda: len(pl.read_parquet(days)),
            ),
            "`scan_table`": (
                count,
                lambda: _rows_in(sw.scan_table(parquet)),
                "pyarrow",
                lambda: _rows_in(by_pyarrow()),
            ),
            "`take` of 100 rows": (
                100,
                lambda: len(sw.open_table(parquet).take(picked)),
                "pyarrow",
                lambda: len(pyarrow.dataset.dataset(parquet).take(picked)),
            ),
            "`filter`, `collect`": (
                good_count,
                lambda: len(sw.open_table(parquet).filter(good).collect()),
                "Polars",
                lambda: len(good_rows.collect()),
            ),
            "`filter`, `write_table`": (
                good_count,
                lambda: written(
                    lambda: sw.write_table(
                        sw.open_table(parquet).filter(good), out, compression="zstd"
                    )
                ),
                "Polars",
                lambda: written(lambda: good_rows.sink_parquet(out)),
            ),
            "Batches of `str`": (
                count,
                lambda: as_text(sw.open_table(parquet)),
                "pyarrow",
                lambda: _rows_in(
                    batch["text"].to_pylist()
                    for batch in by_pyarrow(batch_size=64, columns=["text"])
                ),
            ),
        }
        for name, (expected, ours, peer, theirs) in cases.items():
            yield Workload(name, ours, {peer: theirs}, partial(_is, expected))


def files(is_large: bool) -> Iterator[Workload]:
    """4,000 files of 2 KB, or 400 of 500 KB."""
    count, size = (400, 500_000) if is_large else (4000, 2000)
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{number % 20}/{number}.bin" for number in range(count)]
        for name in names:
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(os.urandom(size))

        def ours(source: Any, contents: sw.Expr) -> int:
            fields = {"x": sw.Field(source=contents)}
            return _rows_in(batch["x"] for batch in sw.Loader(source, fields, batch_size=40))

        def theirs(paths: list[Path]) -> int:
            batches = (paths[start : start + 40] for start in range(0, count, 40))
            return _rows_in([path.read_bytes() for path in batch] for batch in batches)

        yield Workload(
            "`open_files`, as `bytes`",
            lambda: ours(sw.open_files(folder), sw.col("bytes")),
            {"pathlib": lambda: theirs(sorted(Path(folder).glob("*/*")))},
            partial(_is, count),
        )
        yield Workload(
            "`read_bytes`, as `bytes`",
            lambda: ours({"name": names}, sw.col("name").read_bytes(folder)),
            {"pathlib": lambda: theirs([Path(folder, name) for name in names])},
            partial(_is, count),
        )
