//! Reads some rows of a part, a piece at a time.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_store::budget::{Claim, Spare};

use super::file::{BatchReader, PIECE_BYTES, Part};
use super::measure::share;
use super::projection::Projection;
use super::read_ahead::ReadAhead;
use super::shards::PartPosition;
use crate::table::Table;

/// What to decode at a time. It is well over a piece's size, so that its rows mostly decide.
const STEP_BYTES: usize = 8 * PIECE_BYTES;
/// This much on its way keeps one reader as busy as it can decode.
const MOST_AHEAD_BYTES: usize = 24 << 20;

/// How a [`PartReader`] is going to be used.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// Pieces end at the multiples of this, which is at least 1. Little more than a piece is decoded
    /// before it is asked for, so small pieces keep an idle reader small.
    pub piece_rows: usize,
    /// See [`PartReader::expect`].
    pub rows_due: usize,
    /// Whether strings may stay keys into their file's dictionary. The column's type does not show
    /// it, but each piece then keeps the whole dictionary in memory.
    pub keeps_dictionaries: bool,
}

impl Demand {
    /// For all the rows without a break, in the part's own pieces.
    pub fn all(part: &Part) -> Self {
        Self { piece_rows: part.piece_rows, rows_due: part.rows, keeps_dictionaries: false }
    }
}

/// Gives what each of a part's pieces has of the rows asked for. It ends at its first error.
///
/// It fetches ahead for the rows that are due. For later ones it has only what the budget can spare,
/// so any number of idle readers hold little more than a page and a dictionary for each column.
pub struct PartReader {
    projection: Projection,
    /// Dropped as soon as it is done, with what it holds.
    reader: Option<Box<dyn BatchReader>>,
    /// The part's rows that are still to come, and where those that are due end.
    rows: Range<usize>,
    due_end: usize,
    piece_rows: usize,
    row_in_file: usize,
    /// All the rows of the part, and what they take in the file.
    all_rows: usize,
    stored_bytes: usize,
    claim: Arc<Claim>,
    /// The part of the claim that is for rows after those that are due.
    spare: Spare,
}

impl PartReader {
    pub(super) fn new(
        projection: Projection,
        position: PartPosition,
        all_rows: usize,
        rows: Range<usize>,
        Demand { piece_rows, rows_due, keeps_dictionaries }: Demand,
    ) -> Result<Self> {
        let mut this = Self {
            stored_bytes: projection.cost(position.part_in_file)?.fetched,
            projection,
            reader: None,
            rows: rows.clone(),
            due_end: 0,
            piece_rows,
            row_in_file: position.row_in_file,
            all_rows,
            claim: Arc::default(),
            spare: Spare::default(),
        };
        if !rows.is_empty() {
            this.expect(rows_due);
            let read_ahead = ReadAhead::Pieces(piece_rows, this.claim.clone());
            let part = position.part_in_file;
            this.reader = Some(this.projection.open(part, rows, read_ahead, keeps_dictionaries)?);
        }
        Ok(this)
    }

    /// Notes that the next `rows` will be read without a break, and claims their bytes.
    pub fn expect(&mut self, rows: usize) {
        self.due_end = self.rows.start + rows.min(self.rows.len());
        self.spare = Spare::default();
        self.update_claim();
    }

    /// Starts to fetch the rows that are due, and later ones if the budget has bytes to spare. Call
    /// it once all the readers that are used together have made their claims.
    pub fn fetch_ahead(&mut self) {
        let later = share(self.stored_bytes, self.rows.end - self.due_end, self.all_rows);
        self.spare = Spare::take(later);
        self.update_claim();
        if let Some(reader) = &mut self.reader {
            reader.fetch_ahead();
        }
    }

    fn update_claim(&self) {
        let rows_due = self.due_end.saturating_sub(self.rows.start);
        let due = share(self.stored_bytes, rows_due, self.all_rows);
        self.claim.set(due.saturating_add(self.spare.nbytes()).min(MOST_AHEAD_BYTES));
    }

    /// The rest of the current piece, but no more than `rows`, which is at least 1.
    pub fn next_rows(&mut self, rows: usize) -> Option<Result<Table>> {
        let reader = self.reader.take()?;
        let to_piece_end = self.piece_rows - self.rows.start % self.piece_rows;
        Some(self.read(reader, rows.min(to_piece_end).min(self.rows.len())))
    }

    fn read(&mut self, mut reader: Box<dyn BatchReader>, rows: usize) -> Result<Table> {
        let start = self.rows.start;
        let end = start + rows;
        let mut batches = Vec::new();
        while self.rows.start < end {
            let batch = reader.next(end - self.rows.start, STEP_BYTES);
            let Some(batch) = batch.map_err(|failure| self.projection.blame(failure))? else {
                bail!(Format, "a part ends before the {end} rows that it claims");
            };
            self.rows.start += batch.num_rows();
            batches.push(batch);
        }
        self.update_claim();
        let table = self.projection.table(batches, self.row_in_file + start)?;
        self.reader = (!self.rows.is_empty()).then_some(reader);
        Ok(table)
    }
}

impl Iterator for PartReader {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        self.next_rows(usize::MAX)
    }
}
