"""The rows of an expression by each route, as NumPy arrays or None."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw


def fields_of(expression):
    """The rows, padded, with what tells their shapes and which are null."""
    return {
        "y": sw.Field(source=expression, shapes="shapes", nulls="pad"),
        "null": sw.Field(source=expression.is_null()),
    }


def rows_in(batch):
    rows = zip(batch["y"], batch["shapes"], batch["null"], strict=True)
    return [None if null else row[tuple(map(slice, shape))] for row, shape, null in rows]


def on_columns(table, expression):
    """The rows as a Collator makes them: all at once, if it can."""
    return rows_in(sw.Collator(fields_of(expression))(table))


def by_row(table, expression):
    """The rows as the loop over rows makes them, which a last step without a column path forces."""
    return on_columns(table, expression.pad_jagged())


def through_loaders(table, expression, folder, rng, **options):
    """The rows from shuffled passes over a Table, Parquet shards and a mix of the two."""
    table = table.append_column("row", pa.array(np.arange(len(table))))
    cut = len(table) // 3
    paths = [folder / "first.parquet", folder / "second.parquet"]
    pq.write_table(table[:cut], paths[0], row_group_size=int(rng.integers(5, 50)), **options)
    pq.write_table(table[cut:], paths[1], row_group_size=int(rng.integers(50, 500)), **options)
    mix = sw.Mix({"held": sw.Table(table[:cut]), "read": sw.open_table(paths[1])})
    fields = fields_of(expression) | {"row": sw.Field()}
    for source in [sw.Table(table), sw.open_table(paths), mix]:
        size, buffer = int(rng.integers(10, 100)), int(rng.integers(50, 500))
        lazy = {} if isinstance(source, sw.Table) else {"shuffle_buffer": buffer}
        rows = {}
        for batch in sw.Loader(source, fields, batch_size=size, shuffle=True, seed=size, **lazy):
            rows.update(zip(batch["row"].tolist(), rows_in(batch), strict=True))
        yield [rows[number] for number in range(len(table))]


def assert_same(found, expected, what, *, ulps=0):
    assert [row is None for row in found] == [row is None for row in expected], what
    pairs = [(a, np.asarray(b)) for a, b in zip(found, expected, strict=True) if a is not None]
    assert [(a.dtype, a.shape) for a, _ in pairs] == [(b.dtype, b.shape) for _, b in pairs], what
    if not pairs:
        return
    ours, theirs = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    if ulps and ours.dtype.kind == "f":
        rtol = ulps * np.finfo(ours.dtype).eps
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=0, err_msg=str(what))
    else:
        np.testing.assert_array_equal(ours, theirs, str(what))
