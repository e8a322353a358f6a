//! The one guard that every export runs in, and the error that it leaves behind.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use stridewise_core::guard::silence_caught_panics;
use sw::{ErrorKind, Result, take_warnings};

use crate::arguments::{c_string, need};

/// `SW_OK`, or one of the `SW_ERROR_` codes. Later releases may add codes.
pub type sw_status = i32;

/// Success.
pub const SW_OK: sw_status = 0;
/// A wrong shape, axis or option, or a NULL pointer.
pub const SW_ERROR_VALUE: sw_status = 1;
/// An unknown dtype, or one that the operation cannot take.
pub const SW_ERROR_TYPE: sw_status = 2;
/// An index out of range.
pub const SW_ERROR_INDEX: sw_status = 3;
/// An unknown column or tensor name.
pub const SW_ERROR_KEY: sw_status = 4;
/// A value or a size that does not fit its type.
pub const SW_ERROR_OVERFLOW: sw_status = 5;
/// An allocation that failed.
pub const SW_ERROR_MEMORY: sw_status = 6;
/// A failure of the operating system.
pub const SW_ERROR_IO: sw_status = 7;
/// A buffer that is too small, or memory that cannot be shared or written as asked.
pub const SW_ERROR_BUFFER: sw_status = 8;
/// A broken or unsupported file.
pub const SW_ERROR_FORMAT: sw_status = 9;
/// A fault in the library itself.
pub const SW_ERROR_INTERNAL: sw_status = 10;

thread_local! {
    static LAST_ERROR: RefCell<Option<(CString, Option<usize>)>> = const { RefCell::new(None) };
}

/// The message of this thread's latest failure, or "". It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn sw_last_error() -> *const c_char {
    let message = LAST_ERROR.try_with(|last| Some(last.borrow().as_ref()?.0.as_ptr()));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

/// The row at fault in this thread's latest failure, or -1 if no row was.
#[unsafe(no_mangle)]
pub extern "C" fn sw_last_error_row() -> i64 {
    let row = LAST_ERROR.try_with(|last| last.borrow().as_ref()?.1);
    row.ok().flatten().map_or(-1, |row| row as i64)
}

/// Runs `work`, prints its warnings, and turns its error or its panic into a code.
pub(crate) fn guard(work: impl FnOnce() -> Result<()>) -> sw_status {
    silence_caught_panics();
    let outcome = catch_unwind(AssertUnwindSafe(work));
    for warning in take_warnings() {
        // A program may have closed its standard error.
        _ = writeln!(std::io::stderr(), "stridewise: warning: {warning}");
    }
    let (status, message, row) = match outcome {
        Ok(Ok(())) => return SW_OK,
        Ok(Err(error)) => (code(error.kind()), error.to_string(), error.row()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
            (SW_ERROR_INTERNAL, format!("internal error: {text}"), None)
        }
    };
    // A thread that is ending has nowhere to keep the message.
    _ = LAST_ERROR.try_with(|last| last.replace(Some((c_string(&message), row))));
    status
}

/// [`guard`], writing the result to `out` on success only.
pub(crate) fn answer<T: Copy>(out: Option<&mut T>, work: impl FnOnce() -> Result<T>) -> sw_status {
    guard(|| {
        let out = need(out, "out")?;
        *out = work()?;
        Ok(())
    })
}

/// [`answer`] with a new handle.
pub(crate) fn create<T>(out: Option<&mut *mut T>, work: impl FnOnce() -> Result<T>) -> sw_status {
    answer(out, || work().map(into_handle))
}

pub(crate) fn into_handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Drops a handle, if there is one.
pub(crate) fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

fn code(kind: ErrorKind) -> sw_status {
    match kind {
        ErrorKind::Value => SW_ERROR_VALUE,
        ErrorKind::Type => SW_ERROR_TYPE,
        ErrorKind::Index => SW_ERROR_INDEX,
        ErrorKind::Key => SW_ERROR_KEY,
        ErrorKind::Overflow => SW_ERROR_OVERFLOW,
        ErrorKind::Memory => SW_ERROR_MEMORY,
        ErrorKind::Io => SW_ERROR_IO,
        ErrorKind::Buffer => SW_ERROR_BUFFER,
        ErrorKind::Format => SW_ERROR_FORMAT,
        _ => SW_ERROR_INTERNAL,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code_and_leaves_the_output_alone() {
        let mut out = 7;
        assert_eq!(answer(Some(&mut out), || panic!("no {}", "luck")), SW_ERROR_INTERNAL);
        assert_eq!(out, 7);
        // SAFETY: the message is a C string until this thread fails again.
        let message = unsafe { std::ffi::CStr::from_ptr(sw_last_error()) };
        assert_eq!(message, c"internal error: no luck");
    }
}
