//! A lock for a value whose methods look for signals as they work.

use std::sync::{Mutex, TryLockError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use scopeguard::defer;
use stridewise_core::process::process_id;
use stridewise_core::threads::lock;

use super::detached;

/// How long a thread that waits for its turn sleeps between looks for Ctrl-C.
const NAP: Duration = Duration::from_millis(1);

/// A value that one call at a time may use. It raises where a plain lock would wait for ever.
pub(crate) struct Exclusive<T> {
    value: Mutex<T>,
    /// The process and the thread of the call under way. A signal handler runs on that thread, in
    /// the middle of the call, and a forked child lacks it. This changes only with the GIL held, so
    /// no fork finds it locked.
    holder: Mutex<Option<(u32, ThreadId)>>,
    /// What users call the value.
    class: &'static str,
}

impl<T: Send> Exclusive<T> {
    pub fn new(class: &'static str, value: T) -> Self {
        Self { value: Mutex::new(value), holder: Mutex::new(None), class }
    }

    /// Runs `work` without the GIL, once no other thread uses the value.
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> stridewise::Result<R> + Send,
    ) -> PyResult<R> {
        self.wait_for_turn(py)?;
        // The next call must get its turn even after a panic.
        defer! { *lock(&self.holder) = None; }
        detached(py, || work(&mut lock(&self.value)))
    }

    /// What `look` finds, unless a call is under way.
    pub fn peek<R>(&self, look: impl FnOnce(&T) -> R) -> Option<R> {
        match self.value.try_lock() {
            Ok(value) => Some(look(&value)),
            Err(TryLockError::Poisoned(value)) => Some(look(&value.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn wait_for_turn(&self, py: Python<'_>) -> PyResult<()> {
        let caller = (process_id(), thread::current().id());
        let class = self.class;
        loop {
            let mut holder = lock(&self.holder);
            match *holder {
                None => {
                    *holder = Some(caller);
                    return Ok(());
                }
                Some(holder) if holder == caller => {
                    return Err(PyRuntimeError::new_err(format!(
                        "the {class} is in the middle of a call; from a signal handler, set a flag \
                         and act on it once that call has returned"
                    )));
                }
                Some((process, _)) if process != caller.0 => {
                    return Err(PyValueError::new_err(format!(
                        "the {class} was in use when this process was forked; make another"
                    )));
                }
                Some(_) => drop(holder),
            }
            py.detach(|| thread::sleep(NAP));
            py.check_signals()?;
        }
    }
}
