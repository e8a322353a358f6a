//! Rows that have been drawn together and formed into units, and which of them are still unseen.

use std::ops::Range;
use std::sync::Arc;

use super::chunk::Chunk;
use super::drawing::{DrawerMark, Span};
use crate::order::{Bookmark, Cursor, Item, Run, Selected, Units};

/// A pool's rows, which its units know by their numbers from 0.
pub(super) struct PoolRows {
    spans: Vec<Span>,
    /// The row at which each span ends.
    ends: Vec<usize>,
}

impl PoolRows {
    pub fn new(spans: Vec<Span>) -> Self {
        let running_end = |end: &mut usize, span: &Span| {
            *end += span.items.len();
            Some(*end)
        };
        Self { ends: spans.iter().scan(0, running_end).collect(), spans }
    }

    pub fn into_spans(self) -> Vec<Span> {
        self.spans
    }

    pub fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The chunk and its item that is row 0, if all the rows are neighbours in one chunk.
    pub fn only_chunk(&self) -> Option<(&Chunk, usize)> {
        if let [span] = &self.spans[..] { Some((&span.chunk, span.items.start)) } else { None }
    }

    /// The span of a row, and its item.
    #[inline]
    fn locate(&self, row: usize) -> (&Span, usize) {
        let place = self.ends.partition_point(|&end| end <= row);
        let span = &self.spans[place];
        (span, span.items.end - (self.ends[place] - row))
    }

    #[inline]
    pub fn chunk(&self, row: usize) -> (&Arc<Chunk>, usize) {
        let (span, item) = self.locate(row);
        (&span.chunk, item)
    }

    #[inline]
    pub fn item(&self, row: usize) -> Item<'_> {
        let (span, item) = self.locate(row);
        span.chunk.item(item, span.fragment.clone())
    }

    /// What an entry of `units` is of its chunk's items.
    pub fn selected(&self, units: &Units, entry: usize) -> (&Arc<Chunk>, Selected) {
        let row = units.entries[entry];
        let (chunk, item) = self.chunk(row);
        let whole = || chunk.item(item, None).elements();
        let selected = match units.fragments.get(entry) {
            Some(fragment) if *fragment != whole() => Selected::Fragment(item, fragment.clone()),
            _ => Selected::Whole(item..item + 1),
        };
        (chunk, selected)
    }
}

pub(super) struct Pool {
    pub rows: PoolRows,
    pub units: Units,
    /// What a row counts for in the mix, on average.
    pub mean_amount: f64,
}

/// The items of some of a pool's units. Unlike the pool, it keeps no rows in memory.
#[derive(Default)]
pub(super) struct Items {
    /// The buffers that they are of, with their sources, in the order in which they were drawn from.
    buffers: Vec<(usize, Arc<Run>)>,
    /// Each item, with its buffer.
    items: Vec<(usize, Selected)>,
    /// Where each unit's items begin.
    starts: Vec<usize>,
    mean_amount: f64,
}

impl Pool {
    pub fn items(&self, units: Range<usize>) -> Items {
        let mut items = Items { mean_amount: self.mean_amount, ..Items::default() };
        let find = |buffers: &[(usize, Arc<Run>)], chunk: &Chunk| {
            buffers.iter().rposition(|(_, run)| Arc::ptr_eq(run, &chunk.buffer.run))
        };
        for Span { chunk, .. } in &self.rows.spans {
            if find(&items.buffers, chunk).is_none() {
                items.buffers.push((chunk.buffer.source, chunk.buffer.run.clone()));
            }
        }
        for span in &self.units.spans[units] {
            items.starts.push(items.items.len());
            for entry in span.clone() {
                let (chunk, selected) = self.rows.selected(&self.units, entry);
                items.items.extend(find(&items.buffers, chunk).map(|buffer| (buffer, selected)));
            }
        }
        items
    }
}

impl Items {
    /// Puts the items of all but the first `given` units back before the rows of `cursor`.
    pub fn put_back(&self, given: usize, cursor: &mut Cursor) {
        let items = &self.items[self.starts.get(given).copied().unwrap_or(self.items.len())..];
        let open_before = cursor.open_items();
        let mut of_buffers = vec![Vec::new(); self.buffers.len()];
        for (buffer, selected) in items {
            of_buffers[*buffer].push(selected.clone());
        }
        for ((source, run), items) in self.buffers.iter().zip(of_buffers).rev() {
            if !items.is_empty() {
                cursor.sources[*source].runs.insert(0, run.keeping(items));
            }
        }
        cursor.sources.iter_mut().for_each(|source| source.join_buffers());
        // The fragments of a row that packs have cut are one item again where they touch.
        let count = cursor.open_items().saturating_sub(open_before);
        cursor.drawn = cursor.drawn.saturating_sub(count);
        cursor.mixer.total = (cursor.mixer.total - count as f64 * self.mean_amount).max(0.0);
    }
}

/// Where a lane is after a batch. It is cheap to make, and is spelled out only for a state.
#[derive(Clone)]
pub(super) enum Mark {
    Saved(Arc<Bookmark>),
    Live { epoch: u64, batches: usize, end: Arc<DrawerMark>, open: Option<OpenPool> },
}

/// A pool of which some units have been given, and some not.
#[derive(Clone)]
pub(super) struct OpenPool {
    pub start: Arc<DrawerMark>,
    pub items: Arc<Items>,
    pub given: usize,
}

impl Mark {
    /// The epoch, and the batches that have been given in it.
    pub fn place(&self) -> (u64, usize) {
        match self {
            Self::Saved(bookmark) => (bookmark.epoch, bookmark.batches),
            Self::Live { epoch, batches, .. } => (*epoch, *batches),
        }
    }

    pub fn bookmark(&self, lane: usize) -> Bookmark {
        let (epoch, batches) = self.place();
        match self {
            Self::Saved(bookmark) => Bookmark::clone(bookmark),
            Self::Live { end, open: None, .. } => {
                Bookmark { batches, ..Bookmark::new(lane, epoch, end.cursor()) }
            }
            Self::Live { end, open: Some(OpenPool { start, items, given }), .. } => {
                let mut unseen = end.cursor();
                items.put_back(*given, &mut unseen);
                let cursor = start.cursor();
                Bookmark { lane, epoch, batches, cursor, units: *given, unseen: Some(unseen) }
            }
        }
    }
}

impl From<Bookmark> for Mark {
    fn from(bookmark: Bookmark) -> Self {
        Self::Saved(bookmark.into())
    }
}
