//! What only the fronts ask of a Loader.
//!
//! Python takes the position's lock only with the GIL, so that no fork finds it held, and does slow
//! work only without the GIL. So whatever needs both is two or three calls here, joined by a [`LoaderPosition`].

use stridewise_core::error::{Result, bail};
use stridewise_core::threads::lock;

use super::pass::Leftovers;
use super::position::Position;
use super::sampler::Sampler;
use super::{Loader, resuming, state};
use crate::order::{LoaderOptions, Turns, Uneven};

/// A position, apart from the Loader's own.
pub struct LoaderPosition(Position);

/// How an epoch ends, for a framework that gathers the ranks' results at each step.
pub struct LastStep {
    /// Whether all ranks have one count of batches.
    pub is_even: bool,
    /// Whether this rank's last batch only repeats one that has been given.
    pub is_repeat: bool,
    /// If every earlier batch is whole, the rows of that step that are no repeats, on all ranks
    /// together. They come first, in the order of the ranks.
    pub rows: Option<usize>,
}

#[doc(hidden)]
impl Loader {
    pub fn place_for_len(&self) -> LoaderPosition {
        LoaderPosition(lock(&self.0.progress).for_len(&self.0.pipeline))
    }

    /// The start of a run that has had this Loader's options all along.
    pub fn first_place(&self) -> LoaderPosition {
        LoaderPosition(Position::first(&self.0.pipeline))
    }

    pub fn len_at(&self, at: &LoaderPosition) -> Result<usize> {
        let Some(len) = at.0.len(&self.0.pipeline)? else {
            bail!(
                Type,
                "this Loader has no len, since its count of batches depends on data that is yet to \
                 be read (max_tokens, pack_to, group_by, filter or map, files that count no rows, or \
                 a window that drops rows): give steps to fix the count"
            );
        };
        Ok(len)
    }

    /// Whether [`Loader::len`] exists, and is the same in every epoch.
    pub fn has_steady_len(&self) -> bool {
        self.0.pipeline.has_steady_len()
    }

    pub fn last_step(&self, LoaderPosition(at): &LoaderPosition) -> Result<LastStep> {
        let pipeline = &self.0.pipeline;
        let Some(ending) = at.ending(pipeline)?.filter(|_| pipeline.options.steps.is_none()) else {
            return Ok(LastStep { is_even: true, is_repeat: false, rows: None });
        };
        let plan = at.plan();
        let count = |rank: usize| at.turns.count(rank, ending.given);
        let last_slot = |rank: usize| at.turns.slot(rank, count(rank).saturating_sub(1));
        let rows = |size: usize| {
            let all: usize = (0..plan.lanes()).filter_map(|lane| plan.quota(lane, at.epoch)).sum();
            all.saturating_sub(last_slot(0) * size)
        };
        Ok(LastStep {
            is_even: count(0) == count(at.turns.world_size - 1),
            is_repeat: last_slot(pipeline.options.rank) >= ending.filled,
            rows: plan.batch_rows.filter(|_| plan.options.uneven == Uneven::Repeat).map(rows),
        })
    }

    pub fn read_state(&self, state: &str, may_reshard: bool) -> Result<LoaderPosition> {
        resuming::resume(&self.0.pipeline, state, may_reshard).map(LoaderPosition)
    }

    pub fn move_to(&self, to: LoaderPosition) {
        lock(&self.0.progress).load(to.0);
    }

    pub fn place_for_skip(&self) -> Result<LoaderPosition> {
        lock(&self.0.progress).for_skip(&self.0.pipeline).map(LoaderPosition)
    }

    pub fn after_skipping(
        &self,
        LoaderPosition(mut at): LoaderPosition,
        batches: usize,
    ) -> Result<LoaderPosition> {
        let pipeline = &self.0.pipeline;
        if let Some(len) = at.len(pipeline)? {
            let step = at.step.saturating_add(batches);
            let step = if pipeline.options.steps.is_some() { step } else { step.min(len) };
            return Ok(LoaderPosition(at.seek(pipeline, at.epoch, step)));
        }
        // Lanes may run out on the way, and only their rows can tell.
        let mut sampler = Sampler::new(pipeline, &at, false)?;
        for _ in 0..batches {
            let Some(planned) = sampler.next()? else { break };
            at.record(&planned.progress);
        }
        Ok(LoaderPosition(at))
    }

    pub fn skip_to(&self, to: LoaderPosition) {
        lock(&self.0.progress).skip_to(to.0);
    }

    /// A state that is the same on every rank, for frameworks that have all ranks write one file.
    pub fn common_state(&self) -> String {
        state::write(&self.0.pipeline, &self.position(), false).to_string()
    }

    /// All that decides the order, as a JSON object. Ranks that share the rows must agree on it.
    pub fn settings(&self) -> String {
        let pipeline = &self.0.pipeline;
        let options = &pipeline.options;
        let mut settings = state::write(pipeline, &Position::first(pipeline), false);
        settings["lanes"] = options.lanes.unwrap_or(options.world_size).into();
        settings["too_long"] = options.too_long.name().into();
        settings["bad_rows"] = options.bad_rows.name().into();
        settings.to_string()
    }

    /// Makes the next pass go on from `step` of `epoch`, for frameworks that count steps themselves.
    pub fn seek(&self, epoch: u64, step: usize) {
        let mut progress = lock(&self.0.progress);
        let at = match (epoch, step) == (progress.at.epoch, progress.at.step) {
            true => progress.at.clone(),
            false => progress.at.seek(&self.0.pipeline, epoch, step),
        };
        progress.load(at);
    }

    /// Whether [`Loader::seek`] has to read the rows that it passes.
    pub fn seeks_by_replay(&self) -> bool {
        self.0.pipeline.is_lazy() && !self.position().plan().can_jump()
    }

    /// Calls the present position `step` of `epoch`, and goes on with the same batches. A framework
    /// whose ranks have changed counts its steps anew in this way.
    ///
    /// Without `steps`, an epoch has an order of its own, so only the step can change, and only by as
    /// many as were taken before the present ranks began.
    pub fn renumber(&self, epoch: u64, step: usize) -> Result<()> {
        let mut progress = lock(&self.0.progress);
        let at = progress.at.clone();
        let at = match self.0.pipeline.options.steps {
            Some(steps) => {
                let turns = Turns { origin: at.turns.slot(0, at.turn), ..at.turns };
                let steps_before = (epoch as usize).saturating_mul(steps).saturating_add(step);
                Position { epoch, step, turns, steps_before, turn: 0, ..at }
            }
            None if epoch == at.epoch && step >= at.turn => {
                Position { step, steps_before: step - at.turn, ..at }
            }
            None => bail!(Value, "without steps, this position cannot be step {step} of {epoch}"),
        };
        progress.load(at);
        Ok(())
    }

    /// The batches of the current epoch that have been yielded or skipped.
    pub fn step(&self) -> usize {
        lock(&self.0.progress).at.step
    }

    /// The options that it was made with.
    pub fn options(&self) -> &LoaderOptions {
        &self.0.pipeline.options
    }

    /// The rows of all its sources, if they are counted.
    pub fn rows(&self) -> Option<usize> {
        let pipeline = &self.0.pipeline;
        pipeline.sources.iter().all(|source| source.is_counted()).then(|| pipeline.stored_rows())
    }

    /// The buffers and the reading thread that are kept for the next pass under `steps`.
    pub fn take_leftovers(&self) -> Option<Leftovers> {
        lock(&self.0.progress).sampler.take().map(Leftovers::from)
    }
}
