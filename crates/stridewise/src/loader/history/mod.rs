//! The stages that led to a plan, and where they left each lane.
//!
//! A history does not list the rows that are left. It lists where each earlier stage's ranks stopped,
//! in a few numbers, and the rows are worked out from that again. Where that would take reading them,
//! a state also holds its own lanes' bookmarks, and the history is only the last resort.

mod handing_on;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stridewise_core::error::{Result, bail};

pub(super) use self::handing_on::keeps_packs;
use super::migration;
use super::pipeline::Pipeline;
use crate::order::{Bookmark, Division, Plan, Stage, Turns, Uneven};

pub(super) type Bookmarks = BTreeMap<usize, Bookmark>;

pub(super) struct History {
    pub root: Root,
    pub ended: Vec<Ended>,
    pub plan: Arc<Plan>,
}

/// Where the first of a history's stages began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Root {
    /// At the start of an epoch.
    #[default]
    Start,
    /// Where this state of an earlier version left off.
    Migrated(Value),
    /// Somewhere that only bookmarks tell.
    Forgotten,
}

/// A stage that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Ended {
    #[serde(flatten)]
    pub division: Division,
    pub stage: Stage,
    pub stop: Stop,
    /// Whether what was left was divided anew. Otherwise each lane went on with its own.
    pub redivides: bool,
}

/// Where a stage's last ranks stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stop {
    /// Under `steps` it is the pass, which only a next stage without them goes by.
    pub epoch: u64,
    #[serde(flatten)]
    pub turns: Turns,
    /// The turns that each rank had, or that all had. None if it finished the epoch.
    pub given: Vec<Option<usize>>,
}

impl Stop {
    pub fn of_rank(&self, rank: usize) -> Option<usize> {
        self.given[rank % self.given.len()]
    }

    fn is_given(&self, slot: usize) -> bool {
        let Turns { world_size, origin } = self.turns;
        let Some(slot) = slot.checked_sub(origin) else { return true };
        self.of_rank(slot % world_size).is_none_or(|turns| slot / world_size < turns)
    }

    /// For the ranks that share each stride's lanes: the first slot that one has not given, if there
    /// is any, and the slot after the last that one has.
    fn bounds(&self, lanes: usize) -> Vec<(Option<usize>, usize)> {
        let stride = self.turns.lane_stride(lanes);
        let mut bounds = vec![(None, 0); stride];
        for rank in 0..self.turns.world_size {
            let (first, end) = &mut bounds[self.turns.slot(rank, 0) % stride];
            let next = self.of_rank(rank).map(|turns| self.turns.slot(rank, turns));
            *first = next.into_iter().chain(*first).min();
            *end = next
                .map_or(usize::MAX, |next| (next + 1).saturating_sub(self.turns.world_size))
                .max(*end);
        }
        bounds
    }
}

impl History {
    pub fn first(pipeline: &Pipeline, division: Division) -> Self {
        Self {
            root: Root::Start,
            ended: Vec::new(),
            plan: pipeline.plan(division, Stage::default()),
        }
    }

    /// Whether its only stage begins with an epoch.
    pub fn is_fresh(&self) -> bool {
        self.ended.is_empty() && self.root == Root::Start
    }

    /// The epoch in which the last stage began.
    pub fn first_epoch(&self) -> u64 {
        self.ended.last().map_or(0, |ended| ended.stop.epoch).max(self.plan.stage.epoch)
    }

    /// Whether [`History::starts`] would have to read all the rows of some stage, or would fail.
    pub fn is_costly(&self, pipeline: &Pipeline) -> bool {
        let can_jump =
            |ended: &Ended| pipeline.plan(ended.division.clone(), ended.stage).can_jump();
        self.root == Root::Forgotten || !self.ended.iter().all(can_jump)
    }

    /// The same, with another rule for the ends of the epochs to come.
    pub fn with_uneven(&self, pipeline: &Pipeline, uneven: Uneven) -> Self {
        let Plan { division, stage, .. } = &*self.plan;
        let stage = Stage { shared_by: stage.shared_by.or(Some(division.uneven)), ..*stage };
        let plan = pipeline.plan(Division { uneven, ..division.clone() }, stage);
        Self { root: self.root.clone(), ended: self.ended.clone(), plan }
    }

    /// Where `lanes`, which ascend, were when the last stage began. If that was the first, it began
    /// for `epoch`.
    pub fn starts(
        &self,
        pipeline: &Arc<Pipeline>,
        epoch: u64,
        lanes: &[usize],
    ) -> Result<Bookmarks> {
        if lanes.is_empty() {
            return Ok(Bookmarks::new());
        }
        let plan_of = |stage: usize| match self.ended.get(stage) {
            Some(ended) => pipeline.plan(ended.division.clone(), ended.stage),
            None => self.plan.clone(),
        };
        // To divide rows anew takes those of every lane.
        let lanes_of = |stage: usize| match self.ended[stage..].iter().any(|ended| ended.redivides)
        {
            true => (0..plan_of(stage).lanes()).collect(),
            false => lanes.to_vec(),
        };
        let first = plan_of(0);
        let epoch = self.ended.first().map_or(epoch, |ended| ended.stop.epoch);
        let mut bookmarks = match &self.root {
            Root::Start => {
                lanes_of(0).into_iter().map(|lane| (lane, first.start(lane, epoch))).collect()
            }
            Root::Migrated(state) => migration::starts(pipeline, state, &first, &lanes_of(0))?,
            Root::Forgotten => bail!(
                Value,
                "the state does not say where lane {} was at that step: load each rank's own state, \
                 or the list of all, and go on from there",
                lanes[0]
            ),
        };
        for (stage, ended) in self.ended.iter().enumerate() {
            let next = plan_of(stage + 1);
            (_, bookmarks) = ended.hand_on(pipeline, bookmarks, &next.division)?;
        }
        bookmarks.retain(|lane, _| lanes.binary_search(lane).is_ok());
        Ok(bookmarks)
    }
}
