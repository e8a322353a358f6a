//! The Loader.

mod batches;
mod class;
mod mix;
mod report;
mod transform;
mod traps;

use pyo3::prelude::*;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // PyO3 makes a class under a lock on first use, which a fork could otherwise catch held.
    module.py().get_type::<batches::PyBatches>();
    module.py().get_type::<report::PyReport>();
    module.add_class::<mix::PyMix>()?;
    module.add_class::<class::PyLoader>()
}
