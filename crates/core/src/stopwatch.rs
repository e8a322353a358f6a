//! Adds up the time that any threads spend on one kind of work.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// A sum of times, in nanoseconds.
#[derive(Debug, Default)]
pub struct Stopwatch(AtomicU64);

impl Stopwatch {
    /// Counts `time`.
    #[inline]
    pub fn add(&self, time: Duration) {
        self.0.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    /// Counts the time `since`, which becomes now. Work done in turn so reads the clock once each.
    #[inline]
    pub fn lap(&self, since: &mut Instant) {
        let now = Instant::now();
        self.add(now - std::mem::replace(since, now));
    }

    /// Runs `work`, and counts its time.
    #[inline]
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut start = Instant::now();
        let result = work();
        self.lap(&mut start);
        result
    }

    /// The sum so far.
    pub fn seconds(&self) -> f64 {
        Duration::from_nanos(self.0.load(Ordering::Relaxed)).as_secs_f64()
    }
}
