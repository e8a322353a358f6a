//! A run of rows that share their storage.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::NullBuffer;
use stridewise_core::dtype::DType;
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::memory::Buffer;
use stridewise_core::tensor::Tensor;

use super::Column;
use super::even::Spacing;
use super::index::RowIndex;
use super::pick::RowNumbers;
use super::rows::RawRow;

/// A range of the rows of some storage. Every row lies within its buffer.
#[derive(Clone)]
pub(super) struct Chunk {
    storage: Arc<Storage>,
    rows: Range<usize>,
}

enum Storage {
    /// Rows of one layout, `step` bytes apart.
    Stacked { values: Buffer, first: usize, step: isize, row: Layout, nulls: Option<NullBuffer> },
    /// Row-major rows, each seen through `permutation`.
    Ragged { values: Buffer, dtype: DType, index: RowIndex, permutation: Option<Dims> },
    /// Rows of another column.
    Picked { source: Column, rows: Arc<Vec<usize>> },
}

impl Column {
    /// Adds the buffers of its values to `buffers`, but for storage that has been `seen`.
    pub(crate) fn list_buffers<'a>(
        &'a self,
        buffers: &mut Vec<&'a [u8]>,
        seen: &mut HashSet<*const ()>,
    ) {
        for Chunk { storage, .. } in self.chunks.iter() {
            match &**storage {
                _ if !seen.insert(Arc::as_ptr(storage).cast()) => {}
                Storage::Stacked { values, .. } | Storage::Ragged { values, .. } => {
                    buffers.push(values.as_slice());
                }
                Storage::Picked { source, .. } => source.list_buffers(buffers, seen),
            }
        }
    }
}

impl Chunk {
    fn new(storage: Storage, len: usize) -> Self {
        Self { storage: Arc::new(storage), rows: 0..len }
    }

    /// A row for each index of the first axis of `tensor`, which has one.
    pub(super) fn stacked(tensor: &Tensor, nulls: Option<NullBuffer>) -> Self {
        let layout = tensor.layout();
        let step = if layout.size() == 0 { 0 } else { layout.strides()[0] };
        let storage = Storage::Stacked {
            values: tensor.to_buffer().into_readonly(),
            first: layout.reach().start.unsigned_abs(),
            step: step * layout.dtype().size() as isize,
            row: layout.pick(&(1..layout.ndim()).collect::<Dims>()),
            nulls: nulls.filter(|nulls| nulls.null_count() > 0),
        };
        Self::new(storage, layout.shape()[0])
    }

    /// The rows that `index` finds in `values`. All have the rank of `permutation`, if it is given.
    pub(super) fn ragged(
        values: Buffer,
        dtype: DType,
        index: RowIndex,
        permutation: Option<Dims>,
    ) -> Self {
        assert!(index.reach() <= values.len() / dtype.size(), "rows reach outside their buffer");
        let (values, len) = (values.into_readonly(), index.len());
        Self::new(Storage::Ragged { values, dtype, index, permutation }, len)
    }

    /// The listed rows of `source`.
    pub(super) fn picked(source: Column, rows: RowNumbers) -> Self {
        Self { storage: Arc::new(Storage::Picked { source, rows: rows.all }), rows: rows.range }
    }

    /// The column that the rows are picked from, if they are, and their numbers in it.
    pub(super) fn as_picked(&self) -> Option<(&Column, &[usize])> {
        let Storage::Picked { source, rows } = &*self.storage else { return None };
        Some((source, &rows[self.rows.clone()]))
    }

    /// Whether the first row is known to have the shape of all, or all are null.
    pub(super) fn has_rows_all_alike(&self) -> bool {
        match &*self.storage {
            Storage::Stacked { nulls, .. } => nulls.is_none(),
            Storage::Ragged { index, .. } => index.is_all_null(),
            Storage::Picked { .. } => false,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        let first = self.rows.start;
        Self { storage: self.storage.clone(), rows: first + rows.start..first + rows.end }
    }

    /// The buffer, the byte offset in it and the layout of a row, unless it is null.
    #[inline]
    pub(super) fn locate(&self, row: usize) -> Option<(&Buffer, usize, Layout)> {
        assert!(row < self.len());
        let at = self.rows.start + row;
        match &*self.storage {
            Storage::Stacked { values, first, step, row, nulls } => {
                let valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at));
                valid.then(|| (values, first.wrapping_add_signed(at as isize * step), row.clone()))
            }
            Storage::Ragged { values, dtype, index, permutation } => {
                let (offset, shape) = index.get(at)?;
                let layout = Layout::new(shape, *dtype).expect("the index checked the shape");
                let layout = match permutation {
                    Some(axes) => layout.pick(axes),
                    None => layout,
                };
                Some((values, offset * dtype.size(), layout))
            }
            Storage::Picked { source, rows } => source.locate(rows[at]),
        }
    }

    /// A row as it is stored, unless it is null or seen through a permutation.
    #[inline(always)]
    pub(super) fn peek(&self, row: usize) -> Option<RawRow<'_>> {
        let at = self.rows.start + row;
        match &*self.storage {
            Storage::Ragged { values, dtype, index, permutation: None } => {
                let (offset, shape) = index.get(at)?;
                let first = values.as_ptr().wrapping_add(offset * dtype.size());
                Some(RawRow { first, dtype: *dtype, shape, strides: None })
            }
            Storage::Stacked { values, first, step, row, nulls }
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)) =>
            {
                let offset = first.wrapping_add_signed(at as isize * step);
                Some(RawRow::new(values.as_ptr().wrapping_add(offset), row))
            }
            Storage::Picked { source, rows } => source.peek_picked(rows[at]),
            _ => None,
        }
    }

    /// Asks for the record that tells where a ragged row lies.
    #[inline(always)]
    pub(super) fn prefetch_record(&self, row: usize) {
        if let Storage::Ragged { index, .. } = &*self.storage {
            index.prefetch(self.rows.start + row);
        }
    }

    /// Where the rows lie, if they are of one layout and at even distances.
    pub(super) fn spacing(&self) -> Option<Spacing<'_>> {
        let Storage::Stacked { values, first, step, row, nulls } = &*self.storage else {
            return None;
        };
        let offset = first.wrapping_add_signed(self.rows.start as isize * step);
        let nulls = nulls.as_ref().map(|nulls| (nulls, self.rows.start));
        Some(Spacing {
            first: values.as_ptr().wrapping_add(offset),
            step: *step,
            layout: row,
            nulls,
        })
    }

    /// All rows as one tensor, with the null ones among them, if they are stored so.
    pub(super) fn as_stack(&self) -> Option<(Tensor, Option<NullBuffer>)> {
        let Storage::Stacked { values, first, step, row, nulls } = &*self.storage else {
            return None;
        };
        let shape = [&[self.len()], row.shape()].concat();
        let strides = [&[step / row.dtype().size() as isize], row.strides()].concat();
        let layout = Layout::with_strides(&shape, &strides, row.dtype()).ok()?;
        let offset = first.wrapping_add_signed(self.rows.start as isize * step);
        let nulls = nulls.as_ref().map(|nulls| nulls.slice(self.rows.start, self.len()));
        let tensor = Tensor::from_buffer(values.clone(), offset, layout).ok()?;
        Some((tensor, nulls.filter(|nulls| nulls.null_count() > 0)))
    }

    /// The shape of a row, unless it is null. A permuted one is put together in `scratch`.
    #[inline]
    pub(super) fn shape<'a>(&'a self, row: usize, scratch: &'a mut Dims) -> Option<&'a [usize]> {
        let at = self.rows.start + row;
        match &*self.storage {
            Storage::Stacked { row, nulls, .. } => {
                nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)).then(|| row.shape())
            }
            Storage::Ragged { index, permutation, .. } => {
                let (_, stored) = index.get(at)?;
                let Some(axes) = permutation else { return Some(stored) };
                *scratch = axes.iter().map(|&axis| stored[axis]).collect();
                Some(scratch)
            }
            Storage::Picked { source, rows } => source.shape(rows[at], scratch),
        }
    }

    /// The values of ragged rows, if they lie row-major and one after another.
    pub(super) fn ragged_values(&self) -> Option<Buffer> {
        let Storage::Ragged { values, dtype, index, permutation: None } = &*self.storage else {
            return None;
        };
        let rows = self.rows.clone().filter_map(|row| index.get(row));
        let spans = rows.map(|(offset, shape)| offset..offset + shape.iter().product::<usize>());
        let mut filled = spans.filter(|span| !span.is_empty());
        let Range { start, end } = filled.next().unwrap_or(0..0);
        let end = filled.try_fold(end, |end, span| (span.start == end).then_some(span.end))?;
        values.slice(start * dtype.size()..end * dtype.size()).ok()
    }
}
