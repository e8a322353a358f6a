//! The inverse cosine transform of a block, down its columns and then along its rows.
//!
//! The arithmetic is in whole numbers, so every processor agrees. Its precision and roundings are
//! those of libjpeg's accurate method, so the samples are Pillow's.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;

/// Coefficients, or their quantisation steps, in the order of [`PLACES`].
pub(super) type Block = [i16; 64];

/// The frequencies, even ones first. Processors multiply and add 16-bit numbers in pairs.
const ORDER: [usize; 8] = [0, 2, 4, 6, 1, 3, 5, 7];

/// What each frequency of `ORDER` gives to each of the first four samples, in 8,192ths. To the last
/// four, backwards, an even frequency gives the same and an odd one the opposite.
const WEIGHTS: Weights = [
    [8192, 10703, 8192, 4433, 11363, 9633, 6437, 2260],
    [8192, 4433, -8192, -10704, 9633, -2259, -11362, -6436],
    [8192, -4433, -8192, 10704, 6437, -11362, 2261, 9633],
    [8192, -10703, 8192, -4433, 2260, -6436, 9633, -11363],
];
type Weights = [[i16; 8]; 4];

/// The same for 1, 2, 4 and 8 samples, each of which is the mean of neighbouring ones of the 8.
static MEAN_WEIGHTS: [Weights; 4] = {
    let mut tables = [[[0; 8]; 4], [[0; 8]; 4], [[0; 8]; 4], WEIGHTS];
    tables[0][0][0] = WEIGHTS[0][0];
    let mut rank = 0;
    while rank < 8 {
        let first = WEIGHTS[0][rank] as i32 + WEIGHTS[1][rank] as i32;
        let second = WEIGHTS[2][rank] as i32 + WEIGHTS[3][rank] as i32;
        tables[1][0][rank] = ((first + second) / 4) as i16;
        tables[2][0][rank] = (first / 2) as i16;
        tables[2][1][rank] = (second / 2) as i16;
        rank += 1;
    }
    tables
};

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
    for (index, row) in weighted(block, steps, [&WEIGHTS; 2]).iter().enumerate() {
        out[index * stride..][..8].copy_from_slice(row);
    }
}

/// As [`transform`], with only `size` samples down and across: 1, 2, 4 or 8 each way. It may still
/// write 8 bytes in each of its rows.
#[inline(always)]
pub(super) fn reduce(
    block: &Block,
    steps: &Block,
    size: [usize; 2],
    out: &mut [u8],
    stride: usize,
) {
    #[cfg(target_arch = "x86_64")]
    if stridewise_core::kernels::has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::reduce(block, steps, size, out, stride) };
    }
    portable_reduce(block, steps, size, out, stride);
}

fn portable_reduce(block: &Block, steps: &Block, size: [usize; 2], out: &mut [u8], stride: usize) {
    let samples = weighted(block, steps, size.map(mean_weights));
    // The second half of the samples lies at the end of the 8.
    let among_8 = |at: usize, count: usize| if 2 * at < count { at } else { at + 8 - count };
    for row in 0..size[0] {
        for column in 0..size[1] {
            out[row * stride + column] = samples[among_8(row, size[0])][among_8(column, size[1])];
        }
    }
}

/// The mean of the samples of a block whose first coefficient is `first`.
#[inline(always)]
pub(super) fn mean_level(first: i16, steps: &Block) -> u8 {
    (((i32::from(first) * i32::from(steps[0]) + 4) >> 3).clamp(-128, 127) + 128) as u8
}

#[inline(always)]
fn mean_weights(count: usize) -> &'static Weights {
    &MEAN_WEIGHTS[count.trailing_zeros() as usize % 4]
}

#[inline(always)]
fn weighted(block: &Block, steps: &Block, [down, across]: [&Weights; 2]) -> [[u8; 8]; 8] {
    let scaled = |place: usize| block[place].wrapping_mul(steps[place]);
    let rows =
        std::array::from_fn(|down| std::array::from_fn(|across| scaled(place(down, across))));
    let columns = pass(&transposed(&pass(&rows, down, FIRST_SHIFT)), across, SECOND_SHIFT);
    transposed(&columns).map(|row| row.map(|sample| (sample.clamp(-128, 127) + 128) as u8))
}

/// Transforms each column.
#[inline(always)]
fn pass(rows: &[[i16; 8]; 8], weights: &Weights, shift: i32) -> [[i16; 8]; 8] {
    let narrowed = |sum: i32| (sum >> shift).clamp(i16::MIN.into(), i16::MAX.into()) as i16;
    let mut result = [[0; 8]; 8];
    for (index, weights) in weights.iter().enumerate() {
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
        fn reduced_samples_are_means_on_every_processor(
            block in prop::collection::vec(-10..10i16, 64),
            size in [0..4u32, 0..4u32].prop_map(|powers| powers.map(|power| 1usize << power)),
        ) {
            let full = samples(transform, &block);
            let [mut fast, mut portable] = [[0; 64]; 2];
            reduce(block[..].try_into().unwrap(), &[3; 64], size, &mut fast, 8);
            portable_reduce(block[..].try_into().unwrap(), &[3; 64], size, &mut portable, 8);
            let mut sums = [0.0; 64];
            for (at, sample) in full.into_iter().enumerate() {
                sums[at / 8 * size[0] / 8 * 8 + at % 8 * size[1] / 8] += f64::from(sample);
            }
            for at in (0..8 * size[0]).filter(|at| at % 8 < size[1]) {
                let mean = sums[at] * (size[0] * size[1]) as f64 / 64.0;
                prop_assert_eq!(fast[at], portable[at]);
                prop_assert!((f64::from(fast[at]) - mean).abs() < 1.25);
            }
        }

        #[test]
        fn processors_agree_even_on_nonsense(block in prop::collection::vec(any::<i16>(), 64)) {
            prop_assert_eq!(samples(transform, &block), samples(portable_transform, &block));
        }
    }
}
