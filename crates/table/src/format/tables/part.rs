//! Reads some rows of a part, a piece at a time.

use std::fmt;
use std::ops::Range;

use stridewise_core::error::{Result, bail};

use super::file::{BatchReader, PIECE_BYTES, Part};
use super::pace::{Pace, Sharer};
use super::projection::Projection;
use super::shards::Place;
use crate::table::Table;

/// What to decode at a time. It is well over a piece's size, so that its rows mostly decide.
const STEP_BYTES: usize = 8 * PIECE_BYTES;

/// Gives the stretch of each of a part's pieces that lies in the rows asked for. It ends at its
/// first error.
pub struct PartReader {
    projection: Projection,
    /// Dropped as soon as it is done, with what it holds.
    reader: Option<Box<dyn BatchReader>>,
    /// The part's rows that are still to come.
    rows: Range<usize>,
    piece_rows: usize,
    row_in_file: usize,
    _sharer: Sharer,
}

impl PartReader {
    pub(super) fn new(
        projection: Projection,
        place: Place,
        part: &Part,
        rows: Range<usize>,
    ) -> Result<Self> {
        let piece_rows = part.piece_rows;
        let reader = if rows.is_empty() {
            None
        } else {
            Some(projection.open(place.part_in_file, rows.clone(), Pace::Pieces(piece_rows))?)
        };
        Ok(Self {
            projection,
            reader,
            rows,
            piece_rows,
            row_in_file: place.row_in_file,
            _sharer: Sharer::new(),
        })
    }

    /// See `BatchReader::fetch_ahead`.
    pub fn fetch_ahead(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.fetch_ahead();
        }
    }

    fn read_piece(&mut self, mut reader: Box<dyn BatchReader>) -> Result<Table> {
        let start = self.rows.start;
        let end = (start + 1).next_multiple_of(self.piece_rows).min(self.rows.end);
        let mut batches = Vec::new();
        while self.rows.start < end {
            let batch = reader.next(end - self.rows.start, STEP_BYTES);
            let Some(batch) = batch.map_err(|failure| self.projection.blame(failure))? else {
                bail!(Format, "a part ends before the {end} rows that it claims");
            };
            self.rows.start += batch.num_rows();
            batches.push(batch);
        }
        let table = self.projection.table(batches, self.row_in_file + start)?;
        self.reader = (!self.rows.is_empty()).then_some(reader);
        Ok(table)
    }
}

impl Iterator for PartReader {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        let reader = self.reader.take()?;
        Some(self.read_piece(reader))
    }
}

impl fmt::Debug for PartReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartReader").field("rows", &self.rows).finish_non_exhaustive()
    }
}
