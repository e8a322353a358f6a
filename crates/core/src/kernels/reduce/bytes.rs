//! Sums of bytes and of their squares on AVX2. The compiler widens one row at a time; pairing rows
//! lets one instruction multiply and add both. The sums are exact either way.

use std::arch::x86_64::*;

use super::Matrix;
use super::lanes::Plane;
use crate::kernels::{LINE, prefetch};

const VECTOR: usize = 32;
/// The rows that are added up in registers.
const ROWS: usize = 16;

/// Adds the leading rows of a dense matrix of whole vectors to the lanes, and gives their number.
///
/// # Safety
///
/// The processor must have AVX2, the matrix be readable, and a lane be started for each column.
#[target_feature(enable = "avx2")]
pub(crate) unsafe fn add_powers(planes: &mut (Plane<i32>, Plane<i32>), matrix: Matrix) -> usize {
    let (sum_plane, square_plane) = planes;
    let Matrix { first, rows, width, stride } = matrix;
    if stride != width as isize || !width.is_multiple_of(VECTOR) {
        return 0;
    }
    let (zero, ones) = (_mm256_setzero_si256(), _mm256_set1_epi8(1));
    let rows = rows - rows % ROWS;
    let mut ahead = first.wrapping_add(ROWS * width);
    for row in (0..rows).step_by(ROWS) {
        for at in (0..width).step_by(VECTOR) {
            // The 32 columns take two vectors as 16-bit sums, and four as 32-bit sums of squares.
            let (mut sums, mut squares) = ([zero; 2], [zero; 4]);
            for pair in 0..ROWS / 2 {
                prefetch(ahead);
                ahead = ahead.wrapping_add(LINE);
                // SAFETY: both rows are the matrix's, and have a whole vector at `at`.
                let (a, b) = unsafe {
                    let a = first.add((row + 2 * pair) * width + at);
                    (_mm256_loadu_si256(a.cast()), _mm256_loadu_si256(a.add(width).cast()))
                };
                // Each column's two bytes go side by side, where one instruction adds the pair.
                let halves = [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)];
                for (half, pairs) in halves.into_iter().enumerate() {
                    sums[half] = _mm256_add_epi16(sums[half], _mm256_maddubs_epi16(pairs, ones));
                    let wide =
                        [_mm256_unpacklo_epi8(pairs, zero), _mm256_unpackhi_epi8(pairs, zero)];
                    for (total, wide) in squares[2 * half..].iter_mut().zip(wide) {
                        *total = _mm256_add_epi32(*total, _mm256_madd_epi16(wide, wide));
                    }
                }
            }
            let sums = [
                _mm256_unpacklo_epi16(sums[0], zero),
                _mm256_unpackhi_epi16(sums[0], zero),
                _mm256_unpacklo_epi16(sums[1], zero),
                _mm256_unpackhi_epi16(sums[1], zero),
            ];
            // SAFETY: the lanes of these columns were started.
            unsafe {
                add(sum_plane, at, sums);
                add(square_plane, at, squares);
            }
        }
    }
    rows
}

/// Adds 32 columns to the lanes from `at` on. Unpacking works within the halves of a register, so
/// vector `i` has the four columns from `4 * i` and the four from `16 + 4 * i`.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn add(plane: &mut Plane<i32>, at: usize, [a, b, c, d]: [__m256i; 4]) {
    let in_order = [
        _mm256_permute2x128_si256::<0x20>(a, b),
        _mm256_permute2x128_si256::<0x20>(c, d),
        _mm256_permute2x128_si256::<0x31>(a, b),
        _mm256_permute2x128_si256::<0x31>(c, d),
    ];
    let lanes = plane.lanes[at..at + VECTOR].as_mut_ptr().cast::<__m256i>();
    for (index, more) in in_order.into_iter().enumerate() {
        // SAFETY: the caller has started these lanes.
        unsafe {
            let place = lanes.add(index);
            _mm256_storeu_si256(place, _mm256_add_epi32(_mm256_loadu_si256(place), more));
        }
    }
}
