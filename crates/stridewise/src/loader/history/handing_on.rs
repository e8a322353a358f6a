//! From where a stage stopped to where the lanes of the next begin.

use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;

use super::{Bookmarks, Ended, Stop};
use crate::loader::lane::{Context, Lane};
use crate::loader::pipeline::Pipeline;
use crate::order::{Bookmark, Cursor, Division, Mixer, Plan, Stage, Unseen};

impl Ended {
    /// The plan of the next stage, which has `division`, and where its lanes begin. `bookmarks` are
    /// at the stop or before it: those of every lane if it redivides, and else of the lanes wanted.
    pub fn hand_on(
        &self,
        pipeline: &Arc<Pipeline>,
        bookmarks: Bookmarks,
        division: &Division,
    ) -> Result<(Arc<Plan>, Bookmarks)> {
        let plan = pipeline.plan(self.division.clone(), self.stage);
        let bounds = self.stop.bounds(plan.lanes());
        let stopped = Stopped { ended: self, pipeline, plan, bounds, jumping: None, drawing: None };
        match self.redivides {
            true => stopped.redivide(bookmarks, division),
            false => stopped.keep_lanes(bookmarks, division),
        }
    }
}

/// Whether `division` only puts another count of the same packs in a batch.
pub(in crate::loader) fn keeps_packs(old: &Plan, division: &Division) -> bool {
    let with_old_size = Division { batch_size: old.division.batch_size, ..division.clone() };
    old.options.pack_to.is_some() && old.options.group_by.is_none() && with_old_size == old.division
}

/// Brings the lanes of an ended stage to its stop.
struct Stopped<'a> {
    ended: &'a Ended,
    pipeline: &'a Arc<Pipeline>,
    plan: Arc<Plan>,
    /// See [`Stop::bounds`].
    bounds: Vec<(Option<usize>, usize)>,
    /// For lanes that jump there, and for those that must draw rows. Each is made when it is needed.
    jumping: Option<Arc<Context>>,
    drawing: Option<Arc<Context>>,
}

impl Stopped<'_> {
    /// Deals the rows that no lane has given to the lanes of `division`.
    fn redivide(
        mut self,
        bookmarks: Bookmarks,
        division: &Division,
    ) -> Result<(Arc<Plan>, Bookmarks)> {
        let cursors = bookmarks.into_values().map(|bookmark| self.unseen(bookmark));
        let cursors = cursors.collect::<Result<Vec<_>>>()?;
        let mut unseen = Unseen::new(&self.plan, &cursors);
        unseen.add_new_sources(division, &self.plan.extents);
        let stage = unseen.stage(&self.plan, self.ended.stop.epoch, division);
        let plan = self.pipeline.plan(division.clone(), stage);
        let starts = unseen.deal(&plan).into_iter().enumerate().collect();
        Ok((plan, starts))
    }

    /// Lets each lane go on with its own rows, and count its batches on.
    fn keep_lanes(
        mut self,
        bookmarks: Bookmarks,
        division: &Division,
    ) -> Result<(Arc<Plan>, Bookmarks)> {
        let keeps_packs = keeps_packs(&self.plan, division);
        let mut starts = Bookmarks::new();
        for (lane, bookmark) in bookmarks {
            let batches = self.plan.slots_of(lane, self.bounds_of(lane).0.unwrap_or(usize::MAX));
            let start = if keeps_packs {
                self.bookmark(bookmark, batches)?
            } else {
                let epoch = bookmark.epoch;
                let mut cursor = self.unseen(bookmark)?;
                cursor.mixer = Mixer::new(cursor.sources.len(), cursor.mixer.total);
                Bookmark { batches, ..Bookmark::new(lane, epoch, cursor) }
            };
            starts.insert(lane, start);
        }
        // The shuffle of a pool's packs depends on the stage's number.
        let stage = self.ended.stage;
        let stage = Stage { number: stage.number + u64::from(!keeps_packs), ..stage };
        Ok((self.pipeline.plan(division.clone(), stage), starts))
    }

    fn bounds_of(&self, lane: usize) -> (Option<usize>, usize) {
        self.bounds[lane % self.bounds.len()]
    }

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

    /// The rows that a lane has not given.
    fn unseen(&mut self, mut bookmark: Bookmark) -> Result<Cursor> {
        let number = bookmark.lane;
        let (first, end) = self.bounds_of(number);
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
