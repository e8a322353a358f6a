//! Rows of one length, from anywhere in memory into one block. Short rows need no plan for that.

use std::mem::MaybeUninit;

use super::transform::Transform;
use crate::error::Result;
use crate::kernels::{Isa, LINE, gather, prefetch};

/// The rows that are located, and asked for from memory, before any of them is moved.
const GROUP: usize = 256;
/// From this many bytes, a row is worth a call of its own.
const LONG_ROW: usize = 512;
/// The room for short rows that wait, side by side, to be converted as one run.
const STAGE_BYTES: usize = 8 << 10;

impl Transform {
    /// Converts `count` rows of `len` dense elements each, and writes them end to end at `dst`. Row
    /// `i` starts at `source(i)`. Rows that follow each other in memory move as one run.
    ///
    /// It works on this thread: divide a large job with [`Transform::share`]. An overflow error
    /// does not say in which row the value is.
    ///
    /// # Safety
    ///
    /// Every row must be readable. `dst` must be writable for all of them, apart from them, and
    /// unused by others. Per-channel constants must follow a row's last axis.
    #[inline]
    pub unsafe fn gather_rows(
        &self,
        count: usize,
        len: usize,
        mut source: impl FnMut(usize) -> *const u8,
        dst: *mut u8,
    ) -> Result<()> {
        let mut starts = [std::ptr::null(); GROUP];
        for first in (0..count).step_by(GROUP) {
            let starts = &mut starts[..GROUP.min(count - first)];
            for (at, start) in starts.iter_mut().enumerate() {
                *start = source(first + at);
            }
            let dst = dst.wrapping_add(first * len * self.values.to.size());
            // SAFETY: this function's contract, for these rows and their part of the destination.
            unsafe { self.gather_group(starts, len, dst)? };
        }
        Ok(())
    }

    /// [`Transform::gather_rows`] for the rows that begin at `starts`, with its contract.
    unsafe fn gather_group(&self, starts: &[*const u8], len: usize, dst: *mut u8) -> Result<()> {
        let (src_bytes, dst_bytes) = (len * self.values.from.size(), len * self.values.to.size());
        if len == 0 {
            return Ok(());
        }
        if src_bytes >= LONG_ROW || is_mostly_runs(starts, src_bytes) {
            let mut dst = dst;
            for run in starts.chunk_by(|&row, &next| row.wrapping_add(src_bytes) == next) {
                // SAFETY: these rows lie end to end, and `dst` is at the first one's place.
                unsafe { self.write_run(run[0], dst, run.len() * len)? };
                dst = dst.wrapping_add(run.len() * dst_bytes);
            }
            return Ok(());
        }
        if src_bytes > size_of::<u64>() {
            // Narrower rows are loaded so quickly that their cache misses overlap without help.
            for &start in starts {
                prefetch(start);
                prefetch(start.wrapping_add(LINE.min(src_bytes - 1)));
            }
        }
        let collect = gather::collector(Isa::current(), src_bytes);
        if self.values.only_moves() {
            // SAFETY: the caller's promise.
            unsafe { collect(starts, dst, src_bytes) };
            return Ok(());
        }
        let mut stage = [MaybeUninit::<u8>::uninit(); STAGE_BYTES];
        let (stage, stage_rows) = (stage.as_mut_ptr().cast(), STAGE_BYTES / src_bytes);
        for (turn, starts) in starts.chunks(stage_rows).enumerate() {
            // SAFETY: the stage holds these rows, and their places follow the earlier turns'.
            unsafe {
                collect(starts, stage, src_bytes);
                self.write_run(stage, dst.add(turn * stage_rows * dst_bytes), starts.len() * len)?;
            }
        }
        Ok(())
    }
}

/// Whether the rows make so few runs that the average run is worth a call of its own.
fn is_mostly_runs(starts: &[*const u8], row_bytes: usize) -> bool {
    let most_runs = (starts.len() * row_bytes).div_ceil(LONG_ROW);
    let mut breaks = starts.windows(2).filter(|pair| pair[0].wrapping_add(row_bytes) != pair[1]);
    breaks.nth(most_runs).is_none()
}
