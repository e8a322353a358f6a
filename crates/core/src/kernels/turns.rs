//! Long runs that are streamed.
//!
//! A core fetches only so far ahead in one stream of memory. So a long run is read in several
//! parts, which take turns.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86 streams"))]

use std::ops::Range;

use super::LINE;
use super::store::Store;

/// The source bytes of the shortest run that is read so.
const SHORTEST_RUN: usize = 64 << 10;
/// The source bytes that a part reads in its turn.
pub(crate) const TURN_BYTES: usize = 8 * LINE;

/// Dense elements on both sides of a conversion.
#[derive(Clone, Copy)]
pub(crate) struct LongRun {
    pub src: *const u8,
    pub dst: *mut u8,
    pub count: usize,
    pub src_size: usize,
    pub dst_size: usize,
}

impl LongRun {
    /// Streams most of the run, if that pays, and tells how many of its first elements are done.
    ///
    /// `convert` is given the elements of each turn, in no order, and tells where their results are.
    /// If it ever gives nothing, none count as done.
    ///
    /// # Safety
    ///
    /// `dst` must be valid for `count` elements, and apart from the results. No source element may
    /// be wider than 8 bytes.
    #[inline(always)]
    pub unsafe fn stream(
        &self,
        store: Store,
        convert: impl FnMut(Range<usize>) -> Option<*const u8>,
    ) -> usize {
        let pays =
            self.count * self.src_size >= SHORTEST_RUN && self.dst.addr().is_multiple_of(LINE);
        match store {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: this function's contract, and only a processor with AVX2 streams.
            Store::Streaming if pays => unsafe { self.by_turns(convert) },
            _ => {
                _ = (pays, convert);
                0
            }
        }
    }

    /// # Safety
    ///
    /// That of [`LongRun::stream`], and `dst` must start a line.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn by_turns(&self, mut convert: impl FnMut(Range<usize>) -> Option<*const u8>) -> usize {
        const PARTS: usize = 4;
        /// How far ahead of its turn a part asks for its source.
        const LEAD: usize = 2 * TURN_BYTES;
        let Self { src, dst, count, src_size, dst_size } = *self;
        let turn = TURN_BYTES / src_size;
        let part = count / PARTS / turn * turn;
        for at in (0..part).step_by(turn) {
            for first in (0..PARTS).map(|index| index * part + at) {
                for line in 0..TURN_BYTES / LINE {
                    super::prefetch(src.wrapping_add(first * src_size + LEAD + line * LINE));
                }
                let Some(results) = convert(first..first + turn) else { return 0 };
                for line in 0..turn * dst_size / LINE {
                    // SAFETY: a turn has 64 elements or a multiple, so its results are whole lines.
                    unsafe {
                        let place = dst.add(first * dst_size + line * LINE);
                        super::x86::stream_line(results.add(line * LINE), place);
                    }
                }
            }
        }
        PARTS * part
    }
}
