//! Layouts, sub-tensors along axes, and workspaces.

mod along;
mod layout;
mod workspace;

use pyo3::exceptions::PyTypeError;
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

/// The argument `name`, which is one int or any iterable of them.
pub(crate) fn integers(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Vec<isize>> {
    let values = match object.try_iter() {
        Ok(items) => items.map(|item| item?.extract()).collect(),
        Err(_) => object.extract().map(|value| vec![value]),
    };
    values.map_err(|error: PyErr| {
        if !error.is_instance_of::<PyTypeError>(object.py()) {
            return error;
        }
        PyTypeError::new_err(format!("{name} must be an int or a sequence of ints, not {object:?}"))
    })
}
