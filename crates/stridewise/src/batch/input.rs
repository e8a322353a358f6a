//! The rows that one field reads.

use stridewise_core::error::{Result, bail};
use stridewise_table::column::Rows;
use stridewise_table::column::parts::wrap_indices;

use super::rows::{BatchRows, MadeRows};
use crate::expr::StoredColumn;

/// The rows of one field in one batch.
#[derive(Clone)]
pub enum Input<'a> {
    /// Tensors or numbers.
    Rows(Rows<'a>),
    /// What an expression made.
    Made(Box<MadeRows>),
    /// Text.
    Strings(Vec<Option<String>>),
    /// The rows of a binary column.
    Bytes(Vec<Option<Vec<u8>>>),
}

impl<'a> Input<'a> {
    /// The listed rows of a column that [`StoredColumn::find`] gave, or all of them.
    pub fn read(column: &'a StoredColumn, indices: Option<&[i64]>) -> Result<Self> {
        Ok(match (column, indices) {
            (StoredColumn::Tensors(column), None) => Self::Rows(column.into()),
            (StoredColumn::Tensors(column), Some(rows)) => {
                Self::Rows(Rows::from(column).select(rows)?)
            }
            (StoredColumn::Strings(table, name), _) => Self::Strings(table.strings(name, indices)?),
            (StoredColumn::Bytes(table, name), _) => Self::Bytes(table.bytes(name, indices)?),
            _ => bail!(Type, "the column can only be read through an expression"),
        })
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.len(),
            Self::Made(made) => made.values.len(),
            Self::Strings(strings) => strings.len(),
            Self::Bytes(values) => values.len(),
        }
    }

    /// The rows, if they are numbers.
    pub(super) fn into_numbers(self) -> Result<BatchRows<'a>> {
        let kind = match self {
            Self::Rows(rows) => return Ok(BatchRows::Stored(rows)),
            Self::Made(made) => return Ok(BatchRows::Made(made)),
            Self::Strings(_) => "strings",
            Self::Bytes(_) => "bytes",
        };
        bail!(Type, "the rows are {kind}, which cannot be packed or give extra outputs")
    }

    /// [`Input::into_numbers`], of a copy.
    pub(super) fn numbers(&self) -> Result<BatchRows<'a>> {
        self.clone().into_numbers()
    }

    /// The listed rows, which are in range.
    pub(super) fn select(&self, rows: &[i64]) -> Result<Self> {
        fn pick<T: Clone>(items: &[T], rows: &[i64]) -> Vec<T> {
            rows.iter().map(|&row| items[row as usize].clone()).collect()
        }
        Ok(match self {
            Self::Strings(strings) => Self::Strings(pick(strings, rows)),
            Self::Bytes(values) => Self::Bytes(pick(values, rows)),
            numbers => match numbers.numbers()?.select(rows)? {
                BatchRows::Stored(rows) => Self::Rows(rows),
                BatchRows::Made(made) => Self::Made(made),
            },
        })
    }
}

/// `indices` as rows of a table of `len`, or all of its rows.
pub(super) fn row_numbers(indices: Option<&[i64]>, len: usize) -> Result<Vec<usize>> {
    indices.map_or_else(|| Ok((0..len).collect()), |indices| wrap_indices(indices, len))
}
