//! One task's work: feeds the matrices of its tiles to a fold's kernels.
#![allow(unsafe_code)]

use std::array;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::plan::Plan;
use super::staging::MatrixReader;
use super::tiling::Tile;
use crate::dtype::DType;
use crate::error::Result;
use crate::interrupt::checkpoint;
use crate::kernels::reduce::{Fold, Kernels, Lane, Matrix, Planes, STREAMS, Streams};
use crate::tensor::TensorRef;

/// What all the tasks of a reduction by matrices have in common.
pub(super) struct MatrixJob<'a, F: Fold> {
    pub input: &'a TensorRef<'a>,
    pub dtype: DType,
    pub plan: &'a Plan,
    pub fold: F,
    pub kernels: Kernels<F>,
    /// Set when the work was interrupted, or every output is settled.
    pub stop: AtomicBool,
}

impl<F: Fold> MatrixJob<'_, F> {
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

/// Merges `later` into the totals from `at` on, or appends it if there are none yet.
#[inline(always)]
pub(super) fn absorb<F: Fold>(
    fold: F,
    totals: &mut Vec<F::Total>,
    at: usize,
    later: impl Iterator<Item = F::Total>,
) {
    if totals.len() == at {
        return totals.extend(later);
    }
    for (total, later) in totals[at..].iter_mut().zip(later) {
        *total = fold.merge(*total, later);
    }
}

/// One task's scratch memory.
pub(super) struct Worker<'a, F: Fold> {
    job: &'a MatrixJob<'a, F>,
    reader: MatrixReader<'a>,
    planes: Box<Planes<F>>,
}

impl<'a, F: Fold> Worker<'a, F> {
    pub fn new(job: &'a MatrixJob<'a, F>) -> Result<Self> {
        let planes: Box<MaybeUninit<Planes<F>>> = Box::new_uninit();
        // SAFETY: planes are valid when uninitialised.
        let planes = unsafe { planes.assume_init() };
        Ok(Self { job, reader: MatrixReader::new(job.input, job.dtype, job.plan)?, planes })
    }

    /// Replaces `outputs` with those of `tile`.
    pub fn outputs(&mut self, tile: &Tile, outputs: &mut Vec<F::Output>) -> Result<()> {
        let MatrixJob { plan, fold, ref kernels, .. } = *self.job;
        let tiles = 0..plan.reduced.len();
        outputs.clear();
        // Values that fit one block go from the lanes straight to the outputs, with no totals.
        let is_one_block = !plan.streams && plan.reduced.tile_size() * tiles.len() <= plan.block;
        if !is_one_block {
            let mut totals = Vec::with_capacity(tile.size);
            self.totals(tile, tiles, &mut totals)?;
            outputs.extend(totals.into_iter().map(|total| fold.output(total)));
            return Ok(());
        }
        outputs.reserve(tile.size);
        for at in (0..tile.size).step_by(plan.channels) {
            let (channels, positions) = self.fold_block(tile, at, &mut tiles.clone())?;
            // SAFETY: the block left `channels` lanes, and `outputs` has room for the whole tile.
            unsafe {
                let end = outputs.as_mut_ptr().add(at);
                (kernels.finish)(fold, &mut self.planes, channels, positions.len(), end);
                outputs.set_len(at + channels);
            }
        }
        Ok(())
    }

    /// Fills `totals` with those of the outputs of `tile` over some `reduced` tiles.
    pub fn totals(
        &mut self,
        tile: &Tile,
        reduced: Range<usize>,
        totals: &mut Vec<F::Total>,
    ) -> Result<()> {
        let MatrixJob { plan, fold, ref stop, .. } = *self.job;
        for at in (0..tile.size).step_by(plan.channels) {
            let mut left = reduced.clone();
            loop {
                if plan.streams {
                    let rows = plan.reduced.tile(left.next().expect("a range has a tile"));
                    absorb(fold, totals, at, self.fold_run(tile, at, &rows)?.into_iter());
                } else {
                    let (channels, positions) = self.fold_block(tile, at, &mut left)?;
                    // SAFETY: the block left `channels` lanes.
                    let lanes = (0..channels).map(|at| unsafe { Lane::load(&*self.planes, at) });
                    let block =
                        lanes.map(|lane| fold.total(lane, positions.start, positions.len()));
                    absorb(fold, totals, at, block);
                }
                let is_settled = || totals[at..].iter().all(|&total| fold.is_settled(total));
                if left.is_empty() || is_settled() || self.job.is_stopped() {
                    break;
                }
                checkpoint().inspect_err(|_| stop.store(true, Ordering::Relaxed))?;
            }
        }
        Ok(())
    }

    /// The total of output `at` of `tile` over `rows`, whose quarters are the streams. The few
    /// values left over then make a stream each.
    fn fold_run(&mut self, tile: &Tile, at: usize, rows: &Tile) -> Result<Option<F::Total>> {
        let MatrixJob { fold, ref kernels, .. } = *self.job;
        let first = self.reader.matrix(tile, at..at + 1, rows)?.first.cast::<F::Input>();
        let (mut done, mut total) = (0, None);
        while done < rows.size {
            let left = rows.size - done;
            let used = left.min(STREAMS);
            let count = (left / STREAMS).max(1);
            // A stream that is not used repeats the last that is, and its total is left out.
            let places = array::from_fn(|stream| done + stream.min(used - 1) * count);
            let firsts = places.map(|place| first.wrapping_add(place).cast());
            let runs = Streams { firsts, starts: places.map(|place| rows.start + place), count };
            // SAFETY: the reader lends the run, and the streams lie within it.
            let totals = unsafe { (kernels.totals)(fold, &runs) };
            let in_order = total.into_iter().chain(totals.into_iter().take(used));
            total = in_order.reduce(|earlier, later| fold.merge(earlier, later));
            done += used * count;
        }
        Ok(total)
    }

    /// Folds a block from the front of the `reduced` tiles into one lane for each of the channels
    /// from output `at` of `tile`. Gives their number and the reduced positions that they cover.
    fn fold_block(
        &mut self,
        tile: &Tile,
        at: usize,
        reduced: &mut Range<usize>,
    ) -> Result<(usize, Range<usize>)> {
        let MatrixJob { plan, fold, ref kernels, .. } = *self.job;
        let (planes, copies) = (&mut *self.planes, plan.copies);
        let channels = plan.channels.min(tile.size - at);
        let (mut start, mut seen) = (0, 0);
        while seen + plan.reduced.tile_size() <= plan.block
            && let Some(index) = reduced.next()
        {
            let rows = plan.reduced.tile(index);
            let matrix = self.reader.matrix(tile, at..at + channels, &rows)?;
            // SAFETY: the reader lends the matrix, and the plan keeps `channels * copies` within
            // the lanes, which the block's first matrix starts.
            unsafe {
                if seen == 0 {
                    start = rows.start;
                    (kernels.start)(fold, planes, matrix.first, channels, copies);
                }
                accumulate(fold, kernels, planes, matrix, copies, seen);
            }
            seen += rows.size;
        }
        assert!(seen > 0, "a block has a tile");
        // SAFETY: the lanes were started.
        unsafe { (kernels.halve)(fold, planes, channels, copies) };
        Ok((channels, start..start + seen))
    }
}

/// Folds `matrix`, whose first row is at `position` of its block, `copies` rows at a time.
///
/// # Safety
///
/// The matrix must be readable, and dense unless `copies` is 1. `copies` lanes must have been
/// started for each of its columns.
#[inline]
unsafe fn accumulate<F: Fold>(
    fold: F,
    kernels: &Kernels<F>,
    planes: &mut Planes<F>,
    matrix: Matrix,
    copies: usize,
    position: usize,
) {
    let Matrix { first, rows, width, stride } = matrix;
    let row = |at: usize| first.cast::<F::Input>().wrapping_offset(at as isize * stride).cast();
    // `copies` is a power of two, and a shift is much faster than a division.
    let wide_rows = rows >> copies.ilog2();
    let covered = wide_rows * copies;
    let wide =
        Matrix { first, rows: wide_rows, width: width * copies, stride: stride * copies as isize };
    // SAFETY: the three pieces divide the matrix's rows between them, and none is wider than the
    // lanes that were started.
    unsafe {
        let done = kernels.shortcut.map_or(0, |shortcut| shortcut(planes, wide));
        let rest = Matrix { first: row(done * copies), rows: wide_rows - done, ..wide };
        (kernels.accumulate)(fold, planes, rest, (position + done * copies) as u32, copies as u32);
        if covered < rows {
            let width = width * (rows - covered);
            let last = Matrix { first: row(covered), rows: 1, width, stride: 0 };
            (kernels.accumulate)(fold, planes, last, (position + covered) as u32, 0);
        }
    }
}
