"""Tables from and to Parquet."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw

from .harness import Workload, equals
from .peers import ragged, tensor_struct

CANONICAL = {
    "ARROW:extension:name": "arrow.variable_shape_tensor",
    "ARROW:extension:metadata": "{}",
}


def workloads() -> Iterator[Workload]:
    yield from large_rows()
    yield from narrow_columns()


def large_rows() -> Iterator[Workload]:
    storage = tensor_struct(ragged(0, 1000, range(200, 1600), (80,), "float32"))
    table = pa.table([storage], pa.schema([pa.field("x", storage.type, metadata=CANONICAL)]))
    same_values = equals(np.asarray(storage.field("data").flatten()))

    def holds_the_rows(result: Any) -> None:
        if isinstance(result, pl.DataFrame):
            return same_values(result["x"].ext.storage().struct.field("data").explode())
        column = pa.chunked_array(result["x"]).combine_chunks()
        same_values(column.storage.field("data").flatten())

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.parquet"), Path(folder, "target.parquet")
        pq.write_table(table, source)
        yield Workload(
            "Read 1,000 float32 (200 to 1599, 80) rows as pyarrow writes them",
            lambda: {"x": sw.read_table(source)["x"]},
            {"Polars": lambda: pl.read_parquet(source), "pyarrow": lambda: pq.read_table(source)},
            holds_the_rows,
            lead_target=1,
        )
        ours = sw.Table(table)
        yield Workload(
            "Write them",
            lambda: sw.write_table(ours, target),
            {
                "pyarrow": lambda: pq.write_table(
                    table, target, compression="none", use_dictionary=False
                )
            },
            lambda _: holds_the_rows(pq.read_table(target)),
            lead_target=1.5,
        )


def fixed_lists() -> Iterator[Workload]:
    """A list column should read about as fast as a flat column of its elements."""
    values = np.random.default_rng(1).random(100_000 * 80)
    with tempfile.TemporaryDirectory() as folder:
        lists, flat = Path(folder, "lists.parquet"), Path(folder, "flat.parquet")
        pq.write_table(pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 80)}), lists)
        pq.write_table(pa.table({"x": values}), flat)
        yield Workload(
            "Read float64 (100000,80) from Parquet lists",
            lambda: sw.read_table(lists)["x"],
            {"pyarrow, a flat column": lambda: pq.read_table(flat)["x"]},
            lambda result: equals(values)(np.asarray(sw.collate(result).values).ravel()),
            lead_target=0.5,
        )


def narrow_columns() -> Iterator[Workload]:
    """Tables whose time goes to levels and dictionaries, and not to moving bytes."""
    rng, rows = np.random.default_rng(2), 400_000

    def lists(longest: int, values: Callable[[int], Any], count: int = rows) -> Any:
        offsets = np.concatenate([[0], rng.integers(0, longest + 1, count).cumsum()])
        return pa.ListArray.from_arrays(offsets.astype("int32"), values(offsets[-1]))

    def ids(count: int) -> Any:
        return rng.integers(0, 10 ** rng.integers(2, 7), count)

    tables = {
        "26 int64 columns and 8 lists of 0 to 10 ids, 400,000 rows": (
            {f"scalar{n}": ids(rows) for n in range(26)}
            | {f"list{n}": lists(10, ids) for n in range(8)},
            1.2,
        ),
        "400,000 masks of 0 to 64 booleans": ({"x": lists(64, lambda n: rng.random(n) < 0.5)}, 1),
        "400,000 lists of 0 to 4 lists of 4 floats": (
            {"x": lists(4, lambda n: _lists_of(rng.random((n, 4), "float32")))},
            1,
        ),
        "16,000 rows of 0 to 2,047 tokens": (
            {"x": lists(2047, lambda n: rng.integers(0, 50_000, n, "int32"), 16_000)},
            2,
        ),
    }
    for name, (columns, lead_target) in tables.items():
        with tempfile.TemporaryDirectory() as folder:
            yield from _read_and_write(name, pa.table(columns), Path(folder), lead_target)


def _lists_of(rows: Any) -> Any:
    offsets = np.arange(0, rows.size + 1, rows.shape[1], dtype="int32")
    return pa.ListArray.from_arrays(offsets, rows.ravel())


def _read_and_write(name: str, table: Any, folder: Path, lead_target: float) -> Iterator[Workload]:
    source, target = folder / "source.parquet", folder / "target.parquet"
    pq.write_table(table, source)

    def holds_the_rows(result: Any) -> None:
        found = result.to_arrow(dialect="list") if isinstance(result, sw.Table) else result
        if not pa.table(found).cast(table.schema).equals(table):
            raise AssertionError("wrong rows")

    def read() -> sw.Table:
        found = sw.read_table(source)
        # A column is checked at its first use.
        for column in found.column_names:
            found[column]
        return found

    yield Workload(
        f"Read {name}",
        read,
        {"Polars": lambda: pl.read_parquet(source), "pyarrow": lambda: pq.read_table(source)},
        holds_the_rows,
        lead_target=lead_target,
    )
    ours, frame = sw.Table(table), pl.DataFrame(table)
    yield Workload(
        "Write them with snappy",
        lambda: sw.write_table(ours, target, dialect="list", compression="snappy"),
        {
            "Polars": lambda: frame.write_parquet(target, compression="snappy"),
            "pyarrow": lambda: pq.write_table(table, target, use_dictionary=False),
        },
        lambda _: holds_the_rows(pq.read_table(target)),
        lead_target=1,
    )
