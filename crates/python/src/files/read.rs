//! `read_table` and `scan_table`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise::{Result, Table, TableReader};

use super::positive;
use crate::column::{PyTable, column_names, to_table};
use crate::glue::{Exclusive, Keywords, Object, detached};
use crate::store::{Access, addresses};

/// Reads a table of Arrow IPC, Parquet, Megatron's format, JSON Lines, JSON, CSV, TSV or WebDataset tar.
/// The last five may be compressed with gzip or zstd.
///
/// source: a file, a folder of shards, a glob or a list of those, at a path or a URL. A folder or glob
///     that is not one table, such as one of several splits, raises.
/// columns: the columns to read; by default all.
/// split: a name such as "train", which picks that split's files.
/// config: a configuration of the dataset card, or without a card a subfolder.
/// format: "parquet", "arrow", "jsonl", "json", "csv", "tsv" or "tar", for files that lack the extension,
///     or a folder that has several.
/// hive: whether `key=value` folders below the source become columns, as they do unless it is False.
///     With True, `split=train` and `split=test` folders are read together.
/// schema: an Arrow schema, or a Table, that gives the columns and types of JSON, CSV or tar. By
///     default they are learnt from all rows.
/// separator: what lies between the fields of CSV or TSV, if not a comma or a tab.
/// quote_char: what encloses fields of CSV or TSV. With None, quotes are only text.
/// names: the names of the columns of CSV or TSV that has no header.
/// cache, cache_bytes: a folder that keeps what is fetched from a URL, and the most that it holds, by
///     default half the free space.
/// storage_options, filesystem: how a URL is reached; `filesystem` is one of fsspec's.
///
/// Local uncompressed IPC is mapped, and a Loader raises if such a file is written to; anything else
/// is loaded.
#[pyfunction]
#[pyo3(
    signature = (source, **keywords),
    text_signature = "(source, *, columns=None, split=None, config=None, format=None, \
        hive=None, schema=None, separator=None, quote_char='\"', names=None, cache=None, \
        cache_bytes=None, storage_options=None, filesystem=None)"
)]
pub(crate) fn read_table(
    source: &Object<'_>,
    keywords: Option<Bound<'_, PyDict>>,
) -> PyResult<PyTable> {
    let (reader, _) = table_reader(source, Keywords::new(source.py(), "read_table", keywords))?;
    detached(source.py(), || reader.read()).map(PyTable)
}

/// Yields the rows of `read_table` as Tables, in bounded memory.
///
/// About `batch_bytes` at most are decoded at a time (32 MiB by default). With `batch_rows`, every
/// table but the last has exactly that many rows. A source without rows gives one empty table. The types of
/// JSON, CSV and tar are learnt from the start of a few files, and a later value that does not fit raises.
#[pyfunction]
#[pyo3(
    signature = (source, *, batch_bytes=None, batch_rows=None, **keywords),
    text_signature = "(source, *, columns=None, batch_bytes=None, batch_rows=None, \
        split=None, config=None, format=None, hive=None, schema=None, separator=None, \
        quote_char='\"', names=None, cache=None, cache_bytes=None, storage_options=None, \
        filesystem=None)"
)]
pub(crate) fn scan_table(
    source: &Object<'_>,
    batch_bytes: Option<i64>,
    batch_rows: Option<i64>,
    keywords: Option<Bound<'_, PyDict>>,
) -> PyResult<PyTableScan> {
    let (mut reader, _) = table_reader(source, Keywords::new(source.py(), "scan_table", keywords))?;
    if let Some(nbytes) = batch_bytes {
        reader = reader.batch_bytes(positive("batch_bytes", nbytes)?);
    }
    if let Some(rows) = batch_rows {
        reader = reader.batch_rows(positive("batch_rows", rows)?);
    }
    detached(source.py(), || reader.scan()).map(PyTableScan::new)
}

/// The iterator that `scan_table` gives.
#[pyclass(name = "TableScan", module = "stridewise", frozen)]
pub(crate) struct PyTableScan(Exclusive<Box<dyn Iterator<Item = Result<Table>> + Send>>);

impl PyTableScan {
    pub fn new(tables: impl Iterator<Item = Result<Table>> + Send + 'static) -> Self {
        Self(Exclusive::new("scan", Box::new(tables)))
    }
}

#[pymethods]
impl PyTableScan {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<PyTable>> {
        Ok(self.0.with(py, |scan| scan.next().transpose())?.map(PyTable))
    }
}

/// The reader that the arguments of `read_table` ask for, and how it reaches URLs.
pub(crate) fn table_reader(
    source: &Object<'_>,
    keywords: Keywords<'_>,
) -> PyResult<(TableReader, Access)> {
    let mut reader = TableReader::new(addresses(source)?);
    if let Some(columns) = keywords.take("columns")? {
        reader = reader.columns(column_names(&columns)?);
    }
    if let Some(split) = keywords.take::<String>("split")? {
        reader = reader.split(split);
    }
    if let Some(config) = keywords.take::<String>("config")? {
        reader = reader.config(config);
    }
    if let Some(format) = keywords.take::<String>("format")? {
        reader = reader.format(format);
    }
    if let Some(hive) = keywords.take("hive")? {
        reader = reader.hive(hive);
    }
    if let Some(schema) = keywords.take("schema")? {
        reader = reader.schema(empty_table(&schema)?);
    }
    if let Some(separator) = keywords.take::<String>("separator")? {
        reader = reader.separator(character("separator", &separator)?);
    }
    let quote = keywords.take_or("quote_char", Some(String::from('"')))?;
    reader = reader.quote_char(quote.map(|text| character("quote_char", &text)).transpose()?);
    if let Some(names) = keywords.take("names")? {
        reader = reader.names(column_names(&names)?);
    }
    let access = Access::of(keywords)?;
    Ok((reader.storage(access.storage(source.py())?), access))
}

fn character(option: &str, text: &str) -> PyResult<char> {
    text.parse()
        .map_err(|_| PyValueError::new_err(format!("{option}= takes one character, not {text:?}")))
}

/// A table with the columns of `schema`.
fn empty_table(schema: &Bound<'_, PyAny>) -> PyResult<Table> {
    if let Ok(table) = schema.cast::<PyTable>() {
        return Ok(table.get().0.clone());
    }
    let py = schema.py();
    let arrow = py.import("pyarrow")?;
    let schema = arrow.call_method1("schema", (schema,)).map_err(|cause| {
        PyTypeError::new_err(format!(
            "schema= takes an Arrow schema or a Table: {}",
            cause.value(py)
        ))
    })?;
    let empty =
        arrow.getattr("Table")?.call_method1("from_batches", (Vec::<bool>::new(), schema))?;
    to_table(&empty)
}
