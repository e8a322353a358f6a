//! Ways of using a Loader with torch that would give the wrong rows.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::tensor::imported;

/// Refuses to go on in a process group of several, for a Loader that was told of no ranks.
pub(super) fn check_process_group(py: Python<'_>) -> PyResult<()> {
    if let Some(distributed) = imported(py, "torch.distributed")?
        && distributed.call_method0("is_available")?.is_truthy()?
        && distributed.call_method0("is_initialized")?.is_truthy()?
        && distributed.call_method0("get_world_size")?.gt(1)?
    {
        return Err(PyValueError::new_err(
            "this Loader was given no rank, so every rank of the process group would get the same \
             batches: give it rank and world_size, or use stridewise.torch.DataLoader. If each \
             rank is meant to read the whole table, give world_size=1",
        ));
    }
    Ok(())
}

/// Refuses a pass in a DataLoader's worker that would repeat rows, or that would repeat its order
/// because the Loader `lacks_epoch`: it shuffles, and was never told the epoch.
pub(super) fn check_worker(py: Python<'_>, lacks_epoch: bool) -> PyResult<()> {
    let Some(data) = imported(py, "torch.utils.data")? else { return Ok(()) };
    let worker = data.call_method0("get_worker_info")?;
    if worker.is_none() {
        return Ok(());
    }
    if worker.getattr("num_workers")?.gt(1)? {
        return Err(PyRuntimeError::new_err(
            "each of several DataLoader workers would yield all of a Loader's batches: iterate \
             the Loader directly, or give the DataLoader a Collator as its collate_fn",
        ));
    }
    if lacks_epoch && !is_worker_persistent(py)? {
        return Err(PyRuntimeError::new_err(
            "a DataLoader worker has only a copy of this Loader, so every epoch would repeat one \
             shuffle: call set_epoch before each, give persistent_workers=True, or iterate the \
             Loader directly",
        ));
    }
    Ok(())
}

/// torch tells this only to the worker's loop, which is among the callers.
fn is_worker_persistent(py: Python<'_>) -> PyResult<bool> {
    let mut frame = py.import("sys")?.call_method0("_getframe")?;
    while !frame.is_none() {
        if frame.getattr("f_code")?.getattr("co_name")?.eq("_worker_loop")? {
            return frame
                .getattr("f_locals")?
                .call_method1("get", ("persistent_workers",))?
                .is_truthy();
        }
        frame = frame.getattr("f_back")?;
    }
    Ok(false)
}
