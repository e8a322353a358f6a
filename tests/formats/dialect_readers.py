"""Writes FOLDER/table.md, of what other libraries make of our Parquet in each dialect.

It starts Ray, so run it as `tests/with-local-ray python tests/formats/dialect_readers.py FOLDER`.
"""

import sys
from pathlib import Path

import datafusion
import datasets
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import stridewise as sw

DIALECTS = ["arrow", "ray", "list", "numbuf"]
FIRST = np.arange(6, dtype="float32").reshape(2, 3)
COLUMNS = {"one shape": [FIRST, FIRST + 6], "ragged": [FIRST, FIRST[:1]]}


def with_pyarrow(path):
    row = pq.read_table(path)["x"][0]
    return row.to_numpy() if isinstance(row, pa.FixedShapeTensorScalar) else row.as_py()


def with_datafusion(path):
    return datafusion.SessionContext().read_parquet(path).to_pydict()["x"][0]


def with_datasets(path):
    return datasets.Dataset.from_parquet(path, cache_dir=f"{path}.cache")[0]["x"]


def with_ray(path):
    # Importing it teaches pyarrow its types, so it comes last.
    import ray

    if not ray.is_initialized():
        ray.init(num_cpus=1, object_store_memory=100 << 20, include_dashboard=False)
    return ray.data.read_parquet(path).take(1)[0]["x"]


READERS = {
    "pyarrow": with_pyarrow,
    "Polars": lambda path: pl.read_parquet(path)["x"].to_list()[0],
    "DuckDB": lambda path: duckdb.read_parquet(path).fetchall()[0][0],
    "DataFusion": with_datafusion,
    "datasets": with_datasets,
    "Ray Data": with_ray,
}


def outcome(read, path):
    try:
        row = read(str(path))
    except Exception:  # noqa: BLE001 - each library refuses in its own way
        return "refused"
    values = np.asarray(row["data"] if isinstance(row, dict) else row)
    assert values.ravel().tolist() == FIRST.ravel().tolist()
    if values.shape != FIRST.shape:
        return "flat"
    return "tensors" if isinstance(row, np.ndarray) else "lists"


def cell(read, folder, dialect):
    fixed, ragged = (outcome(read, folder / f"{dialect} {form}.parquet") for form in COLUMNS)
    return fixed if fixed == ragged else f"{fixed}; {ragged} if ragged"


def main(folder):
    for dialect in DIALECTS:
        for form, rows in COLUMNS.items():
            sw.write_table({"x": rows}, folder / f"{dialect} {form}.parquet", dialect=dialect)
    lines = [["Reader", *(f'`"{dialect}"`' for dialect in DIALECTS)]]
    for name, read in READERS.items():
        lines.append([name, *(cell(read, folder, dialect) for dialect in DIALECTS)])
    (folder / "table.md").write_text("".join(f"| {' | '.join(line)} |\n" for line in lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
