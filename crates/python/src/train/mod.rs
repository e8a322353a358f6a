//! Field and Collator.

mod collator;
mod columns;
pub(crate) mod field;
pub(crate) mod format;
mod listed;

use pyo3::prelude::*;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<field::PyField>()?;
    module.add_class::<collator::PyCollator>()
}
