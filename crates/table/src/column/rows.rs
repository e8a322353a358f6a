//! Borrowed rows, from a column or from a list: what batching and statistics read.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::mem::MaybeUninit;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, error};
use stridewise_core::kernels::prefetch;
use stridewise_core::layout::{Dims, Layout, MAX_RANK};
use stridewise_core::memory::ALIGNMENT;
use stridewise_core::tensor::{Tensor, TensorRef};

use super::even::as_run;
use super::index::Agreement;
use super::parts::wrap_indices;
use super::{Column, DEFAULT_DTYPE, Form};

/// One row of a list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Row<'a> {
    /// A missing row.
    Null,
    /// A bare `[]`, which takes its dtype and trailing extents from the other rows.
    Empty,
    /// A tensor.
    Tensor(TensorRef<'a>),
}

impl<'a> Row<'a> {
    #[inline]
    fn tensor(&self) -> Option<&TensorRef<'a>> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Null | Self::Empty => None,
        }
    }
}

impl<'a> From<TensorRef<'a>> for Row<'a> {
    fn from(tensor: TensorRef<'a>) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'a> From<&'a Tensor> for Row<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor.to_ref())
    }
}

/// A row whose layout is borrowed: making a view costs as much as copying a short row does.
#[derive(Clone, Copy)]
pub struct RawRow<'a> {
    /// The address of the element whose indices are all 0.
    pub first: *const u8,
    /// The element type.
    pub dtype: DType,
    /// The extents.
    pub shape: &'a [usize],
    /// In elements, unless the row is row-major.
    pub(super) strides: Option<&'a [isize]>,
}

impl<'a> From<&'a TensorRef<'_>> for RawRow<'a> {
    #[inline(always)]
    fn from(view: &'a TensorRef<'_>) -> Self {
        Self::new(view.as_ptr(), view.layout())
    }
}

impl<'a> RawRow<'a> {
    #[inline(always)]
    pub(super) fn new(first: *const u8, layout: &'a Layout) -> Self {
        Self {
            first,
            dtype: layout.dtype(),
            shape: layout.shape(),
            strides: Some(layout.strides()),
        }
    }

    /// Whether the row, which has an axis, is row-major.
    #[inline(always)]
    pub fn is_row_major(&self) -> bool {
        self.strides.is_none() || self.item_size().is_some()
    }

    /// The elements at each index of the first axis, if the row has one and is row-major.
    #[inline(always)]
    pub fn item_size(&self) -> Option<usize> {
        let (_, trailing) = self.shape.split_first()?;
        let Some(strides) = self.strides else { return Some(trailing.iter().product()) };
        let step = |step, (&extent, &stride): (&usize, &isize)| {
            (stride == step as isize).then_some(step * extent)
        };
        let item = trailing.iter().zip(&strides[1..]).rev().try_fold(1, step)?;
        (strides[0] == item as isize).then_some(item)
    }

    /// Passes the strides, in elements, to `use_them`.
    #[inline(always)]
    pub fn with_strides<R>(&self, use_them: impl FnOnce(&[isize]) -> R) -> R {
        let mut dense = [MaybeUninit::uninit(); MAX_RANK];
        use_them(self.strides.unwrap_or_else(|| {
            let (dense, mut step) = (&mut dense[..self.shape.len()], 1);
            for (stride, &extent) in dense.iter_mut().zip(self.shape).rev() {
                stride.write(step);
                step *= extent as isize;
            }
            // SAFETY: the loop wrote every one.
            unsafe { dense.assume_init_ref() }
        }))
    }
}

/// The rows of a [`Column`] or of a list of [`Row`]s, or a selection of them, read in place.
#[derive(Clone, Debug)]
pub struct Rows<'a> {
    source: Source<'a>,
    selection: Option<Cow<'a, [usize]>>,
    /// Whether each selected row is known to follow the one before.
    pub(super) is_run: bool,
}

#[derive(Clone, Debug)]
enum Source<'a> {
    Column(&'a Column),
    /// With the shape and dtype of a bare `[]` among the rows.
    List(&'a [Row<'a>], Dims, DType),
}

impl<'a> From<&'a Column> for Rows<'a> {
    fn from(column: &'a Column) -> Self {
        Self { source: Source::Column(column), selection: None, is_run: false }
    }
}

impl<'a> From<&'a [Row<'a>]> for Rows<'a> {
    fn from(rows: &'a [Row<'a>]) -> Self {
        let tensors = || rows.iter().filter_map(Row::tensor);
        let mut agreement = Agreement::default();
        if rows.iter().any(|row| matches!(row, Row::Empty)) {
            tensors().for_each(|tensor| agreement.add(tensor.shape()));
        }
        let dtype = tensors().next().map_or(DEFAULT_DTYPE, TensorRef::dtype);
        Self {
            source: Source::List(rows, agreement.bare_shape(), dtype),
            selection: None,
            is_run: false,
        }
    }
}

impl<'a> From<&'a Vec<Row<'a>>> for Rows<'a> {
    fn from(rows: &'a Vec<Row<'a>>) -> Self {
        rows.as_slice().into()
    }
}

impl<'a, const N: usize> From<&'a [Row<'a>; N]> for Rows<'a> {
    fn from(rows: &'a [Row<'a>; N]) -> Self {
        rows.as_slice().into()
    }
}

impl<'a> From<&Rows<'a>> for Rows<'a> {
    fn from(rows: &Rows<'a>) -> Self {
        rows.clone()
    }
}

impl<'a> Rows<'a> {
    /// The listed rows, in the listed order. Negative indices count from the end.
    pub fn select(&self, indices: &[i64]) -> Result<Self> {
        let mut selection = wrap_indices(indices, self.len())?;
        selection.iter_mut().for_each(|row| *row = self.source_index(*row));
        Ok(Self { source: self.source.clone(), selection: Some(selection.into()), is_run: false })
    }

    /// The listed rows of `column`, which are in range, without a copy of the list.
    #[doc(hidden)]
    #[inline]
    pub fn picked(column: &'a Column, rows: &'a [usize]) -> Self {
        Self { source: Source::Column(column), selection: Some(rows.into()), is_run: false }
    }

    /// The same rows of another column, which has them.
    #[doc(hidden)]
    #[inline]
    pub fn picked_alike(&self, column: &'a Column) -> Self {
        Self { source: Source::Column(column), ..self.clone() }
    }

    /// Looks once at whether the rows are neighbours, for all that are then picked alike.
    #[doc(hidden)]
    pub fn noting_run(mut self) -> Self {
        self.is_run = self.selection.as_deref().and_then(as_run).is_some();
        self
    }

    /// The number of rows, null ones included.
    #[inline]
    pub fn len(&self) -> usize {
        match (&self.selection, &self.source) {
            (Some(selection), _) => selection.len(),
            (None, Source::Column(column)) => column.len(),
            (None, Source::List(rows, ..)) => rows.len(),
        }
    }

    /// Whether there are no rows.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The column, if these are rows of one, and their numbers unless they are all.
    pub(super) fn column_and_selection(&self) -> Option<(&'a Column, Option<&Cow<'a, [usize]>>)> {
        let Source::Column(column) = self.source else { return None };
        Some((column, self.selection.as_ref()))
    }

    /// The number that row `row` has in the column or list, by which errors name it.
    #[inline]
    #[doc(hidden)]
    pub fn source_index(&self, row: usize) -> usize {
        self.selection.as_ref().map_or(row, |selection| selection[row])
    }

    /// `wanted`, or else the dtype that the rows must share.
    #[doc(hidden)]
    pub fn dtype(&self, wanted: Option<DType>) -> Result<DType> {
        let (rows, fallback) = match (wanted, &self.source) {
            (Some(wanted), _) => return Ok(wanted),
            (None, Source::Column(column)) => return Ok(column.dtype()),
            (None, Source::List(rows, _, dtype)) => (rows, *dtype),
        };
        let chosen = (0..self.len()).map(|row| self.source_index(row));
        let mut dtypes = chosen.filter_map(|row| Some((row, rows[row].tensor()?.dtype())));
        let Some((first, dtype)) = dtypes.next() else { return Ok(fallback) };
        match dtypes.find(|&(_, other)| other != dtype) {
            None => Ok(dtype),
            Some((row, other)) => Err(error!(
                Type,
                "mixed dtypes: {other} differs from {dtype} of row {first}; give a dtype to cast to"
            )
            .at_row(row)),
        }
    }

    /// The rank that the source suggests, for when no chosen row tells it.
    #[doc(hidden)]
    pub fn rank_hint(&self) -> Option<usize> {
        match &self.source {
            Source::Column(column) => column.form.rank(),
            Source::List(rows, ..) => rows.iter().find_map(Row::tensor).map(|t| t.shape().len()),
        }
    }

    /// The shape that the source's type promises for every row, if it does.
    #[doc(hidden)]
    #[inline]
    pub fn declared_shape(&self) -> Option<&'a [usize]> {
        match self.source {
            Source::Column(Column { form: Form::Declared(shape), .. }) => Some(shape),
            _ => None,
        }
    }

    /// Gives each bare `[]` the rank of `shape` and the trailing extents that it fixes.
    #[doc(hidden)]
    pub fn with_bare_shape(mut self, shape: &[Option<usize>]) -> Self {
        // In Arrow, rows that are all `[]` get the type of one list, whatever their rank should be.
        if let (Source::Column(column), 2..) = (&self.source, shape.len()) {
            let mut scratch = Dims::new();
            let is_bare = |row| column.shape(self.source_index(row), &mut scratch) == Some(&[0]);
            if (0..self.len()).all(is_bare) {
                let source = Source::List(&[Row::Empty], Dims::from_elem(0, 1), column.dtype);
                self = Self { source, selection: Some(vec![0; self.len()].into()), is_run: false };
            }
        }
        if let Source::List(_, bare, _) = &mut self.source {
            bare.resize(shape.len().max(1), 0);
            for (extent, fixed) in bare.iter_mut().zip(shape).skip(1) {
                *extent = fixed.unwrap_or(*extent);
            }
        }
        self
    }

    /// Passes a row, or `None` if it is null, to `visitor`: [`Rows::get`] for hot loops.
    #[inline(always)]
    #[doc(hidden)]
    pub fn visit<R>(
        &self,
        row: usize,
        visitor: impl FnOnce(Option<RawRow<'_>>) -> Result<R>,
    ) -> Result<R> {
        let view;
        visitor(match self.peek(row) {
            Some(stored) => Some(stored),
            None => {
                view = self.get(row)?;
                view.as_ref().map(RawRow::from)
            }
        })
    }

    /// Asks for the start of the row a little after `row`, since rows may lie anywhere.
    #[inline(always)]
    pub(crate) fn prefetch_after(&self, row: usize) {
        const ROWS_AHEAD: usize = 4;
        const LINES: usize = 6;
        if row + ROWS_AHEAD < self.len()
            && let Some(RawRow { first, .. }) = self.peek(row + ROWS_AHEAD)
        {
            (0..LINES).for_each(|line| prefetch(first.wrapping_add(line * ALIGNMENT)));
        }
    }

    /// Asks for the record that will tell where a later row lies. Among several chunks, finding it
    /// would cost as much as this saves.
    #[inline(always)]
    #[doc(hidden)]
    pub fn prefetch_record_after(&self, row: usize) {
        const ROWS_AHEAD: usize = 16;
        if let (Source::Column(column), Some(selection)) = (&self.source, &self.selection)
            && let ([chunk], Some(&later)) = (&*column.chunks, selection.get(row + ROWS_AHEAD))
        {
            chunk.prefetch_record(later);
        }
    }

    /// A row as it is stored, if that is quick to tell and it is not null.
    #[inline(always)]
    #[doc(hidden)]
    pub fn peek(&self, row: usize) -> Option<RawRow<'a>> {
        match &self.source {
            Source::Column(column) => column.peek(self.source_index(row)),
            Source::List(rows, ..) => rows[self.source_index(row)].tensor().map(RawRow::from),
        }
    }

    /// A view of a row, or `None` if it is null. Panics unless `row` is below [`Rows::len`].
    #[inline]
    #[doc(hidden)]
    pub fn get(&self, row: usize) -> Result<Option<TensorRef<'a>>> {
        let row = self.source_index(row);
        Ok(match &self.source {
            Source::Column(column) => column.locate(row).map(|(values, offset, layout)| {
                // SAFETY: a chunk's rows lie within its buffer, which the column keeps alive.
                unsafe { TensorRef::from_raw_parts(values.as_ptr().wrapping_add(offset), layout) }
            }),
            Source::List(rows, bare, dtype) => match &rows[row] {
                Row::Null => None,
                Row::Tensor(tensor) => Some(tensor.clone()),
                Row::Empty => {
                    let nowhere = std::ptr::without_provenance(ALIGNMENT);
                    // SAFETY: the first extent is 0, so the view has no element to read.
                    Some(unsafe { TensorRef::from_raw_parts(nowhere, Layout::new(bare, *dtype)?) })
                }
            },
        })
    }
}
