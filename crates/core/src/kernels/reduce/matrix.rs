//! Rows of values, folded into a row of lanes. [`Kernels`](super::Kernels) has the contracts.

use super::{AHEAD, Fold, Lane, Planes, STREAMS};
use crate::kernels::{LINE, prefetch};

/// The rows that a lane takes in between being loaded and stored.
pub(crate) const ROWS_PER_VISIT: usize = 4;
/// A quarter of a dense matrix is read as a stream of its own if it has this many bytes.
const STREAM_BYTES: usize = 8 << 10;

/// Rows of `width` adjacent values, `stride` values apart.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub first: *const u8,
    pub rows: usize,
    pub width: usize,
    pub stride: isize,
}

#[inline(always)]
pub(super) unsafe fn start<F: Fold>(
    fold: F,
    planes: &mut Planes<F>,
    first: *const F::Input,
    channels: usize,
    copies: usize,
) {
    // SAFETY: the row has `channels` values, and `channels * copies` lanes exist.
    unsafe {
        if channels == 1 {
            let lane = fold.start(first.read_unaligned());
            return (0..copies).for_each(|at| lane.store(planes, at));
        }
        for copy in 0..copies {
            for at in 0..channels {
                fold.start(first.add(at).read_unaligned()).store(planes, copy * channels + at);
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn accumulate<F: Fold>(
    fold: F,
    planes: &mut Planes<F>,
    matrix: Matrix,
    position: u32,
    step: u32,
) {
    let is_dense = matrix.stride == matrix.width as isize;
    let row_bytes = matrix.width * size_of::<F::Input>();
    let mut row = 0;
    // Each quarter of the rows is a stream of memory, which is faster to read: see `streams`.
    let share = matrix.rows / STREAMS;
    if is_dense && !F::IS_ORDERED && share * row_bytes >= STREAM_BYTES {
        let apart = Matrix { stride: matrix.stride * share as isize, ..matrix };
        for row in 0..share {
            let first = matrix.first.cast::<F::Input>().wrapping_add(row * matrix.width);
            let position = position + row as u32 * step;
            // SAFETY: the visit reads this row of each share.
            unsafe {
                visit::<F, STREAMS>(fold, planes, first, apart, position, step * share as u32)
            };
        }
        row = STREAMS * share;
    }
    // The processor prefetches long rows by itself. A visit to short ones jumps back and forth
    // within a few lines, which hides from it that they are one stream.
    let visit_bytes = ROWS_PER_VISIT * row_bytes;
    let prefetched_lines =
        if is_dense && visit_bytes <= 2 * AHEAD { visit_bytes / LINE } else { 0 };
    while row < matrix.rows {
        let first = matrix.first.cast::<F::Input>().wrapping_offset(row as isize * matrix.stride);
        let position = position + row as u32 * step;
        // SAFETY: each visit reads rows that the matrix has left.
        row += unsafe {
            if matrix.rows - row >= ROWS_PER_VISIT {
                for line in 0..prefetched_lines {
                    prefetch(first.cast::<u8>().wrapping_add(2 * AHEAD + line * LINE));
                }
                visit::<F, ROWS_PER_VISIT>(fold, planes, first, matrix, position, step)
            } else {
                visit::<F, 1>(fold, planes, first, matrix, position, step)
            }
        };
    }
}

/// Folds the `ROWS` rows from `first` on, and gives their number.
#[inline(always)]
unsafe fn visit<F: Fold, const ROWS: usize>(
    fold: F,
    planes: &mut Planes<F>,
    first: *const F::Input,
    matrix: Matrix,
    position: u32,
    step: u32,
) -> usize {
    for at in 0..matrix.width {
        // SAFETY: the rows have `width` values each, and as many lanes were started.
        unsafe {
            let mut lane = F::Lane::load(planes, at);
            for row in 0..ROWS {
                let value = first.offset(row as isize * matrix.stride).add(at).read_unaligned();
                lane = fold.step(lane, value, position + row as u32 * step);
            }
            lane.store(planes, at);
        }
    }
    ROWS
}

#[inline(always)]
pub(super) unsafe fn halve<F: Fold>(
    fold: F,
    planes: &mut Planes<F>,
    channels: usize,
    mut copies: usize,
) {
    while copies > 1 {
        copies /= 2;
        let half = copies * channels;
        for at in 0..half {
            // SAFETY: `2 * half` lanes were started.
            unsafe {
                let (a, b) = (Lane::load(planes, at), Lane::load(planes, half + at));
                fold.combine(a, b, copies as u32).store(planes, at);
            }
        }
    }
}
