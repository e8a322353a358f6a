//! Reads some stored rows of one part: a filter's columns first, and the others where it keeps a row.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_table::format::tables::Demand;

use super::{Lineage, Piece, Pieces, Scan};

/// Dropping it cancels what it is fetching.
pub(crate) struct ScanReader {
    scan: Arc<Scan>,
    part: usize,
    /// The rows of which nothing has been read, and where those that are due end.
    rows: Range<usize>,
    due_end: usize,
    demand: Demand,
    first: Pieces,
    /// The reader of the later columns, once a row has been kept, and the row that it has come to.
    later: Option<(Pieces, usize)>,
    /// The next piece, if it has passed the first filters and lacks only the later columns.
    begun: Option<Piece>,
}

impl Scan {
    /// Starts to fetch `rows` of a part.
    pub fn open(
        self: &Arc<Self>,
        part: usize,
        rows: Range<usize>,
        demand: Demand,
    ) -> Result<ScanReader> {
        let mut first = self.open_columns(part, rows.clone(), &self.first_columns, demand)?;
        if self.wants_every_column {
            first.refuse_new_columns();
        }
        Ok(ScanReader {
            scan: self.clone(),
            part,
            due_end: rows.end.min(rows.start.saturating_add(demand.rows_due)),
            rows,
            demand,
            first,
            later: None,
            begun: None,
        })
    }

    fn open_columns(
        &self,
        part: usize,
        rows: Range<usize>,
        columns: &[String],
        demand: Demand,
    ) -> Result<Pieces> {
        let (part, start) = self.table.in_origin(part, rows.start);
        self.table.origin.open(part, start..start + rows.len(), columns, demand)
    }
}

impl ScanReader {
    /// Notes that the rows up to `due_end` will be read without a break.
    pub fn expect(&mut self, due_end: usize) {
        self.due_end = due_end;
        self.first.expect(due_end.saturating_sub(self.rows.start));
        if let Some((later, row)) = &mut self.later {
            later.expect(due_end.saturating_sub(*row));
        }
    }

    /// Asks for more than the first bytes.
    pub fn fetch_ahead(&mut self) {
        self.first.fetch_ahead();
        self.later.iter_mut().for_each(|(later, _)| later.fetch_ahead());
    }

    pub fn has_ended(&self) -> bool {
        self.rows.is_empty() && self.begun.is_none()
    }

    /// The next piece, for [`Scan::finish`]. It ends at `end` at the latest. `None` says that its
    /// later columns have only now been asked for, so that other work may be done meanwhile.
    pub fn read(&mut self, end: usize) -> Result<Option<Piece>> {
        let mut piece = match self.begun.take() {
            Some(piece) => piece,
            None => self.read_first(end)?,
        };
        if piece.table.is_empty() || self.scan.later_columns.is_empty() {
            return Ok(Some(piece));
        }
        // Where a part can be entered only by a walk from its start, reading on costs less.
        let is_seekable = self.scan.table.parts()[self.part].is_seekable;
        let start = piece.stored.start;
        self.later.take_if(|(_, row)| is_seekable && start - *row > self.demand.piece_rows);
        let Some((later, row)) = &mut self.later else {
            let demand =
                Demand { rows_due: self.due_end.max(piece.stored.end) - start, ..self.demand };
            let columns = &self.scan.later_columns;
            let mut later =
                self.scan.open_columns(self.part, start..self.rows.end, columns, demand)?;
            later.fetch_ahead();
            self.later = Some((later, start));
            self.begun = Some(piece);
            return Ok(None);
        };
        while *row < start {
            *row = next_stored(later, &self.scan, self.part, *row..start)?.stored.end;
        }
        let mut columns = next_stored(later, &self.scan, self.part, piece.stored.clone())?.table;
        *row = piece.stored.end;
        if let Some(kept) = &piece.lineage.kept {
            columns = columns.take(&kept.iter().map(|&row| row as i64).collect::<Vec<_>>())?;
        }
        piece.table = piece.table.with_columns_of(&columns)?;
        Ok(Some(piece))
    }

    fn read_first(&mut self, end: usize) -> Result<Piece> {
        let rows = self.rows.start..end.min(self.rows.end);
        let mut piece = next_stored(&mut self.first, &self.scan, self.part, rows)?;
        self.rows.start = piece.stored.end;
        for filter in &self.scan.first_filters {
            if !piece.table.is_empty() {
                filter.apply(&mut piece, &self.scan.table)?;
            }
        }
        Ok(piece)
    }
}

/// The first piece of `rows`, to which `pieces` has come.
fn next_stored(pieces: &mut Pieces, scan: &Scan, part: usize, rows: Range<usize>) -> Result<Piece> {
    let Some(read) = pieces.next_piece(rows.len()).transpose()? else {
        bail!(
            Format,
            "{}: the file has fewer rows than it says",
            scan.table.place(part, rows.start)
        );
    };
    Ok(Piece {
        is_all_bad: read.table.is_empty(),
        table: read.table,
        part,
        stored: rows.start..rows.start + read.stored,
        lineage: Lineage::default(),
        bad_rows: read.bad,
    })
}
