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
    Bookmark, BufferSize, Cursor, Division, Extent, Kind, Layout, LoaderOptions, Mixer, Purpose,
    Random, Rows, Run, Schedule, Sequence, Slice, SourceCursor, Uneven, apportion,
};

/// The time spent training under one division. A reshard, or new weights, begins another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stage {
    /// How many came before it.
    pub number: u64,
    /// The epoch in which it began, and the rows that were left of that, if they are counted.
    pub epoch: u64,
    pub rows: Option<usize>,
    /// The rule that its epochs' rows are shared out by, if a later epoch has had another for its end.
    /// A weighted mix finds its place from the rows of all earlier epochs, so this cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_by: Option<Uneven>,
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

impl Division {
    /// See [`Plan::goes_on`].
    pub fn goes_on(&self) -> bool {
        self.is_endless || self.weights.is_some()
    }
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

    /// Whether drawing a row may have to wait for a file.
    pub fn is_lazy(&self) -> bool {
        let mut sources = self.division.buffers.iter().zip(&*self.extents);
        sources.any(|(buffer, extent)| buffer.is_some() && extent.kind != Kind::Memory)
    }

    /// Whether a lane goes through its share again when it has come to its end. Otherwise that ends
    /// its epoch, and each epoch is one sweep.
    pub fn goes_on(&self) -> bool {
        self.division.goes_on()
    }

    /// Whether an epoch's rows are one pool, as a table's are.
    pub fn is_formed_whole(&self) -> bool {
        self.division.pool.is_none() && !self.division.is_endless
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

    pub(super) fn all_units(&self) -> usize {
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
        let drop_last = self.options.drop_last;
        let uneven = self.stage.shared_by.unwrap_or(self.division.uneven);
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
            // A source that is added in a later stage has yet to begin its first sweep.
            let next_sweep = self.division.buffers[source].map_or(0, |_| epoch.wrapping_add(1));
            SourceCursor { runs: runs.into_iter().collect(), next_sweep }
        };
        let sources = self.shares(lane).iter().enumerate().map(begin).collect();
        let cursor = Cursor { sources, mixer: Mixer::new(self.extents.len(), 0.0), drawn: 0 };
        Bookmark::new(lane, epoch, cursor)
    }

    /// Where `lane` is when it has given all of `epoch`, if that is one sweep.
    pub fn end(&self, lane: usize, epoch: u64) -> Bookmark {
        let drawn = self.quota(lane, epoch).unwrap_or(0);
        let sources = vec![SourceCursor::default(); self.extents.len()];
        let cursor = Cursor { sources, mixer: Mixer::new(self.extents.len(), drawn as f64), drawn };
        Bookmark::new(lane, epoch, cursor)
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
}
