//! What every binding needs: errors, work done without the GIL, and calls back into Python.

mod callback;
mod exclusive;
mod function;
mod keywords;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use pyo3::exceptions::{
    PyBufferError, PyIndexError, PyKeyError, PyKeyboardInterrupt, PyMemoryError, PyOSError,
    PyOverflowError, PyTypeError, PyUserWarning, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::PyRange;
use stridewise::{Error, ErrorKind, take_warnings};
use stridewise_core::interrupt::interruptible;

pub(crate) use callback::{call_at_length, callback, watch_exit_and_fork};
pub(crate) use exclusive::Exclusive;
pub(crate) use function::{Function, WeakFunction};
pub(crate) use keywords::{Keywords, unknown_option};

pyo3::create_exception!(stridewise, FormatError, PyValueError, "A broken or unsupported file.");

/// Any object of Python's.
pub(crate) type Object<'py> = Bound<'py, PyAny>;

/// Turns our errors into the built-in exceptions that users would catch.
pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for stridewise::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

pub(crate) fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    let cause = std::error::Error::source(&error);
    if let Some(raised) = cause.and_then(|cause| cause.downcast_ref::<PyErr>()) {
        return Python::attach(|py| raised_again(py, raised, &message));
    }
    match (error.kind(), error.raw_os_error()) {
        // Given the code, Python picks the subclass, such as FileNotFoundError.
        (ErrorKind::Io, Some(code)) => PyOSError::new_err((code, message)),
        (ErrorKind::Io, None) => PyOSError::new_err(message),
        (ErrorKind::Type, _) => PyTypeError::new_err(message),
        (ErrorKind::Index, _) => PyIndexError::new_err(message),
        (ErrorKind::Key, _) => PyKeyError::new_err(message),
        (ErrorKind::Overflow, _) => PyOverflowError::new_err(message),
        (ErrorKind::Memory, _) => PyMemoryError::new_err(message),
        (ErrorKind::Buffer, _) => PyBufferError::new_err(message),
        (ErrorKind::Format, _) => FormatError::new_err(message),
        (ErrorKind::Interrupted, _) => PyKeyboardInterrupt::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// A user's own exception, with its type and traceback. Where it arose is added as a note.
fn raised_again(py: Python<'_>, raised: &PyErr, message: &str) -> PyErr {
    let place = message.strip_suffix(&raised.to_string()).unwrap_or(message).trim_end_matches(": ");
    if !place.is_empty() {
        _ = raised.add_note(py, format!("stridewise: {place}"));
    }
    raised.clone_ref(py)
}

/// Gives Python the warnings that Rust has queued, on any thread.
pub(crate) fn raise_warnings(py: Python<'_>) -> PyResult<()> {
    for message in take_warnings() {
        let warn = py.import("warnings")?.getattr("warn")?;
        warn.call1((message, py.get_type::<PyUserWarning>()))?;
    }
    Ok(())
}

/// Runs `work` without the GIL. At its checkpoints Python's signal handlers get to run, and an
/// exception from one, such as Ctrl-C's, stops it.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> stridewise::Result<T> + Send,
) -> PyResult<T> {
    const PERIOD: Duration = Duration::from_millis(50);
    crate::tensor::spare_threads_in_worker(py)?;
    let result = py.detach(|| {
        let raised = Rc::new(Cell::new(None));
        let (slot, checked) = (raised.clone(), Cell::new(Instant::now()));
        let should_stop = move || {
            let due = checked.get().elapsed() >= PERIOD;
            let signal = due.then(|| Python::try_attach(|py| py.check_signals().err())).flatten();
            if due {
                checked.set(Instant::now());
            }
            signal.flatten().map(|exception| slot.set(Some(exception))).is_some()
        };
        let result = interruptible(should_stop, work);
        raised.take().map_or_else(|| result.or_raise(), Err)
    });
    let warned = raise_warnings(py);
    result.and_then(|value| warned.map(|()| value))
}

/// [`detached`], unless the job's `nbytes` take less time than handing over the GIL would.
#[inline]
pub(crate) fn detached_if_long<T: Send>(
    py: Python<'_>,
    nbytes: usize,
    work: impl FnOnce() -> stridewise::Result<T> + Send,
) -> PyResult<T> {
    if nbytes >= 32 << 10 {
        return detached(py, work);
    }
    let result = work().or_raise();
    raise_warnings(py).and(result)
}

/// Refuses a pickle of a `class` unless its version is the one that is `known`.
pub(crate) fn check_pickle(class: &str, version: u32, known: u32) -> PyResult<()> {
    let message = || format!("a {class} pickle of version {version} needs a newer stridewise");
    if version == known { Ok(()) } else { Err(PyValueError::new_err(message())) }
}

/// An iterator over `sequence[0]` to `sequence[len - 1]`.
pub(crate) fn items_of<'py>(sequence: &Object<'py>, len: usize) -> PyResult<Object<'py>> {
    let rows = PyRange::new(sequence.py(), 0, len as isize)?;
    sequence.py().import("builtins")?.call_method1("map", (sequence.getattr("__getitem__")?, rows))
}
