//! Small rows of one shape, a whole batch of them at a time. Handled one by one, each would cost far
//! more than its copy.
#![allow(unsafe_code)]

use stridewise_core::convert::Transform;
use stridewise_core::error::Result;
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::memory::{ALIGNMENT, Pool, try_vec};
use stridewise_core::tensor::Tensor;
use stridewise_table::column::{Column, EvenRows, RawRow, Rows};

/// The bytes of the largest row that is better gathered than viewed.
pub(crate) const SMALL_ROW: usize = 4 * ALIGNMENT;

/// What a null row is read as.
static ZEROS: [u8; SMALL_ROW] = [0; SMALL_ROW];

/// Rows along the first axis of one tensor.
#[derive(Clone)]
pub(crate) struct Stack {
    pub values: Tensor,
    /// The rows that are null, whose values are zeros.
    pub nulls: Vec<usize>,
}

impl Stack {
    /// The listed rows, which are in range, if all are small and of one row-major layout.
    pub(super) fn gather(column: &Column, rows: &[usize]) -> Result<Option<Self>> {
        let Some(layout) = small_row(column) else { return Ok(None) };
        let (dtype, shape, width) = (layout.dtype(), layout.shape(), layout.nbytes());
        let stacked: Dims = [rows.len()].into_iter().chain(shape.iter().copied()).collect();
        // SAFETY: either way below writes every row, or drops the tensor unread.
        let values = unsafe { Tensor::uninit(&stacked, dtype, Pool)? };
        let dst = values.as_ptr().cast_mut();
        if let Some(even) = EvenRows::of(&Rows::picked(column, rows))?
            && even.layout().shape() == shape
        {
            let nulls = even.nulls();
            // SAFETY: the tensor is new, and has room for just these rows.
            unsafe {
                even.gather(0..rows.len(), 0..width, dst);
                nulls.iter().for_each(|row| dst.add(row * width).write_bytes(0, width));
            }
            return Ok(Some(Self { values, nulls }));
        }
        let (all, mut starts, mut nulls) = (Rows::from(column), try_vec(rows.len())?, Vec::new());
        let has_layout = |found: RawRow<'_>| {
            let is_dense = shape.is_empty() || found.item_size().is_some();
            found.dtype == dtype && found.shape.iter().eq(shape) && is_dense
        };
        for (at, &row) in rows.iter().enumerate() {
            match all.peek(row) {
                Some(found) if has_layout(found) => starts.push(found.first),
                None if all.get(row)?.is_none() => {
                    nulls.push(at);
                    starts.push(ZEROS.as_ptr());
                }
                _ => return Ok(None),
            }
        }
        let copy = Transform::cast(dtype, dtype)?;
        // SAFETY: the tensor is new, and has room for just these rows. Each start is that of a
        // row-major row of the column's one shape, or of enough zeros.
        unsafe { copy.gather_rows(rows.len(), layout.size(), |row| starts[row], dst)? };
        Ok(Some(Self { values, nulls }))
    }

    /// The values, unless a row is null.
    pub(super) fn whole(&self) -> Option<&Tensor> {
        self.nulls.is_empty().then_some(&self.values)
    }
}

impl From<Tensor> for Stack {
    fn from(values: Tensor) -> Self {
        Self { values, nulls: Vec::new() }
    }
}

/// The layout of every row of `column`, if they share a small one.
pub(super) fn small_row(column: &Column) -> Option<Layout> {
    let scalar = (Rows::from(column).rank_hint() == Some(0)).then_some(&[][..]);
    let layout = Layout::new(column.row_shape().or(scalar)?, column.dtype()).ok()?;
    (1..=SMALL_ROW).contains(&layout.nbytes()).then_some(layout)
}
