//! Finds the pages of each leaf that hold some rows of a row group.
//!
//! A chunk's offset index lists its pages with their first rows. Where there is none, `walk` goes
//! from header to header.

use std::collections::HashMap;
use std::ops::Range;

use stridewise_core::error::Result;

use super::ParquetFile;
use super::footer::Chunk;
use super::walk::Walk;
use crate::format::tables::file::Request;
use crate::format::tables::measure::share;
use crate::format::tables::memo::Memo;
use crate::format::tables::parquet::ids::{offset_index, page_location};
use crate::format::tables::parquet::thrift::{ThriftReader, kind};

/// Skipping fewer bytes than this saves less than the requests to find the place would cost.
const LEAST_SKIP_BYTES: usize = 32 << 10;
/// Nor is it worth it while all the leaves together skip less than this fraction of what is wanted.
const TOLERATED_FRACTION: usize = 16;

/// The pages of a chunk that are read.
pub(super) struct PageRange {
    /// In the file. The wanted rows probably end by `likely_end`.
    pub pages: Range<usize>,
    pub likely_end: usize,
    /// The chunk's dictionary, if it has one that is not among `pages`.
    pub dictionary: Range<usize>,
    /// The rows that the pages hold. The first may have begun in an earlier page.
    pub rows: Range<usize>,
    pub begins_inside_a_row: bool,
    /// The entries that the pages should hold, if that is known.
    pub entries: Option<usize>,
}

/// A data page at which reading can begin.
#[derive(Clone, Copy)]
pub(super) struct SeekPoint {
    /// Its place in the file.
    pub at: usize,
    /// The row of its first entry.
    pub row: usize,
    pub is_inside_the_row: bool,
    pub entries_before: usize,
}

impl SeekPoint {
    /// How many rows begin in earlier pages.
    pub fn rows_begun(&self) -> usize {
        self.row + usize::from(self.is_inside_the_row)
    }
}

/// The first data pages of each chunk that has been walked, by row group and leaf.
pub(super) type KnownSeekPoints = Memo<HashMap<(usize, usize), Vec<SeekPoint>>>;

/// Some rows of some leaves of a row group.
pub(super) struct Target<'a> {
    file: &'a ParquetFile,
    group: usize,
    leaves: Vec<usize>,
    rows: Range<usize>,
}

impl<'a> Target<'a> {
    /// The leaves of a request's columns.
    pub fn new(file: &'a ParquetFile, request: &Request) -> Self {
        let columns = request.selection.columns.iter();
        let leaves = columns.flat_map(|&column| file.schema.leaves[column].clone()).collect();
        Self { file, group: request.part, leaves, rows: request.rows.clone() }
    }

    /// Whether [`page_ranges`](Self::page_ranges) has to wait for the file.
    pub fn needs_seeking(&self) -> bool {
        !self.worth_seeking().is_empty()
    }

    /// The page range of each leaf.
    pub fn page_ranges(&self) -> Result<Vec<PageRange>> {
        let mut page_ranges: Vec<PageRange> =
            (0..self.leaves.len()).map(|at| self.page_range_from(at, &[])).collect();
        let (indexed, mut unindexed): (Vec<_>, Vec<_>) = self
            .worth_seeking()
            .into_iter()
            .partition(|&at| !self.chunk(at).offset_index.is_empty());
        if !indexed.is_empty() {
            let indexes =
                self.file.file.fetch(indexed.iter().map(|&at| self.chunk(at).offset_index.clone()));
            for (&at, index) in indexed.iter().zip(indexes.wait()?) {
                match self.page_range_by_index(self.chunk(at), index.as_slice()) {
                    Some(page_range) => page_ranges[at] = page_range,
                    None => unindexed.push(at),
                }
            }
        }
        for (&at, points) in unindexed.iter().zip(self.walk(&unindexed)?) {
            page_ranges[at] = self.page_range_from(at, &points);
            self.file.seek_points.with(|known| {
                let own = known.entry((self.group, self.leaves[at])).or_default();
                if points.len() > own.len() {
                    *own = points;
                }
            });
        }
        Ok(page_ranges)
    }

    /// The chunk of the leaf at this place in `leaves`.
    pub fn chunk(&self, at: usize) -> &Chunk {
        &self.file.groups[self.group].chunks[self.leaves[at]]
    }

    fn all_rows(&self) -> usize {
        self.file.groups[self.group].rows
    }

    /// The places in `leaves` of those that should not simply be read from their start.
    fn worth_seeking(&self) -> Vec<usize> {
        let places = 0..self.leaves.len();
        let bytes_of =
            |at: usize, rows: usize| share(self.chunk(at).bytes.len(), rows, self.all_rows());
        let wanted: usize = places.clone().map(|at| bytes_of(at, self.rows.len())).sum();
        let tolerated =
            (wanted / TOLERATED_FRACTION / self.leaves.len().max(1)).max(LEAST_SKIP_BYTES);
        places.filter(|&at| bytes_of(at, self.rows.start) > tolerated).collect()
    }

    /// Walks the leaves at these `places` side by side, so that they share each round trip.
    fn walk(&self, places: &[usize]) -> Result<Vec<Vec<SeekPoint>>> {
        let mut walks = Vec::new();
        for &at in places {
            let (leaf, chunk) = (self.leaves[at], self.chunk(at));
            let known = self.file.seek_points.with(|known| known.get(&(self.group, leaf)).cloned());
            let known = known.flatten().unwrap_or_default();
            let max_repetition = self.file.schema.leaf(leaf).max_rep_level() as u8;
            walks.push(Walk::new(chunk, max_repetition, self.rows.start, known)?);
        }
        loop {
            let (walking, ranges): (Vec<_>, Vec<_>) = walks
                .iter_mut()
                .filter_map(|walk| walk.wanted().map(|range| (walk, range)))
                .unzip();
            if walking.is_empty() {
                return Ok(walks.into_iter().map(Walk::into_points).collect());
            }
            for (walk, bytes) in walking.into_iter().zip(self.file.file.fetch(ranges).wait()?) {
                walk.go_on(bytes.as_slice())?;
            }
        }
    }

    /// From the last of `points` that has the whole of the first wanted row, or else from the
    /// chunk's start, to the chunk's end.
    fn page_range_from(&self, at: usize, points: &[SeekPoint]) -> PageRange {
        let Chunk { bytes, entries, .. } = self.chunk(at);
        let passed = points.partition_point(|point| point.rows_begun() <= self.rows.start);
        let start =
            SeekPoint { at: bytes.start, row: 0, is_inside_the_row: false, entries_before: 0 };
        let (point, dictionary) = match &points[..passed] {
            // Whatever lies before the first data page is the dictionary.
            [first, .., last] => (*last, bytes.start..first.at),
            _ => (start, 0..0),
        };
        let (len, rows_left) = (bytes.end - point.at, self.all_rows() - point.row);
        PageRange {
            pages: point.at..bytes.end,
            likely_end: point.at + share(len, self.rows.end - point.row, rows_left),
            dictionary,
            rows: point.row..self.all_rows(),
            begins_inside_a_row: point.is_inside_the_row,
            entries: Some(entries - point.entries_before),
        }
    }

    /// `None` if the index makes no sense. A page in an index always begins with a row.
    fn page_range_by_index(&self, chunk: &Chunk, index: &[u8]) -> Option<PageRange> {
        let mut pages = parse_offset_index(index).ok()?;
        // A page after the last marks where that ends.
        pages.push(IndexedPage { at: chunk.bytes.end, row: self.all_rows() });
        let ascends =
            pages.windows(2).all(|pair| pair[0].at < pair[1].at && pair[0].row < pair[1].row);
        if !ascends || pages[0].row != 0 || pages[0].at < chunk.bytes.start {
            return None;
        }
        let first = &pages[pages.partition_point(|page| page.row <= self.rows.start) - 1];
        let after = &pages[pages.partition_point(|page| page.row < self.rows.end)];
        Some(PageRange {
            pages: first.at..after.at,
            likely_end: after.at,
            dictionary: chunk.bytes.start..pages[0].at,
            rows: first.row..after.row,
            begins_inside_a_row: false,
            entries: None,
        })
    }
}

struct IndexedPage {
    at: usize,
    row: usize,
}

fn parse_offset_index(bytes: &[u8]) -> Result<Vec<IndexedPage>> {
    let mut pages = Vec::new();
    ThriftReader::new(bytes).fields(&mut |reader, id, kind| {
        if (id, kind) != (offset_index::PAGE_LOCATIONS, kind::LIST) {
            return reader.skip(kind);
        }
        let (count, _) = reader.list()?;
        for _ in 0..count {
            let location = reader.integers()?;
            // A missing or negative field becomes huge, and so fails the check that pages ascend.
            let field = |id: usize| location[id].map_or(usize::MAX, |value| value as usize);
            pages.push(IndexedPage {
                at: field(page_location::OFFSET),
                row: field(page_location::FIRST_ROW_INDEX),
            });
        }
        Ok(())
    })?;
    Ok(pages)
}
