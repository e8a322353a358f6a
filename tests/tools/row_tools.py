"""Takes one table's rows to a batch by every route."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw

ROUTES = ["dicts", "collator", "table", "stream", "mix"]


def plain(value):
    """`value` with lists in the place of arrays."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {name: plain(child) for name, child in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def source_of(table, route, folder):
    if route == "table":
        return sw.Table(table)
    half = len(table) // 2
    parts = [table] if route == "stream" else [table[:half], table[half:]]
    pq.write_table(parts[0], folder / "rows.parquet", row_group_size=7)
    stream = sw.open_table(folder / "rows.parquet")
    return stream if route == "stream" else sw.Mix({"files": stream, "memory": sw.Table(parts[1])})


def batches(fields, table, route, folder):
    """Batches of `fields`, each with its rows' numbers in the Arrow `table` as "row"."""
    table = table.append_column("row", pa.array(range(len(table))))
    fields = {**fields, "row": sw.Field()}
    if route in ("dicts", "collator"):
        return [sw.Collator(fields)(table.to_pylist() if route == "dicts" else table, seed=0)]
    return list(sw.Loader(source_of(table, route, folder), fields, batch_size=6, shuffle=True))


def made(source, table, route, folder):
    """What `source` makes of each row of `table`, in order."""
    field = sw.Field(source=source, as_list=True, nulls="pad")
    rows = {}
    for batch in batches({"made": field}, table, route, folder):
        rows.update(zip(batch["row"].tolist(), plain(batch["made"]), strict=True))
    return [rows[row] for row in range(len(table))]
