//! A user's function, held so that Python's cycle collector sees it.
//!
//! Rust's values share a function freely, across objects and threads, but the collector must be told
//! of each reference exactly once. So Rust holds only a [`WeakFunction`], and each Python object whose
//! value may call it owns a reference to the [`Function`], and shows that to the collector.
//!
//! The collector clears weak references before it takes any object apart. So a thread that outlives
//! its Loader gets an error, and never calls a function that is half freed.

use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyWeakrefReference};
use pyo3::{PyTraverseError, PyVisit};

use super::call_at_length;
use crate::tensor::type_name;

/// A callable in a wrapper, since not all take weak references.
#[pyclass(name = "_Function", module = "stridewise", frozen, weakref)]
pub(crate) struct Function {
    pub callable: Py<PyAny>,
}

#[pymethods]
impl Function {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.callable)
    }
}

impl Function {
    /// `taker` names what was given `callable`, for the error if it is none.
    pub fn new<'py>(callable: &Bound<'py, PyAny>, taker: &str) -> PyResult<Bound<'py, Self>> {
        if !callable.is_callable() {
            let message = format!("{taker} takes a function, not {}", type_name(callable));
            return Err(PyTypeError::new_err(message));
        }
        Bound::new(callable.py(), Self { callable: callable.clone().unbind() })
    }
}

pub(crate) struct WeakFunction(Py<PyWeakrefReference>);

impl WeakFunction {
    pub fn new(function: &Bound<'_, Function>) -> PyResult<Self> {
        Ok(Self(PyWeakrefReference::new(function.as_any())?.unbind()))
    }

    pub fn upgrade<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Function>> {
        self.0.bind(py).upgrade_as()?.ok_or_else(|| {
            PyRuntimeError::new_err("the function has been collected, with all that held it")
        })
    }

    /// Calls it, from within a [`callback`](super::callback).
    pub fn call<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        call_at_length(self.upgrade(py)?.get().callable.bind(py), arguments)
    }
}
