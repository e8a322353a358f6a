//! Lazy tables, and the functions that open them.

mod files;
mod lazy;
mod operations;
mod recipe;
mod tokens;

use pyo3::prelude::*;
use stridewise::LazyTable;

use crate::files::{FileChoice, described, reader};
use crate::glue::detached;
use crate::store::{Address, to_storage, with_cache};
use crate::tensor::Count;
pub(crate) use lazy::PyLazyTable;
use recipe::Recipe;

/// Opens the files that `read_table` reads as a LazyTable. It reads only the footers of Arrow IPC and
/// Parquet. Of JSON, CSV and tar it reads the start of a few files, for the types, and counts no rows.
///
/// source: a file, a folder of shards, a glob or a list of those, at a path or a URL.
/// columns: the columns to keep; by default all. A Loader fetches only those that it uses.
/// split: a name such as "train", which picks that split's files. A folder that mixes splits
///     needs it.
/// config, format, hive: which files are read and whether their folders become columns, as in
///     `read_table`.
/// schema, separator, quote_char, names: what JSON, CSV or tar holds, as in `read_table`.
/// cache, cache_bytes, storage_options, filesystem: how a URL is reached, as in `read_table`.
#[pyfunction]
#[pyo3(signature = (
    source, *, columns=None, split=None, config=None, format=None, hive=None, schema=None,
    separator=None, quote_char="\"", names=None, cache=None, cache_bytes=None, storage_options=None, filesystem=None
))]
#[allow(clippy::too_many_arguments)]
fn open_table(
    source: &Bound<'_, PyAny>,
    columns: Option<&Bound<'_, PyAny>>,
    split: Option<String>,
    config: Option<String>,
    format: Option<String>,
    hive: Option<bool>,
    schema: Option<&Bound<'_, PyAny>>,
    separator: Option<&str>,
    quote_char: Option<&str>,
    names: Option<&Bound<'_, PyAny>>,
    cache: Option<Address>,
    cache_bytes: Option<Count>,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<PyLazyTable> {
    let options = with_cache(source.py(), storage_options, cache, cache_bytes)?;
    let storage_options = options.as_ref();
    let choice = FileChoice { split, config, format, hive };
    let reader = reader(source, columns, to_storage(storage_options, filesystem)?, choice)?;
    let reader = described(reader, schema, separator, quote_char, names)?;
    let recipe = Recipe::new(storage_options, filesystem)?;
    Ok(PyLazyTable(detached(source.py(), || LazyTable::new(&reader))?, recipe))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyLazyTable>()?;
    module.add_function(wrap_pyfunction!(open_table, module)?)?;
    files::register(module)?;
    tokens::register(module)
}
