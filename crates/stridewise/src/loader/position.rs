//! How far one rank has come.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use stridewise_core::error::{Result, bail};

use super::history::{History, Root};
use super::pipeline::Pipeline;
use super::pool::Mark;
use super::sampler::{Advance, Sampler};
use crate::order::{Bookmark, DEFAULT_RANK_BYTES, Division, Ending, Plan, Turns};

#[derive(Clone)]
pub(super) struct Position {
    /// The plan that is in force, and those before it.
    pub history: Arc<History>,
    pub epoch: u64,
    /// The batches of this epoch that have been yielded.
    pub step: usize,
    /// The ranks, which may have begun in the middle of an epoch.
    pub turns: Turns,
    /// The steps that were taken before they did: in this epoch, or under `steps` in all.
    pub steps_before: usize,
    /// This rank's turns since, counting those of lanes that had run out.
    pub turn: usize,
    /// Where some of its lanes are, or were earlier. Without a mark, a lane's place is found from the
    /// history.
    pub marks: BTreeMap<usize, Mark>,
    /// How a table's epoch ends, once its batches have been counted.
    pub ending: Arc<OnceLock<Ending>>,
}

impl Position {
    pub fn first(pipeline: &Pipeline) -> Self {
        Self::fresh(pipeline, pipeline.division(pipeline.options.lanes), 0)
    }

    /// The start of `epoch` in a run that has had `division` all along.
    pub fn fresh(pipeline: &Pipeline, division: Division, epoch: u64) -> Self {
        Self::new(pipeline, History::first(pipeline, division).into(), epoch)
    }

    /// The start of `epoch`, or under `steps` of the history's last stage.
    pub fn new(pipeline: &Pipeline, history: Arc<History>, epoch: u64) -> Self {
        let turns = Turns { world_size: pipeline.options.world_size, origin: 0 };
        let marks = BTreeMap::new();
        Self {
            history,
            epoch,
            step: 0,
            turns,
            steps_before: 0,
            turn: 0,
            marks,
            ending: Arc::default(),
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.history.plan
    }

    /// Refuses a plan that some rank could not follow. It fails alike on every rank, so none waits
    /// for another that has stopped.
    pub fn check(&self, pipeline: &Arc<Pipeline>) -> Result<()> {
        let plan = self.plan();
        if plan.goes_on() {
            super::shares::check(pipeline, plan)?;
        }
        if !plan.options.shuffle && self.turns.world_size > 1 {
            self.len(pipeline)?;
        }
        let lanes = self.turns.lanes_of(0, plan.lanes()).len();
        let bytes = plan.division.buffer_bytes(&plan.extents).saturating_mul(lanes);
        if plan.division.shuffle_buffer.is_none() && bytes > DEFAULT_RANK_BYTES {
            bail!(
                Value,
                "each rank would read {lanes} lanes, whose buffers take {} GiB: use fewer lanes, which \
                 a state allows with reshard=True, or give shuffle_buffer",
                bytes.div_ceil(1 << 30)
            );
        }
        Ok(())
    }

    /// This rank's batches in the whole epoch, if that is known.
    pub fn len(&self, pipeline: &Arc<Pipeline>) -> Result<Option<usize>> {
        if let Some(steps) = pipeline.options.steps {
            return Ok(Some(steps));
        }
        let own = |ending: Ending| {
            self.steps_before + self.turns.count(pipeline.options.rank, ending.given)
        };
        Ok(self.ending(pipeline)?.map(own))
    }

    /// How the epoch ends, if that is known.
    pub fn ending(&self, pipeline: &Arc<Pipeline>) -> Result<Option<Ending>> {
        let plan = self.plan();
        if plan.batch_rows.is_some() || !plan.is_formed_whole() {
            return Ending::counted(plan, self.epoch, self.turns);
        }
        // Not `get_or_init`, whose lock a fork could catch held.
        if let Some(ending) = self.ending.get() {
            return Ok(Some(*ending));
        }
        let ending = Sampler::new(pipeline, self, false)?.ending()?;
        _ = ending.map(|ending| self.ending.set(ending));
        Ok(ending)
    }

    /// The bookmarks of `lanes`, each at this position or before it.
    pub fn bookmarks(
        &self,
        pipeline: &Arc<Pipeline>,
        lanes: impl Iterator<Item = usize>,
    ) -> Result<BTreeMap<usize, Bookmark>> {
        let (marked, unmarked): (Vec<_>, Vec<_>) =
            lanes.partition(|lane| self.marks.contains_key(lane));
        let mut bookmarks = self.history.starts(pipeline, self.epoch, &unmarked)?;
        bookmarks.extend(marked.into_iter().map(|lane| (lane, self.marks[&lane].bookmark(lane))));
        Ok(bookmarks)
    }

    pub fn record(&mut self, advance: &Advance) {
        self.step += 1;
        self.turn = advance.turn;
        self.marks.extend(advance.mark.clone());
    }

    /// The start of `epoch`.
    pub fn start_of(&self, pipeline: &Pipeline, epoch: u64) -> Self {
        if pipeline.options.steps.is_some() {
            return self.seek(pipeline, epoch, 0);
        }
        let plan = self.plan();
        // A weighted mix goes on from epoch to epoch, so it keeps what its history has made of it.
        let can_go_there = match self.history.root {
            Root::Forgotten => epoch > self.epoch,
            _ => self.history.is_fresh() || epoch > self.history.first_epoch(),
        };
        // A loaded state's rule for uneven ends lasts only for its epoch.
        let uneven = pipeline.options.uneven;
        if plan.goes_on() && can_go_there {
            let mut marks = self.marks.clone();
            marks.retain(|_, mark| mark.place().0 < epoch);
            let history = match plan.division.uneven == uneven {
                true => self.history.clone(),
                false => self.history.with_uneven(pipeline, uneven).into(),
            };
            return Self { marks, ..Self::new(pipeline, history, epoch) };
        }
        Self::fresh(pipeline, Division { uneven, ..plan.division.clone() }, epoch)
    }

    /// The position after `step` batches of `epoch`. Under `steps`, those may be more than a pass has.
    pub fn seek(&self, pipeline: &Pipeline, epoch: u64, step: usize) -> Self {
        let Some(steps) = pipeline.options.steps else {
            let is_on_the_way = epoch == self.epoch && step >= self.steps_before && step > 0;
            let from = if is_on_the_way { self.clone() } else { self.start_of(pipeline, epoch) };
            let turn = (from.turn + step).saturating_sub(from.step);
            return Self { epoch, step, ..from.at_turn(turn) };
        };
        let total = (epoch as usize).saturating_mul(steps).saturating_add(step);
        let earliest_turn = if self.history.root == Root::Forgotten { self.turn } else { 0 };
        let from = match total >= self.steps_before.saturating_add(earliest_turn) {
            true => self.clone(),
            false => Self::fresh(pipeline, self.plan().division.clone(), 0),
        };
        let turn = total - from.steps_before;
        // The end of a pass is not yet the start of the next.
        let passes = step.saturating_sub(1) / steps;
        Self {
            epoch: epoch.wrapping_add(passes as u64),
            step: step - passes * steps,
            ..from.at_turn(turn)
        }
    }

    fn at_turn(mut self, turn: usize) -> Self {
        if turn < self.turn {
            let slots = self.turns.slot(0, turn);
            let plan = self.history.plan.clone();
            let epoch = if plan.division.is_endless { 0 } else { self.epoch };
            self.marks.retain(|&lane, mark| mark.place() <= (epoch, plan.slots_of(lane, slots)));
        }
        Self { turn, ..self }
    }
}
