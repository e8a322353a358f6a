from collections.abc import Iterable, Iterator
from os import PathLike
from typing import TypeAlias

from .column import Table

_Path: TypeAlias = str | PathLike[str]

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
