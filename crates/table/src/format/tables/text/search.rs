//! Finds bytes within the short runs between the marks of a row, where a call of memchr would cost
//! more than the search. A test `is_wanted` must not branch, so that a block is compared at once.

const BLOCK_BYTES: usize = 16;

/// Where the first byte from `at` on that `is_wanted` lies, or else the end of `bytes`.
#[inline(always)]
pub(in crate::format::tables) fn find(
    bytes: &[u8],
    mut at: usize,
    is_wanted: impl Fn(u8) -> bool,
) -> usize {
    while let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let found = places_in_block(block, &is_wanted);
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += BLOCK_BYTES;
    }
    (at..bytes.len()).find(|&at| is_wanted(bytes[at])).unwrap_or(bytes.len())
}

/// A bit for each of `bytes` that `is_wanted`.
#[inline(always)]
pub(in crate::format::tables) fn places(bytes: &[u8; 64], is_wanted: impl Fn(u8) -> bool) -> u64 {
    let mut all = 0;
    for (number, block) in bytes.as_chunks().0.iter().enumerate() {
        all |= u64::from(places_in_block(block, &is_wanted)) << (number * BLOCK_BYTES);
    }
    all
}

#[inline(always)]
fn places_in_block(block: &[u8; BLOCK_BYTES], is_wanted: impl Fn(u8) -> bool) -> u32 {
    let mut marks = [0; BLOCK_BYTES];
    for (mark, &byte) in marks.iter_mut().zip(block) {
        *mark = if is_wanted(byte) { u8::MAX } else { 0 };
    }
    top_bits(marks)
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn top_bits(bytes: [u8; BLOCK_BYTES]) -> u32 {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_movemask_epi8};
    // SAFETY: every x86-64 has SSE2, and the load takes the 16 bytes at any alignment.
    unsafe { _mm_movemask_epi8(_mm_loadu_si128(bytes.as_ptr().cast())) as u32 }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn top_bits(bytes: [u8; BLOCK_BYTES]) -> u32 {
    // The product gathers the top bits of eight bytes in its own top byte.
    let of_half =
        |half: u64| (half & 0x8080_8080_8080_8080).wrapping_mul(0x0002_0408_1020_4081) >> 56;
    let all = u128::from_le_bytes(bytes);
    (of_half(all as u64) | of_half((all >> 64) as u64) << 8) as u32
}
