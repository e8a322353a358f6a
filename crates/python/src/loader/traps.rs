//! Ways of using a Loader with torch that would give the wrong rows without a word.

use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::{PyRuntimeError, PyUserWarning};
use pyo3::prelude::*;

use crate::tensor::imported;

/// The warnings that a Loader may yet have to give. Each is given once.
pub(super) struct Traps {
    /// It shuffles, and was given no rank.
    lacks_rank: AtomicBool,
    /// It shuffles, and its epoch was never set.
    lacks_epoch: AtomicBool,
}

impl Traps {
    pub fn new(shuffle: bool, has_rank: bool) -> Self {
        Self { lacks_rank: (shuffle && !has_rank).into(), lacks_epoch: shuffle.into() }
    }

    pub fn lacks_rank(&self) -> bool {
        self.lacks_rank.load(Ordering::Relaxed)
    }

    pub fn note_epoch_set(&self) {
        self.lacks_epoch.store(false, Ordering::Relaxed);
    }

    pub fn check_process_group(&self, py: Python<'_>) -> PyResult<()> {
        if self.lacks_rank()
            && let Some(distributed) = imported(py, "torch.distributed")?
            && distributed.call_method0("is_available")?.is_truthy()?
            && distributed.call_method0("is_initialized")?.is_truthy()?
            && distributed.call_method0("get_world_size")?.gt(1)?
        {
            self.lacks_rank.store(false, Ordering::Relaxed);
            let message = c"this Loader was given no rank, so every rank of the process group \
                gets the same batches: give it rank and world_size, or use \
                stridewise.torch.DataLoader";
            PyErr::warn(py, &py.get_type::<PyUserWarning>(), message, 1)?;
        }
        Ok(())
    }

    pub fn check_worker(&self, py: Python<'_>, epoch: u64) -> PyResult<()> {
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
        if self.lacks_epoch.swap(false, Ordering::Relaxed) && epoch == 0 {
            let message = c"a DataLoader worker has only a copy of this Loader, so unless the \
                worker is persistent, every epoch repeats one shuffle: call set_epoch before each, \
                or iterate the Loader directly";
            PyErr::warn(py, &py.get_type::<PyUserWarning>(), message, 1)?;
        }
        Ok(())
    }
}
