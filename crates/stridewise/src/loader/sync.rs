//! All that the prefetcher's threads meet through, so that a model checker can take its place.

use std::sync::PoisonError;
pub(super) use std::sync::atomic::AtomicUsize;
pub(super) use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub(super) use stridewise_core::interrupt::checkpoint;
pub(super) use stridewise_core::threads::{Task, Workers, lock};

/// Waking a sleeping thread costs about this much, so a thread spins that long before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

/// Spins for a moment, and says whether `condition` still holds.
pub(super) fn spin_while(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while condition() {
        if start.elapsed() > SPIN {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}

/// Sleeps while `condition` holds under the lock, but no longer than `longest`.
pub(super) fn sleep_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    longest: Duration,
    condition: impl Fn() -> bool,
) -> MutexGuard<'a, T> {
    let woken = changed.wait_timeout_while(guard, longest, |_| condition());
    woken.unwrap_or_else(PoisonError::into_inner).0
}
