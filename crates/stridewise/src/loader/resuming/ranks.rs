//! Where the saved ranks stopped, and where this one therefore goes on.

use std::sync::Arc;

use stridewise_core::error::{Result, bail};

use crate::loader::history::{Bookmarks, Ended, History, Stop, keeps_packs};
use crate::loader::lane::{Context, Lane};
use crate::loader::pipeline::Pipeline;
use crate::loader::position::Position;
use crate::loader::state::{MAX_COUNT, Saved};
use crate::order::{Division, Ending, Turns, Uneven};

/// The states of all ranks, or one that stands for all.
pub(super) struct Ranks<'a> {
    pub pipeline: &'a Arc<Pipeline>,
    pub states: Vec<Saved>,
    /// The state that is furthest behind. Ranks that have finished its epoch are in the next.
    earliest: usize,
    pub history: Arc<History>,
    pub stop: Stop,
}

impl<'a> Ranks<'a> {
    pub fn new(pipeline: &'a Arc<Pipeline>, states: Vec<Saved>) -> Result<Self> {
        let earliest = (0..states.len())
            .min_by_key(|&rank| (states[rank].epoch, states[rank].turn))
            .unwrap_or(0);
        let first = &states[earliest];
        let is_endless = first.division.is_endless;
        let mut given = Vec::new();
        for (rank, state) in states.iter().enumerate() {
            let run = |state: &Saved| {
                (state.world_size, state.origin, state.steps_before, state.stage, state.steps)
            };
            let is_same_run = run(state) == run(first) && state.division == first.division;
            if is_same_run && (is_endless || state.epoch == first.epoch) {
                given.push(Some(state.turn));
            } else if !is_endless
                && (state.epoch, state.position) == (first.epoch.wrapping_add(1), 0)
            {
                given.push(None);
            } else {
                bail!(Value, "the states of ranks {earliest} and {rank} are not of one moment");
            }
        }
        if given.iter().all(|turns| *turns == given[0]) {
            given.truncate(1);
        }
        let turns = Turns { world_size: first.world_size, origin: first.origin };
        let stop = Stop { epoch: if is_endless { 0 } else { first.epoch }, turns, given };
        let plan = pipeline.plan(first.division.clone(), first.stage);
        let history = History { root: first.root.clone(), ended: first.ended.clone(), plan }.into();
        Ok(Self { pipeline, states, earliest, history, stop })
    }

    pub fn first(&self) -> &Saved {
        &self.states[self.earliest]
    }

    /// The steps that a state has taken: in its epoch, or under `steps` in all.
    fn steps_of(state: &Saved) -> usize {
        let earlier_passes = (state.epoch as usize).saturating_mul(state.steps.unwrap_or(0));
        earlier_passes.saturating_add(state.position)
    }

    pub fn position(&self, division: Division) -> Result<Position> {
        let options = &self.pipeline.options;
        let first = self.first();
        let is_same_division = division == first.division;
        if is_same_division && first.world_size == options.world_size {
            return self.same_ranks();
        }
        let has_begun = first.origin > 0 || self.stop.given != [Some(0)];
        // An epoch that is one sweep owes nothing to those before it.
        let is_own_start = first.epoch == 0 || !(first.division.goes_on() || division.goes_on());
        if !has_begun && self.history.is_fresh() && is_own_start {
            let division = Division { uneven: options.uneven, ..division };
            return Ok(
                Position::fresh(self.pipeline, division, 0).start_of(self.pipeline, first.epoch)
            );
        }
        let plan = &self.history.plan;
        let origin = self.given_slots()?.filter(|&origin| !self.must_pool_last_rows(origin));
        let stays_in_lanes = division.lanes == plan.lanes()
            && ((division.is_endless && plan.division.is_endless) || keeps_packs(plan, &division));
        let (history, origin, bookmarks) = match origin {
            Some(origin) if is_same_division => (
                self.history.clone(),
                origin,
                self.bookmarks(&self.own_lanes(plan.lanes(), origin))?,
            ),
            Some(origin) if stays_in_lanes => self.end_stage(division, Some(origin))?,
            _ => self.end_stage(division, None)?,
        };
        let turns = Turns { world_size: options.world_size, origin };
        Ok(self.placed(history, first.epoch, turns, self.steps_done(), 0, bookmarks))
    }

    /// The steps of the rank that took most, as this Loader counts them. A run that takes up `steps`,
    /// or gives them up, stays in its epoch.
    fn steps_done(&self) -> usize {
        let first = self.first();
        let is_of_epoch = |state: &&Saved| first.steps.is_some() || state.epoch == first.epoch;
        let done = self.states.iter().filter(is_of_epoch).map(Self::steps_of).max().unwrap_or(0);
        let in_passes = |steps: usize| (first.epoch as usize).saturating_mul(steps).min(MAX_COUNT);
        match (first.steps, self.pipeline.options.steps) {
            (None, Some(steps)) => in_passes(steps) + done,
            (Some(steps), None) => done - in_passes(steps),
            _ => done,
        }
    }

    /// Whether the rows after `origin` slots can be spread over these ranks only if they are divided
    /// anew, since a lane that would need more slots has given its last batch.
    fn must_pool_last_rows(&self, origin: usize) -> bool {
        let plan = &self.history.plan;
        let turns = Turns { world_size: self.pipeline.options.world_size, origin };
        let can_be_cut = plan.batch_rows > Some(1) && plan.division.uneven == Uneven::Spread;
        let is_near = |batches: usize| batches < origin + turns.world_size + plan.lanes();
        let is_spread = |ending: Ending| ending.given <= ending.filled;
        can_be_cut
            && plan.lanes() > 1
            && plan.batches(self.stop.epoch).is_some_and(is_near)
            && !Ending::counted(plan, self.stop.epoch, turns).ok().flatten().is_some_and(is_spread)
    }

    /// The position of ranks that are as they were, each of which goes on from its own state.
    fn same_ranks(&self) -> Result<Position> {
        let rank = self.pipeline.options.rank;
        let own = &self.states[rank % self.states.len()];
        if self.stop.of_rank(rank).is_none() || (self.stop.given.len() > 1 && self.states.len() > 1)
        {
            return Self::new(self.pipeline, vec![own.clone()])?.same_ranks();
        }
        let lanes = self.own_lanes(self.history.plan.lanes(), own.origin);
        let bookmarks = self.bookmarks(&lanes)?;
        let at = self.placed(
            self.history.clone(),
            own.epoch,
            self.stop.turns,
            own.steps_before,
            own.turn,
            bookmarks,
        );
        let at = match self.pipeline.options.steps {
            None => Position { step: own.position, ..at },
            Some(steps) if own.position > own.steps.unwrap_or(steps) => {
                bail!(
                    Value,
                    "the state's position {} is past the pass's {steps} steps",
                    own.position
                )
            }
            Some(_) => return Ok(at),
        };
        // Under "allow" the state may be that of a rank with one batch more.
        let spare = usize::from(own.division.uneven == Uneven::Allow);
        match at.len(self.pipeline)? {
            Some(len) if at.step > len + spare => {
                bail!(Value, "the state's position {} is past the epoch's {len} batches", at.step)
            }
            len => Ok(Position { step: at.step.min(len.unwrap_or(usize::MAX)), ..at }),
        }
    }

    /// The position after `turn` turns of ranks that began after `steps_before` steps.
    fn placed(
        &self,
        history: Arc<History>,
        epoch: u64,
        turns: Turns,
        steps_before: usize,
        turn: usize,
        bookmarks: Bookmarks,
    ) -> Position {
        let total = steps_before.saturating_add(turn);
        let first = self.first();
        let (epoch, step) = match self.pipeline.options.steps {
            None => (epoch, total),
            // The end of a pass stays the end of that pass.
            steps if steps == first.steps && Self::steps_of(first) == total => {
                (first.epoch, first.position)
            }
            Some(steps) => ((total / steps) as u64, total % steps),
        };
        let marks = bookmarks.into_iter().map(|(lane, bookmark)| (lane, bookmark.into())).collect();
        Position { history, epoch, step, turns, steps_before, turn, marks, ending: Arc::default() }
    }

    fn own_lanes(&self, lanes: usize, origin: usize) -> Vec<usize> {
        let options = &self.pipeline.options;
        Turns { world_size: options.world_size, origin }.lanes_of(options.rank, lanes).collect()
    }

    /// The count of slots that were given, if they are the first ones, and are the batches that any
    /// ranks would have had.
    fn given_slots(&self) -> Result<Option<usize>> {
        let turns = self.stop.turns;
        let next_slot = |rank: usize| self.stop.of_rank(rank).map(|turn| turns.slot(rank, turn));
        let slots = (0..turns.world_size).filter_map(next_slot).min().unwrap_or(0);
        let (ending, first_recut) = self.saved_ending()?;
        let is_at_slots = |rank: usize| {
            let turn = turns.count(rank, slots);
            match self.stop.of_rank(rank) {
                Some(own) => own == turn,
                None => ending.is_some_and(|ending| turns.slot(rank, turn) >= ending.given),
            }
        };
        let is_recut = first_recut.is_some_and(|first| first < slots);
        Ok(((0..turns.world_size).all(is_at_slots) && !is_recut).then_some(slots))
    }

    /// How the saved ranks' epoch ends, and the first slot that was cut anew to suit them.
    fn saved_ending(&self) -> Result<(Option<Ending>, Option<usize>)> {
        let Stop { turns, epoch, .. } = self.stop;
        let plan = &self.history.plan;
        if plan.batch_rows.is_some() || !plan.is_formed_whole() {
            let ending = Ending::counted(plan, epoch, turns)?;
            return Ok((ending, ending.and_then(|ending| ending.first_recut(plan, epoch))));
        }
        let pipeline = self.pipeline.measuring_for(&plan.division)?;
        let start = self.history.starts(self.pipeline, epoch, &[0])?.remove(&0);
        let context = Context::new(pipeline, plan.clone(), epoch, turns, false)?;
        let mut lane = Lane::new(context, start.expect("it was asked for"), 0);
        Ok((lane.ending()?, lane.first_recut))
    }

    /// Ends the saved stage. With an `origin`, each lane keeps its rows, and the slots count on.
    fn end_stage(
        &self,
        division: Division,
        origin: Option<usize>,
    ) -> Result<(Arc<History>, usize, Bookmarks)> {
        let old = &self.history.plan;
        let own = self.own_lanes(division.lanes, origin.unwrap_or(0));
        let needed = if origin.is_some() { own.clone() } else { (0..old.lanes()).collect() };
        let mut bookmarks = self.bookmarks(&needed)?;
        let unknown: Vec<_> =
            needed.into_iter().filter(|lane| !bookmarks.contains_key(lane)).collect();
        bookmarks.extend(self.history.starts(self.pipeline, self.stop.epoch, &unknown)?);
        let stage = old.stage;
        let stop = Stop { epoch: self.first().epoch, ..self.stop.clone() };
        let ended =
            Ended { division: old.division.clone(), stage, stop, redivides: origin.is_none() };
        let (plan, mut bookmarks) = ended.hand_on(self.pipeline, bookmarks, &division)?;
        bookmarks.retain(|lane, _| own.binary_search(lane).is_ok());
        let ended = self.history.ended.iter().cloned().chain([ended]).collect();
        let history = History { root: self.history.root.clone(), ended, plan };
        Ok((history.into(), origin.unwrap_or(0), bookmarks))
    }
}
