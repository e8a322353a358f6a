//! Contiguous copies and fills, through the cache or past it.

use super::turns::LongRun;
use super::{Isa, LINE};

/// An output of this many bytes would not stay in a core's share of the last-level cache.
const STREAM_FROM: usize = 8 << 20;

/// How the results of one operation reach memory.
///
/// An ordinary store first reads the line that it writes. A streaming store does not, but leaves
/// nothing in the cache, so it pays only for outputs that would not stay there anyway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    Cached,
    /// The writing thread must call [`Store::fence`] before anything else touches the bytes.
    #[cfg(target_arch = "x86_64")]
    Streaming,
}

impl Store {
    /// The way to write an output of `nbytes`.
    pub fn for_output(isa: Isa, nbytes: usize) -> Self {
        match isa.has_avx2() && nbytes >= STREAM_FROM {
            #[cfg(target_arch = "x86_64")]
            true => Self::Streaming,
            _ => Self::Cached,
        }
    }

    /// Makes this thread's streamed bytes visible.
    #[inline]
    pub fn fence(self) {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Streaming {
            // SAFETY: SSE is part of the baseline.
            unsafe { std::arch::x86_64::_mm_sfence() }
        }
    }

    /// Copies `len` bytes.
    ///
    /// # Safety
    ///
    /// Both must be valid for `len` bytes, and apart.
    #[inline]
    pub unsafe fn copy(self, src: *const u8, dst: *mut u8, len: usize) {
        // SAFETY: the head, the whole lines and the tail divide the `len` bytes between them.
        unsafe {
            let Some((head, lines)) = self.whole_lines(dst, len) else {
                return std::ptr::copy_nonoverlapping(src, dst, len);
            };
            let done = head + lines * LINE;
            if head > 0 {
                std::ptr::copy_nonoverlapping(src, dst, head);
            }
            let (from, to) = (src.add(head), dst.add(head));
            let run = LongRun { src: from, dst: to, count: lines * LINE, src_size: 1, dst_size: 1 };
            let streamed = run.stream(self, |bytes| Some(from.add(bytes.start)));
            stream_lines(from.add(streamed), LINE, to.add(streamed), lines - streamed / LINE);
            if done < len {
                std::ptr::copy_nonoverlapping(src.add(done), dst.add(done), len - done);
            }
        }
    }

    /// Fills `len` bytes, a whole number of elements, with `pattern`.
    ///
    /// # Safety
    ///
    /// `dst` must be valid for `len` bytes.
    #[inline]
    pub unsafe fn fill(self, pattern: &Pattern, dst: *mut u8, len: usize) {
        // SAFETY: the head, the whole lines and the tail divide the `len` bytes between them. The
        // pattern has two lines and repeats within one, so any phase leaves a line to read.
        unsafe {
            let bytes = pattern.bytes.as_ptr();
            if let Some((head, lines)) = self.whole_lines(dst, len) {
                let done = head + lines * LINE;
                std::ptr::copy_nonoverlapping(bytes, dst, head);
                stream_lines(bytes.add(head), 0, dst.add(head), lines);
                std::ptr::copy_nonoverlapping(bytes.add(head), dst.add(done), len - done);
            } else if pattern.is_one_byte {
                dst.write_bytes(*bytes, len);
            } else {
                let (lines, line) = (len / LINE, bytes.cast::<[u8; LINE]>().read());
                (0..lines).for_each(|i| dst.cast::<[u8; LINE]>().add(i).write(line));
                std::ptr::copy_nonoverlapping(bytes, dst.add(lines * LINE), len % LINE);
            }
        }
    }

    /// The bytes before the first whole line, and the whole lines, if they are worth streaming.
    #[inline]
    fn whole_lines(self, dst: *mut u8, len: usize) -> Option<(usize, usize)> {
        let head = dst.addr().wrapping_neg() % LINE;
        let worthwhile = len >= 4 * LINE || (head == 0 && len >= LINE && len.is_multiple_of(LINE));
        (self != Self::Cached && worthwhile).then(|| (head, (len - head) / LINE))
    }
}

#[cfg(target_arch = "x86_64")]
use super::x86::stream_lines;

#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream_lines(_: *const u8, _: usize, _: *mut u8, _: usize) {
    unreachable!("only x86 streams")
}

/// One element, repeated.
pub(crate) struct Pattern {
    bytes: [u8; 2 * LINE],
    is_one_byte: bool,
}

impl Pattern {
    /// Whether elements of `size` bytes can make a pattern.
    pub fn fits(size: usize) -> bool {
        size.is_power_of_two() && size <= 16
    }

    /// The element's size must [fit](Self::fits).
    #[inline]
    pub fn new(element: &[u8]) -> Self {
        let lane: [u8; 16] = std::array::from_fn(|i| element[i & (element.len() - 1)]);
        let mut bytes = [0; 2 * LINE];
        bytes.as_chunks_mut().0.fill(lane);
        Self { bytes, is_one_byte: lane == [lane[0]; 16] }
    }

    /// The first element, and more of them.
    pub fn as_ptr(&self) -> *const u8 {
        self.bytes.as_ptr()
    }
}
