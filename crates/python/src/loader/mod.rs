//! The Loader.

mod batches;
mod class;
mod mix;
mod transform;
mod traps;

use std::path::PathBuf;

use pyo3::prelude::*;
use stridewise::TableReader;

use crate::glue::detached;

/// The files that `read_table` would read, for `stridewise.ray` to share out.
#[pyfunction]
fn _table_files(py: Python<'_>, sources: Vec<PathBuf>) -> PyResult<Vec<PathBuf>> {
    detached(py, || TableReader::new(sources).files())
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // PyO3 makes a class under a lock on first use, which a fork could otherwise catch held.
    module.py().get_type::<batches::PyBatches>();
    // Unlike `add_function`, this keeps the name out of `__all__`.
    module.setattr("_table_files", wrap_pyfunction!(_table_files, module)?)?;
    module.add_class::<mix::PyMix>()?;
    module.add_class::<class::PyLoader>()
}
