//! Lazy tables, and the functions that open them.

mod files;
mod lazy;
mod recipe;

use pyo3::prelude::*;
use stridewise::LazyTable;

use crate::files::{FileChoice, reader};
use crate::glue::detached;
use crate::store::to_storage;
pub(crate) use lazy::PyLazyTable;
use recipe::Recipe;

/// Opens Arrow IPC or Parquet files as a LazyTable, and reads only their footers.
///
/// source: a file, a folder of shards, a glob or a list of those, at a path or a URL.
/// columns: the columns to keep; by default all. A Loader fetches only those that it uses.
/// split: a name such as "train", which picks that split's files. A folder that mixes splits
///     needs it.
/// config, format, hive: which files are read and whether their folders become columns, as in
///     `read_table`.
/// storage_options, filesystem: how a URL is reached, as in `read_table`.
#[pyfunction]
#[pyo3(signature = (
    source, *, columns=None, split=None, config=None, format=None, hive=None,
    storage_options=None, filesystem=None
))]
#[allow(clippy::too_many_arguments)]
fn open_table(
    source: &Bound<'_, PyAny>,
    columns: Option<&Bound<'_, PyAny>>,
    split: Option<String>,
    config: Option<String>,
    format: Option<String>,
    hive: Option<bool>,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<PyLazyTable> {
    let choice = FileChoice { split, config, format, hive };
    let reader = reader(source, columns, to_storage(storage_options, filesystem)?, choice)?;
    let recipe = Recipe::new(storage_options, filesystem)?;
    Ok(PyLazyTable(detached(source.py(), || LazyTable::new(&reader))?, recipe))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyLazyTable>()?;
    module.add_function(wrap_pyfunction!(open_table, module)?)?;
    files::register(module)
}
