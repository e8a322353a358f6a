//! The command, for the package's console script.

use std::ffi::OsString;

use pyo3::prelude::*;

#[pyfunction]
fn _run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| stridewise_cli::run(arguments))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // `add` would list it in `__all__`.
    module.setattr("_run_command", wrap_pyfunction!(_run_command, module)?)
}
