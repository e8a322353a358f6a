from collections.abc import Iterable, Iterator
from os import PathLike
from types import TracebackType
from typing import Literal, Self, TypeAlias, final

from .column import Table, _Dialect

_Path: TypeAlias = str | PathLike[str]
_Compression: TypeAlias = Literal["zstd", "lz4", "snappy", "gzip"]

def read_table(
    source: _Path | Iterable[_Path], *, columns: Iterable[str] | None = None
) -> Table: ...
def scan_table(
    source: _Path | Iterable[_Path],
    *,
    columns: Iterable[str] | None = None,
    batch_bytes: int | None = None,
    batch_rows: int | None = None,
) -> Iterator[Table]: ...
def write_table(
    table: object,
    path: _Path,
    *,
    dialect: _Dialect = "arrow",
    compression: _Compression | None = None,
    batch_bytes: int | None = None,
) -> None: ...

@final
class TableWriter:
    def __new__(
        cls,
        path: _Path,
        *,
        dialect: _Dialect = "arrow",
        compression: _Compression | None = None,
        batch_bytes: int | None = None,
    ) -> TableWriter: ...
    def write(self, table: object) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        _value: BaseException | None,
        _traceback: TracebackType | None,
        /,
    ) -> None: ...
