//! A column that has been found and checked, and is read a row at a time.

use arrow_schema::DataType;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::layout::Dims;
use stridewise_core::memory::Buffer;
use stridewise_table::column::{Column, Rows};
use stridewise_table::table::{Cells, Table};

use super::{Holds, Outline, Value, lists};

/// The rows of one column. A table here has that column alone.
#[derive(Clone)]
pub enum StoredColumn {
    /// Tensors or numbers.
    Tensors(Column),
    /// The table, and the name of its column of text.
    Strings(Table, String),
    /// The table, and the name of its binary column.
    Bytes(Table, String),
    /// The children `bytes` and `path` of a struct, as Hugging Face stores images and audio.
    Files(Box<[StoredColumn; 2]>),
    /// Times, decimals, or lists that may be jagged or hold nulls.
    Lists(Cells, Outline),
    /// Rows that a front has read already.
    Listed(Vec<Value>, Outline),
}

impl StoredColumn {
    /// The column or struct's child called `name`, of tensors, text or bytes.
    pub fn find(table: &Table, name: &str) -> Result<Self> {
        if table.holds_strings(name)? {
            return Ok(Self::Strings(table.select([name])?, name.into()));
        }
        if table.holds_bytes(name)? {
            return Ok(Self::Bytes(table.select([name])?, name.into()));
        }
        match table.column(name) {
            Err(_) if table.cells(name).is_ok_and(|cells| holds_files(&cells)) => bail!(
                Type,
                "column {name:?} is a struct of encoded files: read it with \
                 col({name:?}).decode_image() or .apply(fn), or name one of its children, as \
                 \"{name}.bytes\""
            ),
            found => found.map(Self::Tensors),
        }
    }

    /// [`StoredColumn::find`], for an expression. If a later step `mends` the rows, they may be
    /// jagged or hold nulls.
    pub fn find_for_steps(table: &Table, name: &str, mends: bool) -> Result<Self> {
        Self::find(table, name).or_else(|error| {
            let cells = table.cells(name)?;
            let Some(field) = cells.field() else { return Err(error) };
            if holds_files(&cells) {
                let child = |child| Self::find(table, &format!("{name}.{child}"));
                return Ok(Self::Files(Box::new([child("bytes")?, child("path")?])));
            }
            match lists::outline(field) {
                Some(outline) if mends || outline.holds != Holds::Tensors => {
                    Ok(Self::Lists(cells, outline))
                }
                _ => Err(error),
            }
        })
    }

    /// A column of a front's strings or bytes, each of which may be missing.
    pub fn from_files(rows: impl Iterator<Item = (Option<Vec<u8>>, Option<String>)>) -> Self {
        let value = |row| match row {
            (Some(bytes), _) => Value::Bytes(Buffer::from_vec::<u8>(bytes)),
            (None, text) => Option::map_or(text, Value::Null, Value::Text),
        };
        let rows: Vec<_> = rows.map(value).collect();
        let has_bytes = rows.iter().any(|row| matches!(row, Value::Bytes(_)));
        Self::Listed(rows, Outline::opaque(if has_bytes { Holds::Bytes } else { Holds::Text }))
    }

    /// A column of a front's rows that hold no number, and so have no say in a dtype.
    pub fn from_untyped(column: &Column) -> Result<Self> {
        let typed = Self::Tensors(column.clone());
        let rows = (0..column.len()).map(|row| typed.get(row)).collect::<Result<_>>()?;
        Ok(Self::Listed(rows, Outline::measurable(None, None)))
    }

    /// The number of rows.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Tensors(column) => column.len(),
            Self::Strings(table, _) | Self::Bytes(table, _) => table.len(),
            Self::Lists(cells, _) => cells.len(),
            Self::Files(children) => children[0].len(),
            Self::Listed(rows, _) => rows.len(),
        }
    }

    pub(super) fn outline(&self) -> Outline {
        match self {
            Self::Tensors(column) => {
                let rows = Rows::from(column);
                let shape = rows.declared_shape().map(Dims::from_slice);
                Outline { shape, ..Outline::measurable(Some(column.dtype()), rows.rank_hint()) }
            }
            Self::Strings(..) => Outline::opaque(Holds::Text),
            Self::Bytes(..) | Self::Files(_) => Outline::opaque(Holds::Bytes),
            Self::Lists(.., outline) | Self::Listed(_, outline) => outline.clone(),
        }
    }

    /// A row that is in range.
    pub(super) fn get(&self, row: usize) -> Result<Value> {
        let found = match self {
            Self::Tensors(column) => column.get(row)?.map(Value::Tensor),
            Self::Strings(table, name) => {
                table.strings(name, Some(&[row as i64]))?.pop().flatten().map(Value::Text)
            }
            Self::Bytes(table, name) => {
                let bytes = table.bytes(name, Some(&[row as i64]))?.pop().flatten();
                bytes.map(|bytes| Value::Bytes(Buffer::from_vec(bytes)))
            }
            Self::Files(children) => match children[0].get(row)? {
                Value::Null => Some(children[1].path(row)?),
                bytes => Some(bytes),
            },
            Self::Lists(cells, outline) => Some(lists::read(cells, row, outline)?),
            Self::Listed(rows, _) => Some(rows[row].clone()),
        };
        Ok(found.unwrap_or(Value::Null))
    }

    /// A row of the child `path` of an image struct, which is to be followed.
    fn path(&self, row: usize) -> Result<Value> {
        let path = self.get(row)?;
        if let (Self::Strings(table, name), Value::Text(_)) = (self, &path)
            && table.cells(name)?.is_remote(row)
        {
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

    /// The file that a row of text or bytes was read from and its number there, for a message.
    #[cfg(feature = "image")]
    pub(super) fn place(&self, row: usize) -> Option<String> {
        match self {
            Self::Strings(table, name) | Self::Bytes(table, name) => {
                table.cells(name).ok()?.place(row)
            }
            Self::Files(children) => children[0].place(row),
            _ => None,
        }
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

/// Whether these are structs of `bytes` and `path`.
fn holds_files(cells: &Cells) -> bool {
    let Some(DataType::Struct(children)) = cells.field().map(|field| field.data_type()) else {
        return false;
    };
    ["bytes", "path"].iter().all(|child| children.find(child).is_some())
}
