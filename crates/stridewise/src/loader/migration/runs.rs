//! A stream's old windows and slices as the engine's runs, which it can read.

use std::cell::OnceCell;
use std::sync::Arc;

use stridewise_core::error::Result;

use super::bookmark::Unseen;
use super::epoch::{Draws, Epoch};
use super::shares::Share;
use super::windows::{Open, Slice, Window, joined};
use crate::loader::buffer::Buffer;
use crate::loader::lane::Context;
use crate::loader::lane_source::LaneSource;
use crate::loader::pipeline::Pipeline;
use crate::loader::state::MAX_COUNT;
use crate::order::{
    BufferSize, Division, Layout, Listed, Plan, Rows, Run, Selected, SourceCursor, Stage, Turns,
    Uneven,
};

/// A state spells out a run's slices for each stretch of it, so many slices become several runs.
/// To be well shuffled, each has at least this many, and the rows of this many windows.
const FEWEST_RUN_SLICES: usize = 256;
const FEWEST_RUN_WINDOWS: usize = 2;

/// The engine's runs for what is `unseen` of `share`.
pub(super) fn source_cursor(
    plan: &Plan,
    epoch: &Epoch,
    share: &Share<'_>,
    unseen: Unseen,
) -> Result<SourceCursor> {
    // A row's random steps then draw as they would have in an epoch's first sweep.
    let sweep = epoch.number.wrapping_add(unseen.sweep);
    let open = unseen.windows.iter().map(|window| window_run(plan, share, window, sweep));
    let mut runs: Vec<_> = open.collect();
    let slices = joined(unseen.slices, share.random(Draws::Rest, unseen.sweep, 0))?;
    let rows: usize = slices.iter().map(|(_, rows)| rows.len()).sum();
    let by_rows = rows / share.source.window_rows / FEWEST_RUN_WINDOWS;
    let count = by_rows.min(slices.len() / FEWEST_RUN_SLICES).max(1);
    for slices in slices.chunks(slices.len().div_ceil(count).max(1)) {
        let rows = Rows::Listed(listed(plan, share, slices).into());
        runs.push(Run::new(
            sweep,
            Layout { rows, strands: plan.buffer(share.source.place).strands },
        ));
    }
    Ok(SourceCursor { runs, next_sweep: sweep.wrapping_add(1) })
}

fn listed(plan: &Plan, share: &Share<'_>, slices: &[Slice]) -> Listed {
    let scale = plan.extents[share.source.place].scale();
    Listed {
        slices: slices.iter().map(|(part, r)| (*part, r.start * scale, r.end * scale)).collect(),
        shuffle: None,
        permutation: share.source.permutation.as_ref().map(|random| random.0),
    }
}

/// `window` as one of the engine's buffers, with the same rows in the same order.
fn window_run(plan: &Plan, share: &Share<'_>, window: &Window, sweep: u64) -> Run {
    let shuffle = window.random.as_ref().map(|random| random.0);
    let listed = Listed { shuffle, ..listed(plan, share, &window.slices) };
    let run = Run::new(sweep, Layout { rows: Rows::Listed(listed.into()), strands: 0 });
    let Some(Open { rows, places, cut }) = &window.open else { return run };
    let mut places = places.clone();
    let fragment = places.first_mut().filter(|_| *cut > 0).map(|first| {
        first.start += 1;
        // The row's length is not known here, and a fragment ends with its row at the latest.
        Selected::Fragment(first.start - 1, *cut..MAX_COUNT)
    });
    let due = fragment.into_iter().chain(places.into_iter().map(Selected::Whole)).collect();
    Run { due: Some(due), rows: share.source.is_mapped.then_some(*rows), ..run }
}

/// Has the engine read windows, and measure their rows as one stage needed them measured.
pub(super) struct Reader<'a> {
    pipeline: &'a Arc<Pipeline>,
    epoch: &'a Epoch,
    stage: usize,
    /// Made for the first window, since most places are found without reading.
    context: OnceCell<Result<Arc<Context>>>,
}

impl<'a> Reader<'a> {
    pub fn new(pipeline: &'a Arc<Pipeline>, epoch: &'a Epoch, stage: usize) -> Self {
        Self { pipeline, epoch, stage, context: OnceCell::new() }
    }

    /// That of a lane that takes any run as one buffer, and ends with it.
    fn context(&self) -> Result<Arc<Context>> {
        let pipeline = self.epoch.measuring(self.pipeline, self.stage)?;
        let division = Division {
            buffers: vec![Some(BufferSize::default()); pipeline.sources.len()],
            uneven: Uneven::Allow,
            is_endless: false,
            weights: None,
            ..pipeline.division(Some(1))
        };
        let plan = pipeline.plan(division, Stage::default());
        Context::new(pipeline, plan, 0, Turns { world_size: 1, origin: 0 }, false)
    }

    /// The rows of `window` in their order, unless it has none.
    pub fn read(&self, share: &Share<'_>, window: &Window) -> Result<Option<Arc<Buffer>>> {
        let context = self.context.get_or_init(|| self.context()).clone()?;
        let run = window_run(&context.plan, share, window, 0);
        let runs = (!run.units.is_empty()).then_some(run).into_iter().collect();
        let cursor = SourceCursor { runs, next_sweep: 1 };
        let mut lane_source = LaneSource::new(context, (0, share.source.place), 0..0, cursor);
        if !lane_source.prepare()? {
            return Ok(None);
        }
        let buffer = lane_source.next().chunk.buffer.clone();
        // If a failure cut the buffer short, it comes after the last row.
        lane_source.advance(buffer.samples.len(), true);
        lane_source.prepare().map(|_| Some(buffer))
    }
}
