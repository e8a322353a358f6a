//! Where files are.

mod address;
mod fsspec;

use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use stridewise::Storage;
use stridewise_store::cache::{CACHE, CACHE_BYTES};
use stridewise_store::retry::RETRY_OPTIONS;
use stridewise_store::storage::set_fallback;

use crate::tensor::Count;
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
            let mut texts = options.as_ref().map(as_texts).transpose()?.unwrap_or_default();
            if texts.iter().any(|(name, _)| own_options().all(|own| own != name)) {
                return Err(PyValueError::new_err(
                    "a filesystem has its own options: pass storage_options or filesystem, not \
                     both, unless they are max_retries and retry_seconds",
                ));
            }
            if texts.iter().any(|(name, _)| name == CACHE) {
                let module = filesystem.py().import("stridewise._fsspec")?;
                let identity = module.call_method1("identity", (filesystem,))?;
                texts.push(("filesystem".into(), identity.extract()?));
            }
            Ok(Storage::with_foreign(texts, Some(Arc::new(Fsspec::over(filesystem)?)), true))
        }
    }
}

/// `storage_options` with the arguments `cache` and `cache_bytes` among them, so that they go
/// wherever a table's options do.
pub(crate) fn with_cache<'py>(
    py: Python<'py>,
    options: Option<&Bound<'py, PyAny>>,
    cache: Option<Address>,
    cache_bytes: Option<Count>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    if cache.is_none() && cache_bytes.is_none() {
        return Ok(options.cloned());
    }
    let options = options.map_or_else(|| Ok(PyDict::new(py)), copied)?;
    if let Some(Address(folder)) = cache {
        options.set_item(CACHE, folder.as_os_str())?;
    }
    if let Some(nbytes) = cache_bytes {
        options.set_item(CACHE_BYTES, nbytes.get(CACHE_BYTES)?)?;
    }
    Ok(Some(options.into_any()))
}

/// The options that are ours whatever the file system.
fn own_options() -> impl Iterator<Item = &'static str> {
    RETRY_OPTIONS.into_iter().chain([CACHE, CACHE_BYTES])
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
