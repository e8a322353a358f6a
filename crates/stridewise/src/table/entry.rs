//! One column of a table, in the pieces that it came in. Tensors are decoded at their first use.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::ArrayRef;
use arrow_schema::{Field, FieldRef};
use stridewise_core::internal::lock;
use stridewise_core::{ErrorKind, Result, bail};

use super::stored::Stored;
use super::{carried, in_column};
use crate::column::arrow::{Decoder, holds_tensors};
use crate::column::parts::{overlaps, position, running_ends};
use crate::{ArrowData, Column};

pub(super) struct Entry {
    /// At least one, so that a column without rows keeps its type.
    pieces: Vec<Piece>,
    ends: Arc<[usize]>,
    /// Locked only to read or set, never during work.
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    column: Option<Column>,
    descendants: Vec<(String, Arc<Entry>)>,
}

#[derive(Clone)]
enum Piece {
    Tensors(Column),
    Stored(Stored),
    /// Rows of another entry.
    Picked(Arc<Entry>, Arc<[usize]>),
}

impl Piece {
    fn len(&self) -> usize {
        match self {
            Self::Tensors(column) => column.len(),
            Self::Stored(stored) => stored.len(),
            Self::Picked(_, rows) => rows.len(),
        }
    }

    fn slice(&self, part: Range<usize>) -> Result<Self> {
        Ok(match self {
            Self::Tensors(column) => Self::Tensors(column.slice(part)?),
            Self::Stored(stored) => Self::Stored(stored.slice(part)),
            Self::Picked(source, rows) => Self::Picked(source.clone(), rows[part].into()),
        })
    }
}

impl Entry {
    fn new(pieces: Vec<Piece>) -> Self {
        Self { ends: running_ends(pieces.iter().map(Piece::len)), pieces, cache: Mutex::default() }
    }

    pub(super) fn from_column(column: Column) -> Self {
        Self::new(vec![Piece::Tensors(column)])
    }

    pub(super) fn from_arrays(data: &ArrowData, file: Option<&Arc<str>>) -> Self {
        let mut first_row = 0;
        let piece = |array: &ArrayRef| {
            let stored = Stored::new(data.field.clone(), array.clone(), file.cloned(), first_row);
            first_row += stored.len();
            Piece::Stored(stored)
        };
        Self::new(data.arrays.iter().map(piece).collect())
    }

    pub(super) fn concat(entries: &[Arc<Self>]) -> Self {
        Self::new(entries.iter().flat_map(|entry| entry.pieces.iter().cloned()).collect())
    }

    /// The listed rows of `source`, which are in range.
    pub(super) fn pick(source: Arc<Self>, rows: Arc<[usize]>) -> Self {
        Self::new(vec![match &*source.pieces {
            [Piece::Picked(first, earlier)] => {
                Piece::Picked(first.clone(), rows.iter().map(|&row| earlier[row]).collect())
            }
            _ => Piece::Picked(source, rows),
        }])
    }

    pub(super) fn slice(&self, rows: Range<usize>) -> Result<Self> {
        if rows.is_empty() {
            return Ok(Self::new(vec![self.pieces[0].slice(0..0)?]));
        }
        let pieces =
            overlaps(&self.ends, rows.clone()).map(|(at, part)| self.pieces[at].slice(part));
        let sliced = Self::new(pieces.collect::<Result<_>>()?);
        let decoded = lock(&self.cache).column.clone();
        lock(&sliced.cache).column = decoded.map(|column| column.slice(rows)).transpose()?;
        Ok(sliced)
    }

    pub(super) fn len(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    /// The field of each piece that came from Arrow.
    pub(super) fn fields(&self) -> Box<dyn Iterator<Item = &FieldRef> + '_> {
        Box::new(self.pieces.iter().flat_map(|piece| -> Box<dyn Iterator<Item = _>> {
            match piece {
                Piece::Tensors(_) => Box::new(std::iter::empty()),
                Piece::Stored(stored) => Box::new(std::iter::once(stored.field())),
                Piece::Picked(source, _) => source.fields(),
            }
        }))
    }

    pub(super) fn holds_tensors(&self) -> bool {
        self.pieces.iter().any(|piece| match piece {
            Piece::Tensors(_) => true,
            Piece::Stored(stored) => holds_tensors(stored.field()),
            Piece::Picked(source, _) => source.holds_tensors(),
        })
    }

    /// The tensors, checked once. Errors call the column `name`.
    pub(super) fn column(&self, name: &str) -> Result<Column> {
        if let Some(column) = lock(&self.cache).column.clone() {
            return Ok(column);
        }
        let mut decoder = Decoder::default();
        let named = |error| in_column(error, name);
        for piece in &self.pieces {
            match piece {
                Piece::Tensors(column) => decoder.push_column(column).map_err(named)?,
                Piece::Stored(stored) => stored.decode(name, &mut decoder)?,
                Piece::Picked(source, rows) => {
                    decoder.push_column(&source.picked_column(name, rows)?).map_err(named)?;
                }
            }
        }
        let column = decoder.finish().map_err(named)?;
        Ok(lock(&self.cache).column.get_or_insert(column).clone())
    }

    fn picked_column(&self, name: &str, rows: &Arc<[usize]>) -> Result<Column> {
        match self.column(name) {
            Ok(column) => Ok(column.pick(rows.clone())),
            // A filter may have left the broken rows out.
            Err(error) if error.row().is_some() && error.kind() != ErrorKind::Interrupted => {
                let copy = self.carried(name).and_then(|data| carried::take(&data, rows));
                copy.and_then(|data| Column::from_arrow_data(&data)).map_err(|_| error)
            }
            Err(error) => Err(error),
        }
    }

    /// The column as checked Arrow arrays of one type.
    pub(super) fn carried(&self, name: &str) -> Result<ArrowData> {
        let mut parts = Vec::new();
        for piece in &self.pieces {
            parts.push(match piece {
                Piece::Tensors(_) => {
                    bail!(Type, "column {name:?} holds both tensors and other values")
                }
                Piece::Stored(stored) => {
                    let (array, rows) = stored.checked(name)?;
                    ArrowData::new(
                        stored.field().clone(),
                        vec![array.slice(rows.start, rows.len())],
                    )
                }
                Piece::Picked(source, rows) => carried::take(&source.carried(name)?, rows)?,
            });
        }
        let field = self.carried_field(name);
        let arrays = parts.iter().flat_map(|part| &part.arrays);
        let arrays = arrays.map(|array| carried::conform(array, field.data_type()));
        let arrays = arrays.collect::<Result<_>>().map_err(|error| in_column(error, name))?;
        Ok(ArrowData::new(field, arrays))
    }

    /// The field of [`Entry::carried`]: the first that is not of the null type.
    pub(super) fn carried_field(&self, name: &str) -> Field {
        match self.fields().find(|field| !field.data_type().is_null()) {
            Some(field) => Field::clone(field).with_name(name).with_nullable(true),
            None => Field::new(name, arrow_schema::DataType::Null, true),
        }
    }

    /// The string in a row that is in range.
    pub(super) fn text(&self, name: &str, row: usize) -> Result<Option<&str>> {
        let (at, row) = position(&self.ends, row);
        match &self.pieces[at] {
            Piece::Tensors(_) => bail!(Type, "column {name:?} holds tensors, not strings"),
            Piece::Stored(stored) => {
                let (array, rows) = stored.checked(name)?;
                carried::text(array, rows.start + row).map_err(|error| in_column(error, name))
            }
            Piece::Picked(source, rows) => source.text(name, rows[row]),
        }
    }

    /// The child of a struct that `path` leads to. Names in it may hold dots themselves.
    pub(super) fn descendant(&self, path: &str) -> Option<Arc<Self>> {
        if let Some((_, known)) = lock(&self.cache).descendants.iter().find(|(at, _)| at == path) {
            return Some(known.clone());
        }
        let deeper = |(dot, _)| self.child(&path[..dot])?.descendant(&path[dot + 1..]);
        let found =
            self.child(path).map(Arc::new).or_else(|| path.match_indices('.').find_map(deeper))?;
        lock(&self.cache).descendants.push((path.into(), found.clone()));
        Some(found)
    }

    fn child(&self, name: &str) -> Option<Self> {
        let child = |piece: &Piece| match piece {
            Piece::Tensors(_) => None,
            Piece::Stored(stored) => stored.child(name).map(Piece::Stored),
            Piece::Picked(source, rows) => {
                Some(Piece::Picked(source.descendant(name)?, rows.clone()))
            }
        };
        self.pieces.iter().map(child).collect::<Option<_>>().map(Self::new)
    }
}
