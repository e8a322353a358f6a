//! Runs a plan: shares its tiles among threads.
#![allow(unsafe_code)]

use std::array;
use std::sync::atomic::{AtomicBool, Ordering};

use super::axes::{Axes, FoldNeeds};
use super::plan::{Gathering, Plan};
use super::tiling::{Tile, Tiling};
use super::worker::{MatrixJob, Worker, absorb};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::Isa;
use crate::kernels::reduce::{Fold, GROUP, Kernels, Runs, STREAMS, Streams};
use crate::tensor::TensorRef;
use crate::threads::{parallel_map, parallel_ranges};

/// Takes the outputs of one tile of the kept axes, in the tile's order, on any thread.
pub(super) type OutputSink<'a, T> = &'a (dyn Fn(&Tiling, &Tile, &[T]) -> Result<()> + Sync);

/// A reduction of a tensor that has elements.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub input: &'a TensorRef<'a>,
    pub axes: &'a [usize],
}

impl Job<'_> {
    /// Reads the input as `dtype`, whose bits `fold` takes, and gives every output to `sink` once.
    pub fn run<F: Fold>(
        self,
        fold: F,
        dtype: DType,
        sink: OutputSink<'_, F::Output>,
    ) -> Result<()> {
        assert_eq!(dtype.size(), size_of::<F::Input>());
        let total_size = size_of::<F::Total>();
        let needs = FoldNeeds { dtype, ordered: F::IS_ORDERED, block: F::BLOCK, total_size };
        let axes = Axes::new(self.input.layout(), self.axes, needs);
        let kernels = Kernels::new(Isa::current());
        if let Some(plan) = Gathering::new(&axes) {
            return self.gather(&plan, fold, &kernels, sink);
        }
        let (plan, stop) = (&Plan::new(&axes), AtomicBool::new(false));
        let job = MatrixJob { input: self.input, dtype, plan, fold, kernels, stop };
        if plan.parts == 1 { job.run_whole(sink) } else { job.run_in_parts(sink) }
    }

    /// The walk for one reduced axis whose runs are read in place.
    fn gather<F: Fold>(
        self,
        plan: &Gathering,
        fold: F,
        kernels: &Kernels<F>,
        sink: OutputSink<'_, F::Output>,
    ) -> Result<()> {
        let Gathering { origin, kept, reduced, offsets, streams, tiles_per_task } = plan;
        parallel_ranges(kept.len(), *tiles_per_task, &|tiles| {
            let mut outputs = Vec::with_capacity(offsets.len().next_multiple_of(GROUP));
            for tile in tiles.map(|index| kept.tile(index)) {
                let offset = (origin + tile.offset) * size_of::<F::Input>() as isize;
                let first = self.input.as_ptr().wrapping_offset(offset);
                let offsets = &offsets[..tile.size];
                let runs = Runs { first, offsets, count: reduced.extent, stride: reduced.stride };
                // SAFETY: the plan's runs lie within the input, and `outputs` has room.
                unsafe {
                    match streams {
                        true => stream(fold, kernels, runs, outputs.as_mut_ptr()),
                        false => (kernels.gather)(fold, runs, outputs.as_mut_ptr()),
                    }
                    outputs.set_len(tile.size);
                }
                sink(kept, &tile, &outputs)?;
            }
            Ok(())
        })
    }
}

/// Writes the output of each run. Each stream takes a quarter of the runs, so that they lie apart.
///
/// # Safety
///
/// The runs must be readable and of adjacent values, and `outputs` have room for one each.
unsafe fn stream<F: Fold>(fold: F, kernels: &Kernels<F>, runs: Runs<'_>, outputs: *mut F::Output) {
    let Runs { first, offsets, count, .. } = runs;
    let share = offsets.len().div_ceil(STREAMS);
    for turn in 0..share {
        // A stream that has no run left takes the last one again.
        let taken = array::from_fn(|stream| (stream * share + turn).min(offsets.len() - 1));
        let firsts = taken.map(|run| first.cast::<F::Input>().wrapping_offset(offsets[run]).cast());
        // SAFETY: the caller's.
        unsafe {
            let totals = (kernels.totals)(fold, &Streams { firsts, starts: [0; STREAMS], count });
            for (run, total) in taken.into_iter().zip(totals) {
                outputs.add(run).write(fold.output(total));
            }
        }
    }
}

impl<F: Fold> MatrixJob<'_, F> {
    /// Each task gives whole outputs.
    fn run_whole(&self, sink: OutputSink<'_, F::Output>) -> Result<()> {
        let Plan { kept, tiles_per_task, .. } = self.plan;
        parallel_ranges(kept.len(), *tiles_per_task, &|mut tiles| {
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
    fn run_in_parts(&self, sink: OutputSink<'_, F::Output>) -> Result<()> {
        let Plan { kept, reduced, parts, .. } = self.plan;
        let (fold, tiles) = (self.fold, kept.len());
        let first_tile_of =
            |part: usize| (reduced.len() as u128 * part as u128 / *parts as u128) as usize;
        // The totals of each task, which is one part of one tile.
        let of_tasks = parallel_map(0..tiles * parts, |task| {
            let mut totals = Vec::new();
            if self.is_stopped() {
                return Ok(totals);
            }
            let (tile, part) = (kept.tile(task % tiles), task / tiles);
            let own = first_tile_of(part)..first_tile_of(part + 1);
            Worker::new(self)?.totals(&tile, own, &mut totals)?;
            // Once `any` has found a true value for every output, the other parts need not run.
            if tiles == 1 && totals.iter().all(|&total| fold.is_settled(total)) {
                self.stop.store(true, Ordering::Relaxed);
            }
            Ok(totals)
        })?;
        (0..tiles).try_for_each(|index| {
            let mut totals = Vec::new();
            for later in of_tasks[index..].iter().step_by(tiles) {
                absorb(fold, &mut totals, 0, later.iter().copied());
            }
            let outputs: Vec<_> = totals.into_iter().map(|total| fold.output(total)).collect();
            sink(kept, &kept.tile(index), &outputs)
        })
    }
}
