//! Under `group_by`, the rows of a pool that do not fill a batch of their group.

use std::sync::Arc;

use stridewise_core::error::{Result, bail};

use super::Lane;
use super::pools::ShortBatches;
use crate::loader::chunk::Chunk;
use crate::loader::pool::PoolRows;
use crate::order::{Selected, Units};

/// A group's short batch waits for more rows until it has rows of this many buffers, each of which a
/// resumed run must read again.
const MOST_BUFFERS_WAITED_FOR: usize = 32;

impl Lane {
    /// Gives the rows of each group's `short` batch back, to fill it from the next pool. If there is
    /// no hope of that, it becomes a batch as it is.
    pub(super) fn settle_short_batches(
        &mut self,
        rows: &PoolRows,
        units: &mut Units,
        short: ShortBatches,
        is_at_an_end: bool,
    ) -> Result<()> {
        if self.context.plan.options.group_by.is_none() {
            return Ok(());
        }
        let has_batch = !units.spans.is_empty();
        self.check_progress(has_batch, is_at_an_end)?;
        // A pool without a whole batch would only be drawn again as it is.
        let may_wait = has_batch && !is_at_an_end;
        let mut waiting = Vec::new();
        for spans in short {
            let mut entries: Vec<_> = spans.iter().cloned().flatten().collect();
            entries.sort_by_key(|&entry| units.entries[entry]);
            let buffer = |entry: &usize| &rows.chunk(units.entries[*entry]).0.buffer;
            let mut buffers: Vec<_> = entries.iter().map(buffer).collect();
            buffers.sort_by_key(|buffer| buffer.source);
            buffers.dedup_by(|a, b| a.source == b.source && a.run.is_same_buffer(&b.run));
            // Each fragment is taken off the count of rows drawn, which a long row's could exceed.
            let is_counted = waiting.len() + entries.len() <= self.drawer.drawn;
            if may_wait && is_counted && buffers.len() < MOST_BUFFERS_WAITED_FOR {
                waiting.extend(entries);
            } else if !self.context.plan.options.drop_last {
                units.add_batch(spans);
            }
        }
        waiting.sort_by_key(|&entry| units.entries[entry]);
        let mut of_chunks: Vec<(&Arc<Chunk>, Vec<Selected>)> = Vec::new();
        for entry in waiting {
            let (chunk, selected) = rows.selected(units, entry);
            match of_chunks.iter_mut().rfind(|(other, _)| Arc::ptr_eq(other, chunk)) {
                Some((_, items)) => items.push(selected),
                None => of_chunks.push((chunk, vec![selected])),
            }
        }
        of_chunks
            .into_iter()
            .rev()
            .try_for_each(|(chunk, items)| self.drawer.give_back(chunk, items))
    }

    /// Refuses to go on where `drop_last` would drop a whole pool before the end, or every lap's.
    fn check_progress(&mut self, has_batch: bool, is_at_an_end: bool) -> Result<()> {
        let plan = &self.context.plan;
        self.barren_laps = if has_batch { 0 } else { self.barren_laps + 1 };
        // The first lap to end may have been only the rest of one.
        let is_stuck = plan.division.is_endless && self.barren_laps > 2;
        if plan.options.drop_last && !has_batch && (is_stuck || !is_at_an_end) {
            bail!(
                Value,
                "no value of group_by fills a batch in lane {} of {}, so drop_last would drop every \
                 row: group by fewer values, use a smaller batch_size or a larger bucket_pool, or \
                 leave drop_last out",
                self.number,
                plan.lanes()
            );
        }
        Ok(())
    }
}
