//! Lazy tables whose parts a front reads itself, and the numbering of a table's rows.

use std::iter::OnceWith;
use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::tensor::Tensor;
use stridewise_store::file::StoredFile;
use stridewise_table::column::Column;
use stridewise_table::format::tables::{Demand, Part, Shards};
use stridewise_table::table::Table;

use super::origin::Origin;
use super::{LazyTable, Pieces};

/// Rows that can be read a part at a time.
pub trait PartSource: Send + Sync {
    /// Every column, without any row.
    fn schema(&self) -> Result<Table>;

    /// The parts, in the order of the rows.
    fn parts(&self) -> &[Part];

    /// Starts to read `rows` of a part, of `columns` at least. It must not wait for them.
    fn open(
        &self,
        part: usize,
        rows: Range<usize>,
        columns: &[String],
    ) -> Result<Box<dyn PieceReader>>;

    /// About what a row decodes to, in these `columns`.
    fn row_bytes(&self, _columns: &[String]) -> Result<f64> {
        let bytes: f64 = self.parts().iter().map(|part| part.bytes as f64).sum();
        Ok(bytes / self.parts().iter().map(|part| part.rows).sum::<usize>().max(1) as f64)
    }

    /// About what an open reader of these `columns` holds while it is idle.
    fn reader_bytes(&self, _columns: &[String]) -> Result<usize> {
        Ok(0)
    }

    /// What an error calls a row of a part.
    fn place(&self, part: usize, row: usize) -> String;

    /// The files that the rows may be views of.
    fn files(&self) -> Vec<&StoredFile> {
        Vec::new()
    }
}

/// Rows of one part, a piece at a time.
pub trait PieceReader: Iterator<Item = Result<Table>> + Send {
    /// Notes that the next `rows` will be read without a break.
    fn expect(&mut self, _rows: usize) {}

    /// Asks for more than the first bytes.
    fn fetch_ahead(&mut self) {}
}

impl<F: FnOnce() -> Result<Table> + Send> PieceReader for OnceWith<F> {}

#[doc(hidden)]
impl LazyTable {
    /// A table for a Loader to read. It cannot be saved, and a state cannot tell it from another.
    pub fn of_parts(source: impl PartSource + 'static) -> Result<Self> {
        Self::of(Origin::Custom(Arc::new(source)))
    }

    pub fn of_shards(shards: Shards) -> Result<Self> {
        Self::of(Origin::Shards(shards))
    }

    /// The table as it was opened, with each row's number in a column called `name`.
    pub fn with_row_index(self, name: &str) -> Result<Self> {
        Self::of_parts(Numbered { table: self, name: name.into() })
    }
}

/// `table`, with a column called `name` that counts its rows from `first`.
pub fn with_row_index(table: Table, name: &str, first: usize) -> Result<Table> {
    let numbers = (first..first + table.len()).map(|row| row as i64).collect();
    let numbers = Tensor::from_vec(numbers, &[table.len()])?;
    table.with_column(name, Column::from_tensor(numbers)?)
}

struct Numbered {
    table: LazyTable,
    name: Arc<str>,
}

struct NumberedPieces {
    pieces: Pieces,
    name: Arc<str>,
    next_row: usize,
}

impl Numbered {
    fn stored(&self, columns: &[String]) -> Vec<String> {
        columns.iter().filter(|name| **name != *self.name).cloned().collect()
    }
}

impl PartSource for Numbered {
    fn schema(&self) -> Result<Table> {
        with_row_index(self.table.origin.schema()?, &self.name, 0)
    }

    fn parts(&self) -> &[Part] {
        self.table.parts()
    }

    fn open(
        &self,
        part: usize,
        rows: Range<usize>,
        columns: &[String],
    ) -> Result<Box<dyn PieceReader>> {
        let next_row = self.table.ends()[part] - self.parts()[part].rows + rows.start;
        let demand = Demand::all(&self.parts()[part]);
        let pieces = self.table.origin.open(part, rows, &self.stored(columns), demand)?;
        Ok(Box::new(NumberedPieces { pieces, name: self.name.clone(), next_row }))
    }

    fn row_bytes(&self, columns: &[String]) -> Result<f64> {
        Ok(self.table.row_bytes(&self.stored(columns))? + size_of::<i64>() as f64)
    }

    fn reader_bytes(&self, columns: &[String]) -> Result<usize> {
        self.table.reader_bytes(&self.stored(columns))
    }

    fn place(&self, part: usize, row: usize) -> String {
        self.table.place(part, row)
    }

    fn files(&self) -> Vec<&StoredFile> {
        self.table.files()
    }
}

impl Iterator for NumberedPieces {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        let piece = self.pieces.next()?.and_then(|p| with_row_index(p, &self.name, self.next_row));
        Some(piece.inspect(|piece| self.next_row += piece.len()))
    }
}

impl PieceReader for NumberedPieces {
    fn expect(&mut self, rows: usize) {
        self.pieces.expect(rows);
    }

    fn fetch_ahead(&mut self) {
        self.pieces.fetch_ahead();
    }
}
