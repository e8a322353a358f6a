from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, final, type_check_only

import numpy as np

from .expr import _Column
from .tensor import _ArrayLike
from .train import Field, _Format

__all__ = ["Loader", "Mix"]

@final
class Mix:
    def __new__(
        cls,
        sources: Mapping[str, object],
        *,
        weights: Mapping[str, float] | Sequence[tuple[float, Mapping[str, float]]] | None = None,
        column: str | None = None,
        by: _Column | None = None,
    ) -> Mix: ...

@final
class Loader:
    def __new__(
        cls,
        table: object,
        fields: Mapping[str, Field],
        *,
        batch_size: int | None = None,
        max_tokens: float | None = None,
        shuffle: bool = False,
        seed: int = 0,
        indices: _ArrayLike | None = None,
        drop_last: bool = False,
        bucket_by: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["spread", "repeat", "drop", "allow"] = "spread",
        prefetch: int = 4,
        pin_memory: bool = False,
        format: _Format = "numpy",
        shuffle_buffer: int | None = None,
        steps: int | None = None,
        pack_to: int | None = None,
        packing: Literal["best_fit", "wrapped"] = "best_fit",
        bucket_pool: int | None = None,
        lanes: int | None = None,
        group_by: _Column | None = None,
        too_long: Literal["raise", "split"] = "raise",
        bad_rows: Literal["raise", "drop", "replace"] = "raise",
        transform: Callable[[dict[str, Any], np.random.Generator], Any] | None = None,
    ) -> Loader: ...
    @property
    def epoch(self) -> int: ...
    def set_epoch(self, epoch: int) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, reshard: bool = False
    ) -> None: ...
    def skip(self, n: int) -> None: ...
    def report(self) -> _Report: ...
    def _common_state_dict(self) -> dict[str, Any]: ...
    def _settings(self) -> dict[str, Any]: ...
    @property
    def _step(self) -> int: ...
    def _seek(self, epoch: int, step: int) -> None: ...
    def _seeks_by_replay(self) -> bool: ...
    def _renumber(self, epoch: int, step: int) -> None: ...
    def _last_step(self) -> tuple[bool, bool, int | None]: ...
    @property
    def _table(self) -> Any: ...
    def _steady_len(self) -> int | None: ...
    def __bool__(self) -> bool: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...

@final
@type_check_only
class _Report:
    def to_dict(self) -> dict[str, Any]: ...
