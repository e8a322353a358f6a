//! Where the parts of a table lie: in which file, under which folders, and at which line.

use stridewise_core::error::Result;

use super::Shards;
use super::blocks::{Access, BLOCK_BYTES};
use super::listing::HiveValues;
use super::projection::with_integers;
use crate::table::Table;

impl Shards {
    /// The place of a part's file among the table's.
    pub fn file_number(&self, part: usize) -> usize {
        self.positions()[part].file
    }

    /// Where a user would find a stored `row` of a part, or a block.
    pub fn place(&self, part: usize, row: usize) -> String {
        let position = self.positions()[part];
        let file = &self.files()[position.file].file;
        match self.is_counted() {
            true => format!("{file}: row {}", position.row_in_file + row),
            false => format!("{file}: byte {}", row * BLOCK_BYTES),
        }
    }

    /// Where a user would find a `row` of the piece that begins at the stored row or block `first`.
    pub fn place_in_piece(&self, part: usize, first: usize, row: usize) -> String {
        match self.files()[self.file_number(part)].contents.uncounted() {
            Ok(file) => file.place(first, row),
            Err(_) => self.place(part, first + row),
        }
    }

    /// Whether entering a part costs as much as reading all that comes before that place.
    pub fn is_sequential(&self, part: usize) -> bool {
        !self.is_counted()
            && self.files()[part]
                .contents
                .uncounted()
                .is_ok_and(|file| file.access() == Access::Sequential)
    }

    /// A row for each part, with the columns that come from the names of folders alone.
    pub fn partitions(&self) -> Result<Table> {
        let mut table = Table::default();
        let columns = self.schema().column_names();
        for column in self.hive().iter().filter(|column| columns.contains(&column.name.as_str())) {
            let name = &column.name;
            if self.files().iter().any(|one| one.contents.schema().column_with_name(name).is_some())
            {
                continue;
            }
            let files = self.positions().iter().map(|position| position.file);
            table = match &column.values {
                HiveValues::Integers(own) => {
                    with_integers(table, name, files.map(|n| own[n]).collect())?
                }
                HiveValues::Texts(own) => {
                    table.with_strings(name, files.map(|n| own[n].as_deref()))?
                }
            };
        }
        Ok(table)
    }
}
