from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, final

from .tensor import _ArrayLike
from .train import Field, _Format

__all__ = ["Loader", "_table_files"]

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
