//! Has the rows of a batch read from a mapped file together, before they are touched one by one.

use std::ops::Range;

use stridewise_store::read_ahead::ReadAhead;
use stridewise_table::column::{Column, Rows};
use stridewise_table::table::{Cells, Table};

use crate::expr::StoredColumn;

#[derive(Default)]
pub(super) struct RowsAhead {
    columns: Vec<Values>,
    pages: ReadAhead,
}

enum Values {
    Tensors(Column),
    Bytes(Cells),
}

impl RowsAhead {
    /// Columns that cannot be read are passed over here, and refused by the fields.
    pub fn new(table: &Table, names: &[String]) -> Self {
        let mut ahead = Self::default();
        for name in names {
            if let Ok(column) = StoredColumn::find_for_steps(table, name, false) {
                ahead.add(column);
            }
        }
        ahead
    }

    fn add(&mut self, column: StoredColumn) {
        match column {
            StoredColumn::Tensors(column) => self.columns.push(Values::Tensors(column)),
            StoredColumn::Strings(cells) | StoredColumn::Bytes(cells) => {
                self.columns.push(Values::Bytes(Cells::clone(&cells)));
            }
            StoredColumn::Files(children, _) => children.into_iter().for_each(|one| self.add(one)),
            _ => {}
        }
    }

    /// Starts to read `rows`, which are in range.
    pub fn ask(&self, rows: impl Iterator<Item = usize> + Clone) {
        if self.columns.is_empty() {
            return;
        }
        let of_row =
            |row: usize| self.columns.iter().filter_map(move |column| column.addresses(row));
        self.pages.ask(rows.flat_map(of_row));
    }
}

impl Values {
    /// Where a row lies, if it is in one piece as those of files are. This touches none of it.
    fn addresses(&self, row: usize) -> Option<Range<usize>> {
        let (first, len) = match self {
            Self::Tensors(column) => {
                let tensor = Rows::from(column).get(row).ok()??;
                (tensor.as_ptr(), tensor.layout().nbytes())
            }
            Self::Bytes(cells) => {
                let bytes = cells.stored_bytes(row).ok()??;
                (bytes.as_ptr(), bytes.len())
            }
        };
        Some(first.addr()..first.addr().saturating_add(len))
    }
}
