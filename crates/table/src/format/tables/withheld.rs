//! What a table's footers said, for when its files are out of reach.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use stridewise_core::error::{Error, Result, error};
use stridewise_store::file::SavedFile;
use stridewise_store::storage::Storage;

use super::blocks::UncountedFile;
use super::file::{BatchReader, ColumnSize, Cost, Part, Request, TableFile};
use super::format_options::{FormatOptions, schema_from_bytes, schema_to_bytes};
use super::listing::{HiveColumn, Listing};
use super::opening::OpenFile;
use super::{ShardInfo, Shards};
use crate::format::Format;

/// Pickles hold this as JSON, so every later release must read it.
#[derive(Serialize, Deserialize)]
struct SavedFooters {
    footers: Vec<SavedFooter>,
    /// Each as an IPC stream without rows. Neighbouring files share one.
    schemas: Vec<Vec<u8>>,
    hive: Vec<HiveColumn>,
    columns: Option<Vec<String>>,
    #[serde(default)]
    options: FormatOptions,
    #[serde(default)]
    is_uncounted: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedFooter {
    file: SavedFile,
    schema: usize,
    /// The rows, the bytes and the rows of a piece.
    parts: Vec<(usize, u64, usize)>,
    digest: u128,
}

/// A file of which only the footer is known.
struct Footer {
    schema: SchemaRef,
    parts: Vec<Part>,
    digest: u128,
    refusal: Error,
}

impl Shards {
    /// The files' names without secrets, and their columns and parts, as JSON.
    pub fn withheld(&self) -> Result<String> {
        let mut footers = Vec::new();
        let mut schemas = Vec::new();
        let mut latest = None;
        for ShardInfo { file, contents, .. } in self.files() {
            let schema = contents.schema();
            if latest.replace(schema) != Some(schema) {
                schemas.push(schema_to_bytes(schema)?);
            }
            let parts = contents.parts().into_iter();
            footers.push(SavedFooter {
                file: file.saved().without_secrets(),
                schema: schemas.len() - 1,
                parts: parts.map(|part| (part.rows, part.bytes, part.piece_rows)).collect(),
                digest: contents.digest(),
            });
        }
        let columns = self.names().map(<[_]>::to_vec);
        let saved = SavedFooters {
            footers,
            schemas,
            hive: self.hive().to_vec(),
            columns,
            options: self.options().clone(),
            is_uncounted: !self.is_counted(),
        };
        serde_json::to_string(&saved).map_err(|cause| damaged().caused_by(cause))
    }

    /// The table that [`Shards::withheld`] describes. Reading any part of it gives `refusal`.
    pub fn from_withheld(saved: &str, storage: &Storage, refusal: Error) -> Result<Self> {
        let SavedFooters { footers, schemas, hive, columns, options, is_uncounted } =
            serde_json::from_str(saved).map_err(|cause| damaged().caused_by(cause))?;
        let schemas =
            schemas.iter().map(|stream| schema_from_bytes(stream)).collect::<Result<Vec<_>>>()?;
        let mut files = Vec::new();
        let mut opened = Vec::new();
        for SavedFooter { file, schema, parts, digest } in footers {
            let schema = schemas.get(schema).ok_or_else(damaged)?.clone();
            let part =
                |(rows, bytes, piece_rows)| Part { rows, bytes, piece_rows, is_seekable: false };
            let parts = parts.into_iter().map(part).collect();
            let contents = Arc::new(Footer { schema, parts, digest, refusal: refusal.clone() });
            files.push(storage.restore(&file)?);
            // Only the command looks further at the format, and it reads no pickle.
            let format = if is_uncounted { Format::JsonLines } else { Format::ArrowFile };
            opened.push(OpenFile { format, contents });
        }
        let listing = Listing { files, hive, is_restored: true, options };
        let (shards, fault) = Self::of_opened(listing, opened, None, columns.as_deref())?;
        fault.map_or(Ok(shards), Err)
    }
}

impl TableFile for Footer {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn parts(&self) -> Vec<Part> {
        self.parts.clone()
    }

    fn digest(&self) -> u128 {
        self.digest
    }

    fn cost(&self, _part: usize, _columns: &[usize]) -> Result<Cost> {
        Ok(Cost::default())
    }

    fn sizes(&self, part: usize, columns: &[usize]) -> Result<Vec<ColumnSize>> {
        let bytes = self.parts[part].bytes as usize / self.schema.fields().len().max(1);
        Ok(vec![ColumnSize { bytes, is_guess: false }; columns.len()])
    }

    fn open(self: Arc<Self>, _request: Request) -> Result<Box<dyn BatchReader>> {
        Err(self.refusal.clone())
    }

    fn uncounted(&self) -> Result<&UncountedFile> {
        Err(self.refusal.clone())
    }
}

fn damaged() -> Error {
    error!(Value, "the saved list of files is damaged")
}
