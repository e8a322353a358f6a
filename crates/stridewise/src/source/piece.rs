//! A piece on its way through a lazy table's operations, and which stored rows its rows are.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Error, Result};
use stridewise_table::table::Table;

#[derive(Default)]
pub(crate) struct Piece {
    /// If it has no row, it may have no columns either.
    pub table: Table,
    pub part: usize,
    /// The part's stored rows that it was read from.
    pub stored: Range<usize>,
    pub lineage: Lineage,
    /// The errors of the broken lines that it leaves out.
    pub bad_rows: Vec<Error>,
    /// Whether no line of it was good.
    pub is_all_bad: bool,
}

/// Which of the rows that were read, or that the last map gave, the rows of a piece are.
#[derive(Clone, Default)]
pub(crate) struct Lineage {
    /// The number of each among those, unless none has been dropped.
    pub kept: Option<Arc<[usize]>>,
    pub is_mapped: bool,
}

impl Lineage {
    /// The number that the piece's `row` had before any was dropped.
    pub fn original(&self, row: usize) -> usize {
        self.kept.as_ref().and_then(|kept| kept.get(row).copied()).unwrap_or(row)
    }
}

impl Piece {
    /// What is kept of a piece is a view of all of it, and so is often what a function gives.
    pub fn is_view(&self) -> bool {
        self.lineage.kept.is_some() || self.lineage.is_mapped
    }

    /// Drops all but `rows`, which ascend.
    pub(super) fn keep(&mut self, rows: &[i64]) -> Result<()> {
        if rows.len() < self.table.len() {
            self.table = self.table.take(rows)?;
            let kept = rows.iter().map(|&row| self.lineage.original(row as usize)).collect();
            self.lineage.kept = Some(kept);
        }
        Ok(())
    }
}
