import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsIndex, final, overload

from .column import Table
from .expr import _Column
from .files import _Format, _Path
from .tensor import _ArrayLike, _DTypeLike

__all__ = ["LazyTable", "open_files", "open_table", "open_tokens"]

@final
class LazyTable:
    @property
    def column_names(self) -> list[str]: ...
    @property
    def tensor_names(self) -> list[str]: ...
    @property
    def classes(self) -> list[str] | None: ...
    def __len__(self) -> int: ...
    def __contains__(self, name: object, /) -> bool: ...
    @overload
    def __getitem__(self, key: SupportsIndex, /) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: builtins.slice, /) -> Table: ...
    def __getitems__(self, indices: _ArrayLike) -> Sequence[dict[str, Any]]: ...
    def __copy__(self) -> LazyTable: ...
    def __deepcopy__(self, memo: object) -> LazyTable: ...
    def take(self, indices: _ArrayLike) -> Table: ...
    def select(self, names: Sequence[str]) -> LazyTable: ...
    def map(self, fn: Callable[[Table], object]) -> LazyTable: ...
    def filter(self, expr: _Column) -> LazyTable: ...
    def with_columns(self, **exprs: _Column) -> LazyTable: ...
    def slice(self, start: int | None, stop: int | None = None) -> LazyTable: ...
    def collect(self) -> Table: ...

def open_table(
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
) -> LazyTable: ...
def open_tokens(
    source: _Path | Iterable[_Path],
    length: int,
    *,
    dtype: _DTypeLike | None = None,
    stride: int | None = None,
    split: str | None = None,
    cache: _Path | None = None,
    cache_bytes: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> LazyTable: ...
def open_files(
    source: _Path | Iterable[_Path],
    *,
    kind: Literal["image", "audio"] | None = None,
    classes: Sequence[str] | None = None,
    cache: _Path | None = None,
    cache_bytes: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> LazyTable: ...
