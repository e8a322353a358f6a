//! Keeps the failures of other crates' decoders inside our `Result`.
//!
//! arrow-rs, parquet and the image codecs panic on some damaged input, and abort when an allocation fails.

use std::cell::Cell;
use std::error::Error as StdError;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result, bail, error};
use crate::memory::try_vec;

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Installs a panic hook that passes over the panics which become errors, and hands every other to
/// the hook that was there before. A hook is the whole process's, so only a front asks for this.
pub fn silence_caught_panics() {
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !std::thread::panicking() && !HOOKED.swap(true, Ordering::Relaxed) {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                report(panic);
            }
        }));
    }
}

/// Runs `work`, whose panic becomes an error. What it was changing at the time must not be used again.
pub fn guarded<T, E: StdError + Send + Sync + 'static>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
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

/// Another crate's error as ours, with itself as the cause. One of ours, or of the system, that it
/// wraps comes out as it was.
pub fn foreign(failure: impl StdError + Send + Sync + 'static) -> Error {
    let outermost: &(dyn StdError + 'static) = &failure;
    let wrapped = std::iter::successors(Some(outermost), |&cause| cause.source()).find_map(as_ours);
    wrapped.unwrap_or_else(|| error!(Value, "{failure}").caused_by(failure))
}

fn as_ours(failure: &(dyn StdError + 'static)) -> Option<Error> {
    let Some(io) = failure.downcast_ref::<io::Error>() else {
        return failure.downcast_ref::<Error>().cloned();
    };
    match io.raw_os_error() {
        Some(code) => Some(io::Error::from_raw_os_error(code).into()),
        None => io.get_ref()?.downcast_ref().cloned(),
    }
}

/// The cause of an error about a value that is sound, but that its Arrow type cannot hold.
#[derive(Debug)]
pub struct OutOfRange;

impl std::fmt::Display for OutOfRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a stored value is out of its type's range")
    }
}

impl StdError for OutOfRange {}

/// An error in reading a file as a fault of that file, unless a value was only [`OutOfRange`].
pub fn as_fault_of_file(failure: Error) -> Error {
    match failure.source() {
        Some(cause) if cause.is::<OutOfRange>() => failure,
        _ => failure.into_format(),
    }
}

/// Fails unless `nbytes` can be allocated, before work that would abort or be killed for them.
pub fn require_memory(nbytes: usize) -> Result<()> {
    // The compiler may remove an allocation that is never used, which would then never fail.
    try_vec::<u8>(nbytes).map(|room| drop(std::hint::black_box(room)))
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
        assert_eq!(foreign(stopped).kind(), crate::error::ErrorKind::Interrupted);
    }
}
