//! The native module of the Python package. It translates arguments and errors, and nothing more.

mod batch;
mod bundle;
mod column;
mod command;
mod expr;
mod files;
mod glue;
mod loader;
mod reduce;
mod shape;
mod source;
mod store;
mod tensor;
mod train;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.setattr("__version__", env!("CARGO_PKG_VERSION"))?;
    glue::register(module)?;
    tensor::register(module)?;
    shape::register(module)?;
    reduce::register(module)?;
    column::register(module)?;
    batch::register(module)?;
    bundle::register(module)?;
    files::register(module)?;
    command::register(module)?;
    store::register(module)?;
    source::register(module)?;
    expr::register(module)?;
    train::register(module)?;
    loader::register(module)
}
