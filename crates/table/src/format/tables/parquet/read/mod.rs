//! Reads the row groups of a Parquet file.
//!
//! `schema` says what each column is read as, `footer` where each leaf's chunk lies, and `seek` where in it the wanted rows do. `bytes`
//! fetches those ahead of `pages`, which cuts them into pages. `leaf` reads numbers and `general`
//! all else, and `group` takes the same rows from each.
//!
//! For a page of numbers, `decoder` turns the levels into an `outline` and decodes the `values`.
//! `assemble` makes Arrow arrays of the two. Keys into a dictionary of `strings` are such numbers.

mod assemble;
mod bytes;
mod checked;
mod decoder;
mod delta;
mod dictionary;
mod footer;
mod front;
mod general;
mod group;
mod header;
mod leaf;
mod nulls;
mod outline;
mod pages;
mod pending;
mod sample;
mod schema;
mod seek;
mod strings;
mod values;
mod walk;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use stridewise_core::error::Result;
use stridewise_store::file::StoredFile;

use self::assemble::null_bytes;
use self::footer::RowGroup;
use self::group::GroupReader;
pub(in crate::format::tables) use self::schema::FileSchema;
use self::seek::KnownSeekPoints;
use crate::format::tables::Compression;
use crate::format::tables::codec::Codec;
use crate::format::tables::file::{
    BatchReader, ColumnSize, Cost, Part, Request, Selection, TableFile,
};
use crate::format::tables::measure::saturating_sum;

pub(in crate::format::tables) struct ParquetFile {
    file: StoredFile,
    schema: Arc<FileSchema>,
    groups: Vec<RowGroup>,
    digest: u128,
    seek_points: KnownSeekPoints,
}

impl ParquetFile {
    fn cost_of(&self, group: &RowGroup, columns: impl Iterator<Item = usize>) -> Cost {
        let mut cost = Cost::default();
        for column in columns {
            let chunks = &group.chunks[self.schema.leaves[column].clone()];
            let decoded = saturating_sum(chunks.iter().map(|chunk| chunk.decoded_bytes));
            let least =
                null_bytes(self.schema.arrow.field(column).data_type()).saturating_mul(group.rows);
            cost.allocated = cost.allocated.saturating_add(decoded.max(least));
            let held = saturating_sum(chunks.iter().map(|chunk| chunk.held_bytes));
            cost.held = cost.held.saturating_add(held);
            cost.fetched += chunks.iter().map(|chunk| chunk.bytes.len()).sum::<usize>();
        }
        cost
    }
}

impl TableFile for ParquetFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema.arrow
    }

    fn parts(&self) -> Vec<Part> {
        let part = |group: &RowGroup| {
            let nbytes = self.cost_of(group, 0..self.schema.leaves.len()).allocated;
            let is_seekable = group.chunks.iter().all(|chunk| !chunk.offset_index.is_empty());
            Part::in_pieces(group.rows, nbytes, is_seekable)
        };
        self.groups.iter().map(part).collect()
    }

    fn compression(&self) -> Option<Compression> {
        let mut stored = HashMap::new();
        for chunk in self.groups.iter().flat_map(|group| &group.chunks) {
            let codec = chunk.codec().ok().flatten().map(Codec::for_writing);
            *stored.entry(codec).or_insert(0) += chunk.bytes.len();
        }
        // The name settles a tie, which the map's order would otherwise do at random.
        let most = stored
            .into_iter()
            .max_by_key(|&(codec, nbytes)| (nbytes, codec.map(Compression::name)));
        most.and_then(|(codec, _)| codec)
    }

    fn digest(&self) -> u128 {
        self.digest
    }

    fn cost(&self, part: usize, columns: &[usize]) -> Result<Cost> {
        Ok(self.cost_of(&self.groups[part], columns.iter().copied()))
    }

    fn sizes(&self, part: usize, columns: &[usize]) -> Result<Vec<ColumnSize>> {
        let group = &self.groups[part];
        let size = |&column: &usize| {
            let chunks = &group.chunks[self.schema.leaves[column].clone()];
            let bytes = self.cost_of(group, std::iter::once(column)).allocated;
            ColumnSize { bytes, is_guess: chunks.iter().any(|chunk| chunk.is_size_a_guess) }
        };
        Ok(columns.iter().map(size).collect())
    }

    fn sampled_size(self: Arc<Self>, part: usize, selection: Arc<Selection>) -> Result<usize> {
        // The first rows may be short or null, but the strings are at least what their pages hold.
        let least = self.cost(part, &selection.columns)?.allocated;
        Ok(sample::size_by_first_rows(self, part, selection)?.max(least))
    }

    fn open(self: Arc<Self>, request: Request) -> Result<Box<dyn BatchReader>> {
        Ok(Box::new(GroupReader::open(self, request)?))
    }
}
