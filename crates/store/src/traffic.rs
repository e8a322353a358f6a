//! Counts what goes to and from URLs, for progress bars and reports.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub(super) static BYTES_READ: Counter = Counter(AtomicU64::new(0));
pub(super) static BYTES_WRITTEN: Counter = Counter(AtomicU64::new(0));

pub(super) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Totals for the whole process. Local files do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Bytes of files that have arrived.
    pub bytes_read: u64,
    /// Bytes of files that have been sent.
    pub bytes_written: u64,
}

/// The totals so far.
pub fn traffic() -> Traffic {
    Traffic { bytes_read: BYTES_READ.get(), bytes_written: BYTES_WRITTEN.get() }
}

/// What one thread has waited for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waits {
    /// Until the bytes of files came, from a disk too.
    pub time: Duration,
    /// Those that came from URLs.
    pub fetched_bytes: u64,
    /// Those that the cache gave in their place.
    pub cached_bytes: u64,
}

thread_local! {
    static WAITS: Cell<Waits> = Cell::default();
}

/// The calling thread's totals so far.
pub fn waits_of_this_thread() -> Waits {
    WAITS.get()
}

pub(super) fn count_wait(time: Duration) {
    WAITS.with(|waits| waits.update(|before| Waits { time: before.time + time, ..before }));
}

pub(super) fn count_bytes(fetched: usize, cached: usize) {
    let mut waits = WAITS.get();
    waits.fetched_bytes += fetched as u64;
    waits.cached_bytes += cached as u64;
    WAITS.set(waits);
}
