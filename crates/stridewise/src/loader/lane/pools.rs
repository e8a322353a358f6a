//! A lane's next pool: how many rows it has, and how they are formed.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::interruptible;

use super::{Context, Lane};
use crate::loader::drawing::{Draft, Goal};
use crate::loader::pool::{Pool, PoolRows};
use crate::order::{Forming, Purpose, Random, Units};

/// Wrapped packs are shuffled among this many. A state lists the rows that they cut, so it is not more.
const SHUFFLED_PACKS: usize = 512;

/// A pool in which no group fills a batch is doubled, up to this many times.
const MOST_DOUBLINGS: u32 = 4;

/// The spans of each batch that came out short under `group_by`.
pub(super) type ShortBatches = Vec<Vec<Range<usize>>>;

impl Lane {
    /// Draws and forms the next pool, and says whether there were rows for one.
    pub(super) fn form_pool(&mut self) -> Result<bool> {
        self.pass_over_earlier_epochs()?;
        if self.pool.take().is_some() {
            self.given = 0;
        }
        let (rows, mut units, short) = self.draw_and_form()?;
        let (draft, start) = self.draft.take().expect("it has just been drawn");
        let Draft { is_at_an_end, amount, bad_rows, .. } = draft;
        let ends_epoch = self.drawer.drawn >= self.drawer.quota;
        self.start = start;
        self.selection.bad_rows.extend(bad_rows);
        // The draft is gone, so rows would be lost if this were left half done.
        let settle =
            || self.settle_short_batches(&rows, &mut units, short, is_at_an_end || ends_epoch);
        interruptible(|| false, settle)?;
        if is_at_an_end || ends_epoch {
            self.end_epoch(&mut units)?;
        }
        let count = units.spans.len();
        if self.given > count {
            bail!(Value, "the rows' lengths are not those that the state was saved with");
        }
        let has_rows = rows.len() > 0;
        let mean_amount = amount / rows.len().max(1) as f64;
        let pool = Pool { rows, units, mean_amount };
        let keeps_marks = self.context.keeps_marks;
        self.end = keeps_marks.then(|| self.drawer.mark().into());
        self.items = (keeps_marks && count > 1).then(|| pool.items(0..count).into());
        self.pool = Some(Arc::new(pool));
        Ok(has_rows)
    }

    /// Completes the draft, and forms it. If that fails, the draft keeps its rows.
    fn draw_and_form(&mut self) -> Result<(PoolRows, Units, ShortBatches)> {
        let (mut draft, start) = self.draft.take().unwrap_or_else(|| {
            let start = self.context.keeps_marks.then(|| self.drawer.mark().into());
            (self.drawer.begin(), start)
        });
        let formed = loop {
            let goal = self.goal(&draft);
            if let Err(error) = self.drawer.draw(&mut draft, goal) {
                break Err(error);
            }
            let rows = PoolRows::new(std::mem::take(&mut draft.spans));
            let may_grow = !draft.is_at_an_end && draft.doublings < MOST_DOUBLINGS;
            match self.form(&rows, &draft.laps, draft.drawn_before) {
                Ok((units, short)) if may_grow && units.spans.is_empty() && !short.is_empty() => {
                    draft.spans = rows.into_spans();
                    draft.reopen();
                }
                Ok((units, short)) => break Ok((rows, units, short)),
                Err(error) => {
                    draft.spans = rows.into_spans();
                    break Err(error);
                }
            }
        };
        self.draft = Some((draft, start));
        formed
    }

    /// How many rows `draft` is to have.
    fn goal(&self, draft: &Draft) -> Goal {
        let Context { plan, epoch, .. } = &*self.context;
        let options = &plan.options;
        if let Some(size) = plan.batch_rows {
            let tail = self.context.tail(self.number);
            let last_start = plan
                .quota(self.number, *epoch)
                .map(|quota| plan.last_pool_start(size, quota, tail));
            // A pool of one batch is never left open, so one that was is the last of other ranks.
            let was_last = self.given > 0 && options.bucket_by.is_none();
            let is_last = last_start.is_some_and(|start| was_last || draft.drawn_before >= start);
            return Goal::Rows(if is_last { usize::MAX } else { plan.counted_pool_rows(size) });
        }
        let rows = plan.division.pool.unwrap_or(usize::MAX);
        match (options.pack_to, options.max_tokens, options.rows_per_batch()) {
            (_, _, Some(size)) if !options.sorts() => Goal::Rows(size),
            (_, _, Some(size)) => Goal::Batches { rows: options.whole_batches(rows), size },
            _ if options.sorts() => Goal::RowsOfOneLap(rows.saturating_mul(1 << draft.doublings)),
            (Some(length), ..) => {
                let packs = if options.shuffle { SHUFFLED_PACKS } else { 1 };
                Goal::Packs {
                    length,
                    packs: plan.division.pool.map_or(usize::MAX, |_| packs),
                    rows,
                }
            }
            (None, Some(budget), _) if !plan.is_formed_whole() => Goal::Budget(budget),
            _ => Goal::RowsOfOneLap(rows),
        }
    }

    fn form(&self, rows: &PoolRows, laps: &[usize], drawn: usize) -> Result<(Units, ShortBatches)> {
        let Context { plan, epoch, .. } = &*self.context;
        let options = &plan.options;
        let first = (rows.len() > 0).then(|| &rows.chunk(0).0.buffer);
        let is_new_table = plan.division.pool.is_none() && plan.stage.number == 0 && drawn == 0;
        let random = match first.and_then(|buffer| plan.shuffle_of(buffer.source, &buffer.run)) {
            // A table's batches are shuffled by the draws that follow the shuffle of its rows.
            Some(random) if is_new_table => random.after_shuffle(plan.extents[0].units()),
            _ => {
                // Lanes that shuffle their sorted pools alike give batches of like length in a step.
                let is_aligned = options.bucket_by.is_some() && options.bucket_pool.is_some();
                let lane = if is_aligned { 0 } else { self.number };
                let coordinates = [plan.stage.number, lane as u64, drawn as u64];
                Random::at(options.seed, *epoch, Purpose::Pool, &coordinates)
            }
        };
        // Only rows that are sorted can be given in another order than that of their laps.
        let laps = if options.bucket_by.is_some() { laps } else { &[] };
        // A count that follows from the rows has dropped its short batch already.
        let whole = options.rows_per_batch().filter(|_| options.drop_last);
        let count = rows.len() - whole.map_or(0, |size| rows.len() % size);
        Forming { plan, item: |row| rows.item(row), laps, random }.form(count)
    }
}
