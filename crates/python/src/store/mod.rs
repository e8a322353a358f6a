//! Where files are.

mod address;

use pyo3::prelude::*;
use stridewise::Storage;

#[allow(unused_imports)]
pub(crate) use address::{Address, addresses};

/// What the arguments `storage_options` and `filesystem` ask for.
#[allow(dead_code)]
pub(crate) fn to_storage(
    options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<Storage> {
    if options.or(filesystem).is_some() {
        return Err(pyo3::exceptions::PyValueError::new_err("only local files can be reached"));
    }
    Ok(Storage::default())
}

pub(crate) fn register(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(())
}
