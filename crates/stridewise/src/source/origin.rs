//! The kinds of stored rows behind a lazy table, made to look alike.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Result, bail, error};
use stridewise_store::storage::Storage;
use stridewise_table::format::tables::{BlockReader, Demand, Part, PartReader, Piece, Shards};
use stridewise_table::table::Table;

use super::classes::Classes;
use super::custom::{PartSource, PieceReader};
use super::files::{Files, OpenRow, SavedFiles};

#[derive(Clone)]
pub(super) enum Origin {
    /// Files of tables, whose parts are row groups, record batches or whole files.
    Shards(Shards),
    /// Any files, each a part of one row.
    Files(Arc<Files>),
    Custom(Arc<dyn PartSource>),
}

/// Pickles hold this as JSON, so every later release must read it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Saved {
    Shards(String),
    Files(SavedFiles),
    /// Files, and the classes that their labels number.
    Labelled(SavedFiles, Classes),
}

impl Origin {
    /// Every column, without any row.
    pub fn schema(&self) -> Result<Table> {
        match self {
            Self::Shards(shards) => Ok(shards.schema().clone()),
            Self::Files(files) => files.schema(),
            Self::Custom(source) => source.schema(),
        }
    }

    /// Whether a part's rows are known. If not, what is called a stored row is a block of bytes, and
    /// a piece of those gives any number of rows.
    pub fn is_counted(&self) -> bool {
        !matches!(self, Self::Shards(shards) if !shards.is_counted())
    }

    /// Whether entering a part costs as much as reading all that comes before that place.
    pub fn is_sequential(&self, part: usize) -> bool {
        matches!(self, Self::Shards(shards) if shards.is_sequential(part))
    }

    /// A row for each part, with the columns that come from the names of folders alone.
    pub fn partitions(&self) -> Result<Table> {
        if let Self::Shards(shards) = self { shards.partitions() } else { Ok(Table::default()) }
    }

    /// The place of a part's file among all.
    pub fn file_number(&self, part: usize) -> usize {
        match self {
            Self::Shards(shards) => shards.file_number(part),
            Self::Files(_) => part,
            Self::Custom(_) => 0,
        }
    }

    pub fn parts(&self) -> &[Part] {
        match self {
            Self::Shards(shards) => shards.parts(),
            Self::Files(files) => files.parts(),
            Self::Custom(source) => source.parts(),
        }
    }

    pub fn open(
        &self,
        part: usize,
        rows: Range<usize>,
        columns: &[String],
        demand: Demand,
    ) -> Result<Pieces> {
        Ok(Pieces(match self {
            _ if rows.is_empty() => Reading::Ended,
            Self::Shards(shards) if !shards.is_counted() => {
                let mut reader = shards.open_blocks(part, rows, columns)?;
                reader.expect(demand.rows_due);
                Reading::Blocks(Box::new(reader))
            }
            Self::Shards(shards) => {
                Reading::Part(Box::new(shards.open(part, rows, columns, demand)?))
            }
            Self::Files(files) => Reading::File(Box::new(files.open(part, columns))),
            Self::Custom(source) => {
                let mut reader = source.open(part, rows, columns)?;
                reader.expect(demand.rows_due);
                Reading::Custom(reader)
            }
        }))
    }

    pub fn place(&self, part: usize, row: usize) -> String {
        match self {
            Self::Shards(shards) => shards.place(part, row),
            Self::Files(files) => format!("{}: row {part}", files.file(part)),
            Self::Custom(source) => source.place(part, row),
        }
    }

    /// Where a user would find a `row` of the piece that begins at the stored row `first`.
    pub fn place_in_piece(&self, part: usize, first: usize, row: usize) -> String {
        match self {
            Self::Shards(shards) => shards.place_in_piece(part, first, row),
            Self::Files(_) | Self::Custom(_) => self.place(part, first + row),
        }
    }

    pub fn fingerprint(&self) -> String {
        match self {
            Self::Shards(shards) => shards.fingerprint(),
            Self::Files(files) => files.fingerprint(),
            Self::Custom(_) => "custom".into(),
        }
    }

    pub fn saved(&self) -> Result<String> {
        let saved = match self {
            Self::Shards(shards) => Saved::Shards(shards.saved()?),
            Self::Files(files) => match files.saved() {
                (files, Some(classes)) => Saved::Labelled(files, classes),
                (files, None) => Saved::Files(files),
            },
            Self::Custom(_) => bail!(Type, "a table whose parts its maker reads cannot be saved"),
        };
        serde_json::to_string(&saved).map_err(|cause| {
            error!(Value, "the files' names cannot be saved: {cause}").caused_by(cause)
        })
    }

    pub fn restore(saved: &str, storage: &Storage) -> Result<Self> {
        let saved = serde_json::from_str(saved).map_err(|cause| {
            error!(Value, "this is not a saved LazyTable: {cause}").caused_by(cause)
        })?;
        Ok(match saved {
            Saved::Shards(saved) => Self::Shards(Shards::restore(&saved, storage)?),
            Saved::Files(saved) => Self::Files(Arc::new(Files::restore(saved, None, storage)?)),
            Saved::Labelled(saved, classes) => {
                Self::Files(Arc::new(Files::restore(saved, Some(classes), storage)?))
            }
        })
    }
}

/// Stored rows of one part, a piece at a time. Dropping it cancels what it is fetching.
pub(crate) struct Pieces(Reading);

enum Reading {
    Part(Box<PartReader>),
    Blocks(Box<BlockReader>),
    File(Box<OpenRow>),
    Custom(Box<dyn PieceReader>),
    Ended,
}

impl Pieces {
    /// See [`PartReader::expect`].
    pub fn expect(&mut self, rows: usize) {
        match &mut self.0 {
            Reading::Part(reader) => reader.expect(rows),
            Reading::Blocks(reader) => reader.expect(rows),
            Reading::Custom(reader) => reader.expect(rows),
            Reading::File(_) | Reading::Ended => {}
        }
    }

    /// See [`PartReader::fetch_ahead`].
    pub fn fetch_ahead(&mut self) {
        match &mut self.0 {
            Reading::Part(reader) => reader.fetch_ahead(),
            Reading::Blocks(reader) => reader.fetch_ahead(),
            Reading::Custom(reader) => reader.fetch_ahead(),
            Reading::File(_) | Reading::Ended => {}
        }
    }

    /// See [`BlockReader::refuse_new_columns`].
    pub fn refuse_new_columns(&mut self) {
        if let Reading::Blocks(reader) = &mut self.0 {
            reader.refuse_new_columns();
        }
    }

    /// As [`next_rows`](Self::next_rows), with the rows that are broken set aside. Blocks come in whole
    /// pieces, and those that are due are parsed side by side.
    pub fn next_piece(&mut self, rows_due: usize) -> Option<Result<Piece>> {
        if let Reading::Blocks(reader) = &mut self.0 {
            return reader.next_piece(rows_due);
        }
        let piece = |table: Table| Piece { stored: table.len(), table, bad: Vec::new() };
        Some(self.next_rows(rows_due)?.map(piece))
    }

    /// The rest of the current piece, but no more than `rows`, which is at least 1. A front's own
    /// source gives whole pieces.
    pub fn next_rows(&mut self, rows: usize) -> Option<Result<Table>> {
        match &mut self.0 {
            Reading::Part(reader) => return reader.next_rows(rows),
            Reading::Blocks(reader) => {
                return Some(reader.next_piece(rows)?.and_then(Piece::whole));
            }
            Reading::Custom(reader) => return reader.next(),
            Reading::File(_) | Reading::Ended => {}
        }
        match std::mem::replace(&mut self.0, Reading::Ended) {
            Reading::File(row) => Some(row.wait()),
            _ => None,
        }
    }
}

impl Iterator for Pieces {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        self.next_rows(usize::MAX)
    }
}
