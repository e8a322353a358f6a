//! Gives one rank its slots in turn, each from the lane that it belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use stridewise_core::error::Result;

use super::history::Root;
use super::lane::{Context, Lane, Selection};
use super::pipeline::Pipeline;
use super::pool::Mark;
use super::position::Position;
use crate::order::{Bookmark, Ending, Purpose, Random};

pub(super) struct Sampler {
    context: Arc<Context>,
    /// Where it began.
    from: Position,
    /// The rank's turns so far, counting those of lanes that had run out.
    turn: usize,
    lanes: BTreeMap<usize, OwnLane>,
    /// The last batch of a lane and its slot, if the epoch may end by repeating it.
    last: Option<(usize, Selection)>,
}

struct OwnLane {
    lane: Lane,
    has_run_out: bool,
}

/// A batch that is yet to be made.
pub(super) struct Planned {
    pub selection: Selection,
    /// How often it has been given before, to even out the ranks.
    pub repeats: u64,
    /// A hash of the seed and its place in the sequence.
    pub seed: u64,
    pub progress: Advance,
}

/// What one batch adds to a position.
#[derive(Clone)]
pub(super) struct Advance {
    pub turn: usize,
    /// Its lane, and where that is after it.
    pub mark: Option<(usize, Mark)>,
    /// Whether it is known to be the rank's last of the epoch.
    pub is_last: bool,
}

impl Sampler {
    /// Reads nothing, unless `at` lacks the bookmarks of its lanes.
    pub fn new(pipeline: &Arc<Pipeline>, at: &Position, reads_ahead: bool) -> Result<Self> {
        let plan = &at.history.plan;
        let rank = plan.options.rank;
        let context =
            Context::new(pipeline.clone(), plan.clone(), at.epoch, at.turns, reads_ahead)?;
        let own = at.turns.lanes_of(rank, plan.lanes());
        let slots: Vec<_> =
            (0..own.len()).map(|ahead| at.turns.slot(rank, at.turn + ahead)).collect();
        let mut bookmarks = at.bookmarks(pipeline, own)?;
        let mut lanes = BTreeMap::new();
        for slot in slots {
            let number = slot % plan.lanes();
            let bookmark =
                bookmarks.remove(&number).expect("each of its lanes comes once in a round");
            let mut lane = Lane::new(context.clone(), bookmark, slot / plan.lanes());
            lane.read_ahead();
            lanes.insert(number, OwnLane { lane, has_run_out: false });
        }
        Ok(Self { context, from: at.clone(), turn: at.turn, lanes, last: None })
    }

    /// Whether its next batch is the one that follows `at`.
    pub fn is_at(&self, at: &Position) -> bool {
        Arc::ptr_eq(&self.from.history, &at.history)
            && (self.from.turns, self.turn) == (at.turns, at.turn)
    }

    /// How the epoch ends, if that is known.
    pub fn ending(&mut self) -> Result<Option<Ending>> {
        let first = self.lanes.values_mut().next().expect("every rank has a lane");
        first.lane.ending()
    }

    /// The next batch, unless the rank's epoch has ended. It can be called again after an error.
    pub fn next(&mut self) -> Result<Option<Planned>> {
        let ending = self.ending()?;
        let Context { plan, turns, epoch, .. } = &*self.context.clone();
        let rank = plan.options.rank;
        loop {
            let slot = turns.slot(rank, self.turn);
            let number = slot % plan.lanes();
            let (selection, repeats, mark) = match ending {
                Some(ending) if slot >= ending.given => return Ok(None),
                Some(ending) if slot >= ending.filled => {
                    (self.repeated(slot, ending.filled)?, (slot / ending.filled) as u64, None)
                }
                _ => {
                    let own = self.lanes.get_mut(&number).expect("it has all its lanes");
                    let batch = slot / plan.lanes();
                    let selection = if own.has_run_out { None } else { own.lane.batch(batch)? };
                    own.has_run_out = selection.is_none();
                    own.lane.report_last_bad_rows();
                    let mark = own.lane.mark().map(|mark| (number, mark));
                    if ending.is_some_and(|end| {
                        end.given > end.filled && slot + plan.lanes() >= end.filled
                    }) {
                        self.last = selection.clone().map(|selection| (slot, selection));
                    }
                    (selection, 0, mark)
                }
            };
            let Some(selection) = selection else {
                if repeats > 0 || self.lanes.values().all(|own| own.has_run_out) {
                    return Ok(None);
                }
                self.turn += 1;
                continue;
            };
            self.turn += 1;
            let is_last = ending.is_some_and(|ending| turns.slot(rank, self.turn) >= ending.given);
            let place = [plan.stage.number, slot as u64];
            let seed = Random::at(plan.options.seed, *epoch, Purpose::Transform, &place).next();
            let progress = Advance { turn: self.turn, mark, is_last };
            return Ok(Some(Planned { selection, repeats, seed, progress }));
        }
    }

    /// The batch that is given again in `slot`, which comes after the `filled` ones. A table begins
    /// again from its first. A stream's lane repeats its last, whose rows the rank has at hand.
    fn repeated(&mut self, slot: usize, filled: usize) -> Result<Option<Selection>> {
        let plan = &self.context.plan;
        let lanes = plan.lanes();
        let original = match plan.slots_of(slot % lanes, filled) {
            batches @ 1.. if lanes > 1 => slot % lanes + (batches - 1) * lanes,
            _ => slot % filled,
        };
        let selection = match self.last.take_if(|(last, _)| *last == original) {
            Some((_, selection)) => Some(selection),
            None => {
                let (start, batch) = self.start_before(original)?;
                // A table whose packs outlived a change of the batch size begins with a later batch.
                let first = start.batches;
                let batch =
                    if first > 0 { first + (slot - filled) % (filled - first) } else { batch };
                Lane::new(self.context.clone(), start, batch).batch(batch)?
            }
        };
        Ok(selection.map(|selection| Selection { bad_rows: Vec::new(), ..selection }))
    }

    /// Where the lane of `slot` began, and which of its batches the slot is. If that has been
    /// forgotten, the first batch of its share does as well for a repeat.
    fn start_before(&self, slot: usize) -> Result<(Bookmark, usize)> {
        let Context { pipeline, plan, epoch, .. } = &*self.context;
        let lane = slot % plan.lanes();
        if self.from.history.root == Root::Forgotten {
            return Ok((Bookmark { epoch: *epoch, ..plan.start(lane, *epoch) }, 0));
        }
        let start = self.from.history.starts(pipeline, *epoch, &[lane])?.remove(&lane);
        Ok((start.expect("it was asked for"), slot / plan.lanes()))
    }
}
