from collections.abc import Mapping, Sequence
from typing import Any, Literal, SupportsFloat, TypeAlias, Unpack, final

from .batch import _CollateOptions
from .expr import _Column
from .tensor import _DTypeLike, _Ints

__all__ = ["Collator", "Field"]

_Format: TypeAlias = Literal["numpy", "torch", "dlpack"]
_Names: TypeAlias = str | Sequence[str] | None

@final
class Field:
    def __new__(
        cls,
        *,
        source: _Column | None = None,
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
        segments: _Names = None,
        documents: _Column | None = None,
        **options: Unpack[_CollateOptions],
    ) -> Field: ...
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...

@final
class Collator:
    def __new__(cls, fields: Mapping[str, Field], *, format: _Format = "numpy") -> Collator: ...
    def __call__(self, batch: object, *, seed: int | None = None) -> dict[str, Any]: ...
