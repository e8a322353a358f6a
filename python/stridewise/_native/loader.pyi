from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, final

from .tensor import _ArrayLike
from .train import Field, _Format

__all__ = ["Loader", "Mix", "_table_files"]

@final
class Mix:
    def __new__(
        cls,
        sources: Mapping[str, object],
        *,
        weights: Mapping[str, float] | None = None,
        column: str | None = None,
    ) -> Mix: ...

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
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["repeat", "drop", "allow"] = "repeat",
        prefetch: int = 4,
        pin_memory: bool = False,
        format: _Format = "numpy",
        shuffle_buffer: int | None = None,
        steps: int | None = None,
        pack_to: int | None = None,
        packing: Literal["best_fit", "wrapped"] = "best_fit",
        bucket_pool: int | None = None,
    ) -> Loader: ...
    @property
    def epoch(self) -> int: ...
    def set_epoch(self, epoch: int) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, reshard: bool = False
    ) -> None: ...
    def _common_state_dict(self) -> dict[str, Any]: ...
    def _seek(self, epoch: int, step: int) -> None: ...
    @property
    def _table(self) -> Any: ...
    def _has_steady_len(self) -> bool: ...
    def __bool__(self) -> bool: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[dict[str, Any]]: ...

def _table_files(sources: Sequence[str | PathLike[str]]) -> list[Path]: ...
