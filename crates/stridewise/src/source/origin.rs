//! The kinds of stored rows behind a lazy table, made to look alike.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Result, bail, error};
use stridewise_store::storage::Storage;
use stridewise_table::format::tables::{Demand, Part, PartReader, Shards};
use stridewise_table::table::Table;

use super::classes::Classes;
use super::custom::{PartSource, PieceReader};
use super::files::{Files, OpenRow, SavedFiles};

#[derive(Clone)]
pub(super) enum Origin {
    /// Arrow and Parquet files, whose parts are row groups or record batches.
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
            Self::Shards(shards) => {
                let (file, first_row) = shards.place(part);
                format!("{file}: row {}", first_row + row)
            }
            Self::Files(files) => format!("{}: row {part}", files.file(part)),
            Self::Custom(source) => source.place(part, row),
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
    File(Box<OpenRow>),
    Custom(Box<dyn PieceReader>),
    Ended,
}

impl Pieces {
    /// See [`PartReader::expect`].
    pub fn expect(&mut self, rows: usize) {
        match &mut self.0 {
            Reading::Part(reader) => reader.expect(rows),
            Reading::Custom(reader) => reader.expect(rows),
            Reading::File(_) | Reading::Ended => {}
        }
    }

    /// See [`PartReader::fetch_ahead`].
    pub fn fetch_ahead(&mut self) {
        match &mut self.0 {
            Reading::Part(reader) => reader.fetch_ahead(),
            Reading::Custom(reader) => reader.fetch_ahead(),
            Reading::File(_) | Reading::Ended => {}
        }
    }

    /// The rest of the current piece, but no more than `rows`, which is at least 1. A front's own
    /// source gives whole pieces.
    pub fn next_rows(&mut self, rows: usize) -> Option<Result<Table>> {
        match &mut self.0 {
            Reading::Part(reader) => return reader.next_rows(rows),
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
