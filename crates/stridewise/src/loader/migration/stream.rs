//! Hands what the ranks of a stream left to the engine's lanes.
//!
//! Lane `r` inherits the rows of rank `r`. So a rank needs no state but its own, and ranks that had
//! not come equally far still give each row once.

use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::warnings::warn;

use super::bookmark::{OldBookmark, Unseen};
use super::checking::OldState;
use super::epoch::{Epoch, OldStop};
use super::replay::bookmark_after;
use super::runs::{Reader, source_cursor};
use super::shares::Shares;
use super::{damaged, going_on_from, start_of};
use crate::loader::history::Bookmarks;
use crate::loader::pipeline::Pipeline;
use crate::loader::state::{MAX_COUNT, Saved};
use crate::order::{self, Bookmark, Cursor, Division, Mixer, Plan, SourceCursor, Stage};

pub(super) fn migrate(
    pipeline: &Arc<Pipeline>,
    epoch: &Epoch,
    states: &[OldState],
) -> Result<Vec<Saved>> {
    let ranks = Ranks::last(pipeline, epoch)?;
    let stage = epoch.last();
    let division = epoch.division(pipeline)?;
    let rows = ranks.rows_left(&pipeline.plan(division.clone(), Stage::default()))?;
    let shared = going_on_from(epoch, division, rows);
    if ranks.must_deal() {
        return Ok(vec![shared]);
    }
    let plan = pipeline.plan(shared.division.clone(), shared.stage);
    let had_bookmarks = epoch.had_bookmarks(pipeline);
    let own_rank = pipeline.options.rank % stage.world_size;
    let is_list = states.len() == stage.world_size;
    if had_bookmarks {
        refuse_or_warn_of_replay(pipeline, epoch, states)?;
    }
    let saved = |(number, state): (usize, &OldState)| {
        let rank = if is_list { number } else { own_rank };
        let mut saved = Saved { rank: had_bookmarks.then_some(rank), ..shared.clone() };
        match stage.stop(rank).given {
            None if epoch.ends() => return Ok(next_epoch(pipeline, epoch, saved)),
            Some(given) if ranks.counts_on() => {
                saved.steps_before = epoch.steps_before(epoch.stages.len() - 1);
                saved.turn = given;
                saved.position = state.position;
            }
            _ => {}
        }
        let is_own =
            had_bookmarks && state.rank == Some(rank) && state.epoch.number == epoch.number;
        if let Some(bookmark) = state.bookmark.as_ref().filter(|_| is_own) {
            saved.bookmarks.push(ranks.inherit(&plan, rank, Some(bookmark))?);
        }
        Ok(saved)
    };
    states.iter().enumerate().map(saved).collect()
}

/// Where `lanes` of `plan` begin, whose stage went on from `epoch`.
pub(super) fn starts(
    pipeline: &Arc<Pipeline>,
    epoch: &Epoch,
    plan: &Plan,
    lanes: &[usize],
) -> Result<Bookmarks> {
    if plan.lanes() != epoch.last().world_size {
        return Err(damaged("count of lanes"));
    }
    let ranks = Ranks::last(pipeline, epoch)?;
    let bookmarks = match ranks.must_deal() {
        true => order::Unseen::new(plan, &ranks.cursors(plan)?).deal(plan),
        false => {
            let inherit = |&lane: &usize| ranks.inherit(plan, lane, ranks.bookmark(lane)?.as_ref());
            lanes.iter().map(inherit).collect::<Result<_>>()?
        }
    };
    let asked = bookmarks.into_iter().filter(|bookmark| lanes.contains(&bookmark.lane));
    Ok(asked.map(|bookmark| (bookmark.lane, bookmark)).collect())
}

/// The position of a rank that has finished `epoch`, while the others go on from `saved`.
fn next_epoch(pipeline: &Pipeline, epoch: &Epoch, saved: Saved) -> Saved {
    let number = epoch.number.wrapping_add(1);
    let division = Division { uneven: pipeline.options.uneven, ..saved.division.clone() };
    // A weighted mix goes on from epoch to epoch.
    if division.weights.is_some() {
        let shared_by = (division.uneven != epoch.uneven).then_some(epoch.uneven);
        let stage = Stage { shared_by, ..saved.stage };
        return Saved { division, stage, epoch: number, position: 0, steps_before: 0, ..saved };
    }
    Saved { epoch: number, rank: saved.rank, ..start_of(epoch, division) }
}

/// A rank may read its own rows again to find its place, but from one state not those of all ranks.
fn refuse_or_warn_of_replay(pipeline: &Pipeline, epoch: &Epoch, states: &[OldState]) -> Result<()> {
    let options = &pipeline.options;
    let stage = epoch.last();
    let ranks = stage.world_size;
    if options.world_size != ranks && states.len() < ranks && stage.steps() > 0 {
        bail!(
            Value,
            "each rank's place depends on the data, so other ranks need the list of all {ranks} \
             ranks' states, not one"
        );
    }
    let rank = options.rank % ranks;
    let own = &states[rank % states.len()];
    let has_bookmark = own.rank == Some(rank) && own.bookmark.is_some();
    if let Some(given @ 1..) = stage.stop(rank).given.filter(|_| !has_bookmark) {
        warn(format!(
            "this state is not rank {rank}'s own, so resuming replays the {given} batches of the \
             epoch so far, reading their files again: save each rank's state, and load its own or \
             the list of all"
        ));
    }
    Ok(())
}

/// The ranks of one stage.
struct Ranks<'a> {
    pipeline: &'a Arc<Pipeline>,
    epoch: &'a Epoch,
    shares: Shares,
    reader: Reader<'a>,
}

impl<'a> Ranks<'a> {
    /// Goes through the stages of `epoch`, to the ranks that saved the states.
    fn last(pipeline: &'a Arc<Pipeline>, epoch: &'a Epoch) -> Result<Self> {
        let shares = Shares::new(pipeline, epoch)?;
        let mut ranks = Self { pipeline, epoch, shares, reader: Reader::new(pipeline, epoch, 0) };
        for (number, stage) in epoch.stages.iter().enumerate() {
            if number > 0 {
                let (given, unseen) = ranks.leave()?;
                ranks.shares.hand_on(epoch.rules(&pipeline.options, number), given, unseen)?;
                ranks.reader = Reader::new(pipeline, epoch, number);
            }
            if let Some((batches, _)) = ranks.shares.batches() {
                ranks.shares.rules.check_steps(stage, batches)?;
            }
        }
        Ok(ranks)
    }

    fn stop(&self, rank: usize) -> &OldStop {
        self.epoch.stages[self.shares.rules.stage as usize].stop(rank)
    }

    /// Where `rank` stopped, unless it finished its pass.
    fn bookmark(&self, rank: usize) -> Result<Option<OldBookmark>> {
        checkpoint()?;
        match self.stop(rank) {
            OldStop { given: Some(given), bookmark: None } => {
                bookmark_after(&self.shares, rank, *given, &self.reader).map(Some)
            }
            stop => Ok(stop.bookmark.clone()),
        }
    }

    /// The rows that all ranks gave, and what they left of each source's earliest sweep.
    fn leave(&self) -> Result<(usize, Vec<Unseen>)> {
        let mut earliest: Vec<Option<Unseen>> = self.shares.sources.iter().map(|_| None).collect();
        let mut given = 0usize;
        for rank in 0..self.shares.rules.world_size {
            let Some(bookmark) = self.bookmark(rank)? else {
                given = given.saturating_add(self.shares.rows_of(rank));
                continue;
            };
            given = given.saturating_add(bookmark.given_rows()?);
            for (share, others) in self.shares.of_rank(rank).1.iter().zip(&mut earliest) {
                let Some(unseen) = bookmark.unseen(share, &self.reader)? else { continue };
                others.take_if(|others| others.sweep > unseen.sweep);
                let all = others.get_or_insert(Unseen { sweep: unseen.sweep, ..Unseen::default() });
                if all.sweep == unseen.sweep {
                    all.windows.extend(unseen.windows);
                    all.slices.extend(unseen.slices);
                }
            }
        }
        Ok((given, earliest.into_iter().map(Option::unwrap_or_default).collect()))
    }

    /// Whether the rows must be divided anew: the engine gives lanes like counts of batches, which
    /// ranks that stopped at different steps do not have left.
    fn must_deal(&self) -> bool {
        let stage = self.epoch.last();
        let is_behind = |stop: &OldStop| stop.given.is_some_and(|given| given < stage.steps());
        self.shares.batches().is_some() && stage.stops.iter().any(is_behind)
    }

    /// Whether each lane's count of batches goes on from its rank's. Ranks that do not wait for each
    /// other, and load only their own states, then still agree on where the engine's stage began.
    fn counts_on(&self) -> bool {
        self.epoch.ends() && self.epoch.had_bookmarks(self.pipeline)
    }

    /// The rows from which the engine is to work out its lanes' quotas, if they have any.
    fn rows_left(&self, plan: &Plan) -> Result<Option<usize>> {
        let shares = &self.shares;
        let ranks = shares.rules.world_size;
        let Some((batches, size)) = shares.batches() else {
            // No rank had more than its quota, of which a lane's cursor counts the rest as drawn.
            return Ok(shares.has_quotas().then(|| shares.rows.next_multiple_of(ranks)));
        };
        if self.must_deal() && shares.is_weighted() {
            return Ok(Some(shares.rows.saturating_sub(self.leave()?.0)));
        }
        if self.must_deal() {
            let cursors = self.cursors(plan)?;
            let sources = cursors.iter().flat_map(|cursor| &cursor.sources);
            return Ok(Some(sources.map(SourceCursor::len).sum()));
        }
        let given = (self.epoch.last().steps() * ranks).min(batches);
        // The engine would give the short batch to another lane than the one that has its rows. So
        // every batch counts as whole, and that lane runs out of rows within its last.
        let rows = (batches - given) * size.min(shares.rows);
        let drawn = shares.rows.saturating_sub(given * size);
        Ok(Some(if shares.is_weighted() { rows.min(drawn) } else { rows }))
    }

    /// What each rank has not given.
    fn cursors(&self, plan: &Plan) -> Result<Vec<Cursor>> {
        let cursor = |rank| Ok(self.inherit(plan, rank, self.bookmark(rank)?.as_ref())?.cursor);
        (0..self.shares.rules.world_size).map(cursor).collect()
    }

    /// Where the lane of `rank` begins, which stopped at `bookmark`, or else finished its pass.
    fn inherit(
        &self,
        plan: &Plan,
        rank: usize,
        bookmark: Option<&OldBookmark>,
    ) -> Result<Bookmark> {
        let Self { epoch, shares, .. } = self;
        // A source that has been added to the mix has yet to begin its first sweep.
        let mut sources = vec![SourceCursor::default(); plan.extents.len()];
        for source in &shares.sources {
            sources[source.place].next_sweep = epoch.number.wrapping_add(1);
        }
        let mut given_rows = shares.rows_of(rank);
        if let Some(bookmark) = bookmark {
            given_rows = bookmark.given_rows()?;
            for share in shares.of_rank(rank).1 {
                if let Some(unseen) = bookmark.unseen(&share, &self.reader)? {
                    sources[share.source.place] = source_cursor(plan, epoch, &share, unseen)?;
                }
            }
        }
        let drawn = match plan.quota(rank, epoch.number) {
            Some(quota) if bookmark.is_none() || shares.batches().is_none() => {
                quota.saturating_sub(shares.rows_of(rank).saturating_sub(given_rows))
            }
            _ => 0,
        };
        let given = self.stop(rank).given.unwrap_or(0);
        let mixer = Mixer::new(sources.len(), self.total(given_rows, given));
        Ok(Bookmark {
            lane: rank,
            epoch: epoch.of_lanes(),
            batches: if self.counts_on() { given } else { 0 },
            cursor: Cursor { sources, mixer, drawn },
            units: 0,
            unseen: None,
        })
    }

    /// About how many rows a rank has drawn since training began, which a mix's schedule goes by, if
    /// it has drawn `rows` in this stage's `batches`.
    fn total(&self, rows: usize, batches: usize) -> f64 {
        let Self { epoch, shares, .. } = self;
        let mean = rows as f64 / batches.max(1) as f64;
        let per_batch = shares.rows_per_batch().map_or(mean, |size| size as f64);
        let steps = epoch.earlier_steps() + epoch.steps_before(epoch.stages.len() - 1);
        let in_epochs = epoch.of_lanes() as f64 * shares.rows_per_rank() as f64;
        (in_epochs + steps as f64 * per_batch + rows as f64).round().min((MAX_COUNT / 2) as f64)
    }
}
