//! `write_table` and `TableWriter`.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use stridewise::internal::{error, lock};
use stridewise::{Compression, TableWriter, WriteOptions};

use super::positive;
use crate::column::to_table;
use crate::glue::{OrRaise, detached};

/// Writes a Table, or anything that Table takes. A failure leaves any old file whole.
///
/// The extension names the format: `.arrow` or `.feather` for an Arrow IPC file, `.arrows` for a
/// stream, or `.parquet`. `dialect` is "arrow", "ray", "list" or "numbuf". `compression` is "zstd"
/// or "lz4", or for Parquet also "snappy" or "gzip". A record batch or row group holds at most
/// `batch_bytes` (64 MiB by default), unless one row has more.
#[pyfunction]
#[pyo3(signature = (table, path, *, dialect="arrow", compression=None, batch_bytes=None))]
pub(super) fn write_table(
    table: &Bound<'_, PyAny>,
    path: PathBuf,
    dialect: &str,
    compression: Option<&str>,
    batch_bytes: Option<i64>,
) -> PyResult<()> {
    let (options, rows) = (options(dialect, compression, batch_bytes)?, to_table(table)?);
    detached(table.py(), || stridewise::write_table(&rows, path, &options))
}

/// Writes tables with the same columns to one file, in bounded memory, with the options of
/// `write_table`.
///
/// The file appears on `close()`, or at the end of a `with` block that raised nothing. Until then,
/// and if that never comes, any old file stays as it was.
#[pyclass(name = "TableWriter", module = "stridewise", frozen)]
pub(super) struct PyTableWriter(Mutex<Option<TableWriter>>);

#[pymethods]
impl PyTableWriter {
    #[new]
    #[pyo3(signature = (path, *, dialect="arrow", compression=None, batch_bytes=None))]
    fn new(
        path: PathBuf,
        dialect: &str,
        compression: Option<&str>,
        batch_bytes: Option<i64>,
    ) -> PyResult<Self> {
        let writer = TableWriter::create(path, &options(dialect, compression, batch_bytes)?);
        Ok(Self(Mutex::new(Some(writer.or_raise()?))))
    }

    /// Adds the rows of a Table, or of anything that Table takes.
    ///
    /// They keep the first rows' columns, dtypes and ranks; shapes may differ. A table that is
    /// refused for those changes nothing. Its memory may be reused once the call returns.
    fn write(&self, table: &Bound<'_, PyAny>) -> PyResult<()> {
        let rows = to_table(table)?;
        detached(table.py(), || match lock(&self.0).as_mut() {
            Some(writer) => writer.write(&rows),
            None => Err(error!(Value, "cannot write to a closed TableWriter")),
        })
    }

    /// Completes the file and puts it in its place. Closing again does nothing.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || lock(&self.0).take().map_or(Ok(()), TableWriter::finish))
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        if kind.is_none() {
            return self.close(kind.py());
        }
        kind.py().detach(|| *lock(&self.0) = None);
        Ok(())
    }
}

fn options(
    dialect: &str,
    compression: Option<&str>,
    batch_bytes: Option<i64>,
) -> PyResult<WriteOptions> {
    let compression = compression.map(str::parse::<Compression>).transpose().or_raise()?;
    let options = WriteOptions::new().dialect(dialect.parse().or_raise()?).compression(compression);
    Ok(match batch_bytes {
        Some(nbytes) => options.batch_bytes(positive("batch_bytes", nbytes)?),
        None => options,
    })
}
