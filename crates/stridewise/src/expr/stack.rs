//! Small rows of one shape, a whole batch of them at a time. Handled one by one, each would cost far
//! more than its copy.
#![allow(unsafe_code)]

use stridewise_core::internal::{ALIGNMENT, Dims, Pool, TensorMethods, prefetch, try_vec};
use stridewise_core::{Layout, Result, Tensor};

use crate::column::{EvenRows, RawRow};
use crate::{Column, Rows};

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
                Some(found) if has_layout(found) => {
                    prefetch(found.first);
                    starts.push(Start(found.first));
                }
                None if all.get(row)?.is_none() => {
                    nulls.push(at);
                    starts.push(Start(ZEROS.as_ptr()));
                }
                _ => return Ok(None),
            }
        }
        // SAFETY: the tensor is new, and has room for just these rows. Each start is that of a
        // row-major row of the column's one shape, or of enough zeros.
        unsafe { gather_equal(&starts, width, dst) };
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

/// The first byte of a stored row.
#[derive(Clone, Copy)]
pub(crate) struct Start(pub *const u8);

// SAFETY: stored rows are only read, and only by unsafe functions whose callers keep them alive.
unsafe impl Sync for Start {}

/// Copies `width` bytes from each of `starts`, end to end.
///
/// # Safety
///
/// Those bytes must be readable, and `dst` must have room for all and be apart from them.
pub(crate) unsafe fn gather_equal(starts: &[Start], width: usize, dst: *mut u8) {
    // Inlined with a constant width, the copy is one instruction.
    #[inline(always)]
    unsafe fn copy(starts: &[Start], width: usize, dst: *mut u8) {
        for (row, start) in starts.iter().enumerate() {
            // SAFETY: the contract of the enclosing function.
            unsafe { dst.add(row * width).copy_from_nonoverlapping(start.0, width) };
        }
    }
    // SAFETY: this function's contract.
    unsafe {
        match width {
            1 => copy(starts, 1, dst),
            2 => copy(starts, 2, dst),
            4 => copy(starts, 4, dst),
            8 => copy(starts, 8, dst),
            _ => copy(starts, width, dst),
        }
    }
}
