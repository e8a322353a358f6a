//! The native module of the Python package. It translates arguments and errors, and nothing more.

mod batch;
mod bundle;
mod column;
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

use std::ffi::OsString;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyMapping, PySequence};

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        batch::collate::{collate, collate_layout, pack},
        batch::convert::{convert, take},
        batch::results::{PyPacked, PyPadded},
        batch::{get_num_threads, get_pool_limit, set_num_threads, set_pool_limit},
        bundle::{PyBundle, load, save},
        column::{PyColumn, PyTable, builder::PyColumnBuilder, chunk},
        expr::{PyExpr, col, compute::stack, concat_list, image::show::show},
        files::read::{read_table, scan_table},
        files::write::{PyTableWriter, write_table},
        glue::FormatError,
        loader::{class::PyLoader, mix::PyMix},
        reduce::stats::{PyStats, stats},
        reduce::{all, any, argmax, argmin, count_nonzero, max, mean, min, std, sum, var},
        shape::{PyAlong, PyAlongKey, PyLayout, PyWorkspace},
        source::{PyLazyTable, open_files, open_table, open_tokens},
        tensor::{PyTensor, asarray, zeros},
        train::{collator::PyCollator, field::PyField},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        super::add_private_names(module)?;
        super::prepare(module)
    }
}

/// What only the package's own Python calls. Unlike `add`, `setattr` keeps a name out of `__all__`.
fn add_private_names(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.setattr("__version__", env!("CARGO_PKG_VERSION"))?;
    module.setattr("_Tokenizer", module.py().get_type::<expr::text::carrier::Carrier>())?;
    module.setattr("_run_command", wrap_pyfunction!(_run_command, module)?)?;
    module.setattr("_outline_files", wrap_pyfunction!(column::tasks::_outline_files, module)?)?;
    module.setattr("_remove_files", wrap_pyfunction!(column::tasks::_remove_files, module)?)?;
    module.setattr("_scan_file", wrap_pyfunction!(column::tasks::_scan_file, module)?)?;
    module.setattr("_empty_folder", wrap_pyfunction!(column::tasks::_empty_folder, module)?)
}

/// What is done once in a process, before any call.
fn prepare(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    tensor::numpy::load(py)?;
    glue::watch_exit_and_fork(module)?;
    stridewise_core::guard::silence_caught_panics();
    stridewise_store::storage::set_fallback(|options| Arc::new(store::Fsspec::with_texts(options)));
    PyMapping::register::<bundle::PyBundle>(py)?;
    PySequence::register::<column::PyTableRows>(py)?;

    // PyO3 makes a class under a lock on first use, which a fork could otherwise catch held.
    py.get_type::<pyo3::panic::PanicException>();
    py.get_type::<glue::Function>();
    py.get_type::<loader::batches::PyBatches>();
    py.get_type::<loader::report::PyReport>();

    // Only multiprocessing's pickler gets the pickles for workers. `stridewise.ray` finds them there.
    let register = py.import("multiprocessing.reduction")?.getattr("register")?;
    let for_table = wrap_pyfunction!(column::pickle::reduce_for_worker, py)?;
    register.call1((py.get_type::<column::PyTable>(), for_table))?;
    let for_lazy_table = wrap_pyfunction!(source::recipe::reduce_for_worker, py)?;
    register.call1((py.get_type::<source::PyLazyTable>(), for_lazy_table)).map(drop)
}

/// The command, for the package's console script.
#[pyfunction]
fn _run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| stridewise_cli::run(arguments))
}
