//! Small rows of one shape, a whole batch of them at a time. Handled one by one, each would cost far
//! more than its copy.
#![allow(unsafe_code)]

use stridewise_core::convert::{Convert, Transform};
use stridewise_core::error::Result;
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::memory::{ALIGNMENT, Pool, try_vec};
use stridewise_core::tensor::Tensor;
use stridewise_table::column::{Column, EvenRows, RawRow, Rows};

use super::value::edit_bytes;

/// The bytes of the largest row that is better gathered than viewed.
pub(crate) const SMALL_ROW: usize = 4 * ALIGNMENT;

/// What a null row is read as.
static ZEROS: [u8; SMALL_ROW] = [0; SMALL_ROW];

/// Rows along the first axis of one tensor.
#[derive(Clone)]
pub(crate) struct Stack {
    pub values: Tensor,
    /// The rows that are null, in order. Their values are zeros when gathered, and any after a step.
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
        if let Some(even) = EvenRows::of(&Rows::picked(column, rows).noting_run())?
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

    /// The rows that are null in any of `stacks`.
    pub(super) fn nulls_of_any(stacks: &[&Self]) -> Vec<usize> {
        let mut nulls: Vec<_> = stacks.iter().flat_map(|stack| &stack.nulls).copied().collect();
        nulls.sort();
        nulls.dedup();
        nulls
    }

    /// What `work` makes of the values of `stacks`, which treats each row alone. A row is null if it
    /// is in any of them, and then cannot make the work fail.
    pub(super) fn combine(
        stacks: &[&Self],
        work: impl Fn(Vec<Tensor>) -> Result<Tensor>,
    ) -> Result<Self> {
        let nulls = Self::nulls_of_any(stacks);
        let work_on = |change: &dyn Fn(&Tensor) -> Result<Tensor>| {
            work(stacks.iter().map(|stack| change(&stack.values)).collect::<Result<_>>()?)
        };
        let values = work_on(&|values| Ok(values.clone())).or_else(|error| {
            let valid = (0..nulls.len()).find(|&row| nulls[row] != row).unwrap_or(nulls.len());
            if nulls.is_empty() {
                Err(error)
            } else if valid < stacks[0].values.shape()[0] {
                work_on(&|values| with_row_at(values, valid, &nulls))
            } else {
                let none = work_on(&|values| values.index(&[(0..0).into()]))?;
                Tensor::zeros(&[&[valid], &none.shape()[1..]].concat(), none.dtype())
            }
        })?;
        Ok(Self { values, nulls })
    }

    pub(super) fn into_column(self) -> Result<Column> {
        Column::from_stack(self.values, &self.nulls)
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

/// A copy of `values` that has its `row` at each of `places` too.
fn with_row_at(values: &Tensor, row: usize, places: &[usize]) -> Result<Tensor> {
    let mut copy = Convert::new().run(values)?;
    let bytes = edit_bytes(&mut copy)?;
    let width = bytes.len() / values.shape()[0];
    places
        .iter()
        .for_each(|place| bytes.copy_within(row * width..(row + 1) * width, place * width));
    Ok(copy)
}

/// The layout of every row of `column`, if they share a small one.
pub(super) fn small_row(column: &Column) -> Option<Layout> {
    let scalar = (Rows::from(column).rank_hint() == Some(0)).then_some(&[][..]);
    let layout = Layout::new(column.row_shape().or(scalar)?, column.dtype()).ok()?;
    (1..=SMALL_ROW).contains(&layout.nbytes()).then_some(layout)
}
