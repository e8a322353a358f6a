//! Copies rows into a column: all at once, or one at a time.
#![allow(unsafe_code)]

use std::fmt;

use stridewise_core::convert::{Operands, Transform};
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::layout::Layout;
use stridewise_core::memory::{Allocator, Buffer, Pool, SharedAllocator, Workspace, try_reserve};
use stridewise_core::tensor::{Tensor, TensorRef};
use stridewise_core::threads::parallel_for;

use super::chunk::Chunk;
use super::index::RowIndex;
use super::{Column, Form, RawRow, Rows};

/// The bytes that one task of a parallel copy takes on, at least.
const TASK_BYTES: usize = 1 << 20;

/// Builds a [`Column`] a row at a time.
///
/// ```
/// # use stridewise_table::column::ColumnBuilder;
/// # use stridewise_core::dtype::DType;
/// # use stridewise_core::tensor::TensorRef;
/// let mut builder = ColumnBuilder::new(DType::Int16);
/// builder.append(TensorRef::from_slice(&[1, 2, 3], &[3])?)?;
/// assert!(builder.append(TensorRef::from_slice(&[70_000], &[1])?).is_err());
/// builder.append_null()?;
/// assert_eq!(builder.finish()?.len(), 2);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
pub struct ColumnBuilder {
    dtype: DType,
    allocator: SharedAllocator,
    /// Written as far as the index reaches, and shared with nothing.
    values: Buffer,
    index: RowIndex,
    /// The rows that are a bare `[]`, which the index holds as null until the end.
    bare: Vec<usize>,
}

impl ColumnBuilder {
    /// A builder of rows of `dtype`.
    pub fn new(dtype: DType) -> Self {
        let values = Buffer::from_vec(Vec::<u64>::new());
        let allocator = SharedAllocator::default();
        Self { dtype, allocator, values, index: RowIndex::default(), bare: Vec::new() }
    }

    /// Takes the memory for values from `workspace`.
    pub fn workspace(self, workspace: &Workspace) -> Self {
        Self { allocator: workspace.into(), ..self }
    }

    /// Takes further memory for values from `workspace`, or from none.
    #[doc(hidden)]
    pub fn set_workspace(&mut self, workspace: Option<Workspace>) {
        self.allocator = workspace.as_ref().map(SharedAllocator::from).unwrap_or_default();
    }

    /// The number of rows so far.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// Whether there are no rows yet.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The dtype that rows are cast to.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Adds a copy of `row`, cast to the builder's dtype. A failure changes nothing.
    pub fn append<'a>(&mut self, row: impl Into<TensorRef<'a>>) -> Result<()> {
        let number = self.len();
        self.push(&row.into()).map_err(|error| error.at_row(number))
    }

    /// Adds a null row.
    pub fn append_null(&mut self) -> Result<()> {
        self.index.push_null()
    }

    /// Adds a [`Row::Empty`](super::Row::Empty), which takes its shape from the other rows.
    #[doc(hidden)]
    pub fn append_bare(&mut self) -> Result<()> {
        try_reserve(&mut self.bare, 1)?;
        self.index.push_null()?;
        self.bare.push(self.len() - 1);
        Ok(())
    }

    /// The column of the rows so far, without a copy. The builder starts afresh.
    pub fn finish(&mut self) -> Result<Column> {
        if !self.bare.is_empty() {
            self.index = self.index.with_bare_rows(&self.bare)?;
        }
        let fresh = Self { allocator: self.allocator.clone(), ..Self::new(self.dtype) };
        let Self { dtype, values, index, .. } = std::mem::replace(self, fresh);
        Ok(assemble(&values, dtype, index))
    }

    fn push(&mut self, row: &TensorRef<'_>) -> Result<()> {
        let layout = Layout::new(row.shape(), self.dtype)?;
        let used = self.index.reach() * self.dtype.size();
        let needed = used + layout.nbytes();
        if needed > self.values.len() {
            let capacity = needed.max(2 * self.values.len());
            // SAFETY: only what the index reaches is ever read: the `used` bytes copied here, and
            // rows that were written before they were indexed.
            unsafe {
                let grown = self.allocator.allocate(capacity)?;
                grown.as_ptr().cast_mut().copy_from_nonoverlapping(self.values.as_ptr(), used);
                self.values = grown;
            }
        }
        // SAFETY: the buffer is ours alone, and has room for the row after `used`.
        unsafe {
            let slot = self.values.as_ptr().add(used).cast_mut();
            Cast::to(self.dtype)?.write(row.into(), slot)?;
        }
        self.index.push(self.index.reach(), layout.size(), row.shape())
    }
}

impl fmt::Debug for ColumnBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ColumnBuilder({} rows, dtype={})", self.len(), self.dtype)
    }
}

/// A column of copies of `rows`, which lie one after another in one buffer.
pub(super) fn gather(rows: &Rows<'_>, dtype: DType) -> Result<Column> {
    let mut index = RowIndex::with_capacity(rows.len(), rows.rank_hint().unwrap_or(0))?;
    let (mut task_starts, mut task_offset) = (vec![0], 0);
    for row in 0..rows.len() {
        if index.reach() - task_offset >= TASK_BYTES / dtype.size() {
            checkpoint()?;
            task_starts.push(row);
            task_offset = index.reach();
        }
        rows.visit(row, |found| match found {
            Some(RawRow { shape, .. }) => index.push(index.reach(), shape.iter().product(), shape),
            None => index.push_null(),
        })?;
    }
    task_starts.push(rows.len());

    // SAFETY: the rows tile the buffer, and it is dropped unless every one is written.
    let values = unsafe { Pool.allocate(index.reach().saturating_mul(dtype.size()))? };
    parallel_for(task_starts.len() - 1, &|task| {
        let mut cast = Cast::to(dtype)?;
        for row in task_starts[task]..task_starts[task + 1] {
            rows.prefetch_after(row);
            let written = rows.visit(row, |found| {
                let (Some(found), Some((offset, _))) = (found, index.get(row)) else {
                    return Ok(());
                };
                let slot = values.as_ptr().wrapping_add(offset * dtype.size()).cast_mut();
                // SAFETY: the index gave this row a slot of its size, which no other task has.
                unsafe { cast.write(found, slot) }
            });
            written.map_err(|error| error.at_row(rows.source_index(row)))?;
        }
        Ok(())
    })?;
    Ok(assemble(&values, dtype, index))
}

/// The engine for rows of any dtype, which seldom changes from one row to the next.
struct Cast {
    from: DType,
    to: DType,
    transform: Transform,
}

impl Cast {
    fn to(to: DType) -> Result<Self> {
        Ok(Self { from: to, to, transform: Transform::cast(to, to)? })
    }

    /// Writes `row` row-major.
    ///
    /// # Safety
    ///
    /// `dst` must have room for that, and nothing else may use it meanwhile.
    #[inline]
    unsafe fn write(&mut self, row: RawRow<'_>, dst: *mut u8) -> Result<()> {
        let RawRow { first: src, dtype, shape, .. } = row;
        if shape.contains(&0) {
            return Ok(());
        }
        if dtype != self.from {
            (self.transform, self.from) = (Transform::cast(dtype, self.to)?, dtype);
        }
        if let Some(item) = row.item_size() {
            // SAFETY: the row is this run, and the caller gives as many elements to us alone.
            return unsafe { self.transform.copy_run(src, dst, shape[0] * item) };
        }
        row.with_strides(|src_strides| {
            RawRow { strides: None, ..row }.with_strides(|dst_strides| {
                // SAFETY: the row is readable, and the caller gives these bytes to us alone.
                unsafe {
                    self.transform.copy(&Operands { shape, src, src_strides, dst, dst_strides })
                }
            })
        })
    }
}

/// The column of rows that lie one after another from the start of `values`.
fn assemble(values: &Buffer, dtype: DType, index: RowIndex) -> Column {
    let values = values.slice(0..index.reach() * dtype.size()).expect("the rows were written");
    let Some(shape) = index.common_shape() else {
        return Column::new(
            dtype,
            index.ragged_form(),
            [Chunk::ragged(values, dtype, index, None)],
        );
    };
    // Rows of one shape need no index, unless null rows interrupt them.
    let complete = (0..index.len()).all(|row| index.get(row).is_some());
    let stack = Layout::new(&[&[index.len()], &*shape].concat(), dtype)
        .and_then(|layout| Tensor::from_buffer(values.clone(), 0, layout));
    let chunk = match stack {
        Ok(stack) if complete => Chunk::stacked(&stack, None),
        _ => Chunk::ragged(values, dtype, index, None),
    };
    Column::new(dtype, Form::Equal(shape), [chunk])
}

impl Column {
    /// The values of all rows, row-major and one after another; copied only if they lie otherwise.
    pub(super) fn flat_values(&self) -> Result<Buffer> {
        match &*self.chunks {
            [] => Ok(Buffer::from_vec(Vec::<u64>::new())),
            _ if let Some(stack) = self.as_stack() => Ok(stack.to_contiguous()?.to_buffer()),
            [chunk] if let Some(values) = chunk.ragged_values() => Ok(values),
            _ => gather(&self.into(), self.dtype)?.flat_values(),
        }
    }
}
