//! A Loader's iterator.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise::Batches;

use crate::glue::{OrRaise, detached, raise_warnings};
use crate::train::format::Format;

/// One pass of a Loader. Dropping it stops its threads.
#[pyclass(name = "_Batches", module = "stridewise")]
pub(super) struct PyBatches {
    pub batches: Batches,
    pub format: Format,
    pub pinned: bool,
}

#[pymethods]
impl PyBatches {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        // The loader's position changes only with the GIL held, so no fork can catch it locked.
        if !self.batches.is_ready() {
            detached(py, || self.batches.prepare())?;
        }
        if self.batches.is_ending() {
            self.stop_threads(py);
        }
        // A loop that never runs Python code, such as `list(loader)`, must stop on Ctrl-C too.
        py.check_signals()?;
        raise_warnings(py)?;
        let batch = self.batches.next().transpose().or_raise()?;
        batch.map(|batch| self.format.dict(py, &batch, self.pinned)).transpose()
    }
}

impl PyBatches {
    /// A thread that is in a user's function needs the GIL to come out of it.
    fn stop_threads(&mut self, py: Python<'_>) {
        py.detach(|| self.batches.stop_threads());
    }
}

impl Drop for PyBatches {
    fn drop(&mut self) {
        Python::try_attach(|py| self.stop_threads(py));
    }
}
