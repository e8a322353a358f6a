//! The loops of every reduction: values folded into independent lanes.
//!
//! A *lane* is a running result, such as a partial sum. One output may have many, which each take
//! some of its values. The values come as a `matrix`, as `streams`, or as short runs to `gather`.
//!
//! No lane reads another until they are combined, so the compiler vectorises across lanes without
//! reordering any arithmetic, and every instruction set gives the same bits.

#[cfg(target_arch = "x86_64")]
pub(crate) mod bytes;
mod gather;
mod lanes;
mod matrix;
pub(crate) mod streams;
#[cfg(target_arch = "x86_64")]
mod words;

pub(crate) use gather::{GROUP, Runs};
pub(crate) use lanes::{LANES, Lane, Planes, lane_struct};
pub(crate) use matrix::{Matrix, ROWS_PER_VISIT};
pub(crate) use streams::{STREAMS, Streams};

use super::{Isa, build_for};

/// The most values that one lane adds up in turn, which bounds the rounding error.
pub(crate) const LANE_DEPTH: usize = 512;
/// How far ahead a stream of memory is asked for, in bytes.
const AHEAD: usize = 2048;

/// One kind of reduction, in two levels: a narrow [`Fold::Lane`] that vectorises and lasts for a
/// block of values, and a [`Fold::Total`] for any number of them.
pub(crate) trait Fold: Copy + Sync {
    /// A number type for which any bits are valid.
    type Input: Copy;
    /// The running result of some of a block's values.
    type Lane: Lane;
    /// The result of any number of whole blocks.
    type Total: Copy + Send;
    type Output: Copy;

    /// The most values in a block. Lanes are wide enough for this many.
    const BLOCK: usize = 1 << 15;
    /// Whether it must meet the reduced positions in row-major order.
    const IS_ORDERED: bool = false;
    /// Whether the arithmetic is on integers, which the compiler spreads over lanes by itself.
    const IS_INTEGER: bool = true;
    /// Whether short runs of 4-byte values are faster transposed than picked a value at a time. For
    /// some folds the compiler takes the vectors apart again.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    const TRANSPOSES: bool = false;

    /// The lane for a block whose first value is `first`, which [`Fold::step`] will see again.
    fn start(self, first: Self::Input) -> Self::Lane;

    /// Takes in the value at `position` of the block.
    fn step(self, lane: Self::Lane, value: Self::Input, position: u32) -> Self::Lane;

    /// Joins two lanes that started alike. The positions in `b` count from `distance`.
    fn combine(self, a: Self::Lane, b: Self::Lane, distance: u32) -> Self::Lane;

    /// The total of a block of `count` values that begins at position `start` of the reduction.
    fn total(self, lane: Self::Lane, start: usize, count: usize) -> Self::Total;

    /// Joins the totals of earlier and later values.
    fn merge(self, earlier: Self::Total, later: Self::Total) -> Self::Total;

    /// The reduction's result, from the total of all its values.
    fn output(self, total: Self::Total) -> Self::Output;

    /// Whether no other value could change the output.
    fn is_settled(self, _total: Self::Total) -> bool {
        false
    }

    /// The total of each run, however long.
    ///
    /// # Safety
    ///
    /// The runs must be readable.
    #[inline(always)]
    unsafe fn totals(self, streams: Streams) -> [Self::Total; STREAMS] {
        // SAFETY: the caller's.
        unsafe { streams::totals(self, streams) }
    }

    /// What does the work of [`Fold::step`] faster on `isa`, with the same result.
    fn shortcut(_isa: Isa) -> Option<Shortcut<Self>> {
        None
    }
}

/// Folds as many leading rows of a matrix as suit it, and gives their number.
pub(crate) type Shortcut<F> = unsafe fn(&mut Planes<F>, Matrix) -> usize;

/// The loops of one fold. Each needs its lanes to be within [`LANES`], those that it reads to have
/// been started, and its pointers to be valid for what it reads and writes.
pub(crate) struct Kernels<F: Fold> {
    /// Starts `copies` sets of `channels` lanes from the row at `first`.
    pub start: unsafe fn(F, &mut Planes<F>, first: *const u8, channels: usize, copies: usize),
    /// Folds each row into the first lanes. Row `i` is at `position + i * step` of the block.
    pub accumulate: unsafe fn(F, &mut Planes<F>, Matrix, position: u32, step: u32),
    /// [`Fold::shortcut`].
    pub shortcut: Option<Shortcut<F>>,
    /// Combines a power of two of `copies` of the lanes into the first, by halves.
    pub halve: unsafe fn(F, &mut Planes<F>, channels: usize, copies: usize),
    /// Writes the outputs of a reduction that is one block of `count` values.
    pub finish: unsafe fn(F, &mut Planes<F>, channels: usize, count: usize, *mut F::Output),
    /// Writes the output of each run, which is one block, and fills up the last [`GROUP`].
    pub gather: unsafe fn(F, Runs<'_>, *mut F::Output),
    /// [`Fold::totals`].
    pub totals: unsafe fn(F, &Streams) -> [F::Total; STREAMS],
}

impl<F: Fold> Kernels<F> {
    pub fn new(isa: Isa) -> Self {
        let start = build_for!(isa, fn<F: Fold>(
            fold: F, planes: &mut Planes<F>, first: *const u8, channels: usize, copies: usize
        ) {
            // SAFETY: the caller's, as `Kernels` states it.
            unsafe { matrix::start(fold, planes, first.cast(), channels, copies) }
        });
        let accumulate = build_for!(isa, wide fn<F: Fold>(
            fold: F, planes: &mut Planes<F>, matrix: Matrix, position: u32, step: u32
        ) {
            // SAFETY: as above.
            unsafe { matrix::accumulate(fold, planes, matrix, position, step) }
        });
        let halve = build_for!(isa, fn<F: Fold>(
            fold: F, planes: &mut Planes<F>, channels: usize, copies: usize
        ) {
            // SAFETY: as above.
            unsafe { matrix::halve(fold, planes, channels, copies) }
        });
        let finish = build_for!(isa, fn<F: Fold>(
            fold: F, planes: &mut Planes<F>, channels: usize, count: usize, outputs: *mut F::Output
        ) {
            for at in 0..channels {
                // SAFETY: as above.
                unsafe {
                    outputs.add(at).write(fold.output(fold.total(Lane::load(planes, at), 0, count)));
                }
            }
        });
        let gather = build_for!(isa, fn<F: Fold>(fold: F, runs: Runs<'_>, outputs: *mut F::Output) {
            // SAFETY: as above.
            unsafe { gather::outputs(fold, runs, outputs) }
        });
        #[cfg(target_arch = "x86_64")]
        // The `const` keeps the transposing kernel from being compiled for other folds.
        let gather = match const { F::TRANSPOSES && size_of::<F::Input>() == 4 } {
            true if isa.has_avx2() => words::outputs,
            _ => gather,
        };
        let totals = build_for!(isa, wide fn<F: Fold>(fold: F, streams: &Streams) -> [F::Total; STREAMS] {
            // SAFETY: as above.
            unsafe { fold.totals(*streams) }
        });
        Self { start, accumulate, shortcut: F::shortcut(isa), halve, finish, gather, totals }
    }
}
