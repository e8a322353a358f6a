//! One column of a table, in the chunks that it came in. Tensors are decoded at their first use.

mod arrays;
mod children;
mod groups;
mod mapped;
mod remote;
mod views;

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use arrow_array::{ArrayRef, NullArray};
use arrow_schema::{DataType, Field};
use stridewise_core::error::{Error, ErrorKind, Result};

use super::in_column;
use super::origin::Origin;
use super::row_type::RowType;
use super::stored::Stored;
use crate::column::arrow::Decoder;
use crate::column::parts::{overlaps, position, running_ends};
use crate::column::pick::RowNumbers;
use crate::column::{ArrowData, Column};
pub(super) use groups::Group;
pub(super) use remote::with_mark_of;
pub(super) use views::Picker;

pub(super) struct Entry {
    /// At least one, so that a column without rows keeps its shapes.
    pub(super) chunks: Vec<Chunk>,
    ends: Arc<[usize]>,
    pub(super) row_type: RowType,
    /// How many lists of picked rows lie between it and its values, at most.
    depth: usize,
    /// The tensors, or why the rows are none. It is set once the work is done, and read without a
    /// lock that a forked child could find held.
    decoded: OnceLock<Result<Column>>,
    /// The children that have been asked for, by their paths. Locked only to read or add one.
    descendants: Mutex<Vec<(String, Arc<Entry>)>>,
}

#[derive(Clone)]
pub(super) enum Chunk {
    Tensors(Column),
    Stored(Stored),
    /// Rows of another entry.
    Picked(Arc<Entry>, RowNumbers),
}

/// A chunk that holds its rows itself.
#[derive(Clone, Copy)]
pub(super) enum Leaf<'a> {
    Tensors(&'a Column),
    Stored(&'a Stored),
}

impl Chunk {
    fn len(&self) -> usize {
        match self {
            Self::Tensors(column) => column.len(),
            Self::Stored(stored) => stored.len(),
            Self::Picked(_, rows) => rows.len(),
        }
    }

    fn depth(&self) -> usize {
        if let Self::Picked(source, _) = self { source.depth + 1 } else { 0 }
    }

    fn row_type(&self) -> RowType {
        match self {
            Self::Tensors(column) => RowType::of_column(column),
            Self::Stored(stored) => RowType::of_field(stored.field()),
            Self::Picked(source, _) => source.row_type.clone(),
        }
    }
}

impl Entry {
    pub(super) fn new(chunks: Vec<Chunk>, row_type: RowType) -> Self {
        let ends = running_ends(chunks.iter().map(Chunk::len));
        let depth = chunks.iter().map(Chunk::depth).max().unwrap_or(0);
        Self {
            chunks,
            ends,
            row_type,
            depth,
            decoded: OnceLock::new(),
            descendants: Mutex::default(),
        }
    }

    /// The entry of at least one chunk, with the type that they have together.
    pub(super) fn from_chunks(chunks: Vec<Chunk>) -> Self {
        let row_type = joined_type(&chunks);
        Self::new(chunks, row_type)
    }

    pub(super) fn from_column(column: Column) -> Self {
        Self::from_chunks(vec![Chunk::Tensors(column)])
    }

    pub(super) fn from_arrays(data: &ArrowData, origin: &Origin) -> Self {
        let mut origin = origin.clone();
        let chunk = |array: &ArrayRef| {
            let field = match is_dictionary_of(array.data_type(), data.field.data_type()) {
                true => {
                    Arc::new(Field::clone(&data.field).with_data_type(array.data_type().clone()))
                }
                false => data.field.clone(),
            };
            let stored = Stored::new(field, array.clone(), origin.clone());
            origin.first_row += stored.len();
            Chunk::Stored(stored)
        };
        Self::new(data.arrays.iter().map(chunk).collect(), RowType::of_arrays(data))
    }

    /// So many null rows of no type.
    pub(super) fn nulls(len: usize) -> Self {
        let field = Arc::new(Field::new("", DataType::Null, true));
        let data = ArrowData::new(field, vec![Arc::new(NullArray::new(len))]);
        Self::from_arrays(&data, &Origin::default())
    }

    /// Whether there are rows, and all are null. Their type is then only some writer's guess:
    /// pandas makes floats of missing text.
    pub(super) fn is_null_throughout(&self) -> bool {
        let is_null = |row| match self.locate(row) {
            (_, Leaf::Tensors(column), row) => matches!(column.get(row), Ok(None)),
            (_, Leaf::Stored(stored), row) => stored.is_null(row),
        };
        self.len() > 0 && (0..self.len()).all(is_null)
    }

    /// The entry, or nulls of no type if only its guessed type keeps it from joining `others`.
    pub(super) fn giving_way_to(self: &Arc<Self>, others: &RowType) -> Arc<Self> {
        match self.row_type.conflicts_with(others) && self.is_null_throughout() {
            true => Arc::new(Self::nulls(self.len())),
            false => self.clone(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    /// The chunk that holds a row that is in range, as both types, and the row's place in it.
    pub(super) fn locate(&self, row: usize) -> (&Chunk, Leaf<'_>, usize) {
        let (at, row) = position(&self.ends, row);
        match &self.chunks[at] {
            chunk @ Chunk::Tensors(column) => (chunk, Leaf::Tensors(column), row),
            chunk @ Chunk::Stored(stored) => (chunk, Leaf::Stored(stored), row),
            Chunk::Picked(source, rows) => source.locate(rows[row]),
        }
    }

    /// About how many bytes these rows take.
    pub(super) fn nbytes(&self, rows: Range<usize>) -> usize {
        let of_chunk = |(at, part): (usize, Range<usize>)| match &self.chunks[at] {
            Chunk::Tensors(column) => column.nbytes(part),
            // Orders depend on this size, so it must not matter whether a reader kept a dictionary.
            Chunk::Stored(stored) if self.hides_dictionary_of(stored) => stored.plain_bytes(part),
            Chunk::Stored(stored) => stored.nbytes(part),
            Chunk::Picked(source, rows) => rows[part]
                .iter()
                .map(|&row| source.nbytes(row..row + 1))
                .fold(0, usize::saturating_add),
        };
        overlaps(&self.ends, rows).map(of_chunk).fold(0, usize::saturating_add)
    }

    fn hides_dictionary_of(&self, stored: &Stored) -> bool {
        let own = stored.field().data_type();
        self.row_type.common.as_ref().is_some_and(|field| is_dictionary_of(own, field.data_type()))
    }

    /// The tensors, checked once. Errors call the column `name`.
    pub(super) fn column(&self, name: &str) -> Result<Column> {
        if let Some(known) = self.decoded.get() {
            return known.clone();
        }
        match self.decode(name) {
            Err(error) if !is_fault_of_rows(&error) => Err(error),
            found => self.decoded.get_or_init(|| found).clone(),
        }
    }

    fn decode(&self, name: &str) -> Result<Column> {
        let mut decoder = Decoder::default();
        let named = |error| in_column(error, name);
        for chunk in &self.chunks {
            match chunk {
                Chunk::Tensors(column) => decoder.push_column(column).map_err(named)?,
                Chunk::Stored(stored) => stored.decode(name, &mut decoder)?,
                Chunk::Picked(source, rows) => {
                    decoder.push_column(&source.picked_column(name, rows)?).map_err(named)?;
                }
            }
        }
        decoder.finish(self.row_type.tensors).map_err(named)
    }

    fn picked_column(&self, name: &str, rows: &RowNumbers) -> Result<Column> {
        match self.column(name) {
            Ok(column) => column.pick(rows.clone()),
            // One broken row fails the whole source, but it may not be among the picked ones, as
            // after a filter. So those are copied out and decoded alone.
            Err(error) if error.row().is_some() => {
                let field = self.arrow_field(name);
                let copy = self.gather(name, rows, &field).map(|rows| ArrowData::new(field, rows));
                let column = copy.and_then(|copy| Column::from_arrow_data(&copy));
                column.map_err(|own| match own.row() {
                    Some(row) => self.fault_of_row(name, rows[row]).unwrap_or(error),
                    None if is_fault_of_rows(&own) => error,
                    None => own,
                })
            }
            Err(error) => Err(error),
        }
    }

    /// Why one row is no tensor, with its place in its file.
    fn fault_of_row(&self, name: &str, row: usize) -> Option<Error> {
        let (_, Leaf::Stored(stored), row) = self.locate(row) else { return None };
        stored.slice(row..row + 1).decode(name, &mut Decoder::default()).err()
    }
}

pub(super) fn is_dictionary_of(found: &DataType, plain: &DataType) -> bool {
    matches!(found, DataType::Dictionary(_, values) if **values == *plain)
}

/// Whether the rows are at fault, and not the machine, so that trying again would not help.
pub(super) fn is_fault_of_rows(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Memory | ErrorKind::Io)
}

/// The type of at least one chunk.
fn joined_type(chunks: &[Chunk]) -> RowType {
    chunks[1..].iter().fold(chunks[0].row_type(), |joined, chunk| joined.join(&chunk.row_type()))
}
