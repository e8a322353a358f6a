//! The rows that one field reads.

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::try_collect;
use stridewise_table::column::Rows;
use stridewise_table::column::parts::wrap_indices;

use super::rows::{BatchRows, MadeRows};
use crate::expr::{Cell, Holds, Outline, StoredColumn, Value};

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
    /// Lists or structs.
    Cells(Vec<Cell>),
}

impl<'a> Input<'a> {
    /// The listed rows of a column that [`StoredColumn::find`] gave, or all of them.
    pub fn read(column: &'a StoredColumn, indices: Option<&[i64]>) -> Result<Self> {
        Ok(match (column, indices) {
            (StoredColumn::Tensors(column), None) => Self::Rows(column.into()),
            (StoredColumn::Tensors(column), Some(rows)) => {
                Self::Rows(Rows::from(column).select(rows)?)
            }
            _ => {
                let rows = row_numbers(indices, column.len())?.into_iter();
                let values = rows.map(|row| column.get(row)).collect::<Result<Vec<_>>>()?;
                Self::objects(&values, column.outline().holds)?
            }
        })
    }

    /// What an expression made, which is laid into a tensor only if it is numbers.
    pub(super) fn made(rows: MadeRows) -> Result<Self> {
        match rows.outline.holds {
            Holds::Tensors => Ok(Self::Made(Box::new(rows))),
            Holds::Unknown if rows.values.iter().all(Value::holds_numbers) => {
                Ok(Self::Made(Box::new(rows)))
            }
            holds => Self::objects(&rows.values, holds),
        }
    }

    /// Copies of rows that are no numbers.
    fn objects(values: &[Value], holds: Holds) -> Result<Self> {
        let text = |value: &Value| match value {
            Value::Text(text) => Some(Some(text.to_string())),
            _ => value.is_null().then_some(None),
        };
        let bytes = |value: &Value| match value {
            Value::Bytes(bytes) => Some(try_collect(bytes.as_slice().iter().copied()).map(Some)),
            _ => value.is_null().then_some(Ok(None)),
        };
        if matches!(holds, Holds::Text | Holds::Unknown)
            && let Some(strings) = values.iter().map(text).collect()
        {
            return Ok(Self::Strings(strings));
        }
        if matches!(holds, Holds::Bytes | Holds::Unknown)
            && let Some(copies) = values.iter().map(bytes).collect::<Option<Result<_>>>()
        {
            return copies.map(Self::Bytes);
        }
        // A batch shares no memory with its rows.
        let cell = |value: &Value| value.to_cell()?.map_tensors(&|view| view.to_ref().to_tensor());
        values.iter().map(cell).collect::<Result<_>>().map(Self::Cells)
    }

    /// What the rows are, unless they are numbers.
    pub(super) fn outline_of_objects(&self) -> Option<Outline> {
        match self {
            Self::Rows(_) | Self::Made(_) => None,
            Self::Strings(_) => Some(Outline::opaque(Holds::Text)),
            Self::Bytes(_) => Some(Outline::opaque(Holds::Bytes)),
            Self::Cells(cells) => Some(Outline::of_cells(cells)),
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.len(),
            Self::Made(made) => made.values.len(),
            Self::Strings(strings) => strings.len(),
            Self::Bytes(values) => values.len(),
            Self::Cells(cells) => cells.len(),
        }
    }

    /// The rows, if they are numbers.
    pub(super) fn into_numbers(self) -> Result<BatchRows<'a>> {
        let rows = match self {
            Self::Rows(rows) => return Ok(BatchRows::Stored(rows)),
            Self::Made(made) => return Ok(BatchRows::Made(made)),
            other => other.outline_of_objects().expect("only those two are numbers"),
        };
        let kind = rows.kind();
        let remedy = rows.way_to_numbers();
        bail!(Type, "the rows are {kind}, which cannot be packed or give extra outputs: {remedy}")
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
            Self::Cells(cells) => Self::Cells(pick(cells, rows)),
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
