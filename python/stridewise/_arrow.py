"""Hands Arrow capsules to pyarrow, which is imported only when this module is."""

from typing import Any

import pyarrow as pa

# Types of different classes are unequal to pyarrow, so each is made once.
_TYPES: dict[tuple[Any, str, bytes], Any] = {}


class _Capsules:
    def __init__(self, schema: object, stream: object) -> None:
        self._schema, self._stream = schema, stream

    def __arrow_c_schema__(self) -> object:
        return self._schema

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream


def _extension(storage: Any, name: str, metadata: bytes) -> Any:
    """A type that keeps the name and metadata of an extension that pyarrow does not know.

    A ChunkedArray has no field to hold them. The type is never registered: that would take the
    name from the library that owns it.
    """

    # pyarrow rebuilds a type from its class, storage and metadata, so the class holds the name.
    class Extension(pa.ExtensionType):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__(storage, name)

        def __arrow_ext_serialize__(self) -> bytes:
            return metadata

        @classmethod
        def __arrow_ext_deserialize__(cls, storage: Any, metadata: bytes) -> Any:
            return cls()

        def __reduce__(self) -> tuple[Any, ...]:
            return _extension, (storage, name, metadata)

    return _TYPES.setdefault((storage, name, metadata), Extension())


def chunked_array(schema: object, stream: object) -> Any:
    """The stream's arrays as a ChunkedArray."""
    capsules = _Capsules(schema, stream)
    metadata = pa.field(capsules).metadata or {}
    arrays = pa.chunked_array(capsules)
    name = metadata.get(b"ARROW:extension:name")
    if name is None:
        return arrays
    extension = _extension(arrays.type, name.decode(), metadata[b"ARROW:extension:metadata"])
    return extension.wrap_array(arrays)


def table(schema: object, stream: object) -> Any:
    """The stream's batches as a Table."""
    return pa.table(_Capsules(schema, stream))
