//! Entries over the rows of others. None copies a value.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::Result;

use super::{Chunk, Entry, joined_type};
use crate::column::parts::overlaps;
use crate::column::pick::{MAX_PICK_DEPTH, RowNumbers, flatten};
use crate::column::{ArrowData, Column};
use crate::table::origin::Origin;
use crate::table::row_type::RowType;

impl Entry {
    /// The rows of at least one entry. Where types conflict, rows that are all null give way.
    pub(in crate::table) fn concat(entries: &[Arc<Self>]) -> Result<Self> {
        let joined = Self::concat_as_typed(entries)?;
        if joined.row_type.common.is_some() {
            return Ok(joined);
        }
        let has_values = |entry: &&Arc<Self>| {
            entry.len() > 0 && !entry.row_type.is_untyped && !entry.is_null_throughout()
        };
        let Some(telling) = entries.iter().find(has_values) else { return Ok(joined) };
        let entries = entries.iter().map(|entry| entry.giving_way_to(&telling.row_type));
        Self::concat_as_typed(&entries.collect::<Vec<_>>())
    }

    /// Entries without rows have no say in the type, if any other has rows of a type.
    fn concat_as_typed(entries: &[Arc<Self>]) -> Result<Self> {
        let filled = || entries.iter().filter(|entry| entry.len() > 0);
        let has_typed_rows = filled().any(|entry| !entry.row_type.is_untyped);
        let heard = entries.iter().filter(|entry| entry.len() > 0 || !has_typed_rows);
        let mut row_types = heard.map(|entry| &entry.row_type);
        let first = row_types.next().unwrap_or(&entries[0].row_type).clone();
        let row_type = row_types.fold(first, |joined, next| joined.join(next));
        if filled().next().is_none() {
            return Ok(Self::empty_like(entries, row_type));
        }
        let chunks = filled().flat_map(|entry| &entry.chunks).filter(|chunk| chunk.len() > 0);
        Ok(Self::new(chunks.map(Chunk::shallow).collect::<Result<_>>()?, row_type))
    }

    /// An entry without rows that promises no shape but those that all of `entries` do.
    fn empty_like(entries: &[Arc<Self>], row_type: RowType) -> Self {
        let chunks = match &row_type {
            _ if entries.iter().all(|entry| entry.row_type == row_type) => None,
            RowType { stored: Some(_), common: Some(field), .. } => {
                let no_rows = ArrowData::new(field.clone(), Vec::new());
                Some(Self::from_arrays(&no_rows, &Origin::default()).chunks)
            }
            RowType { tensors, .. } => {
                tensors.map(|them| vec![Chunk::Tensors(Column::empty(them))])
            }
        };
        Self::new(chunks.unwrap_or_else(|| vec![entries[0].chunks[0].clone()]), row_type)
    }

    pub(in crate::table) fn slice(&self, rows: Range<usize>) -> Result<Self> {
        if rows.is_empty() {
            return Ok(Self::new(vec![self.chunks[0].slice(0..0)?], self.row_type.clone()));
        }
        let parts = overlaps(&self.ends, rows.clone());
        let chunks = parts.map(|(at, part)| self.chunks[at].slice(part));
        let chunks = chunks.collect::<Result<Vec<_>>>()?;
        let row_type = match &self.row_type {
            // The chunks have no type in common. Those that conflict may lie outside the slice, so
            // its type is worked out again from its own.
            whole @ RowType { common: None, tensors: None, .. } => {
                joined_type(&chunks).within(whole)
            }
            whole => whole.clone(),
        };
        let mut sliced = Self::new(chunks, row_type);
        if let Some(Ok(decoded)) = self.decoded.get() {
            sliced.decoded = Ok(decoded.slice(rows)?).into();
        }
        Ok(sliced)
    }

    /// The same rows as a part of a column of the type `whole`.
    pub(in crate::table) fn within(self: &Arc<Self>, whole: &RowType) -> Arc<Self> {
        match self.row_type.within(whole) {
            same if same == self.row_type => self.clone(),
            wider => Arc::new(Self::new(self.chunks.clone(), wider)),
        }
    }
}

impl Chunk {
    fn slice(&self, part: Range<usize>) -> Result<Self> {
        Ok(match self {
            Self::Tensors(column) => Self::Tensors(column.slice(part)?),
            Self::Stored(stored) => Self::Stored(stored.slice(part)),
            Self::Picked(source, rows) => Self::Picked(source.clone(), rows.slice(part)),
        })
    }

    /// The same rows, at least one, within the limit on depth. Picking from picked rows adds no
    /// depth unless they were joined to others in between, so joining is where it is bounded.
    fn shallow(&self) -> Result<Self> {
        let (Self::Picked(source, rows), MAX_PICK_DEPTH..) = (self, self.depth()) else {
            return Ok(self.clone());
        };
        let (leaves, rows) = flatten(rows, |row| {
            let (chunk, _, place) = source.locate(row);
            (chunk, chunk.len(), place)
        })?;
        Ok(Self::Picked(Arc::new(Entry::new(leaves, source.row_type.clone())), rows))
    }
}

/// Picks the same rows from each column of a table. Columns that shared their row numbers still do.
pub(in crate::table) struct Picker {
    rows: RowNumbers,
    /// For each earlier list of rows, those of them that are picked now.
    composed: HashMap<Range<*const usize>, RowNumbers>,
}

impl Picker {
    pub(in crate::table) fn new(rows: RowNumbers) -> Self {
        Self { rows, composed: HashMap::new() }
    }

    /// The rows of `source`, in which they are in range.
    pub(in crate::table) fn pick(&mut self, source: &Arc<Entry>) -> Result<Entry> {
        let chunk = match &*source.chunks {
            _ if self.rows.is_empty() => return source.slice(0..0),
            [Chunk::Picked(first, earlier)] => {
                if !self.composed.contains_key(&earlier.identity()) {
                    self.composed.insert(earlier.identity(), earlier.at(&self.rows)?);
                }
                Chunk::Picked(first.clone(), self.composed[&earlier.identity()].clone())
            }
            _ => Chunk::Picked(source.clone(), self.rows.clone()),
        };
        Ok(Entry::new(vec![chunk], source.row_type.clone()))
    }
}
