//! Calls into Python from our own threads.
//!
//! A thread that asks for the GIL while the interpreter is being torn down never gets it. So once
//! the interpreter starts to exit, no new call begins, and those under way get time to end.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyException, PyRuntimeError, PyStopIteration, PySystemExit};
use pyo3::ffi::{PyGILState_Ensure, PyGILState_Release, PyGILState_STATE, PyObject};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use scopeguard::defer;
use stridewise::{Error, ErrorKind};
use stridewise_core::error::error;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::clean_up_later;

use super::detached;
use crate::column::copying_arrays;

/// How long an exiting interpreter waits for calls under way, and how often it looks.
const PATIENCE: Duration = Duration::from_secs(5);
const NAP: Duration = Duration::from_millis(1);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static CALLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The thread that runs the exit handlers may still call Python, from a later handler.
    static RUNS_EXIT_HANDLERS: Cell<bool> = const { Cell::new(false) };
}

/// Runs `call` with the GIL, on any thread. Its exception becomes the error's cause.
pub(crate) fn callback<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> stridewise::Result<T> {
    CALLS_UNDER_WAY.fetch_add(1, Ordering::SeqCst);
    // The count stops at zero, which is where a call that has forked finds it in the child.
    let one_less = |calls: usize| calls.checked_sub(1);
    defer! { _ = CALLS_UNDER_WAY.fetch_update(Ordering::SeqCst, Ordering::SeqCst, one_less); }
    if IS_EXITING.load(Ordering::SeqCst) && !RUNS_EXIT_HANDLERS.get() {
        return Err(exiting());
    }
    let result = Python::try_attach(|py| {
        keep_thread_state(py);
        copying_arrays(|| call(py)).map_err(|raised| foreign(py, raised))
    });
    result.unwrap_or_else(|| Err(exiting()))
}

/// Python makes a state for a thread of ours at each call, and frees it afterwards. That takes many
/// times as long as a small function does, and empties every `threading.local`. So a thread that will
/// work for long keeps a count on its state. If the interpreter exits first, it frees the state.
fn keep_thread_state(_has_gil: Python<'_>) {
    fn let_go() {
        _ = callback(|_| {
            // SAFETY: this undoes the call below, which found the GIL held, as it is now.
            unsafe { PyGILState_Release(PyGILState_STATE::PyGILState_LOCKED) };
            Ok(())
        });
    }
    if clean_up_later(let_go) {
        // SAFETY: this thread has the GIL, so only the count goes up.
        unsafe { PyGILState_Ensure() };
    }
}

/// Calls a `function` that may take long, such as a user's, from within a [`callback`].
///
/// It may outlast [`PATIENCE`]. Python before 3.14 then ends its thread by unwinding, which would
/// abort the process once it reached Rust. So the thread sleeps here instead, until the process ends.
pub(crate) fn call_at_length<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    // PyO3's declaration says that it never unwinds.
    unsafe extern "C-unwind" {
        fn PyObject_CallObject(function: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
    }
    let if_unwinding = scopeguard::guard((), |()| {
        loop {
            std::thread::sleep(Duration::MAX);
        }
    });
    // SAFETY: this thread has the GIL, both objects are alive, and the arguments are a tuple.
    let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(if_unwinding);
    // SAFETY: the result is a new reference, or else null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}

/// Python gets this as SystemExit, which ends a daemon thread that waits for a batch without a word.
fn exiting() -> Error {
    const MESSAGE: &str = "the interpreter is exiting";
    error!(Interrupted, "{MESSAGE}").caused_by(PySystemExit::new_err(MESSAGE))
}

/// The error that carries a user's exception through Rust.
fn foreign(py: Python<'_>, mut raised: PyErr) -> Error {
    // The exception will be raised again from the Loader's `__next__`, where a StopIteration would
    // pass for the end of the epoch. So it is wrapped, as Python does in a generator.
    if raised.is_instance_of::<PyStopIteration>(py) {
        let replacement = PyRuntimeError::new_err("the function raised StopIteration");
        replacement.set_cause(py, Some(raised));
        raised = replacement;
    }
    // Ctrl-C and `sys.exit` are no fault of the row that was being made.
    let is_fault = raised.is_instance_of::<PyException>(py);
    let kind = if is_fault { ErrorKind::Value } else { ErrorKind::Interrupted };
    Error::new(kind, raised.to_string()).caused_by(raised)
}

#[pyfunction]
fn end_calls(py: Python<'_>) -> PyResult<()> {
    IS_EXITING.store(true, Ordering::SeqCst);
    RUNS_EXIT_HANDLERS.set(true);
    let start = Instant::now();
    detached(py, || {
        while CALLS_UNDER_WAY.load(Ordering::SeqCst) > 0 && start.elapsed() < PATIENCE {
            checkpoint()?;
            std::thread::sleep(NAP);
        }
        Ok(())
    })
}

/// A forked child has none of the threads that were making calls.
#[pyfunction]
fn forget_calls() {
    CALLS_UNDER_WAY.store(0, Ordering::SeqCst);
}

pub(crate) fn watch_exit_and_fork(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(end_calls, module)?,))?;
    let hooks = [("after_in_child", wrap_pyfunction!(forget_calls, module)?)].into_py_dict(py)?;
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks)).map(drop)
}
