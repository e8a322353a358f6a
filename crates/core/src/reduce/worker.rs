//! One task's work: feeds the matrices of its tiles to a fold's kernels.
#![allow(unsafe_code)]

use std::array;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::plan::Plan;
use super::source::Source;
use super::tiling::Tile;
use crate::interrupt::checkpoint;
use crate::kernels::reduce::{Fold, Kernels, Lane, Matrix, Planes, STREAMS, Streams};
use crate::{DType, Result, TensorRef};

/// What all the tasks of a reduction have in common.
pub(super) struct Shared<'a, F: Fold> {
    pub input: &'a TensorRef<'a>,
    pub dtype: DType,
    pub plan: &'a Plan,
    pub fold: F,
    pub kernels: Kernels<F>,
    /// Set when the work was interrupted, or every output is settled.
    pub stop: AtomicBool,
}

impl<F: Fold> Shared<'_, F> {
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
    totals[at..]
        .iter_mut()
        .zip(later)
        .for_each(|(total, later)| *total = fold.merge(*total, later));
}

/// One task's scratch memory.
pub(super) struct Worker<'a, F: Fold> {
    shared: &'a Shared<'a, F>,
    source: Source<'a>,
    planes: Box<Planes<F>>,
}

impl<'a, F: Fold> Worker<'a, F> {
    pub fn new(shared: &'a Shared<'a, F>) -> Result<Self> {
        let planes: Box<MaybeUninit<Planes<F>>> = Box::new_uninit();
        // SAFETY: planes are valid when uninitialised.
        let planes = unsafe { planes.assume_init() };
        Ok(Self { shared, source: Source::new(shared.input, shared.dtype, shared.plan)?, planes })
    }

    /// Replaces `outputs` with those of `tile`.
    pub fn outputs(&mut self, tile: &Tile, outputs: &mut Vec<F::Output>) -> Result<()> {
        let Shared { plan, fold, ref kernels, .. } = *self.shared;
        let tiles = 0..plan.reduced.len();
        outputs.clear();
        if plan.streams || plan.reduced.tile_size() * tiles.len() > plan.block {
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
        let Shared { plan, fold, ref stop, .. } = *self.shared;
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
                if left.is_empty() || is_settled() || self.shared.is_stopped() {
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
        let Shared { fold, ref kernels, .. } = *self.shared;
        let first = self.source.matrix(tile, at..at + 1, rows)?.first.cast::<F::Input>();
        let (mut done, mut total) = (0, None);
        while done < rows.size {
            let left = rows.size - done;
            let (used, count) = (left.min(STREAMS), (left / STREAMS).max(1));
            let places = array::from_fn(|stream| done + stream.min(used - 1) * count);
            let firsts = places.map(|place| first.wrapping_add(place).cast());
            let runs = Streams { firsts, starts: places.map(|place| rows.start + place), count };
            // SAFETY: the source lends the run, and the streams lie within it.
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
        let Shared { plan, fold, ref kernels, .. } = *self.shared;
        let (planes, copies) = (&mut *self.planes, plan.copies);
        let channels = plan.channels.min(tile.size - at);
        let (mut start, mut seen) = (0, 0);
        while seen + plan.reduced.tile_size() <= plan.block
            && let Some(index) = reduced.next()
        {
            let rows = plan.reduced.tile(index);
            let matrix = self.source.matrix(tile, at..at + channels, &rows)?;
            let size = size_of::<F::Input>();
            // SAFETY: the source lends the matrix, and the plan keeps `channels * copies` within
            // the lanes, which the block's first matrix starts.
            unsafe {
                if seen == 0 {
                    start = rows.start;
                    (kernels.start)(fold, planes, matrix.first, channels, copies);
                }
                let [mut body, rest] = side_by_side(matrix, copies, size);
                let rest_at = seen + body.rows * copies;
                let done = kernels.shortcut.map_or(0, |shortcut| shortcut(planes, body));
                body.first = body.first.wrapping_offset((done * size) as isize * body.stride);
                body.rows -= done;
                (kernels.accumulate)(
                    fold,
                    planes,
                    body,
                    (seen + done * copies) as u32,
                    copies as u32,
                );
                if rest.width > 0 {
                    (kernels.accumulate)(fold, planes, rest, rest_at as u32, 0);
                }
            }
            seen += rows.size;
        }
        assert!(seen > 0, "a block has a tile");
        // SAFETY: the lanes were started.
        unsafe { (kernels.halve)(fold, planes, channels, copies) };
        Ok((channels, start..start + seen))
    }
}

/// A matrix with `copies` of its rows to a row, and the rows left over as one more. Unless `copies`
/// is 1, it must be dense.
#[inline]
fn side_by_side(matrix: Matrix, copies: usize, size: usize) -> [Matrix; 2] {
    let Matrix { first, rows, width, stride } = matrix;
    let (whole, left) = (rows >> copies.ilog2(), rows & (copies - 1));
    let rest = first.wrapping_add((rows - left) * width * size);
    [
        Matrix { first, rows: whole, width: width * copies, stride: stride * copies as isize },
        Matrix { first: rest, rows: 1, width: width * left, stride: 0 },
    ]
}
