//! Goes through a table by counts of rows, whatever the pieces that its files give.

use stridewise::{Result, Table};
use stridewise_core::error::error;

use super::{Scan, Tables};

pub(crate) struct Cursor<'a> {
    label: &'a str,
    scan: Scan,
    /// The rest of the last piece.
    held: Table,
    /// The number of the next row.
    pub row: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(tables: &'a Tables, columns: &[&str]) -> Result<Self> {
        Ok(Self {
            label: &tables.label,
            scan: tables.scan(columns)?,
            held: Table::default(),
            row: 0,
        })
    }

    /// The next rows that are at hand: one at least.
    pub fn peek(&mut self) -> Result<&Table> {
        while self.held.is_empty() {
            let short = || error!(Format, "{}: it has fewer rows than it claims", self.label);
            self.held = self.scan.next().ok_or_else(short)??;
        }
        Ok(&self.held)
    }

    /// So many of the rows at hand.
    pub fn take(&mut self, count: usize) -> Result<Table> {
        let first = self.held.slice(..count)?;
        self.held = self.held.slice(count..)?;
        self.row += count;
        Ok(first)
    }
}
