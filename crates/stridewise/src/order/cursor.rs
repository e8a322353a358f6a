//! Where a lane is, as the rows that it has not given yet. States hold these types as JSON.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Due, Extent, Kind, MAX_LANES, Mixer, Selected, portion};

/// Where a lane goes on from, between two batches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub lane: usize,
    /// The epoch in which it has given `batches`. Under `steps` it is 0, and they count on.
    pub epoch: u64,
    pub batches: usize,
    /// The start of the open pool, which is formed again on resuming.
    pub cursor: Cursor,
    /// How many of that pool's units have been given.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub units: usize,
    /// If any have, the rows that are then left. A reshard hands these on without reading them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unseen: Option<Cursor>,
}

impl Bookmark {
    /// A lane that has given no batch of `epoch`, and has `cursor` left.
    pub fn new(lane: usize, epoch: u64, cursor: Cursor) -> Self {
        Self { lane, epoch, batches: 0, cursor, units: 0, unseen: None }
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Where a lane is, between two pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub sources: Vec<SourceCursor>,
    pub mixer: Mixer,
    /// The rows that it has drawn in this epoch.
    pub drawn: usize,
}

/// What a lane has left of one source: some runs, and then its own share from a sweep on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Vec<Run>, u64)", into = "(Vec<Run>, u64)")]
pub(crate) struct SourceCursor {
    pub runs: Vec<Run>,
    pub next_sweep: u64,
}

/// A range of one sweep of one share, which may have been another lane's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "SavedRun", into = "SavedRun")]
pub(crate) struct Run {
    pub sweep: u64,
    pub layout: Layout,
    /// Of the layout's [`Sequence`](super::Sequence).
    pub units: Range<usize>,
    /// If the run is a buffer that has been opened, what is left of it.
    pub due: Option<Due>,
    /// The rows that such a buffer of an uncounted source gave.
    pub rows: Option<usize>,
}

/// All that a sweep's sequence depends on, beside the seed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    pub rows: Rows,
    pub strands: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Rows {
    /// The start and the end of a range of the source's line.
    Share(usize, usize),
    Listed(Arc<Listed>),
}

/// Rows that a migrated state left, which are no share of any plan.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listed {
    /// A part, and the start and the end of some of its units.
    pub slices: Vec<(usize, usize, usize)>,
    /// If the slices were a buffer, the state of the draws that shuffled their rows.
    pub shuffle: Option<u64>,
    /// For a source in memory, the state of the draws of the permutation that the slices index.
    pub permutation: Option<u64>,
}

impl Run {
    /// All of one sweep.
    pub fn new(sweep: u64, layout: Layout) -> Self {
        Self { sweep, units: 0..layout.rows.len(), layout, due: None, rows: None }
    }

    /// The same buffer with only these of its items left.
    pub fn keeping(&self, items: impl IntoIterator<Item = Selected>) -> Self {
        let due = self.due.as_ref().map(|due| due.select(items));
        Self { due, layout: self.layout.clone(), units: self.units.clone(), ..*self }
    }

    pub fn is_same_buffer(&self, other: &Self) -> bool {
        (self.sweep, &self.units) == (other.sweep, &other.units) && self.layout == other.layout
    }

    /// What is left of it, in units. Of a counted source these are its items.
    pub fn len(&self) -> usize {
        match (&self.due, self.rows) {
            (None, _) => self.units.len(),
            (Some(due), None) => due.len(),
            (Some(due), Some(rows)) => portion(self.units.len(), due.len(), rows).max(1),
        }
    }

    /// The range of it that a range of its [`len`](Self::len) stands for, unless that is empty.
    pub fn cut(&self, range: Range<usize>) -> Option<Self> {
        let Some(due) = &self.due else {
            let units = self.units.start + range.start..self.units.start + range.end;
            return (!units.is_empty()).then(|| Self { units, ..self.clone() });
        };
        let item = |unit| portion(due.len(), unit, self.len());
        let items = item(range.start)..item(range.end);
        (!items.is_empty()).then(|| self.keeping([Selected::Whole(items)]))
    }

    /// Whether it lies within `extent`, as one from a damaged state may not.
    pub fn fits(&self, extent: &Extent) -> bool {
        let rows_fit = match &self.layout.rows {
            Rows::Share(start, end) => start <= end && *end <= extent.units(),
            Rows::Listed(listed) => {
                let fits = |&(part, start, end)| start <= end && end <= extent.part_units(part);
                listed.slices.iter().all(fits)
            }
        };
        let is_counted = extent.kind != Kind::Uncounted;
        let rows = if is_counted { Some(self.units.len()) } else { self.rows };
        rows_fit
            && self.layout.strands <= MAX_LANES
            && self.units.start <= self.units.end
            && self.units.end <= self.layout.rows.len()
            && !(is_counted && self.rows.is_some())
            && self.due.as_ref().is_none_or(|due| rows.is_some_and(|rows| due.end() <= rows))
    }
}

impl Rows {
    fn len(&self) -> usize {
        match self {
            Self::Share(start, end) => end - start,
            Self::Listed(listed) => listed.slices.iter().map(|(_, start, end)| end - start).sum(),
        }
    }
}

impl Cursor {
    /// The count of items that are left in its open buffers.
    pub fn open_items(&self) -> usize {
        let runs = self.sources.iter().flat_map(|source| &source.runs);
        runs.filter_map(|run| run.due.as_ref()).map(Due::len).sum()
    }
}

impl SourceCursor {
    pub fn len(&self) -> usize {
        self.runs.iter().map(Run::len).sum()
    }

    /// Joins the runs that are one buffer, so that it is read once.
    pub fn join_buffers(&mut self) {
        let mut joined: Vec<Run> = Vec::new();
        for run in std::mem::take(&mut self.runs) {
            let earlier = joined.iter_mut().find(|earlier| earlier.is_same_buffer(&run));
            match (earlier.and_then(|earlier| earlier.due.as_mut()), &run.due) {
                (Some(due), Some(more)) => {
                    *due = due.entries().iter().chain(more.entries()).cloned().collect();
                }
                _ => joined.push(run),
            }
        }
        self.runs = joined;
    }
}

impl From<(Vec<Run>, u64)> for SourceCursor {
    fn from((runs, next_sweep): (Vec<Run>, u64)) -> Self {
        Self { runs, next_sweep }
    }
}

impl From<SourceCursor> for (Vec<Run>, u64) {
    fn from(cursor: SourceCursor) -> Self {
        (cursor.runs, cursor.next_sweep)
    }
}

/// A run as a list, since a state may have many: its sweep, rows, strands, units, and the rest.
#[derive(Serialize, Deserialize)]
struct SavedRun(u64, Rows, usize, [usize; 2], Option<Due>, Option<usize>);

impl From<SavedRun> for Run {
    fn from(SavedRun(sweep, all, strands, [start, end], due, rows): SavedRun) -> Self {
        Self { sweep, layout: Layout { rows: all, strands }, units: start..end, due, rows }
    }
}

impl From<Run> for SavedRun {
    fn from(Run { sweep, layout, units, due, rows }: Run) -> Self {
        Self(sweep, layout.rows, layout.strands, [units.start, units.end], due, rows)
    }
}
