//! Keeps reads under way ahead of their use, as a store is fast only in parallel.

use std::collections::VecDeque;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;

use crate::budget::{Claim, granted};

/// How far to read ahead. The bytes shrink while the [budget](crate::budget) is short.
#[derive(Clone, Copy)]
pub struct Limit {
    /// No read is started once this many are under way.
    pub reads: usize,
    /// Nor once they hold this many bytes.
    pub bytes: usize,
}

impl Limit {
    /// As many requests as a store is sent at once.
    pub const DEFAULT: Self = Self { reads: 64, bytes: 128 << 20 };
}

/// Reads that have been started, oldest first. Their bytes are claimed from the budget.
pub struct InFlight<T> {
    reads: VecDeque<(T, usize)>,
    bytes: usize,
    /// Made by the first read that has bytes, since every claim makes the spare shares smaller.
    claim: Option<Claim>,
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        Self { reads: VecDeque::new(), bytes: 0, claim: None }
    }
}

impl<T> InFlight<T> {
    /// Starts reads until `limit` is reached or `start_next` has no more. That gives each with about
    /// how many bytes it holds.
    pub fn fill(
        &mut self,
        limit: Limit,
        mut start_next: impl FnMut() -> Option<Result<(T, usize)>>,
    ) -> Result<()> {
        while self.reads.len() < limit.reads
            && self.bytes <= granted(limit.bytes)
            && let Some((read, nbytes)) = start_next().transpose()?
        {
            // A damaged file may claim any size, and the sum must not overflow.
            let nbytes = nbytes.min(usize::MAX - self.bytes);
            self.reads.push_back((read, nbytes));
            self.set_bytes(self.bytes + nbytes);
        }
        Ok(())
    }

    /// [`fill`](Self::fill) to a number of reads that are small, or whose bytes are claimed elsewhere.
    pub fn fill_to(&mut self, reads: usize, start_next: impl FnMut() -> Option<T>) {
        let missing = reads.saturating_sub(self.reads.len());
        self.reads.extend(std::iter::from_fn(start_next).take(missing).map(|read| (read, 0)));
    }

    /// Takes out the oldest read.
    pub fn pop(&mut self) -> Option<T> {
        let (read, nbytes) = self.reads.pop_front()?;
        self.set_bytes(self.bytes - nbytes);
        Some(read)
    }

    fn set_bytes(&mut self, nbytes: usize) {
        if nbytes != self.bytes {
            self.claim.get_or_insert_default().set(nbytes);
            self.bytes = nbytes;
        }
    }
}

/// Calls `finish` on each of `reads` in order. Taking one from the iterator starts it, and that is
/// done ahead, as far as [`Limit::DEFAULT`].
pub fn overlap<T>(
    mut reads: impl Iterator<Item = Result<(T, usize)>>,
    mut finish: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut in_flight = InFlight::default();
    loop {
        in_flight.fill(Limit::DEFAULT, || reads.next())?;
        let Some(read) = in_flight.pop() else { return Ok(()) };
        checkpoint()?;
        finish(read)?;
    }
}
