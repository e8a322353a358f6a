//! A Loader's iterator.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use stridewise::{Batches, Error, ErrorKind};

use super::class::PyLoader;
use super::transform::result_of;
use crate::glue::{detached, exception, raise_warnings};
use crate::train::format::Format;

/// One pass of a Loader. Dropping it stops its threads.
#[pyclass(name = "_Batches", module = "stridewise")]
pub(crate) struct PyBatches {
    pub batches: Batches,
    pub format: Format,
    pub pinned: bool,
    /// It owns the user's functions, which the batches know only weakly.
    pub loader: Py<PyLoader>,
}

#[pymethods]
impl PyBatches {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        // The loader's position changes only with the GIL held, so no fork can catch it locked.
        if !self.batches.is_ready() {
            detached(py, || self.batches.prepare())?;
        }
        if self.batches.is_ending() {
            // A thread that is in a user's function needs the GIL to come out of it.
            py.detach(|| self.batches.stop_threads());
        }
        // A loop that never runs Python code, such as `list(loader)`, must stop on Ctrl-C too.
        py.check_signals()?;
        raise_warnings(py)?;
        let (batch, leftovers) = self.batches.take_prepared();
        if leftovers.is_some() {
            py.detach(|| drop(leftovers));
        }
        let Some(batch) = batch.transpose().map_err(|error| with_remedy(py, error))? else {
            return Ok(None);
        };
        // Those of this batch's bad rows.
        raise_warnings(py)?;
        match result_of(py, &batch) {
            Some(result) => Ok(Some(result)),
            None => Ok(Some(self.format.dict(py, &batch, self.pinned)?.into_any())),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.loader)
    }
}

/// A decoder's error names only the decoder's own option, since a Collator has no other.
fn with_remedy(py: Python<'_>, error: Error) -> PyErr {
    let message = error.to_string();
    let is_bad_row = error.kind() == ErrorKind::Format && message.contains("errors=\"null\"");
    let raised = exception(error);
    if is_bad_row {
        let note = "A Loader with bad_rows=\"drop\" leaves out a broken row among good ones.";
        _ = raised.add_note(py, note);
    }
    raised
}

impl Drop for PyBatches {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            py.detach(|| self.batches.stop_threads());
            if let Some(leftovers) = self.batches.leave() {
                py.detach(|| drop(leftovers));
            }
        });
    }
}
