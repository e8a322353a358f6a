from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any, Literal, TypeAlias

from .column import Table

_Path: TypeAlias = str | PathLike[str]
_Format: TypeAlias = Literal["parquet", "arrow", "jsonl", "json", "csv", "tsv", "tar"]

def read_table(
    source: _Path | Iterable[_Path],
    *,
    columns: Iterable[str] | None = None,
    split: str | None = None,
    config: str | None = None,
    format: _Format | None = None,
    hive: bool | None = None,
    schema: object = None,
    separator: str | None = None,
    quote_char: str | None = '"',
    names: Iterable[str] | None = None,
    cache: _Path | None = None,
    cache_bytes: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> Table: ...
def scan_table(
    source: _Path | Iterable[_Path],
    *,
    columns: Iterable[str] | None = None,
    batch_bytes: int | None = None,
    batch_rows: int | None = None,
    split: str | None = None,
    config: str | None = None,
    format: _Format | None = None,
    hive: bool | None = None,
    schema: object = None,
    separator: str | None = None,
    quote_char: str | None = '"',
    names: Iterable[str] | None = None,
    cache: _Path | None = None,
    cache_bytes: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> Iterator[Table]: ...
