"""Ray Data: tables in and out of Datasets, batches from them, and statistics over them.

This needs the `ray` extra. Ray does the scheduling and the retries, and every node must see the
files under the same paths.
"""

from __future__ import annotations

import functools
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa
import ray.data
from ray.data.block import Block, BlockAccessor, BlockMetadata
from ray.data.collate_fn import ArrowBatchCollateFn

from . import _native
from ._native import Collator, Stats, Table, TableWriter, scan_table

if TYPE_CHECKING:
    from ._native.column import _Dialect
    from ._native.files import _Compression, _Path

__all__ = ["collate_fn", "from_table", "read_table", "stats", "write_table"]


def read_table(
    source: _Path | Iterable[_Path], *, columns: Sequence[str] | None = None
) -> ray.data.Dataset:
    """A lazy Dataset of whatever `stridewise.read_table` reads, with tensors in Ray's own types.

    Each file is one task, which decodes it in bounded memory.
    """
    paths = [source] if isinstance(source, str | os.PathLike) else list(source)
    files = [os.path.abspath(file) for file in _native._table_files(paths)]
    # A wrong name is better found here than inside a task.
    scan_table(files[0], columns=columns)
    dataset: ray.data.Dataset = ray.data.read_datasource(_Files(files, columns))
    return dataset


def from_table(table: object, *, blocks: int = 1) -> ray.data.Dataset:
    """A Dataset of a Table, or of anything that Table takes, cut into `blocks` even parts."""
    if blocks < 1:
        raise ValueError(f"blocks must be 1 or more, not {blocks}")
    whole = Table(table)
    count = max(1, min(blocks, len(whole)))
    parts = (whole[len(whole) * n // count : len(whole) * (n + 1) // count] for n in range(count))
    return ray.data.from_arrow([part.to_arrow("ray") for part in parts])


def write_table(
    dataset: ray.data.Dataset,
    folder: _Path,
    *,
    format: Literal["arrow", "parquet"] = "arrow",
    dialect: _Dialect = "arrow",
    compression: _Compression | None = None,
) -> None:
    """Writes a Dataset as shards in a new or empty folder, which `read_table` reads as one table.

    `dialect` and `compression` are those of `stridewise.write_table`.
    """
    if format not in ("arrow", "parquet"):
        raise ValueError(f'format is "arrow" or "parquet", not {format!r}')
    path = Path(folder).absolute()
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        raise FileExistsError(f"{path} is not empty: its files would be read with the new shards")
    dataset.write_datasink(_Shards(path, format, {"dialect": dialect, "compression": compression}))


def collate_fn(collator: Collator) -> ArrowBatchCollateFn:
    """`collator` in the form that makes `iter_torch_batches` hand it Arrow batches.

    A bare Collator works too, but Ray then makes a NumPy array of every row first.
    """
    return _FromArrow(collator)


def stats(dataset: ray.data.Dataset, column: str, *, channel_axis: int | None = None) -> Stats:
    """`stridewise.stats` of a whole column, merged from those of each block."""

    def of_block(block: pa.Table) -> pa.Table:
        part = _native.stats(Table(block)[column], channel_axis=channel_axis)
        return pa.table({"stats": [pickle.dumps(part)]})

    parts = dataset.map_batches(of_block, batch_format="pyarrow", batch_size=None)
    # Tasks end in any order, and the order of merging shows in the last bits.
    pickles = sorted(row["stats"] for row in parts.iter_rows())
    if not pickles:
        return _native.stats([])
    each: Iterator[Stats] = map(pickle.loads, pickles)
    return functools.reduce(Stats.merge, each)


def _blocks(file: str, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    for table in scan_table(file, columns=columns):
        yield table.to_arrow("ray")


class _Files(ray.data.Datasource):
    def __init__(self, files: list[str], columns: Sequence[str] | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._files, self._columns = files, columns

    def get_name(self) -> str:
        return "Stridewise"

    def estimate_inmemory_data_size(self) -> int:
        return sum(map(os.path.getsize, self._files))

    def get_read_tasks(self, *_hints: Any, **_named_hints: Any) -> list[ray.data.ReadTask]:
        def task(file: str) -> ray.data.ReadTask:
            known = BlockMetadata(
                num_rows=None,
                size_bytes=os.path.getsize(file),
                exec_stats=None,
                input_files=(file,),
            )
            return ray.data.ReadTask(functools.partial(_blocks, file, self._columns), known)

        return [task(file) for file in self._files]


class _Shards(ray.data.Datasink[None]):
    def __init__(self, folder: Path, extension: str, options: dict[str, Any]) -> None:
        self._folder, self._extension, self._options = folder, extension, options

    def write(self, blocks: Iterable[Block], ctx: Any) -> None:
        accessors = (BlockAccessor.for_block(block) for block in blocks)
        tables = (block.to_arrow() for block in accessors if block.num_rows())
        if (first := next(tables, None)) is None:
            return
        # A task that is run again replaces its own shard, and a killed one leaves none.
        path = self._folder / f"part-{ctx.task_idx:06}.{self._extension}"
        with TableWriter(path, **self._options) as writer:
            writer.write(first)
            for table in tables:
                writer.write(table)


class _FromArrow(ArrowBatchCollateFn):
    def __init__(self, collator: Collator) -> None:
        self._collator = collator

    def __call__(self, batch: pa.Table) -> Any:
        return self._collator(batch)
