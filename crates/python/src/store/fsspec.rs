//! fsspec's file systems, through the class `Files` of `stridewise._fsspec`.

use std::cmp::Ordering;
use std::path::Path;
use std::time::Duration;

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyTuple};
use stridewise::{Error, Result};
use stridewise_core::error::error;
use stridewise_store::foreign::ForeignFileSystem;
use stridewise_store::retry::{busy, transient};
use stridewise_store::system::{Contents, Stat};

use super::own_options;
use crate::glue::{call_at_length, callback};

/// Nothing is imported until a name is given to it.
pub(crate) struct Fsspec {
    options: Options,
    files: PyOnceLock<Py<PyAny>>,
}

enum Options {
    Objects(Py<PyDict>),
    /// From the command line.
    Texts(Vec<(String, String)>),
}

impl Fsspec {
    pub fn with_options(options: Py<PyDict>) -> Self {
        Self { options: Options::Objects(options), files: PyOnceLock::new() }
    }

    pub fn with_texts(options: &[(String, String)]) -> Self {
        Self { options: Options::Texts(options.to_vec()), files: PyOnceLock::new() }
    }

    /// The one file system that the user passed.
    pub fn over(filesystem: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, this) = (filesystem.py(), Self::with_texts(&[]));
        _ = this.files.set(py, class(py)?.call1((PyDict::new(py), filesystem))?.unbind());
        Ok(this)
    }

    fn files<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        let make = || {
            let options = match &self.options {
                Options::Objects(options) => options.bind(py).copy()?,
                Options::Texts(options) => options.iter().cloned().into_py_dict(py)?,
            };
            for name in own_options() {
                options.call_method1("pop", (name, py.None()))?;
            }
            class(py)?.call1((options, py.None())).map(Bound::unbind)
        };
        Ok(self.files.get_or_try_init(py, make)?.bind(py))
    }

    /// Calls a method of `Files`, and gives its result to `take`.
    fn call<T>(
        &self,
        method: &str,
        arguments: impl for<'py> IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error = PyErr>,
        take: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T> {
        let call = |py: Python<'_>| {
            let method = self.files(py)?.getattr(method)?;
            call_at_length(&method, &arguments.into_pyobject(py)?).and_then(|result| take(&result))
        };
        callback(|py| match call(py) {
            Ok(result) => Ok(Ok(result)),
            // `Files` has given it a code and taken out any secret, and our callers add the name.
            Err(raised) if raised.is_instance_of::<PyOSError>(py) => {
                failure(raised.value(py)).map(Err)
            }
            Err(raised) => Err(raised),
        })?
    }
}

/// The error for an OSError of `Files`. One that may pass has the attribute `pause`.
fn failure(raised: &Bound<'_, PyAny>) -> PyResult<Error> {
    let code = raised.getattr("errno")?.extract()?;
    let error = Error::os(code, raised.getattr("strerror")?.to_string());
    let Some(pause) = raised.getattr_opt("pause")? else { return Ok(error) };
    Ok(match pause.extract()? {
        Some(seconds) => busy(error, Duration::try_from_secs_f64(seconds).ok()),
        None => transient(error),
    })
}

fn class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import("stridewise._fsspec")?.getattr("Files")
}

impl ForeignFileSystem for Fsspec {
    fn stat(&self, name: &str) -> Result<Stat> {
        let (size, version) = self.call("stat", (name,), |result| result.extract())?;
        Ok(Stat { size, version })
    }

    fn is_folder(&self, name: &str) -> Result<bool> {
        self.call("is_folder", (name,), |result| result.is_truthy())
    }

    fn list(&self, folder: &str, recursive: bool) -> Result<Contents> {
        let (files, folders): (Vec<(String, usize, String)>, _) =
            self.call("contents", (folder, recursive), |result| result.extract())?;
        let files = files.into_iter().map(|(name, size, version)| (name, Stat { size, version }));
        Ok(Contents { files: files.collect(), folders })
    }

    fn read(&self, name: &str, stat: &Stat, start: usize, out: &mut [u8]) -> Result<()> {
        let wanted = out.len();
        let arguments = (name, stat.size, stat.version.as_str(), start, start + wanted);
        let found = self.call("read", arguments, |result| {
            let bytes = result.cast::<PyBytes>()?.as_bytes();
            if bytes.len() == wanted {
                out.copy_from_slice(bytes);
            }
            Ok(bytes.len())
        })?;
        let wrong = || error!(Io, "the file system gave {found} bytes when asked for {wanted}");
        match found.cmp(&wanted) {
            Ordering::Equal => Ok(()),
            // The reply was cut.
            Ordering::Less => Err(transient(wrong())),
            Ordering::Greater => Err(wrong()),
        }
    }

    fn put(&self, local: &Path, name: &str) -> Result<()> {
        self.call("put", (local.as_os_str(), name), |_| Ok(()))
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.call("remove", (name,), |_| Ok(()))
    }
}
