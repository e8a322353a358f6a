//! Arguments that name files.

use std::path::{Path, PathBuf};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyString};

/// A path or a URL.
pub(crate) struct Address(pub PathBuf);

impl AsRef<Path> for Address {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl<'py> FromPyObject<'_, 'py> for Address {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if is_path(&object)? {
            return object.extract().map(Self);
        }
        let remedy = if object.hasattr("read")? { ": pass the open file's name" } else { "" };
        let kind = object.get_type().name()?;
        Err(PyTypeError::new_err(format!(
            "expected a path or a URL (str or os.PathLike), not {kind}{remedy}"
        )))
    }
}

pub(crate) fn is_path(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(object.is_instance_of::<PyString>() || object.hasattr("__fspath__")?)
}

/// One path or URL, or any number of them.
pub(crate) fn addresses(source: &Bound<'_, PyAny>) -> PyResult<Vec<PathBuf>> {
    // Bytes and open files can be iterated, but not for names.
    let is_one = is_path(source)?
        || source.is_instance_of::<PyBytes>()
        || source.is_instance_of::<PyByteArray>()
        || source.hasattr("read")?;
    match source.try_iter() {
        Ok(items) if !is_one => items.map(|item| Ok(item?.extract::<Address>()?.0)).collect(),
        _ => Ok(vec![source.extract::<Address>()?.0]),
    }
}
