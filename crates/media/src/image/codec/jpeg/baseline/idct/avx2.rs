//! The transforms in AVX2, two rows at a time.

use std::arch::x86_64::*;

use super::{Block, FIRST_SHIFT, SECOND_SHIFT, WEIGHTS, Weights, mean_weights};

#[target_feature(enable = "avx2")]
pub fn transform(block: &Block, steps: &Block, out: &mut [u8], stride: usize) {
    let out = &mut out[..7 * stride + 8];
    let (pairs, across) = (scaled(block, steps), for_rows(&WEIGHTS));
    let rows = |index: usize| two_rows(pairs, &WEIGHTS[index], across);
    let (outer, inner) = (four_rows(rows(0), rows(1)), four_rows(rows(2), rows(3)));
    let rows = [outer[0], outer[1], inner[0], inner[1], inner[3], inner[2], outer[3], outer[2]];
    for (row, samples) in rows.iter().enumerate() {
        out[row * stride..][..8].copy_from_slice(&samples.to_le_bytes());
    }
}

/// The samples of the upper rows of two results of [`two_rows`], and then those of their lower rows.
#[inline]
#[target_feature(enable = "avx2")]
fn four_rows(first: __m256i, second: __m256i) -> [i64; 4] {
    let bytes = _mm256_xor_si256(_mm256_packs_epi16(first, second), _mm256_set1_epi8(-128));
    // The right half of each row is backwards.
    let order = _mm_setr_epi8(0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11, 15, 14, 13, 12);
    let bytes = _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
    [
        _mm256_extract_epi64::<0>(bytes),
        _mm256_extract_epi64::<1>(bytes),
        _mm256_extract_epi64::<2>(bytes),
        _mm256_extract_epi64::<3>(bytes),
    ]
}

#[target_feature(enable = "avx2")]
pub fn reduce(block: &Block, steps: &Block, size: [usize; 2], out: &mut [u8], stride: usize) {
    // The weights across become constants, which would otherwise be gathered for each block.
    match size[1] {
        8 => reduce_to::<8>(block, steps, size[0], out, stride),
        4 => reduce_to::<4>(block, steps, size[0], out, stride),
        2 => reduce_to::<2>(block, steps, size[0], out, stride),
        _ => reduce_to::<1>(block, steps, size[0], out, stride),
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn reduce_to<const WIDTH: usize>(
    block: &Block,
    steps: &Block,
    height: usize,
    out: &mut [u8],
    stride: usize,
) {
    let (pairs, across) = (scaled(block, steps), for_rows(mean_weights(WIDTH)));
    // Which of the 8 sums each sample of a row is, from the lowest byte up.
    let order = _mm256_set1_epi64x(match WIDTH {
        8 => 0x0405_0607_0302_0100,
        4 => 0x0405_0100,
        _ => 0x0400,
    });
    for (index, down) in mean_weights(height).iter().enumerate().take(height.div_ceil(2)) {
        let rows = two_rows(pairs, down, across);
        let bytes = _mm256_xor_si256(_mm256_packs_epi16(rows, rows), _mm256_set1_epi8(-128));
        let bytes = _mm256_shuffle_epi8(bytes, order);
        let (upper, lower) = (_mm256_extract_epi64::<0>(bytes), _mm256_extract_epi64::<2>(bytes));
        out[index * stride..][..8].copy_from_slice(&upper.to_le_bytes());
        out[(height - 1 - index) * stride..][..8].copy_from_slice(&lower.to_le_bytes());
    }
}

/// The coefficients times their steps, by pairs of rows.
#[inline]
#[target_feature(enable = "avx2")]
fn scaled(block: &Block, steps: &Block) -> [__m256i; 4] {
    let scaled = |pair| _mm256_mullo_epi16(load(block, pair), load(steps, pair));
    [scaled(0), scaled(1), scaled(2), scaled(3)]
}

/// `weights` as the pass along the rows takes them.
#[inline]
#[target_feature(enable = "avx2")]
fn for_rows(weights: &Weights) -> [__m256i; 4] {
    let across = |pair| {
        let of = |sample: usize| two_weights(&weights[sample], pair);
        _mm256_setr_epi32(of(0), of(1), of(2), of(3), of(0), of(1), of(2), of(3))
    };
    [across(0), across(1), across(2), across(3)]
}

/// The row that has the weights `down`, and the row as far from the bottom. Each is in one half,
/// with its right half backwards.
#[inline]
#[target_feature(enable = "avx2")]
fn two_rows(pairs: [__m256i; 4], down: &[i16; 8], across: [__m256i; 4]) -> __m256i {
    let down = |pair| _mm256_set1_epi32(two_weights(down, pair));
    let rows = pass::<FIRST_SHIFT>(pairs, [down(0), down(1), down(2), down(3)]);
    let rows = _mm256_permute4x64_epi64::<0b11_01_10_00>(rows);
    let pairs = [
        _mm256_shuffle_epi32::<0x00>(rows),
        _mm256_shuffle_epi32::<0x55>(rows),
        _mm256_shuffle_epi32::<0xaa>(rows),
        _mm256_shuffle_epi32::<0xff>(rows),
    ];
    pass::<SECOND_SHIFT>(pairs, across)
}

/// In each half, four sums of the even and the odd frequencies, and then their four differences.
#[inline]
#[target_feature(enable = "avx2")]
fn pass<const SHIFT: i32>(pairs: [__m256i; 4], weights: [__m256i; 4]) -> __m256i {
    let part = |pair: usize| _mm256_madd_epi16(pairs[pair], weights[pair]);
    let half = _mm256_set1_epi32(1 << (SHIFT - 1));
    let even = _mm256_add_epi32(_mm256_add_epi32(part(0), half), part(1));
    let odd = _mm256_add_epi32(part(2), part(3));
    _mm256_packs_epi32(
        _mm256_srai_epi32::<SHIFT>(_mm256_add_epi32(even, odd)),
        _mm256_srai_epi32::<SHIFT>(_mm256_sub_epi32(even, odd)),
    )
}

#[inline(always)]
fn two_weights(weights: &[i16; 8], pair: usize) -> i32 {
    i32::from(weights[2 * pair + 1]) << 16 | i32::from(weights[2 * pair] as u16)
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(block: &Block, pair: usize) -> __m256i {
    // SAFETY: the slice has the 32 bytes that are read, and any alignment will do.
    unsafe { _mm256_loadu_si256(block[16 * pair..][..16].as_ptr().cast()) }
}
