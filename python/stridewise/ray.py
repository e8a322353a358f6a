"""Ray Data: tables in and out of Datasets, batches from them, and statistics over them.

This needs the `ray` extra. Ray does the scheduling and the retries. Files are at URLs, or at paths
that are the same on every node.

Once this is imported, a LazyTable that Ray sends to a task or an actor keeps its secrets.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import warnings
from collections import UserList
from collections.abc import Iterable, Iterator, Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa
import ray.data
import ray.util
from ray.data.block import Block, BlockAccessor, BlockMetadata
from ray.data.collate_fn import ArrowBatchCollateFn
from ray.data.datasource import WriteResult

from . import _native
from ._native import Collator, LazyTable, Stats, Table, TableWriter

if TYPE_CHECKING:
    from ._native.column import _Dialect, _FileOutline
    from ._native.files import _Format, _Path
    from ._native.writing import _Compression

__all__ = ["collate_fn", "from_table", "read_table", "stats", "write_table"]

# The most uncompressed bytes that one task reads, unless a row group or record batch has more.
_TASK_BYTES = 128 << 20


def read_table(
    source: _Path | Iterable[_Path],
    *,
    columns: Sequence[str] | None = None,
    split: str | None = None,
    config: str | None = None,
    format: _Format | None = None,
    hive: bool | None = None,
    schema: object = None,
    separator: str | None = None,
    quote_char: str | None = '"',
    names: Sequence[str] | None = None,
    cache: _Path | None = None,
    cache_bytes: int | None = None,
    storage_options: Mapping[str, object] | None = None,
    filesystem: object = None,
) -> ray.data.Dataset:
    """A lazy Dataset of whatever `stridewise.read_table` reads, with tensors in Ray's own types.

    A task reads some row groups or record batches of one file, a range of plain JSON Lines, or a
    whole other file, in bounded memory. Types are learnt as by `stridewise.scan_table`.
    """
    if cache is not None:
        storage_options = {**(storage_options or {}), "cache": os.fspath(cache)}
    if cache_bytes is not None:
        storage_options = {**(storage_options or {}), "cache_bytes": cache_bytes}
    storage = _storage(storage_options, filesystem)
    outline = _native._outline_files(
        source,
        columns=columns,
        split=split,
        config=config,
        format=format,
        hive=hive,
        schema=schema,
        separator=separator,
        quote_char=quote_char,
        names=names,
        **storage,
    )
    dataset: ray.data.Dataset = ray.data.read_datasource(_Files(*outline, storage))
    return dataset


def from_table(table: object, *, blocks: int = 1) -> ray.data.Dataset:
    """A Dataset of a Table, or of anything that Table takes, cut into `blocks` even parts."""
    if blocks < 1:
        raise ValueError(f"blocks must be 1 or more, not {blocks}")
    whole = Table(table)
    count = max(1, min(blocks, len(whole)))
    parts = (whole[len(whole) * n // count : len(whole) * (n + 1) // count] for n in range(count))
    return ray.data.from_arrow([_block_of(part) for part in parts])


def write_table(
    dataset: ray.data.Dataset,
    folder: _Path,
    *,
    format: Literal["arrow", "parquet"] = "arrow",
    dialect: _Dialect | None = None,
    compression: _Compression | None = None,
    storage_options: Mapping[str, object] | None = None,
    filesystem: object = None,
) -> None:
    """Writes a Dataset as shards in a new or empty folder, which `read_table` reads as one table.

    The folder is a path or a URL. The other options are those of `stridewise.write_table`. If the
    job fails, its shards are removed.
    """
    if format not in ("arrow", "parquet"):
        raise ValueError(f'format is "arrow" or "parquet", not {format!r}')
    storage = _storage(storage_options, filesystem)
    options = {"dialect": dialect, "compression": compression}
    shards = _Shards(_native._empty_folder(folder, **storage), format, options, storage)
    # Ray tells the sink a schema only if a block comes.
    if (known := dataset.schema(fetch_if_missing=False)) is not None:
        shards.on_write_start(known.base_schema)
    dataset.write_datasink(shards)


def collate_fn(collator: Collator, *, device: object = None) -> ArrowBatchCollateFn:
    """`collator` in the form that makes `iter_torch_batches` hand it Arrow batches.

    Ray moves a batch to its device only if it holds nothing but tensors. For one with lists, text
    or numbers, give the `device` here.

    A bare Collator works too, but Ray then makes a NumPy array of every row first.
    """
    return _FromArrow(collator, device)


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


def _storage(options: Mapping[str, object] | None, filesystem: object) -> dict[str, Any]:
    """The arguments that say how to reach a URL. The tasks run later, so the options are copied."""
    return {"storage_options": None if options is None else dict(options), "filesystem": filesystem}


def _runs(parts: list[tuple[int, int]], most_bytes: float) -> Iterator[tuple[range, int]]:
    """The rows and the bytes of runs of a file's parts, each with a row at least."""
    start = stop = held = 0
    for rows, nbytes in parts:
        if stop > start and held + nbytes > most_bytes:
            yield range(start, stop), held
            start, held = stop, 0
        stop, held = stop + rows, held + nbytes
    if stop > start:
        yield range(start, stop), held


def _block_of(table: Table) -> pa.Table:
    """Ray cannot send Arrow's views, which the members of a tar archive are."""
    block = table.to_arrow("ray")
    plain = {"binary_view": pa.large_binary(), "string_view": pa.large_string()}
    for place, field in enumerate(block.schema):
        if (kind := plain.get(str(field.type))) is not None:
            block = block.set_column(place, field.with_type(kind), block[place].cast(kind))
    return block


def _blocks(saved: str, rows: range, schema: Table, storage: dict[str, Any]) -> Iterator[pa.Table]:
    for table in _native._scan_file(saved, rows.start, rows.stop, schema, **storage):
        yield _block_of(table)


class _Files(ray.data.Datasource):
    def __init__(
        self, schema: Table, files: list[_FileOutline], is_counted: bool, storage: dict[str, Any]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._schema, self._files, self._storage = schema, files, storage
        # Otherwise, what is called a row here is a block of a file's bytes.
        self._is_counted = is_counted

    def get_name(self) -> str:
        return "Stridewise"

    def estimate_inmemory_data_size(self) -> int:
        return sum(nbytes for _, _, parts in self._files for _, nbytes in parts)

    def get_read_tasks(
        self, parallelism: int, *_hints: Any, **_named_hints: Any
    ) -> list[ray.data.ReadTask]:
        def task(
            name: str, saved: str, rows: range, nbytes: int, schema: pa.Schema | None = None
        ) -> ray.data.ReadTask:
            known = BlockMetadata(
                num_rows=len(rows) if self._is_counted else None,
                size_bytes=nbytes,
                exec_stats=None,
                input_files=(name,),
            )
            read = functools.partial(_blocks, saved, rows, self._schema, self._storage)
            return ray.data.ReadTask(read, known, schema)

        most_bytes = min(_TASK_BYTES, self.estimate_inmemory_data_size() / max(parallelism, 1))
        tasks = [
            task(name, saved, rows, nbytes)
            for name, saved, parts in self._files
            for rows, nbytes in _runs(parts, most_bytes)
        ]
        # Even a table without rows has columns, and Ray drops an empty block before it sees them.
        name, saved, _ = self._files[0]
        return tasks or [task(name, saved, range(0), 0, _block_of(self._schema).schema)]


class _Shards(ray.data.Datasink[None]):
    def __init__(
        self, folder: str, extension: str, options: dict[str, Any], storage: dict[str, Any]
    ) -> None:
        self._folder, self._extension = folder, extension
        self._options, self._storage = options, storage
        self._schema: pa.Schema | None = None

    def on_write_start(self, schema: pa.Schema | None = None) -> None:
        # Blocks of pandas have a schema of another kind.
        if isinstance(schema, pa.Schema):
            self._schema = schema

    def write(self, blocks: Iterable[Block], ctx: Any) -> None:
        accessors = (BlockAccessor.for_block(block) for block in blocks)
        tables = (block.to_arrow() for block in accessors if block.num_rows())
        if (first := next(tables, None)) is None:
            return
        # A task that is run again replaces its own shard, and a killed one leaves none.
        with self._writer(ctx.task_idx) as writer:
            writer.write(first)
            for table in tables:
                writer.write(table)

    def on_write_complete(self, write_result: WriteResult[None]) -> None:
        if write_result.num_rows == 0:
            with self._writer(0) as writer:
                writer.write({} if self._schema is None else self._schema.empty_table())

    def on_write_failed(self, error: Exception) -> None:
        # The shards that were finished would be read as the whole table.
        try:
            _native._remove_files(self._folder, "part-", f".{self._extension}", **self._storage)
        except OSError as failure:
            error.add_note(f"stridewise: the folder may hold a part of the table: {failure}")

    def _writer(self, number: int) -> TableWriter:
        name = f"{self._folder.rstrip('/')}/part-{number:06}.{self._extension}"
        return TableWriter(name, **self._options, **self._storage)


class _FromArrow(ArrowBatchCollateFn):
    def __init__(self, collator: Collator, device: object) -> None:
        self._collator, self._device = collator, device
        self._has_warned = False

    def __call__(self, batch: pa.Table) -> Any:
        outputs = self._collator(batch)
        if self._device is not None:
            outputs = {name: _moved(output, self._device) for name, output in outputs.items()}
        elif not self._has_warned:
            self._warn_if_left_behind(outputs)
        # Ray would join the tensors of each list, if the batch held only such lists.
        if all(_is_list_of_tensors(output) for output in outputs.values()):
            return {name: UserList(output) for name, output in outputs.items()}
        return outputs

    def _warn_if_left_behind(self, outputs: dict[str, Any]) -> None:
        others = [name for name, output in outputs.items() if not _is_tensor(output)]
        if others and any(_is_tensor(out) or _is_list_of_tensors(out) for out in outputs.values()):
            self._has_warned = True
            warnings.warn(
                f"Ray leaves this batch on the CPU, since {others} are no tensors; say where it "
                'belongs with stridewise.ray.collate_fn(collator, device=...), even if on "cpu"',
                stacklevel=3,
            )


def _is_tensor(output: object) -> bool:
    """Whether `output` is torch's, which is told without importing torch."""
    return type(output).__module__ == "torch"


def _is_list_of_tensors(output: object) -> bool:
    return isinstance(output, list) and all(map(_is_tensor, output))


def _moved(output: Any, device: object) -> Any:
    if isinstance(output, list):
        return [_moved(item, device) for item in output]
    return output.to(device) if _is_tensor(output) else output


def _reduce_for_worker(table: LazyTable) -> Any:
    """How multiprocessing pickles a table, which unlike a plain pickle keeps its secrets."""
    return ForkingPickler(io.BytesIO()).dispatch_table[LazyTable](table)


ray.util.register_serializer(
    LazyTable, serializer=_reduce_for_worker, deserializer=lambda call: call[0](*call[1])
)
