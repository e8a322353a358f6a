//! Short runs, each folded into a lane of its own.

use std::array;

use super::{AHEAD, Fold};
use crate::kernels::prefetch;

/// The outputs that are kept in registers.
pub(crate) const GROUP: usize = 8;

/// Runs of `count` values, `stride` values apart, that begin `offsets` values from `first`.
#[derive(Clone, Copy)]
pub(crate) struct Runs<'a> {
    pub first: *const u8,
    pub offsets: &'a [isize],
    pub count: usize,
    pub stride: isize,
}

impl Runs<'_> {
    /// The offsets of group `index`. The last run fills up the last group.
    #[inline(always)]
    pub(super) fn group(&self, index: usize) -> [isize; GROUP] {
        let offsets = &self.offsets[index * GROUP..];
        let padded = || array::from_fn(|at| offsets[at.min(offsets.len() - 1)]);
        offsets.first_chunk().copied().unwrap_or_else(padded)
    }
}

/// Fills the lanes a value at a time. That is slower than reading whole vectors, but leaves nothing
/// to combine.
#[inline(always)]
pub(super) unsafe fn outputs<F: Fold>(fold: F, runs: Runs<'_>, outputs: *mut F::Output) {
    // Each position reads this many bytes, so prefetching moves on by as many. It starts past the
    // group's own values.
    let step = GROUP * size_of::<F::Input>();
    for index in 0..runs.offsets.len().div_ceil(GROUP) {
        let offsets = runs.group(index);
        let mut first = runs.first.cast::<F::Input>();
        let mut ahead = first.wrapping_offset(offsets[0]).cast::<u8>();
        ahead = ahead.wrapping_add(AHEAD.max(step * runs.count));
        // SAFETY: `first` stays on a position of the runs, and the outputs have room for a group.
        unsafe {
            let begin = |value| fold.step(fold.start(value), value, 0);
            let mut lanes = [begin(first.offset(offsets[0]).read_unaligned()); GROUP];
            for at in 1..GROUP {
                lanes[at] = begin(first.offset(offsets[at]).read_unaligned());
            }
            prefetch(ahead);
            for position in 1..runs.count as u32 {
                first = first.wrapping_offset(runs.stride);
                ahead = ahead.wrapping_add(step);
                prefetch(ahead);
                for at in 0..GROUP {
                    let value = first.offset(offsets[at]).read_unaligned();
                    lanes[at] = fold.step(lanes[at], value, position);
                }
            }
            finish(fold, lanes, runs.count, outputs.add(index * GROUP));
        }
    }
}

/// Writes the outputs of a group of runs of `count` values.
#[inline(always)]
pub(super) unsafe fn finish<F: Fold>(
    fold: F,
    lanes: [F::Lane; GROUP],
    count: usize,
    outputs: *mut F::Output,
) {
    for (at, lane) in lanes.into_iter().enumerate() {
        // SAFETY: the caller has room for a group.
        unsafe { outputs.add(at).write(fold.output(fold.total(lane, 0, count))) };
    }
}
