//! Keeps the failures of arrow-rs and parquet inside our `Result`.
//!
//! Both crates panic on some damaged input, and abort when an allocation fails.

use std::cell::Cell;
use std::error::Error as StdError;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::internal::{ErrorMethods, try_vec};
use crate::{Error, Result, bail, error};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, whose panic becomes an error and prints nothing. What it was changing at the time
/// must not be used again.
pub(super) fn guarded<T, E: StdError + 'static>(work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !std::thread::panicking() && !HOOKED.swap(true, Ordering::Relaxed) {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                report(panic);
            }
        }));
    }
    let outer = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(outer);
    match outcome {
        Ok(result) => result.map_err(foreign),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| payload.downcast_ref().copied());
            bail!(Value, "invalid data: {}", text.unwrap_or("it cannot be decoded"))
        }
    }
}

/// Another crate's error as ours. One of ours, or of the system, that it wraps comes out as it was.
pub(super) fn foreign(failure: impl StdError + 'static) -> Error {
    let failure: &(dyn StdError + 'static) = &failure;
    let unwrapped =
        std::iter::successors(Some(failure), |&cause| cause.source()).find_map(|cause| {
            let Some(io) = cause.downcast_ref::<io::Error>() else {
                return cause.downcast_ref::<Error>().cloned();
            };
            let system = io.raw_os_error().map(|code| io::Error::from_raw_os_error(code).into());
            system.or_else(|| io.get_ref()?.downcast_ref().cloned())
        });
    unwrapped.unwrap_or_else(|| error!(Value, "{failure}"))
}

/// Fails unless `nbytes` can be allocated, before work that would abort or be killed for them.
pub(super) fn require_memory(nbytes: usize) -> Result<()> {
    try_vec::<u8>(nbytes).map(|room| drop(std::hint::black_box(room)))
}

/// [`require_memory`] for all that a file decodes to.
pub(super) fn require_memory_to_load(nbytes: usize) -> Result<()> {
    require_memory(nbytes).map_err(|e| e.within("too large to load whole, but it can be scanned"))
}

#[cfg(test)]
mod tests {
    use arrow_schema::ArrowError;

    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        let failure = guarded::<(), Error>(|| panic!("offset {}", 7)).unwrap_err();
        assert_eq!(failure.to_string(), "invalid data: offset 7");
    }

    #[test]
    fn wrapped_errors_keep_their_kind() {
        let full = ArrowError::from(io::Error::from_raw_os_error(libc::ENOSPC));
        assert_eq!(foreign(full).raw_os_error(), Some(libc::ENOSPC));
        let stopped = ArrowError::from(io::Error::other(error!(Interrupted, "interrupted")));
        assert_eq!(foreign(stopped).kind(), crate::ErrorKind::Interrupted);
    }
}
