//! Reads scattered parts of mapped files that are not in the page cache.
//!
//! The first touch of such a page has the system read dozens of its neighbours too, and one touch
//! waits for the other. Asked for the pages beforehand, it reads only those, and all at once.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

/// The system ignores what goes beyond its own read-ahead size, which is seldom under this.
const MOST_BYTES_A_CALL: usize = 128 << 10;

/// Asks for the pages that a reader is about to touch, for as long as that makes a difference.
///
/// A request costs a system call, which is more than copying a cached row does. So it stops once a
/// round has read nothing from disk, and starts again when the process has had to wait for a page.
#[derive(Debug, Default)]
pub(crate) struct ReadAhead {
    is_cached: AtomicBool,
    major_faults: AtomicI64,
}

impl ReadAhead {
    /// Starts to read the ranges of addresses that `wanted` gives, unless they seem to be cached.
    /// Any address will do: only those of mapped files are affected.
    pub fn ask(&self, wanted: impl FnOnce() -> Vec<Range<usize>>) {
        let before = usage();
        let has_waited =
            self.major_faults.swap(before.major_faults, Ordering::Relaxed) != before.major_faults;
        if self.is_cached.load(Ordering::Relaxed) && !has_waited {
            return;
        }
        for pages in pages_of(wanted(), page_bytes()) {
            for start in pages.clone().step_by(MOST_BYTES_A_CALL) {
                let len = MOST_BYTES_A_CALL.min(pages.end - start);
                // SAFETY: this advice changes no memory, and fails harmlessly where there is none.
                unsafe {
                    libc::madvise(std::ptr::without_provenance_mut(start), len, libc::MADV_WILLNEED)
                };
            }
        }
        self.is_cached.store(usage().blocks_read == before.blocks_read, Ordering::Relaxed);
    }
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

fn page_bytes() -> usize {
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
