//! Keyword arguments that several functions share, so that each is converted in one place.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// What is left of a call's `**keywords`. Its errors are those that PyO3 gives for named arguments.
pub(crate) struct Keywords<'py> {
    function: &'static str,
    left: Bound<'py, PyDict>,
}

impl<'py> Keywords<'py> {
    pub fn new(py: Python<'py>, function: &'static str, given: Option<Bound<'py, PyDict>>) -> Self {
        Self { function, left: given.unwrap_or_else(|| PyDict::new(py)) }
    }

    pub fn py(&self) -> Python<'py> {
        self.left.py()
    }

    /// Takes out a keyword whose default is None.
    pub fn take<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        self.take_or(name, None)
    }

    pub fn take_or<T: FromPyObjectOwned<'py>>(&self, name: &str, default: T) -> PyResult<T> {
        let Some(value) = self.left.get_item(name)? else { return Ok(default) };
        self.left.del_item(name)?;
        let found: PyResult<T> = value.extract::<T>().map_err(Into::into);
        found.inspect_err(|error| {
            _ = error.add_note(self.py(), format!("while processing '{name}'"))
        })
    }

    /// Refuses any keyword that has not been taken.
    pub fn finish(self) -> PyResult<()> {
        match self.left.iter().next() {
            Some((name, _)) => Err(unknown_option(self.function, &name.to_string())),
            None => Ok(()),
        }
    }
}

pub(crate) fn unknown_option(function: &str, name: &str) -> PyErr {
    PyTypeError::new_err(format!("{function}() got an unexpected keyword argument '{name}'"))
}
