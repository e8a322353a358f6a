//! A column whose rows lie along the first axis of one array, or are an array each.

use std::ops::Range;
use std::sync::Arc;

use stridewise::{Collate, Column, Convert, DType, Result, Row, Rows, Tensor};
use stridewise_core::error::error;

use super::{Arrays, Named};
use crate::shapes::Shapes;

/// The rows of one column.
pub(crate) enum ArrayColumn {
    /// The one array's rows, and the dtype that it is to have.
    Stacked(Column, DType),
    /// The index of each row's array; a row without one is null.
    Listed { arrays: Arc<Arrays>, rows: Vec<Option<usize>>, dtype: DType, shapes: Shapes },
}

impl ArrayColumn {
    /// The dtype that the rows are to have.
    pub fn dtype(&self) -> DType {
        let (Self::Stacked(_, dtype) | Self::Listed { dtype, .. }) = self;
        *dtype
    }

    pub fn shapes(&self) -> Result<Shapes> {
        match self {
            Self::Stacked(column, _) => {
                let mut shapes = Shapes::default();
                shapes.add_column(column).map(|()| shapes)
            }
            Self::Listed { shapes, .. } => Ok(shapes.clone()),
        }
    }

    /// What `work` makes of some of the rows, which are read in place and have their stored dtypes.
    pub fn with_rows<T>(
        &self,
        chosen: &[i64],
        work: impl FnOnce(Rows<'_>) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Stacked(column, _) => work(Rows::from(column).select(chosen)?),
            Self::Listed { arrays, rows, .. } => {
                let indices: Vec<_> = chosen.iter().map(|&row| rows[row as usize]).collect();
                let tensors = arrays.get_all(&indices)?;
                let list: Vec<_> =
                    tensors.iter().map(|t| t.as_ref().map_or(Row::Null, Row::from)).collect();
                work((&list).into()).map_err(|error| {
                    let array = error.row().and_then(|row| rows[*chosen.get(row)? as usize]);
                    array.map_or(error.clone(), |index| error.within(arrays.place(index)))
                })
            }
        }
    }

    /// The index of the array that is this row, if one is.
    pub(super) fn array_at(&self, row: usize) -> Option<usize> {
        if let Self::Listed { rows, .. } = self { rows[row] } else { None }
    }

    /// Some of the rows, as a column whose Arrow type is right for all of them.
    pub(super) fn slice(&self, range: Range<usize>) -> Result<Column> {
        let (dtype, shapes) = match self {
            Self::Stacked(column, dtype) => return column.slice(range)?.cast(*dtype),
            Self::Listed { dtype, shapes, .. } => (*dtype, shapes),
        };
        let chosen: Vec<_> = range.map(|row| row as i64).collect();
        if shapes.common().is_some() {
            let stack = Collate::new().convert(Convert::new().dtype(dtype));
            return Column::from_tensor(self.with_rows(&chosen, |rows| stack.run(rows))?.values);
        }
        // Two rows of differing shapes, sliced off again, tell the rank and that the column is ragged.
        let rank = shapes.ranges().ok_or_else(|| error!(Value, "the rows differ in rank"))?.len();
        let [small, large] = [0, 1].map(|extent| Tensor::zeros(&vec![extent; rank], dtype));
        let examples = Column::from_rows(&[Row::from(&small?), Row::from(&large?)], None)?;
        let column = self.with_rows(&chosen, |rows| Column::from_rows(rows, Some(dtype)))?;
        Column::concat(&[examples, column])?.slice(2..)
    }
}
