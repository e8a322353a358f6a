//! Weighted sums of rows of bytes. The arithmetic is in whole numbers, so every processor agrees.
#![allow(unsafe_code)]

use stridewise_core::error::Result;
use stridewise_core::memory::try_vec;

use super::Rows;
use super::weights::Weights;

/// With this many bits after the point, a sum of bytes still fits 32 bits where a cubic overshoots.
const MOST_FRACTION_BITS: u32 = 22;
/// The number of columns that are summed in registers at a time.
const BLOCK: usize = 32;

/// Two rows and their weights. Processors multiply and add 16-bit numbers in pairs.
struct Pair<'a> {
    rows: [&'a [u8]; 2],
    weights: [i16; 2],
}

/// Writes a row of `out` for each run of `weights`.
pub(super) fn blend(rows: &Rows<'_, u8>, weights: &Weights, out: &mut [u8]) -> Result<()> {
    let room = f64::from(i16::MAX - 1) / weights.greatest();
    let bits = (room as u32).ilog2().min(MOST_FRACTION_BITS);
    let one = f64::from(1 << bits);
    let fixed = |weight: f64| (weight * one + 0.5f64.copysign(weight)) as i16;

    let mut pairs = try_vec(weights.longest_run().div_ceil(2))?;
    for (out, (first, weights)) in out.chunks_exact_mut(rows.len).zip(weights.iter()) {
        pairs.clear();
        for (row, two) in (first..).step_by(2).zip(weights.chunks(2)) {
            // The last of an odd number is paired with itself, at no weight.
            let second = two.get(1).copied().unwrap_or(0.0);
            let rows = [rows.get(row), rows.get(row + two.len() - 1)];
            pairs.push(Pair { rows, weights: [fixed(two[0]), fixed(second)] });
        }
        blend_row(&pairs, bits, out);
    }
    Ok(())
}

fn blend_row(pairs: &[Pair<'_>], bits: u32, out: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if out.len() >= BLOCK && stridewise_core::kernels::has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::blend_row(pairs, bits, out) };
    }
    portable_blend_row(pairs, bits, out);
}

fn portable_blend_row(pairs: &[Pair<'_>], bits: u32, out: &mut [u8]) {
    for (index, out) in out.chunks_mut(BLOCK).enumerate() {
        let mut sums = [1i32 << (bits - 1); BLOCK];
        for Pair { rows, weights } in pairs {
            for (row, &weight) in rows.iter().zip(weights) {
                for (sum, &value) in sums.iter_mut().zip(&row[index * BLOCK..]) {
                    *sum += i32::from(value) * i32::from(weight);
                }
            }
        }
        for (out, sum) in out.iter_mut().zip(sums) {
            *out = (sum >> bits).clamp(0, 255) as u8;
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{BLOCK, Pair};

    /// As the portable loop, for rows of at least one block.
    #[target_feature(enable = "avx2")]
    pub fn blend_row(pairs: &[Pair<'_>], bits: u32, out: &mut [u8]) {
        let (zero, shift) = (_mm256_setzero_si256(), _mm256_set1_epi32(bits as i32));
        let last = out.len() - BLOCK;
        for index in 0..out.len().div_ceil(BLOCK) {
            // The last block overlaps the one before it.
            let at = last.min(index * BLOCK);
            let mut sums = [_mm256_set1_epi32(1 << (bits - 1)); 4];
            for Pair { rows, weights } in pairs {
                let (upper, lower) = (load(&rows[0][at..]), load(&rows[1][at..]));
                let both =
                    _mm256_set1_epi32(i32::from(weights[1]) << 16 | i32::from(weights[0] as u16));
                // Each column's two bytes come side by side, and are widened to 16 bits.
                let low = _mm256_unpacklo_epi8(upper, lower);
                let high = _mm256_unpackhi_epi8(upper, lower);
                let columns = [
                    _mm256_unpacklo_epi8(low, zero),
                    _mm256_unpackhi_epi8(low, zero),
                    _mm256_unpacklo_epi8(high, zero),
                    _mm256_unpackhi_epi8(high, zero),
                ];
                for (sum, columns) in sums.iter_mut().zip(columns) {
                    *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(columns, both));
                }
            }
            for sum in &mut sums {
                *sum = _mm256_srav_epi32(*sum, shift);
            }
            // Packing clamps, and puts the columns back in their order.
            let low = _mm256_packs_epi32(sums[0], sums[1]);
            let high = _mm256_packs_epi32(sums[2], sums[3]);
            let block = &mut out[at..at + BLOCK];
            // SAFETY: the slice has the 32 bytes that are written, and any alignment will do.
            unsafe {
                _mm256_storeu_si256(block.as_mut_ptr().cast(), _mm256_packus_epi16(low, high))
            };
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn load(bytes: &[u8]) -> __m256i {
        // SAFETY: the slice has the 32 bytes that are read, and any alignment will do.
        unsafe { _mm256_loadu_si256(bytes[..BLOCK].as_ptr().cast()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_processor_gives_the_exact_sums() {
        let values: Vec<u8> = (0..400u32).map(|place| (place * place * 37 % 256) as u8).collect();
        let weights = [-1500, 9692, 10692, -2500];
        for len in 1..=100 {
            let row = |index: usize| &values[100 * index..][..len];
            let pairs = [0, 2].map(|i| Pair {
                rows: [row(i), row(i + 1)],
                weights: [weights[i], weights[i + 1]],
            });
            let expected: Vec<u8> = (0..len)
                .map(|at| (0..4).map(|i| f64::from(row(i)[at]) * f64::from(weights[i])).sum())
                .map(|sum: f64| (sum / 16384.0).round() as u8)
                .collect();
            for blend in [blend_row, portable_blend_row] {
                let mut out = vec![0; len];
                blend(&pairs, 14, &mut out);
                assert_eq!(out, expected);
            }
        }
    }
}
