//! A column that has been found and checked, and is read a row at a time.

use std::sync::Arc;

use stridewise_core::error::{Error, Result, error};
use stridewise_core::layout::Dims;
use stridewise_table::column::{Column, Rows};
use stridewise_table::table::{Cells, Table};

use super::rows::{bytes_in, common_type, is_file_struct, nested_in, text_in};
use super::{Cell, Holds, Outline, Value, lists};

/// The rows of one column.
#[derive(Clone)]
pub enum StoredColumn {
    /// Tensors or numbers.
    Tensors(Column),
    /// Text.
    Strings(Arc<Cells>),
    /// A binary column.
    Bytes(Arc<Cells>),
    /// The children `bytes` and `path` of a struct, as Hugging Face stores images and audio, and the
    /// name of the second.
    Files(Box<[StoredColumn; 2]>, String),
    /// Times, decimals, or lists of numbers that may be jagged or hold nulls.
    Lists(Cells, Outline),
    /// Structs, or lists of anything but numbers.
    Nested(Arc<Cells>, Outline),
    /// Rows that a front has read already.
    Listed(Vec<Value>, Outline),
}

impl StoredColumn {
    /// The column or struct's child called `name`, of tensors, text, bytes, lists or structs.
    pub fn find(table: &Table, name: &str) -> Result<Self> {
        if table.holds_strings(name)? {
            return Ok(Self::Strings(table.cells(name)?.into()));
        }
        if table.holds_bytes(name)? {
            return Ok(Self::Bytes(table.cells(name)?.into()));
        }
        table.column(name).map(Self::Tensors).or_else(|error| {
            let cells = table.cells(name)?;
            let is_tensor_type = !table.select([name])?.tensor_names().is_empty();
            let field = cells.field().filter(|field| lists::outline(field).is_none());
            match field.map(|field| Outline::of_type(field.data_type())) {
                Some(outline) if outline.nested.is_some() && !is_tensor_type => {
                    Ok(Self::Nested(cells.into(), outline))
                }
                _ => Err(error),
            }
        })
    }

    /// [`StoredColumn::find`], for an expression. If a later step `mends` the rows, they may be
    /// jagged or hold nulls.
    pub fn find_for_steps(table: &Table, name: &str, mends: bool) -> Result<Self> {
        match Self::find(table, name) {
            Ok(Self::Nested(_, outline)) if outline.nested.as_ref().is_some_and(is_file_struct) => {
                let path = format!("{name}.path");
                let bytes = Self::find(table, &format!("{name}.bytes"))?;
                Ok(Self::Files(Box::new([bytes, Self::find(table, &path)?]), path))
            }
            Err(error) => {
                let cells = table.cells(name)?;
                match cells.field().and_then(|field| lists::outline(field)) {
                    Some(outline) if mends || outline.holds != Holds::Tensors => {
                        Ok(Self::Lists(cells, outline))
                    }
                    _ => Err(error),
                }
            }
            found => found,
        }
    }

    /// A column of a front's rows that are no tensors. Structs of `bytes` and `path` stand for their
    /// files, as stored ones do.
    pub fn from_cells(cells: Vec<Cell>) -> Result<Self> {
        let mut has_files = false;
        let read = |(row, cell): (usize, Cell)| {
            let value = cell.into_value()?;
            let file = value.as_file().map_err(|error| error.at_row(row))?.cloned();
            has_files |= file.is_some();
            Ok(file.unwrap_or(value))
        };
        let rows = cells.into_iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        has_files |= rows.iter().any(|row| matches!(row, Value::Bytes(_)));
        let outline = match common_type(&rows.iter().collect::<Vec<_>>()) {
            _ if has_files => Outline::opaque(Holds::Bytes),
            Ok(data_type) => Outline::of_type(&data_type),
            Err(_) => Outline::opaque(Holds::Unknown),
        };
        Ok(Self::Listed(rows, outline))
    }

    /// A column of a front's rows that are all null or empty lists, and so have no say in a type.
    pub fn from_untyped(column: &Column) -> Result<Self> {
        let untyped = |row| Ok(column.get(row)?.map_or(Value::Null, |_| Value::List([].into())));
        let rows = (0..column.len()).map(untyped).collect::<Result<_>>()?;
        Ok(Self::Listed(rows, Outline { holds: Holds::Unknown, ..Outline::measurable(None, None) }))
    }

    /// The rows in their table, unless they are tensors or a front's.
    pub(crate) fn cells(&self) -> Option<&Cells> {
        match self {
            Self::Strings(cells) | Self::Bytes(cells) | Self::Nested(cells, _) => Some(cells),
            Self::Lists(cells, _) => Some(cells),
            Self::Files(children, _) => children[0].cells(),
            Self::Tensors(_) | Self::Listed(..) => None,
        }
    }

    /// The number of rows.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Tensors(column) => column.len(),
            Self::Files(children, _) => children[0].len(),
            Self::Listed(rows, _) => rows.len(),
            _ => self.cells().map_or(0, Cells::len),
        }
    }

    pub(crate) fn outline(&self) -> Outline {
        match self {
            Self::Tensors(column) => {
                let rows = Rows::from(column);
                let shape = rows.declared_shape().map(Dims::from_slice);
                Outline { shape, ..Outline::measurable(Some(column.dtype()), rows.rank_hint()) }
            }
            Self::Strings(_) => Outline::opaque(Holds::Text),
            Self::Bytes(_) | Self::Files(..) => Outline::opaque(Holds::Bytes),
            Self::Lists(_, outline) | Self::Nested(_, outline) | Self::Listed(_, outline) => {
                outline.clone()
            }
        }
    }

    /// A row that is in range. Text, bytes and tensors are views.
    pub(crate) fn get(&self, row: usize) -> Result<Value> {
        match self {
            Self::Tensors(column) => Ok(column.get(row)?.map_or(Value::Null, Value::Tensor)),
            Self::Strings(cells) => text_in(cells, row),
            Self::Bytes(cells) => bytes_in(cells, row),
            Self::Files(children, name) => match children[0].get(row)? {
                Value::Null => children[1].path(row, name),
                bytes => Ok(bytes),
            },
            Self::Lists(cells, outline) => lists::read(cells, row, outline),
            Self::Nested(cells, _) => nested_in(cells, row),
            Self::Listed(rows, _) => Ok(rows[row].clone()),
        }
    }

    /// A row that is in range, as users' code sees it.
    pub fn cell(&self, row: usize) -> Result<Cell> {
        self.get(row)?.to_cell()
    }

    /// A row of an image struct's child `path`, called `name`, which is to be followed.
    fn path(&self, row: usize, name: &str) -> Result<Value> {
        let path = self.get(row)?;
        if !path.is_null() && self.cells().is_some_and(|cells| cells.is_remote(row)) {
            return Err(Self::remote_path(name));
        }
        Ok(path)
    }

    /// The error for an image struct from a URL that has no bytes, and a path in its child `name`.
    pub fn remote_path(name: &str) -> Error {
        error!(
            Value,
            "the row has no bytes, and its path is not followed, since a table from a URL could \
             name any file of this machine; if you trust the table, download its files, or decode \
             the column {name:?} instead"
        )
    }

    /// The shape of a row of numbers, unless it is null.
    pub(super) fn shape(&self, row: usize) -> Result<Option<Dims>> {
        match self {
            Self::Tensors(column) => {
                Rows::from(column).visit(row, |found| Ok(found.map(|found| found.shape.into())))
            }
            _ => Ok(self.get(row)?.shape().map(Dims::from_slice)),
        }
    }
}
