"""Passes columns to and from pyarrow, which is imported only when this module is."""

from typing import Any

import numpy as np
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


def from_series(series: Any) -> Any:
    """A pandas Series as an array in which a NaN among numbers is still a NaN."""
    return _keeping_nan(series, pa.array(series))


def from_frame(frame: Any) -> Any:
    """A pandas DataFrame as a Table in which a NaN among numbers is still a NaN."""
    converted = pa.Table.from_pandas(frame)
    # The columns of the index, if any, come after the frame's own.
    own = [_keeping_nan(series, converted[at]) for at, (_, series) in enumerate(frame.items())]
    return pa.Table.from_arrays(own + converted.columns[len(own) :], schema=converted.schema)


def _keeping_nan(series: Any, converted: Any) -> Any:
    """`converted` without the nulls that pyarrow made of the NaNs in `series`.

    pandas has no other mark for a missing string or list, so those stay null. Its own nullable
    dtypes tell a null from a NaN by themselves.
    """
    if not isinstance(series.dtype, np.dtype) or not _has_null_floats(converted):
        return converted
    if series.dtype.kind == "f":
        return pa.array(series.to_numpy(), converted.type)
    missing = series.isna().to_numpy()
    if pa.types.is_floating(converted.type):
        missing = missing & [not isinstance(cell, float | np.floating) for cell in series]
    cells = [None if is_missing else cell for cell, is_missing in zip(series, missing, strict=True)]
    try:
        return pa.array(cells, converted.type)
    except (pa.ArrowException, TypeError):
        # A NaN stands for something other than a number, deep inside a cell.
        return converted


def _has_null_floats(array: Any) -> bool:
    if isinstance(array, pa.ChunkedArray):
        return any(map(_has_null_floats, array.chunks))
    if pa.types.is_struct(array.type):
        return any(_has_null_floats(array.field(at)) for at in range(array.type.num_fields))
    if pa.types.is_list(array.type):
        return _has_null_floats(array.values)
    return bool(pa.types.is_floating(array.type) and array.null_count)
