//! `open_files`.

use std::ffi::OsString;

use pyo3::prelude::*;
use stridewise::LazyTable;

use super::{PyLazyTable, Recipe};
use crate::glue::detached;
use crate::store::{Address, to_storage};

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

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(open_files, module)?)
}
