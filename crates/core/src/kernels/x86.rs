//! The x86 registers, and streaming stores.

use std::arch::x86_64::*;

use super::LINE;
use super::vector::Vector;

macro_rules! vector {
    ($register:ty, $lanes:literal, $load_lanes:expr, $load:ident, $store:ident, $pick:ident, $or:ident,
     $($width:pat => $low:ident $high:ident),*) => {
        impl Vector for $register {
            const LANES: usize = $lanes;

            #[inline(always)]
            unsafe fn load_lanes(first: *const u8, second: *const u8) -> Self {
                // SAFETY: the trait's contract.
                unsafe { $load_lanes(second.cast(), first.cast()) }
            }

            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                // SAFETY: the trait's contract.
                unsafe { $load(from.cast()) }
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the trait's contract.
                unsafe { $store(to.cast(), self) }
            }

            #[inline(always)]
            unsafe fn zip<const WIDTH: usize>(self, other: Self) -> (Self, Self) {
                // SAFETY: the trait's contract.
                unsafe { match WIDTH { $($width => ($low(self, other), $high(self, other)),)* } }
            }

            #[inline(always)]
            unsafe fn pick(self, indices: Self) -> Self {
                // SAFETY: the trait's contract.
                unsafe { $pick(self, indices) }
            }

            #[inline(always)]
            unsafe fn or(self, other: Self) -> Self {
                // SAFETY: the trait's contract.
                unsafe { $or(self, other) }
            }
        }
    };
}

vector!(
    __m128i, 1, |_: *const u8, first| _mm_loadu_si128(first),
    _mm_loadu_si128, _mm_storeu_si128, _mm_shuffle_epi8, _mm_or_si128,
    1 => _mm_unpacklo_epi8 _mm_unpackhi_epi8,
    2 => _mm_unpacklo_epi16 _mm_unpackhi_epi16,
    4 => _mm_unpacklo_epi32 _mm_unpackhi_epi32,
    _ => _mm_unpacklo_epi64 _mm_unpackhi_epi64
);

vector!(
    __m256i, 2, _mm256_loadu2_m128i,
    _mm256_loadu_si256, _mm256_storeu_si256, _mm256_shuffle_epi8, _mm256_or_si256,
    1 => _mm256_unpacklo_epi8 _mm256_unpackhi_epi8,
    2 => _mm256_unpacklo_epi16 _mm256_unpackhi_epi16,
    4 => _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
    _ => _mm256_unpacklo_epi64 _mm256_unpackhi_epi64
);

/// Writes whole cache lines past the cache, reading one every `src_step` bytes.
///
/// # Safety
///
/// The processor must have AVX2, `dst` must start a line, and both pointers must be valid for
/// `lines` lines. This thread must fence before anything else touches them.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn stream_lines(src: *const u8, src_step: usize, dst: *mut u8, lines: usize) {
    for line in 0..lines {
        // SAFETY: the line is within both, by the contract above.
        unsafe { stream_line(src.add(line * src_step), dst.add(line * LINE)) };
    }
}

/// One of [`stream_lines`], under its contract, for callers that are built with AVX2.
#[inline(always)]
pub(super) unsafe fn stream_line(src: *const u8, dst: *mut u8) {
    // SAFETY: two registers make the line.
    unsafe {
        let (low, high) = (__m256i::load(src), __m256i::load(src.add(32)));
        _mm256_stream_si256(dst.cast(), low);
        _mm256_stream_si256(dst.add(32).cast(), high);
    }
}
