//! Keeps reads in flight ahead of their use, as a store is fast only in parallel.

use std::collections::VecDeque;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;

const MOST_READS: usize = 64;
const MOST_BYTES: u64 = 128 << 20;

/// Calls `finish` on what `start` gives for each job, in order, with later jobs already started.
/// Each job comes with about how many bytes it holds while it is under way.
pub(super) fn overlapped<Job, Read>(
    jobs: impl IntoIterator<Item = (Job, u64)>,
    start: impl Fn(Job) -> Result<Read>,
    mut finish: impl FnMut(Read) -> Result<()>,
) -> Result<()> {
    let mut jobs = jobs.into_iter();
    let (mut reads, mut held) = (VecDeque::new(), 0);
    loop {
        while reads.len() < MOST_READS
            && held < MOST_BYTES
            && let Some((job, nbytes)) = jobs.next()
        {
            let nbytes = nbytes.min(MOST_BYTES);
            reads.push_back((start(job)?, nbytes));
            held += nbytes;
        }
        let Some((read, nbytes)) = reads.pop_front() else { return Ok(()) };
        checkpoint()?;
        finish(read)?;
        held -= nbytes;
    }
}
