//! Field, Collator and Loader.

mod collator;
mod columns;
mod field;
mod format;
mod loader;

use pyo3::prelude::*;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // PyO3 makes a class under a lock on first use, which a fork could otherwise catch held.
    module.py().get_type::<loader::PyBatches>();
    module.add_class::<field::PyField>()?;
    module.add_class::<collator::PyCollator>()?;
    module.add_class::<loader::PyLoader>()
}
