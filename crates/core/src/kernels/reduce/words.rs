//! Short runs of adjacent 4-byte values on AVX2. Transposing four values of each run in registers
//! takes half the loads of picking them one by one. The steps are the same, and so are the results.

use std::arch::x86_64::__m256i;
use std::array;

use super::{AHEAD, Fold, GROUP, Runs, gather};
use crate::kernels::transpose::transposed;
use crate::kernels::vector::Vector;
use crate::kernels::{LINE, prefetch};

/// The values of a run that are loaded at once.
const SIDE: usize = 4;

/// [`Kernels::gather`](super::Kernels::gather), with its contract.
///
/// # Safety
///
/// The processor must have AVX2, and a value 4 bytes.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn outputs<F: Fold>(fold: F, runs: Runs<'_>, outputs: *mut F::Output) {
    if runs.stride != 1 || runs.count < SIDE {
        // SAFETY: the contract is the same.
        return unsafe { gather::outputs(fold, runs, outputs) };
    }
    let first = runs.first.cast::<F::Input>();
    for index in 0..runs.offsets.len().div_ceil(GROUP) {
        let offsets = runs.group(index);
        let mut ahead = first.wrapping_offset(offsets[0]).cast::<u8>().wrapping_add(AHEAD);
        // SAFETY: the positions lie below the count, and the outputs have room for a group.
        unsafe {
            let mut rows = transpose(first, &offsets);
            let mut lanes: [_; GROUP] = array::from_fn(|at| fold.start(rows[0][at]));
            let mut done = 0;
            loop {
                prefetch(ahead);
                prefetch(ahead.wrapping_add(LINE));
                ahead = ahead.wrapping_add(2 * LINE);
                for (row, values) in rows.iter().enumerate() {
                    for at in 0..GROUP {
                        lanes[at] = fold.step(lanes[at], values[at], (done + row) as u32);
                    }
                }
                done += SIDE;
                if done + SIDE > runs.count {
                    break;
                }
                rows = transpose(first.add(done), &offsets);
            }
            for position in done..runs.count {
                for at in 0..GROUP {
                    let value = first.offset(offsets[at]).add(position).read_unaligned();
                    lanes[at] = fold.step(lanes[at], value, position as u32);
                }
            }
            gather::finish(fold, lanes, runs.count, outputs.add(index * GROUP));
        }
    }
}

/// The next [`SIDE`] values of each run, as rows with one value of each.
#[inline(always)]
unsafe fn transpose<T: Copy>(first: *const T, offsets: &[isize; GROUP]) -> [[T; GROUP]; SIDE] {
    // SAFETY: the caller vouches for the values. Eight of them fill a register, and any bits are one.
    unsafe {
        let starts = offsets.map(|offset| first.wrapping_offset(offset).cast::<u8>());
        let mut block = [__m256i::load_lanes(starts[0], starts[SIDE]); SIDE];
        for k in 1..SIDE {
            block[k] = __m256i::load_lanes(starts[k], starts[SIDE + k]);
        }
        std::mem::transmute_copy(&transposed::<_, 4, SIDE>(block))
    }
}
