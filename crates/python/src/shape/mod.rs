//! Layouts, sub-tensors along axes, and workspaces.

mod along;
mod layout;
mod workspace;

use pyo3::prelude::*;

pub(crate) use along::PyAlong;
pub(crate) use layout::PyLayout;
pub(crate) use workspace::current_workspace;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyLayout>()?;
    module.add_class::<PyAlong>()?;
    module.add_class::<along::PyAlongKey>()?;
    module.add_class::<workspace::PyWorkspace>()
}
