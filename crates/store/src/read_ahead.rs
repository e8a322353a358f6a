//! Reads scattered parts of mapped files that are not in the page cache.
//!
//! The first touch of such a page has the system read dozens of its neighbours too, and one touch
//! waits for the other. Asked for the pages beforehand, it reads only those, and all at once.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The system ignores what goes beyond its own read-ahead size, which is seldom under this.
const MOST_BYTES_A_CALL: usize = 128 << 10;
/// A longer range is left to the system, which wastes little around it. It may be used only in part.
const LONGEST_RANGE: usize = 4 << 20;
/// The first round finds out with this many ranges whether anything is on disk.
const PROBED_RANGES: usize = 64;
/// Asking goes on for this many rounds after the last sign of a disk.
const QUIET_ROUNDS: usize = 8;
/// While all is cached, the time between looks at whether the process has waited for a page.
const LOOK_INTERVAL: Duration = Duration::from_millis(1);

/// Asks for the pages that a reader is about to touch, for as long as that makes a difference.
///
/// A request costs a system call, which is more than copying a cached row does. So it stops once
/// nothing is read from disk, and starts again when the process has had to wait for a page.
#[derive(Debug, Default)]
pub struct ReadAhead(Mutex<Option<Look>>);

/// What the latest round found.
#[derive(Clone, Copy, Debug)]
struct Look {
    at: Instant,
    major_faults: i64,
    rounds_left: usize,
}

impl ReadAhead {
    /// Starts to read the `wanted` ranges of addresses, unless they seem to be cached. Any address
    /// will do: only those of mapped files are affected.
    pub fn ask(&self, mut wanted: impl Iterator<Item = Range<usize>>) {
        // Never waited for, since a fork may have caught the lock held. Without it, this probes.
        let last = self.0.try_lock().ok().and_then(|last| *last);
        if last.is_some_and(|last| last.rounds_left == 0 && last.at.elapsed() < LOOK_INTERVAL) {
            return;
        }
        let major_faults = usage().major_faults;
        let mut rounds_left = match last {
            None if advise(wanted.by_ref().take(PROBED_RANGES)) => QUIET_ROUNDS,
            None => 0,
            Some(last) if last.major_faults != major_faults => QUIET_ROUNDS,
            Some(last) => last.rounds_left,
        };
        if rounds_left > 0 {
            rounds_left = if advise(wanted) { QUIET_ROUNDS } else { rounds_left - 1 };
        }
        if let Ok(mut last) = self.0.try_lock() {
            *last = Some(Look { at: Instant::now(), major_faults, rounds_left });
        }
    }
}

/// Has the system start to read these addresses, and says whether it went to a disk.
fn advise(wanted: impl Iterator<Item = Range<usize>>) -> bool {
    let ranges = wanted.filter(|range| range.len() <= LONGEST_RANGE).collect();
    let blocks_before = usage().blocks_read;
    for pages in pages_of(ranges, page_bytes()) {
        for start in pages.clone().step_by(MOST_BYTES_A_CALL) {
            let len = MOST_BYTES_A_CALL.min(pages.end - start);
            // SAFETY: this advice changes no memory, and fails harmlessly where there is none.
            unsafe {
                libc::madvise(std::ptr::without_provenance_mut(start), len, libc::MADV_WILLNEED)
            };
        }
    }
    usage().blocks_read != blocks_before
}

/// The whole pages that hold these addresses, ascending, with neighbours joined.
fn pages_of(mut ranges: Vec<Range<usize>>, page_bytes: usize) -> Vec<Range<usize>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    let mut runs: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        let pages = range.start / page_bytes * page_bytes..range.end.next_multiple_of(page_bytes);
        match runs.last_mut() {
            Some(run) if pages.start <= run.end => run.end = run.end.max(pages.end),
            _ => runs.push(pages),
        }
    }
    runs
}

pub(super) fn page_bytes() -> usize {
    // SAFETY: the call only reads a constant of the system.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(MOST_BYTES_A_CALL)
}

/// What the process has done so far.
struct Usage {
    major_faults: i64,
    blocks_read: i64,
}

fn usage() -> Usage {
    // SAFETY: zeros are valid for this struct of integers, which is all that the call writes.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage
    };
    Usage { major_faults: usage.ru_majflt, blocks_read: usage.ru_inblock }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_become_runs_of_pages() {
        assert_eq!(pages_of(vec![95..96, 3..12, 50..50, 20..21], 10), [0..30, 90..100]);
    }
}
