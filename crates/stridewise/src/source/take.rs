//! Reads chosen rows of a lazy table, from only the pieces that hold them.

use std::ops::Range;
use std::sync::Mutex;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_store::in_flight::overlap;
use stridewise_table::column::parts::position;
use stridewise_table::format::tables::Demand;
use stridewise_table::table::Table;

use super::origin::{Origin, Pieces};

/// A piece, and the table's row at which it begins.
#[derive(Clone)]
struct Piece {
    first_row: usize,
    table: Table,
}

impl Piece {
    fn rows(&self) -> Range<usize> {
        self.first_row..self.first_row + self.table.len()
    }

    /// The table's `rows`, which ascend and lie in this piece, without its other rows' memory.
    fn pick(&self, rows: &[usize]) -> Result<Table> {
        let (first, last) = (rows[0], rows[rows.len() - 1]);
        // A column is checked whole when it is first used, so it pays to cut it down first.
        let around = self.table.slice(first - self.first_row..=last - self.first_row)?;
        if around.len() == rows.len() {
            return around.compact();
        }
        let within: Vec<_> = rows.iter().map(|&row| (row - first) as i64).collect();
        around.take(&within)?.compact()
    }
}

/// The piece that was read last, so that a loop over the rows reads each piece once.
///
/// Nobody waits for its lock, which a forked child may find held for ever.
#[derive(Default)]
pub(super) struct LastPiece(Mutex<Option<Piece>>);

impl LastPiece {
    fn get(&self) -> Option<Piece> {
        self.0.try_lock().ok()?.clone()
    }

    fn set(&self, piece: Piece) {
        if let Ok(mut last) = self.0.try_lock() {
            *last = Some(piece);
        }
    }
}

/// Rows of one part that are read in one go.
struct PartRange {
    part: usize,
    /// The table's row at which the part begins.
    part_start: usize,
    /// The rows to read, counted within the part.
    rows: Range<usize>,
}

/// All that is needed to read rows by their numbers.
pub(super) struct Taker<'a> {
    pub origin: &'a Origin,
    /// The row at which each part ends.
    pub ends: &'a [usize],
    pub columns: &'a [String],
    pub last_piece: &'a LastPiece,
}

impl Taker<'_> {
    /// The listed rows: one at least, all in range.
    pub fn take(&self, rows: &[usize]) -> Result<Table> {
        if rows.is_sorted_by(|a, b| a < b) {
            return self.take_ascending(rows);
        }
        let mut distinct = rows.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        let place = |row: &usize| distinct.partition_point(|other| other < row) as i64;
        self.take_ascending(&distinct)?.take(&rows.iter().map(place).collect::<Vec<_>>())
    }

    fn take_ascending(&self, rows: &[usize]) -> Result<Table> {
        if let Origin::Files(files) = self.origin {
            return files.read(rows, self.columns);
        }
        let Some(last) = self.last_piece.get() else { return Table::concat(&self.read(rows)?) };
        let (before, rest) = split_at_row(rows, last.rows().start);
        let (held, after) = split_at_row(rest, last.rows().end);
        let mut tables = self.read(before)?;
        if !held.is_empty() {
            tables.push(last.pick(held)?);
        }
        tables.extend(self.read(after)?);
        Table::concat(&tables)
    }

    /// Ascending `rows`, as a table for each piece.
    fn read(&self, mut rows: &[usize]) -> Result<Vec<Table>> {
        let reads = self.ranges(rows).into_iter().map(|PartRange { part, part_start, rows }| {
            let own = &self.origin.parts()[part];
            // However long a range is, its reader holds only a piece or two.
            let nbytes = own.bytes as usize / own.rows.div_ceil(own.piece_rows);
            let first_row = part_start + rows.start;
            Ok(((first_row, self.origin.open(part, rows, self.columns, Demand::all(own))?), nbytes))
        });
        let mut tables = Vec::new();
        overlap(reads, |(mut first_row, pieces): (usize, Pieces)| {
            for table in pieces {
                checkpoint()?;
                let piece = Piece { first_row, table: table? };
                first_row = piece.rows().end;
                let held;
                (held, rows) = split_at_row(rows, first_row);
                if !held.is_empty() {
                    tables.push(piece.pick(held)?);
                }
                self.last_piece.set(piece);
            }
            Ok(())
        })?;
        Ok(tables)
    }

    /// What to read for ascending `rows`. Rows in neighbouring pieces share a range. The last
    /// range is of whole pieces, as the next call is likely to want the rest of its last.
    fn ranges(&self, rows: &[usize]) -> Vec<PartRange> {
        let piece_rows = |part: usize| self.origin.parts()[part].piece_rows;
        let mut ranges: Vec<PartRange> = Vec::new();
        for &table_row in rows {
            let (part, row) = position(self.ends, table_row);
            let piece_of = |row| row / piece_rows(part);
            match ranges.last_mut() {
                Some(last)
                    if last.part == part && piece_of(row) <= piece_of(last.rows.end - 1) + 1 =>
                {
                    last.rows.end = row + 1;
                }
                _ => {
                    let part_start = table_row - row;
                    ranges.push(PartRange { part, part_start, rows: row..row + 1 });
                }
            }
        }
        if let Some(PartRange { part, rows, .. }) = ranges.last_mut() {
            rows.start -= rows.start % piece_rows(*part);
            rows.end =
                rows.end.next_multiple_of(piece_rows(*part)).min(self.origin.parts()[*part].rows);
        }
        ranges
    }
}

/// Those of the ascending `rows` that come before `row`, and the others.
fn split_at_row(rows: &[usize], row: usize) -> (&[usize], &[usize]) {
    rows.split_at(rows.partition_point(|&other| other < row))
}
