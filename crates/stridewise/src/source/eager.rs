//! A lazy table's operations, for a table that is in memory already.

use stridewise_core::error::Result;
use stridewise_core::threads::{get_num_threads, map_on_threads};
use stridewise_table::table::Table;

use super::deriving::distinct_columns;
use super::operation::{mapped, true_rows, with_columns};
use crate::expr::Expr;

/// About the bytes of a piece that a function is given, as of a file's.
const PIECE_BYTES: usize = 2 << 20;

/// The methods that a [`Table`] shares with a [`LazyTable`](crate::LazyTable). Here they do their
/// work at once.
pub trait TableExt {
    /// A view of the rows where `condition` is true, and neither false nor null.
    fn filter(&self, condition: &Expr) -> Result<Table>;

    /// The table with more columns, or with others in the place of those of the same names. Each is
    /// made from this table's columns. No step may be random.
    fn with_columns<N: Into<String>>(
        &self,
        columns: impl IntoIterator<Item = (N, Expr)>,
    ) -> Result<Table>;

    /// What `function` makes of each piece of about 2 MiB, joined. It may give any number of rows,
    /// and is called on several threads at once.
    fn map(&self, function: impl Fn(Table) -> Result<Table> + Sync) -> Result<Table>;
}

impl TableExt for Table {
    fn filter(&self, condition: &Expr) -> Result<Table> {
        self.take(&true_rows(self, condition)?)
    }

    fn with_columns<N: Into<String>>(
        &self,
        columns: impl IntoIterator<Item = (N, Expr)>,
    ) -> Result<Table> {
        with_columns(self, &distinct_columns(columns)?, &|error, _| error)
    }

    fn map(&self, function: impl Fn(Table) -> Result<Table> + Sync) -> Result<Table> {
        let count = self.approximate_bytes()?.div_ceil(PIECE_BYTES).max(1);
        let piece_rows = self.len().div_ceil(count).max(1);
        let map_piece = |start: usize| {
            let piece = self.slice(start..self.len().min(start + piece_rows))?;
            mapped(piece, &function).map_err(|e| e.within(format_args!("the piece at row {start}")))
        };
        let starts = (0..self.len().max(1)).step_by(piece_rows);
        let mut pieces = map_on_threads(get_num_threads().min(count), starts, map_piece)?;
        // A result without rows need not have the columns.
        match pieces.iter().all(Table::is_empty) {
            true => pieces.truncate(1),
            false => pieces.retain(|piece| !piece.is_empty()),
        }
        Table::concat(&pieces)
    }
}
