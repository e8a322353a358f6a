//! Makes rows of RGB pixels from brightness and coarser colour, with libjpeg's roundings.
#![allow(unsafe_code)]

/// JFIF's weights of the blue and the red difference, in 32,768ths.
const RED_OF_RED: i32 = 45941;
const GREEN_OF_BLUE: i32 = -11277;
const GREEN_OF_RED: i32 = -23401;
const BLUE_OF_BLUE: i32 = 58065;
const ONE: i32 = 1 << 15;

/// Doubles the width of a row of colour. Each new sample is 3 parts of the nearest old one to 1 part
/// of the next nearest, both across and between the rows `near` and `far`. `sums` is working space
/// for two more numbers than a row has.
#[inline(always)]
pub(super) fn widen(near: &[u8], far: &[u8], halves: [u16; 2], sums: &mut [u16], out: &mut [u8]) {
    let len = near.len();
    for (sum, (&near, &far)) in sums[1..].iter_mut().zip(near.iter().zip(far)) {
        *sum = 3 * u16::from(near) + u16::from(far);
    }
    (sums[0], sums[len + 1]) = (sums[1], sums[len]);
    let neighbours = sums[..len].iter().zip(&sums[2..]);
    let pairs = out.as_chunks_mut().0.iter_mut();
    for (pair, (sum, (left, right))) in pairs.zip(sums[1..].iter().zip(neighbours)) {
        let (left, right) = (3 * sum + left + halves[0], 3 * sum + right + halves[1]);
        *pair = (left >> 4 | (right >> 4) << 8).to_le_bytes();
    }
}

/// Converts as many pixels as `out` has.
pub(super) fn convert(planes: [&[u8]; 3], out: &mut [[u8; 3]]) {
    #[cfg(target_arch = "x86_64")]
    if out.len() >= avx2::BLOCK && stridewise_core::kernels::has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::convert(planes, out) };
    }
    portable_convert(planes, out);
}

fn portable_convert([luma, blue, red]: [&[u8]; 3], out: &mut [[u8; 3]]) {
    for (pixel, (&luma, (&blue, &red))) in out.iter_mut().zip(luma.iter().zip(blue.iter().zip(red)))
    {
        let (blue, red) = (i32::from(blue) - 128, i32::from(red) - 128);
        let plus = |change: i32| (i32::from(luma) + ((change + ONE / 2) >> 15)).clamp(0, 255) as u8;
        *pixel = [
            plus(RED_OF_RED * red),
            plus(GREEN_OF_BLUE * blue + GREEN_OF_RED * red),
            plus(BLUE_OF_BLUE * blue),
        ];
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{BLUE_OF_BLUE, GREEN_OF_BLUE, GREEN_OF_RED, ONE, RED_OF_RED};

    /// The number of pixels that are made at a time.
    pub const BLOCK: usize = 32;

    /// For each third of 16 pixels' bytes and each channel, which of the channel's samples goes in
    /// each byte. The top bit stands for none.
    const PICKS: [[[u8; BLOCK]; 3]; 3] = {
        let (mut picks, mut byte) = ([[[0x80; BLOCK]; 3]; 3], 0);
        while byte < 48 {
            picks[byte / 16][byte % 3][byte % 16] = (byte / 3) as u8;
            picks[byte / 16][byte % 3][byte % 16 + 16] = (byte / 3) as u8;
            byte += 1;
        }
        picks
    };

    /// As the portable loop, for rows of at least one block.
    #[target_feature(enable = "avx2")]
    pub fn convert([luma, blue, red]: [&[u8]; 3], out: &mut [[u8; 3]]) {
        let last = out.len() - BLOCK;
        for index in 0..out.len().div_ceil(BLOCK) {
            // The last block overlaps the one before it.
            let at = last.min(index * BLOCK);
            let (luma, blue, red) = (load(&luma[at..]), load(&blue[at..]), load(&red[at..]));
            let low = |bytes| _mm256_unpacklo_epi8(bytes, _mm256_setzero_si256());
            let high = |bytes| _mm256_unpackhi_epi8(bytes, _mm256_setzero_si256());
            let lows = colours(low(luma), low(blue), low(red));
            let highs = colours(high(luma), high(blue), high(red));

            let (thirds, _) = out[at..at + BLOCK].as_flattened_mut().as_chunks_mut::<16>();
            for (third, picks) in PICKS.iter().enumerate() {
                let mut bytes = _mm256_setzero_si256();
                for channel in 0..3 {
                    let samples = _mm256_packus_epi16(lows[channel], highs[channel]);
                    let picked = _mm256_shuffle_epi8(samples, load(&picks[channel]));
                    bytes = _mm256_or_si256(bytes, picked);
                }
                store(&mut thirds[third], _mm256_castsi256_si128(bytes));
                store(&mut thirds[third + 3], _mm256_extracti128_si256::<1>(bytes));
            }
        }
    }

    /// Red, green and blue, in 16 bits and not yet clamped.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn colours(luma: __m256i, blue: __m256i, red: __m256i) -> [__m256i; 3] {
        let centred = |difference| _mm256_sub_epi16(difference, _mm256_set1_epi16(128));
        let (blue, red) = (centred(blue), centred(red));
        // These weights are over 1, and only their fractions fit 16 bits.
        let plus = |difference, weight: i32| {
            let part = _mm256_mulhrs_epi16(difference, _mm256_set1_epi16((weight - ONE) as i16));
            _mm256_add_epi16(_mm256_add_epi16(luma, difference), part)
        };
        let green = |pairs| {
            let weights = _mm256_set1_epi32(GREEN_OF_RED << 16 | GREEN_OF_BLUE & 0xffff);
            let sums = _mm256_madd_epi16(pairs, weights);
            _mm256_srai_epi32::<15>(_mm256_add_epi32(sums, _mm256_set1_epi32(ONE / 2)))
        };
        let (low, high) = (_mm256_unpacklo_epi16(blue, red), _mm256_unpackhi_epi16(blue, red));
        let green = _mm256_add_epi16(luma, _mm256_packs_epi32(green(low), green(high)));
        [plus(red, RED_OF_RED), green, plus(blue, BLUE_OF_BLUE)]
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn load(bytes: &[u8]) -> __m256i {
        // SAFETY: the slice has the 32 bytes that are read, and any alignment will do.
        unsafe { _mm256_loadu_si256(bytes[..BLOCK].as_ptr().cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn store(place: &mut [u8; 16], bytes: __m128i) {
        // SAFETY: the array has the 16 bytes that are written, and any alignment will do.
        unsafe { _mm_storeu_si128(place.as_mut_ptr().cast(), bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_processor_gives_jfifs_colours() {
        let blue: Vec<u8> = (0..=255).chain(0..5).collect();
        for red in 0..=255 {
            let luma: Vec<u8> = blue.iter().map(|blue| blue.wrapping_mul(37) ^ red).collect();
            let [mut fast, mut portable] = [[[0; 3]; 261]; 2];
            convert([&luma, &blue, &[red; 261]], &mut fast);
            portable_convert([&luma, &blue, &[red; 261]], &mut portable);
            assert_eq!(fast, portable);
            for (at, pixel) in fast.into_iter().enumerate() {
                let (blue, red) = (f64::from(blue[at]) - 128.0, f64::from(red) - 128.0);
                let changes = [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue];
                for (found, change) in pixel.into_iter().zip(changes) {
                    let exact = (f64::from(luma[at]) + change).clamp(0.0, 255.0);
                    assert!((f64::from(found) - exact).abs() < 0.51);
                }
            }
        }
    }
}
