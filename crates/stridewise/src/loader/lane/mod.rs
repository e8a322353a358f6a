//! One lane: draws pools of rows, forms them, and gives their batches one by one.
//!
//! Whatever is half done is kept in the [`Lane`], so an interrupted call loses nothing.

mod context;
mod groups;
mod pools;
mod tail;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::warnings::warn;

pub(super) use self::context::Context;
use super::chunk::Chunk;
use super::drawing::{Draft, Drawer, DrawerMark, Goal};
use super::pool::{Items, Mark, OpenPool, Pool};
use crate::order::{Bookmark, Cursor, Ending};

/// The units of one batch. Packs may come from several pools.
#[derive(Clone, Default)]
pub(super) struct Selection {
    pub units: SmallVec<[(Arc<Pool>, Range<usize>); 1]>,
    /// A warning for each row that was left out on the way to it.
    pub bad_rows: Vec<String>,
}

impl Selection {
    /// Its chunk, an item, and how far after that each of its own items is. It must be one batch of whole
    /// rows from a pool of one chunk.
    pub fn in_one_chunk(&self) -> Option<(&Chunk, usize, &[usize])> {
        let [(pool, units)] = &self.units[..] else { return None };
        let [span] = &pool.units.spans[units.clone()] else { return None };
        let (chunk, first) = pool.rows.only_chunk().filter(|_| pool.units.fragments.is_empty())?;
        Some((chunk, first, &pool.units.entries[span.clone()]))
    }
}

pub(super) struct Lane {
    context: Arc<Context>,
    number: usize,
    /// The batches that it has given.
    batches: usize,
    drawer: Drawer,
    /// The rows of earlier epochs that are yet to be passed over.
    passed_over: Option<usize>,
    /// The next pool so far, and if marks are kept, where it began.
    draft: Option<(Draft, Option<Arc<DrawerMark>>)>,
    pool: Option<Arc<Pool>>,
    /// The units of that pool, or of the next if there is none yet, that have been given.
    given: usize,
    /// Where the pool began and ended, and its items, if marks are kept.
    start: Option<Arc<DrawerMark>>,
    end: Option<Arc<DrawerMark>>,
    items: Option<Arc<Items>>,
    /// The next batch so far.
    selection: Selection,
    /// A table's, once it has been formed.
    ending: Option<Ending>,
    /// The first batch that was cut anew to suit the ranks, once that has been done.
    pub first_recut: Option<usize>,
    /// How many laps have ended since the last pool that had a batch.
    barren_laps: usize,
}

impl Lane {
    /// The lane at `bookmark`, or nearer to its batch `batch` if that takes no reading.
    pub fn new(context: Arc<Context>, mut bookmark: Bookmark, batch: usize) -> Self {
        context.jump(&mut bookmark, batch);
        let Context { plan, epoch, .. } = &*context;
        let passed_over = (bookmark.epoch < *epoch).then(|| plan.rows_before(&bookmark, *epoch));
        let Bookmark { lane, batches, cursor, units, .. } = bookmark;
        let is_behind = passed_over.is_some();
        Self {
            drawer: Drawer::new(context.clone(), lane, cursor, plan.quota(lane, *epoch)),
            ending: context.ending,
            context,
            number: lane,
            batches: if is_behind { 0 } else { batches },
            passed_over,
            draft: None,
            pool: None,
            given: if is_behind { 0 } else { units },
            start: None,
            end: None,
            items: None,
            selection: Selection::default(),
            first_recut: None,
            barren_laps: 0,
        }
    }

    pub fn read_ahead(&mut self) {
        self.drawer.read_ahead();
    }

    /// How the epoch ends, if that is known. A table must form its batches to count them.
    pub fn ending(&mut self) -> Result<Option<Ending>> {
        if self.ending.is_none() && self.context.plan.is_formed_whole() {
            self.form_pool()?;
        }
        Ok(self.ending)
    }

    /// Batch number `batch`, which it has not given yet, unless its rows end before that.
    pub fn batch(&mut self, batch: usize) -> Result<Option<Selection>> {
        self.seek(batch)?;
        if self.batches == batch { self.next_batch() } else { Ok(None) }
    }

    /// Counts the bad rows that came after its last batch, and warns of them.
    pub fn report_last_bad_rows(&mut self) {
        for warning in self.selection.bad_rows.drain(..) {
            self.context.pipeline.meter.bad_rows.fetch_add(1, Relaxed);
            warn(warning);
        }
    }

    /// Passes over the batches before `batch`.
    pub fn seek(&mut self, batch: usize) -> Result<()> {
        while self.batches < batch && self.next_batch()?.is_some() {
            checkpoint()?;
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Selection>> {
        let size = self.context.plan.options.units_per_batch();
        let mut room =
            size - self.selection.units.iter().map(|(_, units)| units.len()).sum::<usize>();
        while room > 0 {
            let Some(pool) = self.pool.as_ref().filter(|pool| self.given < pool.units.spans.len())
            else {
                if self.form_pool()? {
                    continue;
                }
                break;
            };
            let (end, is_at_border) = pool.units.batch_end(self.given, room);
            self.selection.units.push((pool.clone(), self.given..end));
            room = if is_at_border { 0 } else { room - (end - self.given) };
            self.given = end;
        }
        if room == size || (room > 0 && self.context.plan.options.drop_last) {
            self.selection.units.clear();
            return Ok(None);
        }
        self.batches += 1;
        Ok(Some(std::mem::take(&mut self.selection)))
    }

    /// A mix that goes by lengths can find where an epoch begins only by drawing the rows before.
    fn pass_over_earlier_epochs(&mut self) -> Result<()> {
        /// They are drawn so many at a time, which keeps few buffers in memory.
        const ROWS_AT_ONCE: usize = 1024;

        let Some(rows) = &mut self.passed_over else { return Ok(()) };
        let quota = self.context.plan.quota(self.number, self.context.epoch);
        while *rows > 0 {
            self.drawer.drawn = 0;
            self.drawer.quota = ROWS_AT_ONCE.min(*rows);
            let drawing = self.drawer.draw(&mut self.drawer.begin(), Goal::Rows(usize::MAX));
            *rows -= self.drawer.drawn;
            drawing?;
        }
        self.drawer.drawn = 0;
        self.drawer.quota = quota.unwrap_or(usize::MAX);
        self.passed_over = None;
        Ok(())
    }

    /// Where it is, after a batch, if marks are kept.
    pub fn mark(&self) -> Option<Mark> {
        let left = self.pool.as_ref().map_or(0, |pool| pool.units.spans.len() - self.given);
        let open = self.start.clone().zip(self.items.clone()).filter(|_| left > 0);
        let open = open.map(|(start, items)| OpenPool { start, items, given: self.given });
        Some(Mark::Live {
            epoch: self.context.epoch,
            batches: self.batches,
            end: self.end.clone()?,
            open,
        })
    }

    /// The rows that it has not given, and before them those of the batches `skipped`.
    pub fn unseen(&mut self, skipped: &[Selection]) -> Result<Cursor> {
        self.pass_over_earlier_epochs()?;
        if self.pool.is_none() && self.given > 0 {
            self.form_pool()?;
        }
        let mut cursor = self.drawer.mark().cursor();
        let open = self.pool.iter().map(|pool| (pool.clone(), self.given..pool.units.spans.len()));
        let skipped = skipped.iter().flat_map(|selection| selection.units.iter().cloned());
        for (pool, units) in skipped.chain(open).collect::<Vec<_>>().into_iter().rev() {
            pool.items(units).put_back(0, &mut cursor);
        }
        Ok(cursor)
    }
}
