//! Table files.

pub(crate) mod read;
pub(crate) mod write;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A count that must be positive. Python ints may be negative, which is a `ValueError` like 0.
fn positive(name: &str, value: i64) -> PyResult<usize> {
    let count = usize::try_from(value).ok().filter(|&count| count > 0);
    count.ok_or_else(|| PyValueError::new_err(format!("{name} must be at least 1, not {value}")))
}
