//! The stages that led to a plan, and where they left each lane.
//!
//! A history does not list the rows that are left. It lists where each earlier stage's ranks stopped,
//! in a few numbers, and the rows are worked out from that again. Where that would take reading them,
//! a state also holds its own lanes' bookmarks, and the history is only the last resort.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;

use super::lane::{Context, Lane};
use super::migration;
use super::pipeline::Pipeline;
use crate::order::{Bookmark, Cursor, Division, Mixer, Plan, Stage, Turns, Uneven, Unseen};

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

impl Ended {
    /// The plan of the next stage, which has `division`, and where its lanes begin. `bookmarks` are
    /// at the stop or before it: those of every lane if it redivides, and else of the lanes wanted.
    pub fn hand_on(
        &self,
        pipeline: &Arc<Pipeline>,
        bookmarks: Bookmarks,
        division: &Division,
    ) -> Result<(Arc<Plan>, Bookmarks)> {
        let old = pipeline.plan(self.division.clone(), self.stage);
        let mut stopped =
            Stopped { ended: self, pipeline, plan: old.clone(), jumping: None, drawing: None };
        let bounds = self.stop.bounds(old.lanes());
        let bounds = |lane: usize| bounds[lane % bounds.len()];
        if self.redivides {
            let unseen = |(lane, bookmark)| stopped.unseen(bookmark, bounds(lane));
            let cursors = bookmarks.into_iter().map(unseen).collect::<Result<Vec<_>>>()?;
            let mut unseen = Unseen::new(&old, &cursors);
            unseen.add_new_sources(division, &old.extents);
            let stage = unseen.stage(
                &old,
                self.stop.epoch,
                division.weights.is_some(),
                division.is_endless,
            );
            let plan = pipeline.plan(division.clone(), stage);
            let dealt = unseen.deal(&plan).into_iter().map(|bookmark| (bookmark.lane, bookmark));
            return Ok((plan.clone(), dealt.collect()));
        }
        let keeps_packs = keeps_packs(&old, division);
        let number = self.stage.number + u64::from(!keeps_packs);
        let plan = pipeline.plan(division.clone(), Stage { number, ..self.stage });
        let mut starts = Bookmarks::new();
        for (lane, bookmark) in bookmarks {
            let batches = old.slots_of(lane, bounds(lane).0.unwrap_or(usize::MAX));
            let start = if keeps_packs {
                stopped.bookmark(bookmark, batches)?
            } else {
                let epoch = bookmark.epoch;
                let mut cursor = stopped.unseen(bookmark, bounds(lane))?;
                cursor.mixer = Mixer::new(cursor.sources.len(), cursor.mixer.total);
                Bookmark { lane, epoch, batches, cursor, units: 0, unseen: None }
            };
            starts.insert(lane, start);
        }
        Ok((plan, starts))
    }
}

/// Whether `division` only puts another count of the same packs in a batch.
pub(super) fn keeps_packs(old: &Plan, division: &Division) -> bool {
    let with_old_size = Division { batch_size: old.division.batch_size, ..division.clone() };
    old.options.pack_to.is_some() && old.options.group_by.is_none() && with_old_size == old.division
}

/// Brings the lanes of an ended stage to its stop.
struct Stopped<'a> {
    ended: &'a Ended,
    pipeline: &'a Arc<Pipeline>,
    plan: Arc<Plan>,
    /// For lanes that jump there, and for those that must draw rows. Each is made when it is needed.
    jumping: Option<Arc<Context>>,
    drawing: Option<Arc<Context>>,
}

impl Stopped<'_> {
    fn context(&self, pipeline: Arc<Pipeline>) -> Result<Arc<Context>> {
        let Stop { epoch, turns, .. } = self.ended.stop;
        Context::new(pipeline, self.plan.clone(), epoch, turns, false)
    }

    /// Moves `bookmark` towards its lane's batch `batch`, and says whether it is there, and knows
    /// which rows are left.
    fn jump(&mut self, bookmark: &mut Bookmark, batch: usize) -> Result<bool> {
        checkpoint()?;
        let context = match &self.jumping {
            Some(context) => context,
            None => self.jumping.insert(self.context(self.pipeline.clone())?),
        };
        context.jump(bookmark, batch);
        let is_there = (bookmark.epoch, bookmark.batches) == (context.epoch, batch);
        Ok(is_there && (bookmark.units == 0 || bookmark.unseen.is_some()))
    }

    /// A context whose rows are measured as the ended stage had them measured.
    fn drawing(&mut self) -> Result<Arc<Context>> {
        let context = match self.drawing.take() {
            Some(context) => context,
            None => self.context(self.pipeline.measuring_for(&self.plan.division)?)?,
        };
        Ok(self.drawing.insert(context).clone())
    }

    /// Where a lane is after `batch` batches.
    fn bookmark(&mut self, mut bookmark: Bookmark, batch: usize) -> Result<Bookmark> {
        if self.jump(&mut bookmark, batch)? {
            return Ok(bookmark);
        }
        let mut lane = Lane::new(self.drawing()?.with_marks(), bookmark.clone(), batch);
        lane.seek(batch)?;
        // A lane that has drawn nothing has no mark, and has not moved.
        Ok(lane.mark().map(|mark| mark.bookmark(bookmark.lane)).unwrap_or(bookmark))
    }

    /// The rows that a lane has not given, whose ranks have these [`Stop::bounds`].
    fn unseen(
        &mut self,
        mut bookmark: Bookmark,
        (first, end): (Option<usize>, usize),
    ) -> Result<Cursor> {
        let number = bookmark.lane;
        if first.is_none() && !self.plan.goes_on() {
            return Ok(self.plan.end(number, self.ended.stop.epoch).cursor);
        }
        let first = self.plan.slots_of(number, first.unwrap_or(usize::MAX));
        let end = self.plan.slots_of(number, end);
        if self.jump(&mut bookmark, first)? && end <= first {
            return Ok(bookmark.unseen.unwrap_or(bookmark.cursor));
        }
        let mut lane = Lane::new(self.drawing()?, bookmark, first);
        lane.seek(first)?;
        // Ranks that share the lane and stopped at different steps have left holes in it.
        let mut skipped = Vec::new();
        for batch in first..end {
            let Some(selection) = lane.batch(batch)? else { break };
            if !self.ended.stop.is_given(number + batch * self.plan.lanes()) {
                skipped.push(selection);
            }
        }
        lane.unseen(&skipped)
    }
}
