//! Columns, and the rows that batching reads.

use stridewise_core::error::bail;
use stridewise_core::memory::try_vec;
use sw::{Column, Result, Row, Rows};

use crate::arguments::{items, need};
use crate::dtype::{from_optional_code, sw_dtype, to_code};
use crate::layout::sw_view;
use crate::status::{answer, create, free, into_handle, sw_status};
use crate::tensor::{self, sw_tensor};

/// A sequence of read-only tensors of one dtype whose shapes may differ. A row may be null.
pub struct sw_column(pub(crate) Column);

/// The column of the argument called `column`.
pub(crate) fn unwrap(column: Option<&sw_column>) -> Result<&Column> {
    need(column, "column").map(|handle| &handle.0)
}

/// Rows, read in place: `count` views, or the `count` rows of a column at `indices`, or a whole
/// column. Fields that are not used must be zero.
#[repr(C)]
pub struct sw_rows {
    pub views: *const sw_view,
    pub count: usize,
    pub column: *const sw_column,
    pub indices: *const i64,
}

impl sw_rows {
    pub(crate) unsafe fn with<T>(&self, work: impl FnOnce(Rows<'_>) -> Result<T>) -> Result<T> {
        match self.column.as_ref() {
            None if self.indices.is_null() => {
                let views = items(self.views, self.count, "views")?;
                let mut rows = try_vec(views.len())?;
                for (row, view) in views.iter().enumerate() {
                    let view = view.borrow().map_err(|error| error.at_row(row))?;
                    rows.push(view.map_or(Row::Null, Row::Tensor));
                }
                work((&rows).into())
            }
            None => bail!(Value, "rows has indices, but its column is NULL"),
            Some(_) if !self.views.is_null() => bail!(Value, "rows has both views and a column"),
            Some(sw_column(column)) if self.indices.is_null() && self.count == 0 => {
                work(column.into())
            }
            Some(sw_column(column)) => {
                work(Rows::from(column).select(items(self.indices, self.count, "indices")?)?)
            }
        }
    }
}

/// A copy of `rows`, cast to `dtype` unless that is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_column_from_rows(
    rows: Option<&sw_rows>,
    dtype: sw_dtype,
    out: Option<&mut *mut sw_column>,
) -> sw_status {
    create(out, || {
        let dtype = from_optional_code(dtype)?;
        need(rows, "rows")?.with(|rows| Column::from_rows(rows, dtype)).map(sw_column)
    })
}

/// A view of a tensor, with a row for each index of its first axis.
#[unsafe(no_mangle)]
pub extern "C" fn sw_column_from_tensor(
    tensor: Option<&sw_tensor>,
    out: Option<&mut *mut sw_column>,
) -> sw_status {
    create(out, || Column::from_tensor(tensor::unwrap(tensor)?.clone()).map(sw_column))
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_column_free(column: Option<Box<sw_column>>) {
    free(column);
}

/// The number of rows, null ones included.
#[unsafe(no_mangle)]
pub extern "C" fn sw_column_length(
    column: Option<&sw_column>,
    out: Option<&mut usize>,
) -> sw_status {
    answer(out, || unwrap(column).map(Column::len))
}

/// The element type of every row.
#[unsafe(no_mangle)]
pub extern "C" fn sw_column_dtype(
    column: Option<&sw_column>,
    out: Option<&mut sw_dtype>,
) -> sw_status {
    answer(out, || Ok(to_code(unwrap(column)?.dtype())))
}

/// A view of one row. A null row succeeds, and gives NULL.
#[unsafe(no_mangle)]
pub extern "C" fn sw_column_get(
    column: Option<&sw_column>,
    row: usize,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    answer(out, || {
        Ok(unwrap(column)?.get(row)?.map(sw_tensor).map(into_handle).unwrap_or_default())
    })
}

/// A view of the rows from `start` up to `stop`.
#[unsafe(no_mangle)]
pub extern "C" fn sw_column_slice(
    column: Option<&sw_column>,
    start: usize,
    stop: usize,
    out: Option<&mut *mut sw_column>,
) -> sw_status {
    create(out, || unwrap(column)?.slice(start..stop).map(sw_column))
}

/// The shape of every row, int64 [rows, rank], with zeros for a null row.
#[unsafe(no_mangle)]
pub extern "C" fn sw_column_shapes(
    column: Option<&sw_column>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || unwrap(column)?.shapes().map(sw_tensor))
}
