from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, SupportsFloat, TypeAlias, Unpack, final

from .batch import _CollateOptions
from .tensor import _ArrayLike, _DTypeLike, _Ints

__all__ = ["Collator", "Field", "Loader", "_table_files"]

_Format: TypeAlias = Literal["numpy", "torch", "dlpack"]
_Names: TypeAlias = str | Sequence[str] | None

@final
class Field:
    def __new__(
        cls,
        *,
        source: str | None = None,
        shape: Sequence[int | None] | None = None,
        mask: _Names = None,
        lengths: _Names = None,
        shapes: _Names = None,
        offsets: _Names = None,
        positions: _Names = None,
        max_length: _Names = None,
        mask_axes: _Ints | None = None,
        mask_dtype: _DTypeLike | None = None,
        packed: bool = False,
        batch_axis: bool = False,
        first_value: SupportsFloat | None = None,
        as_list: bool = False,
        **options: Unpack[_CollateOptions],
    ) -> Field: ...

@final
class Collator:
    def __new__(cls, fields: Mapping[str, Field], *, format: _Format = "numpy") -> Collator: ...
    def __call__(self, batch: object) -> dict[str, Any]: ...

@final
class Loader:
    def __new__(
        cls,
        table: object,
        fields: Mapping[str, Field],
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        indices: _ArrayLike | None = None,
        drop_last: bool = False,
        bucket_by: str | None = None,
        rank: int = 0,
        world_size: int = 1,
        uneven: Literal["repeat", "drop", "allow"] = "repeat",
        prefetch: int = 4,
        pin_memory: bool = False,
        format: _Format = "numpy",
    ) -> Loader: ...
    @property
    def epoch(self) -> int: ...
    def set_epoch(self, epoch: int) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[dict[str, Any]]: ...

def _table_files(sources: Sequence[str | PathLike[str]]) -> list[Path]: ...
