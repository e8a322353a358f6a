//! `read_table` and `scan_table`.

use std::sync::Mutex;

use pyo3::prelude::*;
use stridewise::internal::lock;
use stridewise::{Storage, TableReader, TableScan};

use super::positive;
use crate::column::{PyTable, column_names};
use crate::glue::detached;
use crate::store::{addresses, to_storage};

/// Reads an Arrow IPC or Parquet table, whatever its extension.
///
/// `source` is a file, a folder of shards, a glob, or a list of those, each a path or a URL.
/// `columns` names those to read. `split` picks the files of one split, such as `"train"`, and `hive`
/// turns `key=value` folders into columns. `storage_options`, or an fsspec `filesystem`, says how to
/// reach a URL.
///
/// Local uncompressed IPC is mapped, so do not truncate or rewrite the file in place while the
/// table is in use; anything else is loaded.
#[pyfunction]
#[pyo3(signature = (source, *, columns=None, split=None, hive=false, storage_options=None, filesystem=None))]
pub(super) fn read_table(
    source: &Bound<'_, PyAny>,
    columns: Option<&Bound<'_, PyAny>>,
    split: Option<String>,
    hive: bool,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<PyTable> {
    let reader = reader(source, columns, to_storage(storage_options, filesystem)?, split, hive)?;
    detached(source.py(), || reader.read()).map(PyTable)
}

/// Yields the rows of `read_table` as Tables, in bounded memory.
///
/// About `batch_bytes` at most are decoded at a time (32 MiB by default). With `batch_rows`, every
/// table but the last has exactly that many rows. A source without rows gives one empty table.
#[pyfunction]
#[pyo3(signature = (
    source, *, columns=None, batch_bytes=None, batch_rows=None, split=None, hive=false,
    storage_options=None, filesystem=None,
))]
#[allow(clippy::too_many_arguments)]
pub(super) fn scan_table(
    source: &Bound<'_, PyAny>,
    columns: Option<&Bound<'_, PyAny>>,
    batch_bytes: Option<i64>,
    batch_rows: Option<i64>,
    split: Option<String>,
    hive: bool,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<PyTableScan> {
    let mut reader =
        reader(source, columns, to_storage(storage_options, filesystem)?, split, hive)?;
    if let Some(nbytes) = batch_bytes {
        reader = reader.batch_bytes(positive("batch_bytes", nbytes)?);
    }
    if let Some(rows) = batch_rows {
        reader = reader.batch_rows(positive("batch_rows", rows)?);
    }
    detached(source.py(), || reader.scan()).map(|scan| PyTableScan(Mutex::new(scan)))
}

/// The iterator that `scan_table` gives.
#[pyclass(name = "TableScan", module = "stridewise", frozen)]
pub(super) struct PyTableScan(Mutex<TableScan>);

#[pymethods]
impl PyTableScan {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<PyTable>> {
        Ok(detached(py, || lock(&self.0).next().transpose())?.map(PyTable))
    }
}

/// The reader that the arguments shared by `read_table`, `scan_table` and `open_table` ask for.
pub(crate) fn reader(
    source: &Bound<'_, PyAny>,
    columns: Option<&Bound<'_, PyAny>>,
    storage: Storage,
    split: Option<String>,
    hive: bool,
) -> PyResult<TableReader> {
    let mut reader = TableReader::new(addresses(source)?).storage(storage).hive(hive);
    if let Some(split) = split {
        reader = reader.split(split);
    }
    let Some(columns) = columns else { return Ok(reader) };
    Ok(reader.columns(column_names(columns)?))
}
