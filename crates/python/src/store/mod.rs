//! Where files are.

mod address;
mod fsspec;

use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use stridewise::Storage;
use stridewise_store::retry::RETRY_OPTIONS;
use stridewise_store::storage::set_fallback;

pub(crate) use address::{Address, addresses, is_path};
use fsspec::Fsspec;

/// What the arguments `storage_options` and `filesystem` ask for.
pub(crate) fn to_storage(
    options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<Storage> {
    let options = options.filter(|options| !options.is_none()).map(copied).transpose()?;
    let options = options.filter(|options| !options.is_empty());
    match (options, filesystem.filter(|filesystem| !filesystem.is_none())) {
        (None, None) => Ok(Storage::default()),
        (Some(options), None) => {
            let texts = as_texts(&options)?;
            let others = Fsspec::with_options(options.unbind());
            Ok(Storage::with_foreign(texts, Some(Arc::new(others)), false))
        }
        (options, Some(filesystem)) => {
            let texts = options.as_ref().map(as_texts).transpose()?.unwrap_or_default();
            if texts.iter().any(|(name, _)| !RETRY_OPTIONS.contains(&name.as_str())) {
                return Err(PyValueError::new_err(
                    "a filesystem has its own options: pass storage_options or filesystem, not \
                     both, unless they are max_retries and retry_seconds",
                ));
            }
            Ok(Storage::with_foreign(texts, Some(Arc::new(Fsspec::over(filesystem)?)), true))
        }
    }
}

fn copied<'py>(options: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    let Ok(mapping) = options.cast::<PyMapping>() else {
        let kind = options.get_type().name()?;
        return Err(PyTypeError::new_err(format!("storage_options must be a dict, not {kind}")));
    };
    let copy = PyDict::new(options.py());
    copy.update(mapping)?;
    Ok(copy)
}

/// The options as object_store takes them. `None` means that one is not given.
fn as_texts(options: &Bound<'_, PyDict>) -> PyResult<Vec<(String, String)>> {
    let given = options.iter().filter(|(_, value)| !value.is_none());
    given.map(|(key, value)| Ok((key.str()?.extract()?, value.str()?.extract()?))).collect()
}

pub(crate) fn register(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    set_fallback(|options| Arc::new(Fsspec::with_texts(options)));
    Ok(())
}
