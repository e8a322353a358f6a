import os
from collections.abc import Iterator, Mapping
from typing import Any, final

from .tensor import Tensor

@final
class Bundle(Mapping[str, Tensor]):
    @property
    def metadata(self) -> dict[str, str]: ...
    def __getitem__(self, name: str, /) -> Tensor: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...

def load(
    path: str | os.PathLike[str],
    *,
    verify: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> Bundle: ...
def save(
    path: str | os.PathLike[str],
    tensors: object,
    *,
    metadata: Mapping[str, str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> None: ...
