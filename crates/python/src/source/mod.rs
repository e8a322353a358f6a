//! Lazy tables, and the functions that open them.

mod lazy;
mod recipe;

use std::ffi::OsString;

use pyo3::prelude::*;
use stridewise::LazyTable;

use crate::files::{FileChoice, reader};
use crate::glue::detached;
use crate::store::{Address, to_storage};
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

/// A LazyTable with a row for each file under a folder or glob, in natural order, hidden files
/// aside.
///
/// Its columns are `path`, below the folder; `bytes`, which are read when they are used; and, if
/// every file is in a subfolder, `label`: the place of its top folder in `.classes`.
///
/// classes: the folders' names, in the order of their numbers. By default they are all the subfolders,
///     sorted, and using `label` raises if those are splits, or differ from a sibling split's.
/// storage_options, filesystem: how a URL is reached, as in `read_table`.
#[pyfunction]
#[pyo3(signature = (source, *, classes=None, storage_options=None, filesystem=None))]
fn open_files(
    py: Python<'_>,
    source: Address,
    classes: Option<Vec<OsString>>,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<PyLazyTable> {
    let storage = to_storage(storage_options, filesystem)?;
    let recipe = Recipe::new(storage_options, filesystem)?;
    let open = || match classes {
        Some(classes) => LazyTable::of_classes(source, classes, &storage),
        None => LazyTable::of_files(source, &storage),
    };
    Ok(PyLazyTable(detached(py, open)?, recipe))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyLazyTable>()?;
    module.add_function(wrap_pyfunction!(open_table, module)?)?;
    module.add_function(wrap_pyfunction!(open_files, module)?)
}
