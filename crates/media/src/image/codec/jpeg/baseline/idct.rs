//! The inverse cosine transform of a block, down its columns and then along its rows.
//!
//! The arithmetic is in whole numbers, so every processor agrees. Its precision and roundings are
//! those of libjpeg's accurate method, so the samples are Pillow's.
#![allow(unsafe_code)]

/// Coefficients, or their quantisation steps, in the order of [`PLACES`].
pub(super) type Block = [i16; 64];

/// The frequencies, even ones first. Processors multiply and add 16-bit numbers in pairs.
const ORDER: [usize; 8] = [0, 2, 4, 6, 1, 3, 5, 7];

/// What each frequency of `ORDER` gives to each of the first four samples, in 8,192ths. To the last
/// four, backwards, an even frequency gives the same and an odd one the opposite.
const WEIGHTS: [[i16; 8]; 4] = [
    [8192, 10703, 8192, 4433, 11363, 9633, 6437, 2260],
    [8192, 4433, -8192, -10704, 9633, -2259, -11362, -6436],
    [8192, -4433, -8192, 10704, 6437, -11362, 2261, 9633],
    [8192, -10703, 8192, -4433, 2260, -6436, 9633, -11363],
];
/// The first pass keeps two bits after the point. The second drops those, and divides by 8.
const FIRST_SHIFT: i32 = 13 - 2;
const SECOND_SHIFT: i32 = 13 + 2 + 3;

/// Where in a block each coefficient goes. They are stored along the diagonals, to and fro.
pub(super) static PLACES: [u8; 64] = {
    let (mut places, mut stored) = ([0; 64], 0);
    let mut step = 0;
    while step < 15 * 8 {
        let diagonal = step / 8;
        let down = if diagonal % 2 == 1 { step % 8 } else { 7 - step % 8 };
        if down <= diagonal && diagonal - down < 8 {
            places[stored] = place(rank(down), rank(diagonal - down)) as u8;
            stored += 1;
        }
        step += 1;
    }
    places
};

/// A frequency's place in `ORDER`.
const fn rank(frequency: usize) -> usize {
    let mut rank = 0;
    while ORDER[rank] != frequency {
        rank += 1;
    }
    rank
}

/// The place of a coefficient, by the ranks of its frequencies. Rows are woven together in pairs.
const fn place(down: usize, across: usize) -> usize {
    down / 2 * 16 + across * 2 + down % 2
}

/// Writes 8 samples at the start of each of 8 rows, which are `stride` apart.
#[inline(always)]
pub(super) fn transform(block: &Block, steps: &Block, out: &mut [u8], stride: usize) {
    #[cfg(target_arch = "x86_64")]
    if stridewise_core::kernels::has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::transform(block, steps, out, stride) };
    }
    portable_transform(block, steps, out, stride);
}

fn portable_transform(block: &Block, steps: &Block, out: &mut [u8], stride: usize) {
    let scaled = |place: usize| block[place].wrapping_mul(steps[place]);
    let rows =
        std::array::from_fn(|down| std::array::from_fn(|across| scaled(place(down, across))));
    let columns = pass(&transposed(&pass(&rows, FIRST_SHIFT)), SECOND_SHIFT);
    for (index, row) in transposed(&columns).iter().enumerate() {
        out[index * stride..][..8].copy_from_slice(&row.map(|v| (v.clamp(-128, 127) + 128) as u8));
    }
}

/// Transforms each column.
#[inline(always)]
fn pass(rows: &[[i16; 8]; 8], shift: i32) -> [[i16; 8]; 8] {
    let narrowed = |sum: i32| (sum >> shift).clamp(i16::MIN.into(), i16::MAX.into()) as i16;
    let mut result = [[0; 8]; 8];
    for (index, weights) in WEIGHTS.iter().enumerate() {
        let mut sums = [[1i32 << (shift - 1); 8], [0; 8]];
        for (rank, (row, &weight)) in rows.iter().zip(weights).enumerate() {
            for (sum, &value) in sums[rank / 4].iter_mut().zip(row) {
                *sum += i32::from(value) * i32::from(weight);
            }
        }
        let [even, odd] = sums;
        result[index] = std::array::from_fn(|at| narrowed(even[at] + odd[at]));
        result[7 - index] = std::array::from_fn(|at| narrowed(even[at] - odd[at]));
    }
    result
}

#[inline(always)]
fn transposed(rows: &[[i16; 8]; 8]) -> [[i16; 8]; 8] {
    std::array::from_fn(|column| std::array::from_fn(|row| rows[row][column]))
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{Block, FIRST_SHIFT, SECOND_SHIFT, WEIGHTS};

    #[target_feature(enable = "avx2")]
    pub fn transform(block: &Block, steps: &Block, out: &mut [u8], stride: usize) {
        let out = &mut out[..7 * stride + 8];
        let scaled = |pair| _mm256_mullo_epi16(load(block, pair), load(steps, pair));
        let pairs = [scaled(0), scaled(1), scaled(2), scaled(3)];
        for index in [0, 2] {
            let (upper, lower) = (two_rows(pairs, index), two_rows(pairs, index + 1));
            let bytes = _mm256_xor_si256(_mm256_packs_epi16(upper, lower), _mm256_set1_epi8(-128));
            // The right half of each row is backwards.
            let order = _mm_setr_epi8(0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11, 15, 14, 13, 12);
            let bytes = _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
            let rows = [
                (index, _mm256_extract_epi64::<0>(bytes)),
                (index + 1, _mm256_extract_epi64::<1>(bytes)),
                (7 - index, _mm256_extract_epi64::<2>(bytes)),
                (6 - index, _mm256_extract_epi64::<3>(bytes)),
            ];
            for (row, samples) in rows {
                out[row * stride..][..8].copy_from_slice(&samples.to_le_bytes());
            }
        }
    }

    /// The row `index` and the row `7 - index`, each in one half, with their right halves backwards.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn two_rows(pairs: [__m256i; 4], index: usize) -> __m256i {
        let down = |pair| _mm256_set1_epi32(two_weights(index, pair));
        let rows = pass::<FIRST_SHIFT>(pairs, [down(0), down(1), down(2), down(3)]);
        let rows = _mm256_permute4x64_epi64::<0b11_01_10_00>(rows);
        let pairs = [
            _mm256_shuffle_epi32::<0x00>(rows),
            _mm256_shuffle_epi32::<0x55>(rows),
            _mm256_shuffle_epi32::<0xaa>(rows),
            _mm256_shuffle_epi32::<0xff>(rows),
        ];
        let across = |pair| {
            let of = |sample| two_weights(sample, pair);
            _mm256_setr_epi32(of(0), of(1), of(2), of(3), of(0), of(1), of(2), of(3))
        };
        pass::<SECOND_SHIFT>(pairs, [across(0), across(1), across(2), across(3)])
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
    fn two_weights(sample: usize, pair: usize) -> i32 {
        i32::from(WEIGHTS[sample][2 * pair + 1]) << 16 | i32::from(WEIGHTS[sample][2 * pair] as u16)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn load(block: &Block, pair: usize) -> __m256i {
        // SAFETY: the slice has the 32 bytes that are read, and any alignment will do.
        unsafe { _mm256_loadu_si256(block[16 * pair..][..16].as_ptr().cast()) }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{FRAC_1_SQRT_2, PI};

    use proptest::prelude::*;

    use super::*;

    fn samples(transform: fn(&Block, &Block, &mut [u8], usize), block: &[i16]) -> [u8; 64] {
        let mut samples = [0; 64];
        transform(block.try_into().unwrap(), &[3; 64], &mut samples, 8);
        samples
    }

    proptest! {
        #[test]
        fn samples_are_the_standards_sum_of_cosines(block in prop::collection::vec(-40..40i16, 64)) {
            let wave = |frequency: usize, at: usize| match frequency {
                0 => FRAC_1_SQRT_2 / 2.0,
                _ => ((2 * at + 1) as f64 * frequency as f64 * PI / 16.0).cos() / 2.0,
            };
            for (at, sample) in samples(transform, &block).into_iter().enumerate() {
                let terms = (0..64).map(|index| (index / 8, index % 8)).map(|(down, across)| {
                    let coefficient = f64::from(3 * block[place(rank(down), rank(across))]);
                    coefficient * wave(down, at / 8) * wave(across, at % 8)
                });
                let exact = (terms.sum::<f64>() + 128.0).clamp(0.0, 255.0);
                prop_assert!((f64::from(sample) - exact).abs() < 0.75);
            }
        }

        #[test]
        fn processors_agree_even_on_nonsense(block in prop::collection::vec(any::<i16>(), 64)) {
            prop_assert_eq!(samples(transform, &block), samples(portable_transform, &block));
        }
    }
}
