from collections.abc import Mapping
from types import TracebackType
from typing import Literal, Self, TypeAlias, final

from .column import _Dialect
from .files import _Path

_Compression: TypeAlias = Literal["zstd", "lz4", "snappy", "gzip"]

def write_table(
    table: object,
    path: _Path,
    *,
    dialect: _Dialect | None = None,
    compression: _Compression | None = None,
    batch_bytes: int | None = None,
    shard_bytes: int | None = None,
    storage_options: Mapping[str, object] | None = None,
    filesystem: object = None,
) -> None: ...

@final
class TableWriter:
    def __new__(
        cls,
        path: _Path,
        *,
        dialect: _Dialect | None = None,
        compression: _Compression | None = None,
        batch_bytes: int | None = None,
        shard_bytes: int | None = None,
        storage_options: Mapping[str, object] | None = None,
        filesystem: object = None,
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
