//! `write_table` and `TableWriter`.

use std::io::{self, Write};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise::{Result, TableWriter, WriteOptions};
use stridewise_core::error::error;
use stridewise_core::process::process_id;
use stridewise_store::url::shown;

use super::positive;
use crate::column::to_table;
use crate::glue::{Exclusive, Keywords, Object, OrRaise, detached};
use crate::source::PyLazyTable;
use crate::store::{Address, to_storage};

/// Writes a Table, or anything that Table takes, to a path or a URL. A LazyTable is streamed, in
/// bounded memory. A failure leaves any old file whole.
///
/// The extension names the format: `.arrow` or `.feather` for an Arrow IPC file, `.arrows` for a
/// stream, or `.parquet`. `dialect` is "arrow", "ray", "list", "numbuf", or "keep" for the type
/// that each column came in. Without one, tensors get Arrow's tensor types, but rows of rank 1 and
/// Parquet columns with null rows are plain lists. Python's floats are stored as float64.
///
/// `compression` is "zstd" or "lz4", or for Parquet also "snappy" or
/// "gzip". A record batch or row group holds at most `batch_bytes` (64 MiB by default), unless one
/// row has more.
///
/// With `shard_bytes` and a name such as `part-{:05}.parquet`, it writes numbered files of at most
/// that many bytes before compression. They replace all shards of an earlier table of that name.
/// If any other file in the folder would be read along with them, it raises `FileExistsError`.
#[pyfunction]
#[pyo3(
    signature = (table, path, **keywords),
    text_signature = "(table, path, *, dialect=None, compression=None, batch_bytes=None, \
        shard_bytes=None, storage_options=None, filesystem=None)"
)]
pub(crate) fn write_table(
    table: &Object<'_>,
    path: Address,
    keywords: Option<Bound<'_, PyDict>>,
) -> PyResult<()> {
    let options = options(Keywords::new(table.py(), "write_table", keywords))?;
    if let Ok(lazy) = table.cast::<PyLazyTable>() {
        let lazy = &lazy.get().0;
        return detached(table.py(), || lazy.write(path, &options));
    }
    let rows = to_table(table)?;
    detached(table.py(), || stridewise::write_table(&rows, path, &options))
}

/// Writes tables with the same columns to one file, or to shards, in bounded memory, with the
/// options of `write_table`.
///
/// The files appear on `close()`, or at the end of a `with` block that raised nothing. Until then,
/// and if that never comes, any old file stays as it was. A writer that is dropped unclosed says
/// so on standard error.
#[pyclass(name = "TableWriter", module = "stridewise", frozen)]
pub(crate) struct PyTableWriter {
    /// `None` once it is closed.
    writer: Exclusive<Option<TableWriter>>,
    /// A forked child may inherit the locks while they are held.
    process: u32,
    /// The file's name, without secrets.
    name: String,
}

#[pymethods]
impl PyTableWriter {
    #[new]
    #[pyo3(
        signature = (path, **keywords),
        text_signature = "(path, *, dialect=None, compression=None, batch_bytes=None, \
            shard_bytes=None, storage_options=None, filesystem=None)"
    )]
    fn new(py: Python<'_>, path: Address, keywords: Option<Bound<'_, PyDict>>) -> PyResult<Self> {
        let options = options(Keywords::new(py, "TableWriter.__new__", keywords))?;
        let name = shown(path.as_ref());
        let writer = detached(py, || TableWriter::create(path, &options))?.quiet_if_dropped();
        Ok(Self {
            writer: Exclusive::new("TableWriter", Some(writer)),
            process: process_id(),
            name,
        })
    }

    /// Adds the rows of a Table, or of anything that Table takes.
    ///
    /// They keep the first rows' columns and ranks; shapes and the widths of numbers may differ. A
    /// table that is refused for its types changes nothing. Its memory may be reused once the call
    /// returns.
    fn write(&self, table: &Object<'_>) -> PyResult<()> {
        let rows = to_table(table)?;
        self.with_writer(table.py(), |writer| match writer {
            Some(writer) => writer.write(&rows),
            None => Err(error!(Value, "cannot write to a closed TableWriter")),
        })
    }

    /// Completes the file and puts it in its place. Closing again does nothing.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.with_writer(py, |writer| writer.take().map_or(Ok(()), TableWriter::finish))
    }

    fn __repr__(&self) -> String {
        // Whoever holds the lock is writing, and is not waited for.
        let is_closed = self.writer.peek(Option::is_none) == Some(true);
        format!("<TableWriter: {:?}, {}>", self.name, if is_closed { "closed" } else { "open" })
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(
        &self,
        kind: &Object<'_>,
        _value: &Object<'_>,
        _traceback: &Object<'_>,
    ) -> PyResult<()> {
        if self.process != process_id() {
            return Ok(());
        }
        if kind.is_none() {
            return self.close(kind.py());
        }
        self.with_writer(kind.py(), |writer| {
            *writer = None;
            Ok(())
        })
    }
}

impl Drop for PyTableWriter {
    /// A warning could be filtered out, and at the interpreter's exit may not be shown at all.
    fn drop(&mut self) {
        let is_unfinished =
            |writer: &Option<_>| writer.as_ref().is_some_and(TableWriter::is_unfinished);
        if self.writer.peek(is_unfinished) == Some(true) {
            _ = writeln!(
                io::stderr(),
                "stridewise: {:?} was not written, since its TableWriter was never closed: call \
                 close(), or use a with block",
                self.name
            );
        }
    }
}

impl PyTableWriter {
    /// Runs `work` once no other thread uses the writer, unless that would be never.
    fn with_writer(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<TableWriter>) -> Result<()> + Send,
    ) -> PyResult<()> {
        if self.process != process_id() {
            return Err(PyValueError::new_err(
                "the TableWriter belongs to the process that forked this one; make another",
            ));
        }
        self.writer.with(py, work)
    }
}

fn options(keywords: Keywords<'_>) -> PyResult<WriteOptions> {
    let mut options = WriteOptions::new();
    if let Some(codec) = keywords.take::<String>("compression")? {
        options = options.compression(Some(codec.parse().or_raise()?));
    }
    if let Some(dialect) = keywords.take::<String>("dialect")? {
        options = options.dialect(Some(dialect.parse().or_raise()?));
    }
    if let Some(nbytes) = keywords.take("batch_bytes")? {
        options = options.batch_bytes(positive("batch_bytes", nbytes)?);
    }
    if let Some(nbytes) = keywords.take("shard_bytes")? {
        options = options.shard_bytes(positive("shard_bytes", nbytes)?);
    }
    let filesystem = keywords.take("filesystem")?;
    let storage = to_storage(keywords.take("storage_options")?.as_ref(), filesystem.as_ref())?;
    keywords.finish().map(|()| options.storage(storage))
}
