"""Who is calling. Frameworks keep some of what a DataLoader must know only in local variables."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any


def frames() -> Iterator[FrameType]:
    """The calls under way on this thread, innermost first, but for this package's own."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            yield frame
        frame = frame.f_back


def locals_of(class_name: str, *methods: str) -> dict[str, Any] | None:
    """The locals of the innermost of these methods that is under way, in that class or a subclass.

    Classes are told by name, so that none has to be imported.
    """
    for frame in frames():
        if frame.f_code.co_name in methods:
            names = dict(frame.f_locals)
            if any(base.__name__ == class_name for base in type(names.get("self")).__mro__):
                return names
    return None
