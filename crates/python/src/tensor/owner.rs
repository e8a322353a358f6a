//! Python's objects as the owners of a tensor's memory.

use pyo3::prelude::*;

/// A reference that may be dropped on any thread, in a forked child, or after Python has ended.
///
/// A bare `Py` dropped without the GIL would wait in PyO3's queue until our next call, behind a
/// lock that a fork can catch held. This one takes the GIL, or leaks if Python is gone.
pub(crate) struct Owner(Option<Py<PyAny>>);

impl Owner {
    pub fn new(object: &Bound<'_, PyAny>) -> Self {
        Self(Some(object.clone().unbind()))
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> &Bound<'py, PyAny> {
        self.0.as_ref().expect("only `drop` takes the object").bind(py)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        Python::try_attach(|_| drop(self.0.take()));
        std::mem::forget(self.0.take());
    }
}
