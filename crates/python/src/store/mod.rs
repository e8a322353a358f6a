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

use crate::glue::{Keywords, Object};
use crate::tensor::Count;
pub(crate) use address::{Address, addresses, is_path};
pub(crate) use fsspec::Fsspec;

/// What the arguments `storage_options` and `filesystem` ask for.
pub(crate) fn to_storage(
    options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<Storage> {
    let options = options.map(copied).transpose()?;
    let options = options.filter(|options| !options.is_empty());
    match (options, filesystem) {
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

/// How a table's URLs are reached: a copy of its `storage_options`, and its `filesystem`.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub options: Option<Arc<Py<PyDict>>>,
    pub filesystem: Option<Arc<Py<PyAny>>>,
}

impl Access {
    pub fn new(options: Option<Bound<'_, PyDict>>, filesystem: Option<Object<'_>>) -> Self {
        Self {
            options: options.map(|options| options.unbind().into()),
            filesystem: filesystem.map(|filesystem| filesystem.unbind().into()),
        }
    }

    /// From the last of a call's keywords. `cache` and `cache_bytes` join the options, so that they go
    /// wherever those do.
    pub fn of(keywords: Keywords<'_>) -> PyResult<Self> {
        let mut options = keywords.take("storage_options")?.as_ref().map(copied).transpose()?;
        let empty = || PyDict::new(keywords.py());
        if let Some(Address(folder)) = keywords.take(CACHE)? {
            options.get_or_insert_with(empty).set_item(CACHE, folder.as_os_str())?;
        }
        if let Some(nbytes) = keywords.take::<Count>(CACHE_BYTES)? {
            options.get_or_insert_with(empty).set_item(CACHE_BYTES, nbytes.get(CACHE_BYTES)?)?;
        }
        let access = Self::new(options, keywords.take("filesystem")?);
        keywords.finish().map(|()| access)
    }

    pub fn storage(&self, py: Python<'_>) -> PyResult<Storage> {
        let options = self.options.as_ref().map(|options| options.bind(py).as_any());
        to_storage(options, self.filesystem.as_ref().map(|filesystem| filesystem.bind(py)))
    }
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
