from collections.abc import Sequence
from typing import Literal, SupportsFloat, TypeAlias, TypedDict, Unpack, final

from .shape import Layout
from .tensor import Tensor, _ArrayLike, _DTypeLike, _Ints

__all__ = [
    "Packed",
    "Padded",
    "collate",
    "collate_layout",
    "convert",
    "get_num_threads",
    "get_pool_limit",
    "pack",
    "set_num_threads",
    "set_pool_limit",
    "take",
]

_Extents: TypeAlias = int | Sequence[int | None]
_Side: TypeAlias = Literal["left", "right"]

class _PackOptions(TypedDict, total=False):
    truncate_to: _Extents | None
    truncate_side: _Side
    length_axis: int
    nulls: Literal["error", "pad"]
    permute: _Ints | None
    dtype: _DTypeLike | None
    scale: _ArrayLike | None
    mean: _ArrayLike | None
    std: _ArrayLike | None
    channel_axis: int
    saturate: bool
    multiple_of: _Extents | None
    pad_value: SupportsFloat

class _CollateOptions(_PackOptions, total=False):
    pad_side: _Side
    pad_to: _Extents | None

@final
class Padded:
    @property
    def values(self) -> Tensor: ...
    @property
    def shapes(self) -> Tensor: ...
    @property
    def lengths(self) -> Tensor: ...
    def mask(self, axis: _Ints = 0, *, dtype: _DTypeLike = "bool") -> Tensor: ...

@final
class Packed:
    @property
    def values(self) -> Tensor: ...
    @property
    def offsets(self) -> Tensor: ...
    @property
    def lengths(self) -> Tensor: ...
    @property
    def max_length(self) -> int: ...
    def positions(self) -> Tensor: ...

def convert(
    x: _ArrayLike,
    *,
    permute: _Ints | None = None,
    dtype: _DTypeLike | None = None,
    scale: _ArrayLike | None = None,
    mean: _ArrayLike | None = None,
    std: _ArrayLike | None = None,
    channel_axis: int = -1,
    saturate: bool = False,
    out: _ArrayLike | None = None,
) -> Tensor: ...
def take(
    x: _ArrayLike, indices: _ArrayLike, *, axis: int = 0, out: _ArrayLike | None = None
) -> Tensor: ...
def collate(
    rows: object,
    indices: _ArrayLike | None = None,
    *,
    out: _ArrayLike | None = None,
    **options: Unpack[_CollateOptions],
) -> Padded: ...
def collate_layout(
    rows: object, indices: _ArrayLike | None = None, **options: Unpack[_CollateOptions]
) -> Layout: ...
def pack(
    rows: object,
    indices: _ArrayLike | None = None,
    *,
    out: _ArrayLike | None = None,
    **options: Unpack[_PackOptions],
) -> Packed: ...
def set_num_threads(n: int) -> None: ...
def get_num_threads() -> int: ...
def set_pool_limit(nbytes: int) -> None: ...
def get_pool_limit() -> int: ...
