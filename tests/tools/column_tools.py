"""Rows to test columns with, and Arrow arrays of them that stridewise had no part in."""

import json

import ml_dtypes
import numpy as np
import pyarrow as pa

NATIVE = ["bool", "float16", "float32", "float64"]
NATIVE += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FOREIGN = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64", "complex128"]
DIALECTS = ["arrow", "ray", "list", "numbuf"]


def rows_of(shapes, dtype="float32"):
    """A row of random bits for each shape, and a null row for None."""
    rng = np.random.default_rng(0)
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))

    def row(shape):
        count = int(np.prod(shape)) * dtype.itemsize
        return rng.integers(0, 2 if dtype == bool else 256, count, "u1").view(dtype).reshape(shape)

    return [None if shape is None else row(shape) for shape in shapes]


def assert_rows(column, expected):
    assert len(column) == len(expected)
    for found, row in zip(column, expected, strict=True):
        if row is None:
            assert found is None
        else:
            row = np.asarray(row)
            assert (found.shape, str(found.dtype)) == (row.shape, row.dtype.name)
            assert found.readonly and found.numpy().tobytes() == row.tobytes()


def typed(array, name, metadata):
    """A table whose column "x" claims an extension, which pyarrow leaves unchecked."""
    text = metadata if isinstance(metadata, str | bytes) else json.dumps(metadata)
    keys = {"ARROW:extension:name": name, "ARROW:extension:metadata": text}
    return pa.table([array], schema=pa.schema([pa.field("x", array.type, metadata=keys)]))


def flat_lists(rows, kind=pa.list_):
    dtype = next(row.dtype for row in rows if row is not None)
    values = [None if row is None else row.ravel() for row in rows]
    return pa.array(values, kind(pa.from_numpy_dtype(dtype)))


def structs(rows, shape_type, kind=pa.list_, shape_name="shape"):
    shapes = pa.array([None if row is None else row.shape for row in rows], shape_type)
    nulls = pa.array([row is None for row in rows])
    children = [flat_lists(rows, kind), shapes]
    return pa.StructArray.from_arrays(children, ["data", shape_name], mask=nulls)
