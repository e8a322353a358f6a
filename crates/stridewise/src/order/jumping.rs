//! Where a lane's buffers and pools begin, if its sources are counted. From that follows its place
//! after any count of batches, without reading a row.

use std::ops::Range;

use super::{Bookmark, Due, Plan, Run, Selected, SourceCursor, Tail};

impl Plan {
    /// The rows of the next buffer of a counted source, of which a run has `left`. The last two
    /// buffers are of one size, since a small last one would be poorly shuffled.
    pub fn next_buffer_rows(&self, source: usize, left: usize) -> usize {
        match self.buffer(source).rows {
            Some(rows) if left / 2 >= rows => rows,
            Some(rows) if left > rows => left.div_ceil(2),
            _ => left,
        }
    }

    /// The rows that a counted lane draws at a time.
    pub fn counted_pool_rows(&self, size: usize) -> usize {
        if self.options.bucket_by.is_none() {
            return size;
        }
        // A pool that is larger than the lane's rows would go through them many times.
        let own_rows = self.all_units().div_ceil(self.lanes()).max(1);
        self.options.whole_batches(self.division.pool.unwrap_or(usize::MAX).min(own_rows))
    }

    /// How many rows a counted lane has drawn when it begins the pool that ends its epoch. That pool
    /// takes all the rest, so that there is enough in it to cut its `tail` anew. Buckets depend on where
    /// their pools begin, so for them the ranks, and with them the tail, have no say in it.
    pub fn last_pool_start(&self, size: usize, quota: usize, tail: Option<Tail>) -> usize {
        let pool = self.counted_pool_rows(size);
        let for_tail = tail.map_or(0, |tail| tail.most_batches().saturating_mul(size));
        let kept = if self.options.bucket_by.is_some() { pool } else { for_tail };
        quota.saturating_sub(kept) / pool * pool
    }

    /// The rows that a lane has yet to draw from `bookmark` on, before `epoch` begins.
    pub fn rows_before(&self, bookmark: &Bookmark, epoch: u64) -> usize {
        let quota = |epoch| self.quota(bookmark.lane, epoch).unwrap_or(0);
        let Some(between) = epoch.checked_sub(bookmark.epoch).and_then(|n| n.checked_sub(1)) else {
            return 0;
        };
        let whole = (between as usize).saturating_mul(quota(bookmark.epoch + 1));
        quota(bookmark.epoch).saturating_sub(bookmark.cursor.drawn).saturating_add(whole)
    }

    /// Moves `bookmark` as far towards its lane's batch `batch` of `epoch` as needs no reading.
    pub fn jump(&self, bookmark: &mut Bookmark, epoch: u64, batch: usize, tail: Option<Tail>) {
        if bookmark.epoch < epoch {
            if self.division.by_length {
                return;
            }
            let rows = self.rows_before(bookmark, epoch);
            self.skip(bookmark, rows);
            bookmark.epoch = epoch;
            bookmark.batches = 0;
            bookmark.cursor.drawn = 0;
        }
        let Some(size) = self.batch_rows.filter(|_| self.can_jump()) else { return };
        let pool = self.counted_pool_rows(size);
        let first = bookmark.batches.saturating_sub(bookmark.units);
        let mut rows = batch.saturating_sub(first).saturating_mul(size) / pool * pool;
        if let Some(quota) = self.quota(bookmark.lane, epoch) {
            let last_start = self.last_pool_start(size, quota, tail);
            rows = rows.min(last_start.saturating_sub(bookmark.cursor.drawn));
        }
        if rows > 0 {
            self.skip(bookmark, rows);
            bookmark.batches = first + rows / size;
        }
    }

    /// Passes over `rows` of counted sources, from the start of the open pool.
    fn skip(&self, bookmark: &mut Bookmark, rows: usize) {
        let Bookmark { lane, cursor, .. } = bookmark;
        let schedule = self.schedule(*lane, cursor);
        let counts = cursor.mixer.skip(&schedule, rows);
        for (source, share) in self.shares(*lane).iter().enumerate() {
            self.skip_in_source(source, share, &mut cursor.sources[source], counts[source]);
        }
        cursor.drawn = cursor.drawn.saturating_add(rows);
        bookmark.units = 0;
        bookmark.unseen = None;
    }

    fn skip_in_source(
        &self,
        source: usize,
        share: &Range<usize>,
        cursor: &mut SourceCursor,
        mut rows: usize,
    ) {
        let is_passed = |run: &&Run| rows.checked_sub(run.len()).map(|left| rows = left).is_some();
        let passed = cursor.runs.iter().take_while(is_passed).count();
        cursor.runs.drain(..passed);
        if cursor.runs.is_empty() && self.goes_on() && !share.is_empty() && rows > 0 {
            let sweep = cursor.next_sweep.wrapping_add((rows / share.len()) as u64);
            rows %= share.len();
            cursor.runs.push(self.sweep(source, share, sweep));
            cursor.next_sweep = sweep.wrapping_add(1);
        }
        let Some(run) = cursor.runs.first_mut().filter(|_| rows > 0) else { return };
        if run.due.is_some() {
            *run = run.keeping([Selected::Whole(rows..run.len())]);
            return;
        }
        // All buffers but the last two are of the full size.
        if let Some(size) = self.buffer(source).rows {
            let whole = (rows / size).min((run.len() / size).saturating_sub(1)) * size;
            run.units.start += whole;
            rows -= whole;
        }
        let mut size = self.next_buffer_rows(source, run.len());
        if rows >= size {
            run.units.start += size;
            rows -= size;
            size = self.next_buffer_rows(source, run.len());
        }
        if rows > 0 {
            let due = Some(Due::from_iter([Selected::Whole(rows..size)]));
            let open = run.cut(0..size).map(|buffer| Run { due, ..buffer });
            let later = run.cut(size..run.len());
            cursor.runs.splice(..1, open.into_iter().chain(later));
        }
    }
}
