"""A tensor column from and to Parquet."""

import tempfile
from collections.abc import Iterator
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
