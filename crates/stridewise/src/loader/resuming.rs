//! From the states that some ranks saved to the position of this one.
//!
//! If only the ranks differ, they simply take the remaining slots in turn. If the division differs
//! too, the saved stage ends, and hands on what it has not given.

use std::sync::Arc;

use serde_json::Value;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::warnings::warn;

use super::history::{Bookmarks, Ended, History, Root, Stop, keeps_packs};
use super::lane::{Context, Lane};
use super::migration;
use super::pipeline::Pipeline;
use super::position::Position;
use super::state::{self, Saved, VERSION};
use crate::order::{Division, Ending, Turns, Uneven};

/// A rank that reads more than so many times the rows that it gives is warned.
const MOST_SHARES_READ: usize = 2;

/// The position that one state, or a list of all ranks' states, leaves this rank at.
pub(super) fn resume(pipeline: &Arc<Pipeline>, text: &str, may_reshard: bool) -> Result<Position> {
    let saved = Ranks::new(pipeline, parse(pipeline, text)?)?;
    let division = next_division(pipeline, &saved.first().division, may_reshard)?;
    let at = saved.position(division)?;
    at.check(pipeline)?;
    let lanes = at.plan().lanes();
    let shares = at.turns.world_size / at.turns.lane_stride(lanes);
    if shares > MOST_SHARES_READ && pipeline.is_lazy() {
        warn(format!(
            "the state has {lanes} lanes, so each of {} ranks reads {shares} times the rows that it \
             gives: load it with reshard=True, or on a count of ranks that divides {lanes}",
            at.turns.world_size
        ));
    }
    Ok(at)
}

fn parse(pipeline: &Arc<Pipeline>, text: &str) -> Result<Vec<Saved>> {
    let parsed: Value = serde_json::from_str(text)
        .map_err(|cause| error!(Value, "the loader's state is not JSON: {cause}"))?;
    let states = parsed.as_array().map_or(std::slice::from_ref(&parsed), Vec::as_slice);
    let Some(first) = states.first() else { bail!(Value, "the list of states is empty") };
    let mut saved = match &first["version"] {
        Value::Null => bail!(
            Value,
            "this is no loader's state, as it has no version: give what state_dict() gave"
        ),
        version if states.iter().any(|state| state["version"] != *version) => {
            bail!(Value, "the states in the list are of different versions")
        }
        version => match version.as_u64() {
            Some(VERSION) => {
                states.iter().map(|state| state::parse(pipeline, state)).collect::<Result<_>>()?
            }
            Some(1..VERSION) => migration::migrate(pipeline, states, parsed.is_array())?,
            Some(_) => bail!(Value, "a state of version {version} needs a newer stridewise"),
            None => bail!(Value, "the state's version is {version}, not a count"),
        },
    };
    let ranks = saved[0].world_size;
    if parsed.is_array() && states.len() != ranks {
        bail!(Value, "the list has {} states, but was saved by {ranks} ranks", states.len());
    }
    // States that name their rank may come in any order.
    saved.sort_by_key(|state| state.rank);
    let is_misplaced =
        |(rank, state): &(usize, &Saved)| state.rank.is_some_and(|named| named != *rank);
    if let Some((rank, _)) = saved.iter().enumerate().find(is_misplaced).filter(|_| saved.len() > 1)
    {
        bail!(Value, "the list must hold each rank's state once, and lacks rank {rank}'s");
    }
    Ok(saved)
}

/// The division to go on with: the `saved` one, but for what this Loader has changed.
fn next_division(pipeline: &Pipeline, saved: &Division, may_reshard: bool) -> Result<Division> {
    let options = &pipeline.options;
    let show = |value: Option<String>| value.unwrap_or("null".into());
    let sizes = [
        (
            "batch_size",
            saved.batch_size.map(|n| n.to_string()),
            options.batch_size.map(|n| n.to_string()),
        ),
        (
            "max_tokens",
            saved.max_tokens.map(|n| n.to_string()),
            options.max_tokens.map(|n| n.to_string()),
        ),
        // To give a size in place of the default is the remedy for buffers that are too large.
        (
            "shuffle_buffer",
            saved.shuffle_buffer.or(options.shuffle_buffer).map(|n| n.to_string()),
            options.shuffle_buffer.map(|n| n.to_string()),
        ),
    ];
    let changed = sizes.into_iter().find(|(_, saved, ours)| saved != ours);
    if let Some((name, saved, ours)) = changed.filter(|_| !may_reshard) {
        bail!(
            Value,
            "the state was saved with {name}={}, not {}: load it with reshard=True",
            show(saved),
            show(ours)
        );
    }
    let saved_lanes = if pipeline.is_table { saved.like_batches } else { saved.lanes };
    let ours = pipeline.division(if may_reshard { options.lanes } else { Some(saved_lanes) });
    let keeps_order = ours.lanes == saved.lanes
        && (ours.batch_size, ours.max_tokens) == (saved.batch_size, saved.max_tokens);
    let like_batches = if keeps_order { saved.like_batches } else { ours.like_batches };
    let has_same_buffers = (ours.lanes, ours.shuffle_buffer, &ours.weights)
        == (saved.lanes, saved.shuffle_buffer, &saved.weights)
        && saved.buffers.iter().all(Option::is_some);
    // The default sizes depend on the fields, which may have changed without a change of the order.
    let has_same_pools = has_same_buffers && options.group_by.as_ref().is_none_or(|_| keeps_order);
    Ok(Division {
        uneven: saved.uneven,
        like_batches,
        buffers: if has_same_buffers { saved.buffers.clone() } else { ours.buffers.clone() },
        pool: if has_same_pools && ours.pool.is_some() == saved.pool.is_some() {
            saved.pool
        } else {
            ours.pool
        },
        ..ours
    })
}

/// The states of all ranks, or one that stands for all.
struct Ranks<'a> {
    pipeline: &'a Arc<Pipeline>,
    states: Vec<Saved>,
    /// The state that is furthest behind. Ranks that have finished its epoch are in the next.
    earliest: usize,
    history: Arc<History>,
    stop: Stop,
}

impl<'a> Ranks<'a> {
    fn new(pipeline: &'a Arc<Pipeline>, states: Vec<Saved>) -> Result<Self> {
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

    fn first(&self) -> &Saved {
        &self.states[self.earliest]
    }

    /// The steps that a state has taken: in its epoch, or under `steps` in all.
    fn steps_of(state: &Saved) -> usize {
        let earlier_passes = (state.epoch as usize).saturating_mul(state.steps.unwrap_or(0));
        earlier_passes.saturating_add(state.position)
    }

    fn position(&self, division: Division) -> Result<Position> {
        let options = &self.pipeline.options;
        let first = self.first();
        let is_same_division = division == first.division;
        if is_same_division && first.world_size == options.world_size {
            return self.same_ranks();
        }
        let has_begun = first.origin > 0 || self.stop.given != [Some(0)];
        let is_first_stage = self.history.ended.is_empty() && self.history.root == Root::Start;
        if !has_begun && is_first_stage && (self.stop.epoch == 0 || !self.history.plan.goes_on()) {
            let division = Division { uneven: options.uneven, ..division };
            return Ok(
                Position::fresh(self.pipeline, division, 0).start_of(self.pipeline, first.epoch)
            );
        }
        let plan = &self.history.plan;
        let origin = self.given_slots()?;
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
        let is_of_epoch = |state: &&Saved| first.steps.is_some() || state.epoch == first.epoch;
        let steps_before =
            self.states.iter().filter(is_of_epoch).map(Self::steps_of).max().unwrap_or(0);
        let turns = Turns { world_size: options.world_size, origin };
        // A run that had `steps` and has them no more goes on in the sweep that it has come to.
        let epoch = if first.steps.is_some() { history.plan.stage.epoch } else { first.epoch };
        Ok(self.placed(history, epoch, turns, steps_before, 0, bookmarks))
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
        let Stop { turns, epoch, .. } = self.stop;
        let plan = &self.history.plan;
        let next_slot = |rank: usize| self.stop.of_rank(rank).map(|turn| turns.slot(rank, turn));
        let slots = (0..turns.world_size).filter_map(next_slot).min().unwrap_or(0);
        let is_table = plan.division.pool.is_none() && !plan.division.is_endless;
        let (ending, first_recut) = if is_table {
            let pipeline = self.pipeline.measuring_for(&plan.division)?;
            let start = self
                .history
                .starts(self.pipeline, epoch, &[0])?
                .remove(&0)
                .expect("it was asked for");
            let mut lane =
                Lane::new(Context::new(pipeline, plan.clone(), epoch, turns, false)?, start, slots);
            if plan.batch_rows.is_none()
                || lane.ending()?.is_some_and(|end| end.filled > end.natural)
            {
                lane.seek(slots)?;
            }
            (lane.ending()?, lane.first_recut)
        } else {
            // A lane cuts no more than two batches anew for each that it must add.
            let ending = Ending::counted(plan, epoch, turns)?;
            let reach = 4 * (turns.world_size + plan.lanes());
            (
                ending,
                ending
                    .filter(|end| end.filled > end.natural)
                    .map(|end| end.natural.saturating_sub(reach)),
            )
        };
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
        let (stage, stop) = (old.stage, self.stop.clone());
        let ended =
            Ended { division: old.division.clone(), stage, stop, redivides: origin.is_none() };
        let (plan, mut bookmarks) = ended.hand_on(self.pipeline, bookmarks, &division)?;
        bookmarks.retain(|lane, _| own.binary_search(lane).is_ok());
        let ended = self.history.ended.iter().cloned().chain([ended]).collect();
        let history = History { root: self.history.root.clone(), ended, plan };
        Ok((history.into(), origin.unwrap_or(0), bookmarks))
    }

    /// The latest bookmark that the states have of each of `lanes`, which ascend. It is an error if a
    /// lane has none, and its place could be found only by reading other ranks' rows.
    fn bookmarks(&self, lanes: &[usize]) -> Result<Bookmarks> {
        let plan = &self.history.plan;
        let turns = self.stop.turns;
        let stride = turns.lane_stride(plan.lanes());
        // The first slot that was not given, and whether a state is at hand, for each stride's lanes.
        let mut firsts = vec![usize::MAX; stride];
        let mut is_saved = vec![false; stride];
        for rank in 0..turns.world_size {
            let group = turns.slot(rank, 0) % stride;
            let next = self.stop.of_rank(rank).map_or(usize::MAX, |turn| turns.slot(rank, turn));
            firsts[group] = firsts[group].min(next);
            let state = &self.states[rank % self.states.len()];
            is_saved[group] |= state.rank == Some(rank) || self.stop.of_rank(rank).is_none();
        }
        let mut found = Bookmarks::new();
        let is_of_stage = |state: &&Saved| {
            state.stage == plan.stage && (state.steps.is_some() || state.epoch == self.stop.epoch)
        };
        for bookmark in self.states.iter().filter(is_of_stage).flat_map(|state| &state.bookmarks) {
            let place = (bookmark.epoch, bookmark.batches);
            let due =
                (self.stop.epoch, plan.slots_of(bookmark.lane, firsts[bookmark.lane % stride]));
            let is_later =
                found.get(&bookmark.lane).is_none_or(|other| (other.epoch, other.batches) < place);
            if lanes.binary_search(&bookmark.lane).is_ok() && place <= due && is_later {
                found.insert(bookmark.lane, bookmark.clone());
            }
        }
        let is_lost = |&&lane: &&usize| {
            !is_saved[lane % stride] && plan.slots_of(lane, firsts[lane % stride]) > 0
        };
        if self.pipeline.is_lazy() && !plan.can_jump() && lanes.iter().any(|lane| is_lost(&lane)) {
            self.refuse_or_warn_of_replay(lanes.len())?;
        }
        // A later stage begins where its history says, which is worked out now, and kept in states.
        let lacking: Vec<_> =
            lanes.iter().copied().filter(|lane| !found.contains_key(lane)).collect();
        if !self.history.ended.is_empty() || self.history.root != Root::Start {
            found.extend(self.history.starts(self.pipeline, self.stop.epoch, &lacking)?);
        }
        Ok(found)
    }

    /// A rank may read its own lanes' rows again to find its place, but not those of all ranks.
    fn refuse_or_warn_of_replay(&self, lanes: usize) -> Result<()> {
        let options = &self.pipeline.options;
        let turns = self.stop.turns;
        if turns.world_size != options.world_size
            || lanes > turns.lanes_of(0, self.history.plan.lanes()).len()
        {
            bail!(
                Value,
                "each rank's place depends on the data, so other ranks or batches need the list of all \
                 {} ranks' states, not one",
                turns.world_size
            );
        }
        warn(format!(
            "this state is not rank {}'s own, so resuming replays the {} batches so far, reading their \
             files again: save each rank's state, and load its own or the list of all",
            options.rank,
            self.first().turn
        ));
        Ok(())
    }
}
