//! Tables that are parts of a larger one: shards, the pieces of a stream, the steps of a writer.

use std::sync::Arc;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::memory::try_collect;

use super::entry::{Chunk, Entry, is_fault_of_rows};
use super::origin::Origin;
use super::{Table, arrays, in_column};
use crate::column::ArrowData;

impl Table {
    /// A table without rows whose columns have the types that hold those of all `tables`. It fails
    /// only if their names differ: types that conflict fail where the rows are read together.
    #[doc(hidden)]
    pub fn common_schema(tables: &[Self]) -> Result<Self> {
        Self::concat(&tables.iter().map(|table| table.slice(..0)).collect::<Result<Vec<_>>>()?)
    }

    /// The dtype of a column of tensors, unless it was only guessed from nulls and empty lists.
    #[doc(hidden)]
    pub fn stated_dtype(&self, name: &str) -> Result<Option<DType>> {
        let row_type = &self.entry(name)?.row_type;
        Ok(row_type.tensors.filter(|_| !row_type.is_untyped).map(|tensors| tensors.dtype))
    }

    /// As [`Table::select`], for one shard. Where it has only nulls and empty lists of no type,
    /// other shards may have structs, so those rows stand for any child.
    pub(crate) fn select_in_shard(&self, names: &[String]) -> Result<Self> {
        self.select_by(names, |table, name| {
            table.entry(name).or_else(|absent| {
                let mut parents =
                    name.rmatch_indices('.').flat_map(|(dot, _)| table.entry(&name[..dot]));
                parents.find(|parent| parent.row_type.is_untyped).ok_or(absent)
            })
        })
    }

    /// The same rows in the types and the order of the columns of `schema`, which may have more.
    /// Narrower numbers are copied when their column is first used, and integers that become
    /// float64 at once.
    #[doc(hidden)]
    pub fn widened_to(&self, schema: &Self) -> Result<Self> {
        let mut columns = Vec::new();
        for (name, entry) in self.columns() {
            let place = schema.names.find(name)?.unwrap_or(usize::MAX);
            let whole = schema.entry(name)?;
            columns.push((
                place,
                name,
                entry.with_floats_of(name, &whole)?.within(&whole.row_type),
            ));
        }
        columns.sort_by_key(|(place, ..)| *place);
        let mut widened = self.without_columns();
        columns.into_iter().for_each(|(_, name, entry)| widened.push(name, entry));
        Ok(widened)
    }

    /// The table with the columns of `other` added, or put in the place of those of the same names.
    #[doc(hidden)]
    pub fn with_columns_of(mut self, other: &Self) -> Result<Self> {
        if other.len != self.len {
            bail!(Value, "columns of {} rows cannot join a table of {}", other.len, self.len);
        }
        for (name, entry) in other.columns() {
            match self.names.find(name)? {
                Some(place) => {
                    self.labels.forget(name);
                    self.entries[place] = entry.clone();
                }
                None => self.push(name, entry.clone()),
            }
        }
        Ok(self)
    }

    /// A copy of the rows, which keeps no other row's memory alive.
    #[doc(hidden)]
    pub fn compact(&self) -> Result<Self> {
        let rows = try_collect(0..self.len)?;
        self.map(self.len, |name, entry| {
            let chunks = match entry.row_type.fits_a_column().then(|| entry.column(name)) {
                Some(Ok(column)) => vec![Chunk::Tensors(column.copy()?)],
                Some(Err(error)) if !is_fault_of_rows(&error) => return Err(error),
                _ => {
                    let field = entry.arrow_field(name);
                    let copies = entry.gather(name, &rows, &field)?;
                    let copies = copies.iter().map(arrays::without_unused);
                    let copies = ArrowData::new(field, copies.collect::<Result<_>>()?);
                    Entry::from_arrays(&copies, &Origin::default()).chunks
                }
            };
            Ok(Entry::new(chunks, entry.row_type.clone()))
        })
    }

    /// The table with a column of tensors cast to `dtype`. Unlike one that is put in its place, the
    /// column still knows the Arrow type that it came in.
    #[doc(hidden)]
    pub fn cast_column(&self, name: &str, dtype: DType) -> Result<Self> {
        let entry = self.entry(name)?;
        let column = entry.column(name)?;
        if column.dtype() == dtype {
            return Ok(self.clone());
        }
        let cast = column.cast(dtype).map_err(|error| in_column(error, name))?;
        self.clone()
            .with_entry(name, Entry::new(vec![Chunk::Tensors(cast)], entry.row_type.cast(dtype)))
    }

    /// About how many bytes the rows take, uncompressed.
    #[doc(hidden)]
    pub fn approximate_bytes(&self) -> Result<usize> {
        Ok(self.bytes_of(0..self.len))
    }

    /// How many rows from `start` on take at most `limit` bytes. The time grows with the answer,
    /// and not with the table.
    pub(crate) fn rows_within(&self, start: usize, limit: usize) -> usize {
        let (mut end, mut held, mut stride, mut is_near) = (start, 0_usize, 1, false);
        while stride > 0 && end < self.len {
            let next = self.len.min(end + stride);
            let more = held.saturating_add(self.bytes_of(end..next));
            is_near |= more > limit;
            if more <= limit {
                (end, held) = (next, more);
            }
            stride = if is_near { stride / 2 } else { stride.saturating_mul(2).min(self.len) };
        }
        end - start
    }

    fn bytes_of(&self, rows: std::ops::Range<usize>) -> usize {
        let of_column = |entry: &Arc<Entry>| entry.nbytes(rows.clone());
        self.entries.iter().map(of_column).fold(0, usize::saturating_add)
    }
}
