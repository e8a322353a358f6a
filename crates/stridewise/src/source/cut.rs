//! A slice of rows that are not counted. Where it begins and ends is found by counting them, once.

use std::ops::Range;
use std::sync::OnceLock;

use stridewise_core::error::Result;

use super::LazyTable;
use super::operation::Operation;

pub(super) struct Cut {
    /// The table that is sliced.
    whole: LazyTable,
    /// An open end is `usize::MAX`.
    rows: Range<usize>,
    borders: OnceLock<[Border; 2]>,
}

/// The place before one of the rows that a piece gives.
#[derive(Clone)]
struct Border {
    /// The piece's rows among all those of the origin.
    stored: Range<usize>,
    row: usize,
}

impl Border {
    const START: Self = Self { stored: 0..0, row: 0 };
    const END: Self = Self { stored: usize::MAX..usize::MAX, row: 0 };
}

impl Cut {
    pub fn new(whole: LazyTable, rows: Range<usize>) -> Self {
        Self { whole, rows, borders: OnceLock::new() }
    }

    /// The rows that it keeps of the piece that begins at the origin's row `start`.
    pub fn rows_of(&self, start: usize) -> Range<usize> {
        let [first, last] = self.borders.get().expect("a table is settled before it is read");
        let first_row = if start == first.stored.start { first.row } else { 0 };
        first_row..if start == last.stored.start { last.row } else { usize::MAX }
    }

    /// The origin's rows that it may keep any of.
    fn stored(&self) -> Result<Range<usize>> {
        // Not `get_or_init`, whose lock a fork could catch held.
        let [first, last] = match self.borders.get() {
            Some(borders) => borders.clone(),
            None => self.find_borders()?,
        };
        _ = self.borders.set([first.clone(), last.clone()]);
        Ok(first.stored.start..last.stored.end)
    }

    /// Reads as far as the last border, and only the columns that decide which rows there are. A
    /// broken line is no row, and is reported by whoever reads its piece for its values.
    fn find_borders(&self) -> Result<[Border; 2]> {
        let Range { start, end } = self.rows;
        if start >= end {
            return Ok([Border::END, Border::END]);
        }
        let mut first = (start == 0).then_some(Border::START);
        let whole = self.whole.settled()?;
        let mut pieces = whole.scan(Some(&[])).in_order();
        let mut count = 0;
        while (first.is_none() || end < usize::MAX)
            && let Some(piece) = pieces.next().transpose()?
        {
            let stored_start = whole.origin_row(piece.part, piece.stored.start);
            let stored = stored_start..stored_start + piece.stored.len();
            let border = |row: usize| Border { stored: stored.clone(), row: row - count };
            if first.is_none() && start < count + piece.table.len() {
                first = Some(border(start));
            }
            if end <= count + piece.table.len() {
                return Ok([first.unwrap_or(Border::END), border(end)]);
            }
            count += piece.table.len();
        }
        Ok([first.unwrap_or(Border::END), Border::END])
    }
}

impl LazyTable {
    /// The same table, without the pieces that its slices leave out. Only such a one can be read.
    pub(crate) fn settled(&self) -> Result<Self> {
        let mut table = self.clone();
        for operation in self.operations.iter() {
            let Operation::Slice(cut) = operation else { continue };
            let stored = cut.stored()?;
            table = table.keeping(|part| {
                let first = table.origin_row(part, 0);
                stored.start.saturating_sub(first)..stored.end.saturating_sub(first)
            });
        }
        Ok(table)
    }
}
