//! The pickle of a LazyTable. Every later release must read what this one writes.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use stridewise::LazyTable;
use stridewise::internal::LazyTableMethods;

use super::PyLazyTable;
use crate::glue::detached;
use crate::store::to_storage;

pub(super) const VERSION: u32 = 1;

type Object<'py> = Bound<'py, PyAny>;

/// The Python objects that went into a LazyTable, from which its pickle makes it again.
#[derive(Clone)]
pub(crate) struct Recipe {
    storage_options: Option<Arc<Py<PyAny>>>,
    filesystem: Option<Arc<Py<PyAny>>>,
    steps: Vec<Step>,
}

/// A call that was made on the table after it was opened.
#[derive(Clone)]
pub(super) enum Step {
    Select(Vec<String>),
    Map(Arc<Py<PyAny>>),
}

impl Recipe {
    pub(super) fn new(
        storage_options: Option<&Object<'_>>,
        filesystem: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        // The caller may go on to change the options.
        let copy = |options: &Object<'_>| {
            Ok::<_, PyErr>(Arc::new(options.py().get_type::<PyDict>().call1((options,))?.unbind()))
        };
        Ok(Self {
            storage_options: storage_options.map(copy).transpose()?,
            filesystem: filesystem.map(|filesystem| Arc::new(filesystem.clone().unbind())),
            steps: Vec::new(),
        })
    }

    pub(super) fn then(&self, step: Step) -> Self {
        let mut recipe = self.clone();
        recipe.steps.push(step);
        recipe
    }
}

/// `(the files as JSON, storage_options, filesystem, [a list of names or a function, ...])`.
pub(super) fn state<'py>(py: Python<'py>, table: &PyLazyTable) -> PyResult<Bound<'py, PyTuple>> {
    let PyLazyTable(table, Recipe { storage_options, filesystem, steps }) = table;
    let files = detached(py, || table.saved())?;
    let argument = |step: &Step| match step {
        Step::Select(names) => names.into_pyobject(py),
        Step::Map(function) => Ok(function.bind(py).clone()),
    };
    let steps = steps.iter().map(argument).collect::<PyResult<Vec<_>>>()?;
    (files, storage_options.as_deref(), filesystem.as_deref(), steps).into_pyobject(py)
}

pub(super) fn restore(version: u32, state: &Object<'_>) -> PyResult<PyLazyTable> {
    if version != VERSION {
        return Err(PyValueError::new_err(format!(
            "a LazyTable pickle of version {version} needs a newer stridewise"
        )));
    }
    let py = state.py();
    let (files, options, filesystem, steps): (String, Option<_>, Option<_>, Vec<Object<'_>>) =
        state.extract()?;
    let storage = to_storage(options.as_ref(), filesystem.as_ref())?;
    let recipe = Recipe::new(options.as_ref(), filesystem.as_ref())?;
    let mut table = PyLazyTable(detached(py, || LazyTable::restore(&files, &storage))?, recipe);
    for step in steps {
        table = if step.is_callable() {
            table.map(step)?
        } else {
            table.select(py, step.extract()?)?
        };
    }
    Ok(table)
}
