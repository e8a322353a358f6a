//! Table files.

mod read;
mod write;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
pub(crate) use read::{FileChoice, PyTableScan, described, reader};

/// A count that must be positive. Python ints may be negative, which is a `ValueError` like 0.
fn positive(name: &str, value: i64) -> PyResult<usize> {
    let count = usize::try_from(value).ok().filter(|&count| count > 0);
    count.ok_or_else(|| PyValueError::new_err(format!("{name} must be at least 1, not {value}")))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    stridewise_core::guard::silence_caught_panics();
    module.add_function(wrap_pyfunction!(read::read_table, module)?)?;
    module.add_function(wrap_pyfunction!(read::scan_table, module)?)?;
    module.add_function(wrap_pyfunction!(write::write_table, module)?)?;
    module.add_class::<write::PyTableWriter>()
}
