//! Which rows are a lane's, and how many batches they make.
//!
//! Batch `j` of an epoch, its *slot*, is batch `j / lanes` of lane `j % lanes`. None of this depends
//! on the ranks, which only take the slots in turn.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stridewise_core::error::Result;

use super::sequence::ceil_portion;
use super::{
    Bookmark, BufferSize, Cursor, Division, Due, Extent, Kind, Layout, LoaderOptions, Mixer,
    Purpose, Random, Rows, Run, Schedule, Selected, Sequence, Slice, SourceCursor, Tail, Uneven,
    apportion,
};

/// A stretch of training under one division. A reshard, or new weights, begins another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stage {
    /// How many came before it.
    pub number: u64,
    /// The epoch in which it began, and the rows that were left of that, if they are counted.
    pub epoch: u64,
    pub rows: Option<usize>,
}

/// The order of one stage.
#[derive(Debug)]
pub(crate) struct Plan {
    /// The Loader's, with the division's batches.
    pub options: LoaderOptions,
    pub division: Division,
    pub stage: Stage,
    pub extents: Arc<[Extent]>,
    /// Whether it is a lone table in memory.
    pub is_table: bool,
    /// The rows of a whole batch, if the count of batches follows from the count of stored rows.
    pub batch_rows: Option<usize>,
}

/// How the rows of a counted epoch are shared out.
#[derive(Clone, Copy)]
enum Sharing {
    /// Each lane has as many rows, in this many batches, of which the last is short.
    Equal { batches: usize },
    /// The epoch has this many batches, dealt in turn, and only the last of all is short.
    WholeBatches { batches: usize, size: usize },
    /// Each lane has as many rows, and the data decides how many batches they make.
    Unknown,
}

impl Plan {
    /// `drops_rows` says that bad rows are left out before batches are formed.
    pub fn new(
        options: &LoaderOptions,
        division: Division,
        stage: Stage,
        extents: Arc<[Extent]>,
        is_table: bool,
        drops_rows: bool,
    ) -> Self {
        let Division { batch_size, max_tokens, uneven, .. } = division;
        let options = LoaderOptions { batch_size, max_tokens, uneven, ..options.clone() };
        let mut plan = Self { options, division, stage, extents, is_table, batch_rows: None };
        plan.batch_rows =
            plan.options.rows_per_batch().filter(|_| plan.is_counted() && !drops_rows);
        plan
    }

    pub fn lanes(&self) -> usize {
        self.division.lanes
    }

    /// Whether every source knows its rows.
    pub fn is_counted(&self) -> bool {
        let is_uncounted = |source: usize| self.extents[source].kind == Kind::Uncounted;
        !(0..self.extents.len()).any(|source| self.units_of(source) > 0 && is_uncounted(source))
    }

    /// Whether a lane goes through its share again when it has come to its end. Otherwise that ends
    /// its epoch, and each epoch is one sweep.
    pub fn goes_on(&self) -> bool {
        self.division.is_endless || self.division.weights.is_some()
    }

    /// Whether a lane's place after any count of batches is known without reading a row.
    pub fn can_jump(&self) -> bool {
        self.batch_rows.is_some() && !self.division.by_length
    }

    pub fn buffer(&self, source: usize) -> BufferSize {
        self.division.buffers[source].unwrap_or_default()
    }

    fn units_of(&self, source: usize) -> usize {
        self.division.buffers[source].map_or(0, |_| self.extents[source].units())
    }

    fn all_units(&self) -> usize {
        (0..self.extents.len()).map(|source| self.units_of(source)).sum()
    }

    /// The rows that all lanes draw in `epoch`, from the start of this stage on.
    pub(super) fn epoch_rows(&self, epoch: u64) -> usize {
        self.stage.rows.filter(|_| epoch == self.stage.epoch).unwrap_or_else(|| self.all_units())
    }

    fn sharing(&self, rows: usize) -> Sharing {
        let Some(size) = self.batch_rows.filter(|_| !self.division.is_endless) else {
            return Sharing::Unknown;
        };
        let LoaderOptions { uneven, drop_last, .. } = self.options;
        let batches = rows.div_ceil(self.lanes()).div_ceil(size);
        // Even the smallest share needs a row for each of its batches.
        if uneven == Uneven::Spread && !drop_last && rows / self.lanes() >= batches {
            return Sharing::Equal { batches };
        }
        let batches = if drop_last { rows / size } else { rows.div_ceil(size) };
        Sharing::WholeBatches { batches, size }
    }

    /// The places of `lane` among `rows` that all lanes draw.
    pub(super) fn places(&self, lane: usize, rows: usize) -> Range<usize> {
        let lanes = self.lanes();
        let start = |lane: usize| match self.sharing(rows) {
            Sharing::WholeBatches { batches, size } => {
                let before = lane * (batches / lanes) + lane.min(batches % lanes);
                // The lane of the last slot has the short batch, or else the rows that are dropped,
                // so that its shuffle decides which those are.
                match lane > batches.saturating_sub(1) % lanes {
                    true => rows - (batches - before) * size,
                    false => before * size,
                }
            }
            _ => ceil_portion(rows, lane, lanes),
        };
        start(lane)..start(lane + 1)
    }

    /// The rows that `lane` draws in `epoch`, if an epoch ends after a count of them.
    pub fn quota(&self, lane: usize, epoch: u64) -> Option<usize> {
        if self.division.is_endless || !self.is_counted() {
            return None;
        }
        let rows = self.places(lane, self.epoch_rows(epoch)).len();
        let dropped = self.batch_rows.filter(|_| self.options.drop_last).map(|size| rows % size);
        Some(rows - dropped.unwrap_or(0))
    }

    /// The batches of all lanes in `epoch`, if they are counted, before any is added or dropped to
    /// suit the ranks.
    pub fn batches(&self, epoch: u64) -> Option<usize> {
        match self.sharing(self.epoch_rows(epoch)) {
            Sharing::Equal { batches } => Some(batches * self.lanes()),
            Sharing::WholeBatches { batches, .. } => Some(batches),
            Sharing::Unknown => None,
        }
    }

    /// How many of the first `slots` are those of `lane`.
    pub fn slots_of(&self, lane: usize, slots: usize) -> usize {
        slots.saturating_sub(lane).div_ceil(self.lanes())
    }

    /// The units of each source that are `lane`'s own.
    pub fn shares(&self, lane: usize) -> Vec<Range<usize>> {
        let sizes: Vec<_> = (0..self.extents.len()).map(|source| self.units_of(source)).collect();
        self.divide(lane, &sizes)
    }

    /// Gives `lane` its range of each source's `sizes`.
    pub(super) fn divide(&self, lane: usize, sizes: &[usize]) -> Vec<Range<usize>> {
        if self.division.weights.is_some() {
            // Rounding up keeps a border that is a simple fraction of a piece from falling short.
            let border = |size, lane| ceil_portion(size, lane, self.lanes());
            return sizes.iter().map(|&size| border(size, lane)..border(size, lane + 1)).collect();
        }
        let Range { start, end } = self.places(lane, sizes.iter().sum());
        let ends = apportion(sizes, end);
        apportion(sizes, start).into_iter().zip(ends).map(|(start, end)| start..end).collect()
    }

    /// One sweep of a `share` of `source`.
    pub fn sweep(&self, source: usize, share: &Range<usize>, sweep: u64) -> Run {
        let rows = Rows::Share(share.start, share.end);
        Run::new(sweep, Layout { rows, strands: self.buffer(source).strands })
    }

    /// Where `lane` begins in a first stage, for `epoch`.
    pub fn start(&self, lane: usize, epoch: u64) -> Bookmark {
        let epoch = if self.goes_on() { 0 } else { epoch };
        let begin = |(source, share): (usize, &Range<usize>)| {
            let runs = (!share.is_empty()).then(|| self.sweep(source, share, epoch));
            SourceCursor { runs: runs.into_iter().collect(), next_sweep: epoch.wrapping_add(1) }
        };
        let sources = self.shares(lane).iter().enumerate().map(begin).collect();
        let cursor = Cursor { sources, mixer: Mixer::new(self.extents.len(), 0.0), drawn: 0 };
        Bookmark { lane, epoch, batches: 0, cursor, units: 0, unseen: None }
    }

    /// The weights that `lane` mixes by from `cursor` on.
    pub fn schedule(&self, lane: usize, cursor: &Cursor) -> Schedule {
        let lanes = self.lanes() as f64;
        let entries = match &self.division.weights {
            Some(entries) => {
                let own =
                    |(start, weights): &(u64, Vec<f64>)| (*start as f64 / lanes, weights.clone());
                entries.iter().map(own).collect()
            }
            None if self.division.is_endless => {
                vec![(0.0, self.shares(lane).iter().map(|share| share.len() as f64).collect())]
            }
            // With these weights, all sources come to their ends together.
            None => {
                let size = |(source, taken): (&SourceCursor, &f64)| source.len() as f64 + taken;
                vec![(0.0, cursor.sources.iter().zip(&cursor.mixer.taken).map(size).collect())]
            }
        };
        Schedule { entries, phase: (lane as f64 + 0.5) / lanes }
    }

    pub fn sequence(&self, source: usize, run: &Run) -> Result<Sequence> {
        let extent = &self.extents[source];
        let slices = match &run.layout.rows {
            Rows::Share(start, end) => extent.share(*start..*end),
            Rows::Listed(listed) => listed
                .slices
                .iter()
                .map(|&(part, start, end)| Slice::new(part, start..end))
                .collect(),
        };
        let random = self.random(source, run, Purpose::Segments, 0);
        Sequence::new(extent, slices, run.layout.strands, random)
    }

    /// The draws that shuffle the rows of `buffer`, if any do.
    pub fn shuffle_of(&self, source: usize, buffer: &Run) -> Option<Random> {
        self.options.shuffle.then(|| match &buffer.layout.rows {
            Rows::Listed(listed) if let Some(state) = listed.shuffle => Random(state),
            Rows::Share(..) if self.is_table => Random::new(self.options.seed, buffer.sweep),
            _ => self.random(source, buffer, Purpose::Buffer, buffer.units.start),
        })
    }

    fn random(&self, source: usize, run: &Run, purpose: Purpose, unit: usize) -> Random {
        let share = match &run.layout.rows {
            Rows::Share(start, _) => *start,
            Rows::Listed(listed) => {
                listed.slices.first().map_or(0, |(part, start, _)| part ^ start)
            }
        };
        let coordinates = [self.extents[source].key, share as u64, unit as u64];
        Random::at(self.options.seed, run.sweep, purpose, &coordinates)
    }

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
    /// takes all the rest, so that there is enough in it to cut its `tail` anew.
    pub fn last_pool_start(&self, size: usize, quota: usize, tail: Option<Tail>) -> usize {
        let pool = self.counted_pool_rows(size);
        let for_tail = tail.map_or(0, |tail| tail.most_batches().saturating_mul(size));
        let kept = if self.options.bucket_by.is_some() { for_tail.max(pool) } else { for_tail };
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
            (bookmark.epoch, bookmark.batches, bookmark.cursor.drawn) = (epoch, 0, 0);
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
        (bookmark.units, bookmark.unseen) = (0, None);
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
