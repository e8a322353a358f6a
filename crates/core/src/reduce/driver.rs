//! Runs a plan: shares its tiles among threads and feeds them to a fold's kernels.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::axes::{Axes, Needs};
use super::plan::{Gathering, Plan};
use super::source::Source;
use super::tiling::{Tile, Tiling};
use crate::interrupt::checkpoint;
use crate::kernels::Isa;
use crate::kernels::reduce::{Fold, GROUP, Kernels, Lane, Matrix, Planes, Runs};
use crate::threads::{lock, parallel_for};
use crate::{DType, Result, TensorRef};

/// Takes the outputs of one tile of the kept axes, in the tile's order, on any thread.
pub(super) type Sink<'a, T> = &'a (dyn Fn(&Tiling, &Tile, &[T]) -> Result<()> + Sync);

/// A reduction of a tensor that has elements.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub input: &'a TensorRef<'a>,
    pub axes: &'a [usize],
    /// Whether the fold must meet the reduced positions in row-major order.
    pub ordered: bool,
}

impl Job<'_> {
    /// Reads the input as `dtype`, whose bits `fold` takes, and gives every output to `sink` once.
    pub fn run<F: Fold>(self, fold: F, dtype: DType, sink: Sink<'_, F::Output>) -> Result<()> {
        assert_eq!(dtype.size(), size_of::<F::Input>());
        let total_size = size_of::<F::Total>();
        let needs = Needs { dtype, ordered: self.ordered, block: F::BLOCK, total_size };
        let (axes, kernels) =
            (Axes::new(self.input.layout(), self.axes, needs), Kernels::new(Isa::current()));
        if let Some(plan) = Gathering::new(&axes) {
            return self.gather(&plan, fold, &kernels, sink);
        }
        let (plan, stop) = (&Plan::new(&axes), AtomicBool::new(false));
        let shared = Shared { input: self.input, dtype, plan, fold, kernels, stop };
        if plan.parts == 1 { shared.run_whole(sink) } else { shared.run_in_parts(sink) }
    }

    fn gather<F: Fold>(
        self,
        plan: &Gathering,
        fold: F,
        kernels: &Kernels<F>,
        sink: Sink<'_, F::Output>,
    ) -> Result<()> {
        let Gathering { origin, kept, reduced, offsets, tiles_per_task } = plan;
        share_tiles(kept, *tiles_per_task, &|tiles| {
            let mut outputs = Vec::with_capacity(offsets.len().next_multiple_of(GROUP));
            tiles.map(|index| kept.tile(index)).try_for_each(|tile| {
                let offset = (origin + tile.offset) * size_of::<F::Input>() as isize;
                let (first, offsets) =
                    (self.input.as_ptr().wrapping_offset(offset), &offsets[..tile.size]);
                let runs = Runs { first, offsets, count: reduced.extent, stride: reduced.stride };
                // SAFETY: the plan's runs lie within the input, and `outputs` has room.
                unsafe {
                    (kernels.gather)(fold, runs, outputs.as_mut_ptr());
                    outputs.set_len(tile.size);
                }
                sink(kept, &tile, &outputs)
            })
        })
    }
}

fn share_tiles(
    tiling: &Tiling,
    per_task: usize,
    task: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
) -> Result<()> {
    let len = tiling.len();
    parallel_for(len.div_ceil(per_task), &|at| task(at * per_task..len.min((at + 1) * per_task)))
}

struct Shared<'a, F: Fold> {
    input: &'a TensorRef<'a>,
    dtype: DType,
    plan: &'a Plan,
    fold: F,
    kernels: Kernels<F>,
    /// Set when the work was interrupted, or every output is settled.
    stop: AtomicBool,
}

impl<F: Fold> Shared<'_, F> {
    /// Each task gives whole outputs.
    fn run_whole(&self, sink: Sink<'_, F::Output>) -> Result<()> {
        let Plan { kept, tiles_per_task, .. } = self.plan;
        share_tiles(kept, *tiles_per_task, &|mut tiles| {
            let mut worker = Worker::new(self)?;
            let mut outputs = Vec::with_capacity(kept.tile_size());
            tiles.try_for_each(|index| {
                let tile = kept.tile(index);
                worker.outputs(&tile, &mut outputs)?;
                if self.is_stopped() { Ok(()) } else { sink(kept, &tile, &outputs) }
            })
        })
    }

    /// Each task gives the totals of a range of the reduced positions. They are merged in order.
    fn run_in_parts(&self, sink: Sink<'_, F::Output>) -> Result<()> {
        let Plan { kept, reduced, parts, .. } = self.plan;
        let (fold, tiles) = (self.fold, kept.len());
        let slots: Vec<_> = (0..tiles * parts).map(|_| Mutex::new(Vec::new())).collect();
        let edge = |part: usize| (reduced.len() as u128 * part as u128 / *parts as u128) as usize;
        parallel_for(slots.len(), &|task| {
            if self.is_stopped() {
                return Ok(());
            }
            let (tile, part) = (kept.tile(task % tiles), task / tiles);
            let totals = &mut *lock(&slots[task]);
            Worker::new(self)?.totals(&tile, edge(part)..edge(part + 1), totals)?;
            if tiles == 1 && totals.iter().all(|&total| fold.is_settled(total)) {
                self.stop.store(true, Ordering::Relaxed);
            }
            Ok(())
        })?;
        (0..tiles).try_for_each(|index| {
            let mut totals = Vec::new();
            for slot in slots[index..].iter().step_by(tiles) {
                absorb(fold, &mut totals, 0, lock(slot).iter().copied());
            }
            let outputs: Vec<_> = totals.into_iter().map(|total| fold.output(total)).collect();
            sink(kept, &kept.tile(index), &outputs)
        })
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

/// Merges `later` into the totals from `at` on, or appends it if there are none yet.
#[inline(always)]
fn absorb<F: Fold>(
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
struct Worker<'a, F: Fold> {
    shared: &'a Shared<'a, F>,
    source: Source<'a>,
    planes: Box<Planes<F>>,
}

impl<'a, F: Fold> Worker<'a, F> {
    fn new(shared: &'a Shared<'a, F>) -> Result<Self> {
        let planes: Box<MaybeUninit<Planes<F>>> = Box::new_uninit();
        // SAFETY: planes are valid when uninitialised.
        let planes = unsafe { planes.assume_init() };
        Ok(Self { shared, source: Source::new(shared.input, shared.dtype, shared.plan)?, planes })
    }

    /// Replaces `outputs` with those of `tile`.
    fn outputs(&mut self, tile: &Tile, outputs: &mut Vec<F::Output>) -> Result<()> {
        let Shared { plan, fold, ref kernels, .. } = *self.shared;
        let tiles = 0..plan.reduced.len();
        outputs.clear();
        if plan.reduced.tile_size() * tiles.len() > plan.block {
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
    fn totals(
        &mut self,
        tile: &Tile,
        reduced: Range<usize>,
        totals: &mut Vec<F::Total>,
    ) -> Result<()> {
        let Shared { plan, fold, ref stop, .. } = *self.shared;
        for at in (0..tile.size).step_by(plan.channels) {
            let mut left = reduced.clone();
            loop {
                let (channels, positions) = self.fold_block(tile, at, &mut left)?;
                // SAFETY: the block left `channels` lanes.
                let lanes = (0..channels).map(|lane| unsafe { Lane::load(&*self.planes, lane) });
                let block = lanes.map(|lane| fold.total(lane, positions.start, positions.len()));
                absorb(fold, totals, at, block);
                let is_settled = || totals[at..].iter().all(|&total| fold.is_settled(total));
                if left.is_empty() || is_settled() || self.shared.is_stopped() {
                    break;
                }
                checkpoint().inspect_err(|_| stop.store(true, Ordering::Relaxed))?;
            }
        }
        Ok(())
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
