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
    let room = f64::from(i16::MAX - 1) / weights.greatest;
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
    if out.len() >= x86::avx512::BLOCK && stridewise_core::kernels::has_avx512() {
        // SAFETY: the processor has AVX-512 F and BW.
        return unsafe { x86::avx512::blend_row(pairs, bits, out) };
    } else if out.len() >= x86::avx2::BLOCK && stridewise_core::kernels::has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { x86::avx2::blend_row(pairs, bits, out) };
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
mod x86 {
    /// Defines a module with the loop for one width of vector, given that width's instructions.
    macro_rules! for_vectors {
        ($name:ident, $features:literal, $vector:ty, { $($instruction:ident as $alias:ident),* $(,)? }) => {
            pub mod $name {
                use std::arch::x86_64::{$($instruction as $alias),*};

                use super::super::Pair;

                /// The number of columns that are summed at a time.
                pub const BLOCK: usize = size_of::<$vector>();

                /// As the portable loop, for rows of at least one block.
                #[target_feature(enable = $features)]
                pub fn blend_row(pairs: &[Pair<'_>], bits: u32, out: &mut [u8]) {
                    let zero = splat(0);
                    let last = out.len() - BLOCK;
                    for index in 0..out.len().div_ceil(BLOCK) {
                        // The last block overlaps the one before it.
                        let at = last.min(index * BLOCK);
                        let mut sums = [splat(1 << (bits - 1)); 4];
                        for Pair { rows, weights } in pairs {
                            let (upper, lower) = (load(&rows[0][at..]), load(&rows[1][at..]));
                            let both = splat(i32::from(weights[1]) << 16 | i32::from(weights[0] as u16));
                            // Each column's two bytes come side by side, and are widened to 16 bits.
                            let (low, high) = (weave_low(upper, lower), weave_high(upper, lower));
                            let columns = [
                                weave_low(low, zero),
                                weave_high(low, zero),
                                weave_low(high, zero),
                                weave_high(high, zero),
                            ];
                            for (sum, columns) in sums.iter_mut().zip(columns) {
                                *sum = add(*sum, multiply_pairs(columns, both));
                            }
                        }
                        for sum in &mut sums {
                            *sum = shift_right(*sum, splat(bits as i32));
                        }
                        // Packing clamps, and puts the columns back in their order.
                        let bytes = pack_bytes(pack(sums[0], sums[1]), pack(sums[2], sums[3]));
                        let block = &mut out[at..at + BLOCK];
                        // SAFETY: the slice has a vector's bytes, and any alignment will do.
                        unsafe { block.as_mut_ptr().cast::<$vector>().write_unaligned(bytes) };
                    }
                }

                #[inline]
                #[target_feature(enable = $features)]
                fn load(bytes: &[u8]) -> $vector {
                    // SAFETY: the slice has a vector's bytes, and any alignment will do.
                    unsafe { bytes[..BLOCK].as_ptr().cast::<$vector>().read_unaligned() }
                }
            }
        };
    }

    for_vectors!(avx2, "avx2", std::arch::x86_64::__m256i, {
        _mm256_set1_epi32 as splat,
        _mm256_unpacklo_epi8 as weave_low,
        _mm256_unpackhi_epi8 as weave_high,
        _mm256_madd_epi16 as multiply_pairs,
        _mm256_add_epi32 as add,
        _mm256_srav_epi32 as shift_right,
        _mm256_packs_epi32 as pack,
        _mm256_packus_epi16 as pack_bytes,
    });
    for_vectors!(avx512, "avx512f,avx512bw", std::arch::x86_64::__m512i, {
        _mm512_set1_epi32 as splat,
        _mm512_unpacklo_epi8 as weave_low,
        _mm512_unpackhi_epi8 as weave_high,
        _mm512_madd_epi16 as multiply_pairs,
        _mm512_add_epi32 as add,
        _mm512_srav_epi32 as shift_right,
        _mm512_packs_epi32 as pack,
        _mm512_packus_epi16 as pack_bytes,
    });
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
