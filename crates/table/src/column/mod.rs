//! Columns of tensors whose shapes may differ.

pub mod arrow;
mod builder;
mod chunk;
mod even;
mod index;
mod join;
pub mod parts;
pub(crate) mod pick;
mod portable;
mod rechunk;
mod rows;
mod stack;

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use stridewise_core::convert::{Convert, Take};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::memory::{Buffer, try_vec};
use stridewise_core::tensor::Tensor;

pub use arrow::Dialect;
pub use arrow::ffi::{ArrowArray, ArrowArrayStream, ArrowData, ArrowSchema};
pub(crate) use arrow::pickle_to_json;
pub use builder::ColumnBuilder;
use builder::gather;
use chunk::Chunk;
pub use even::EvenRows;
pub use even::as_run;
pub(crate) use join::TensorType;
use parts::{overlaps, position, resolve_range, running_ends};
pub use portable::PortableColumn;
pub use rechunk::{Remainder, chunk};
pub use rows::{RawRow, Row, Rows};

/// The dtype of rows that hold no value to tell it by.
pub(crate) const DEFAULT_DTYPE: DType = DType::Float32;

/// What is known of every row's shape without looking at the rows. Slices inherit it, so the parts
/// of a column all have one Arrow type.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    /// One shape, which the source's type promises.
    Declared(Dims),
    /// One shape, which the rows happened to share.
    Equal(Dims),
    /// One rank.
    Ranked(usize),
    /// Nothing: ranks differ, or there was no row to tell by.
    Unranked,
}

impl Form {
    #[inline]
    fn shape(&self) -> Option<&Dims> {
        match self {
            Self::Declared(shape) | Self::Equal(shape) => Some(shape),
            Self::Ranked(_) | Self::Unranked => None,
        }
    }

    fn rank(&self) -> Option<usize> {
        match self {
            Self::Ranked(rank) => Some(*rank),
            other => other.shape().map(|shape| shape.len()),
        }
    }

    /// What holds for the rows of both.
    fn join(self, other: &Self) -> Self {
        match (self.shape(), self.rank()) {
            _ if self == *other => self,
            (Some(shape), _) if other.shape() == Some(shape) => Self::Equal(shape.clone()),
            (_, Some(rank)) if other.rank() == Some(rank) => Self::Ranked(rank),
            _ => Self::Unranked,
        }
    }
}

/// A sequence of read-only tensors of one dtype whose shapes may differ. A row may be null.
///
/// It holds no object per row, and clones and slices share its memory.
///
/// ```
/// # use stridewise_table::column::{Column, Row};
/// # use stridewise_core::tensor::TensorRef;
/// let short = TensorRef::from_slice(&[1, 2], &[1, 2])?;
/// let long = TensorRef::from_slice(&[3, 4, 5, 6], &[2, 2])?;
/// let column = Column::from_rows(&[short.into(), Row::Null, long.into()], None)?;
/// assert_eq!(column.get(2)?.unwrap().as_slice::<i32>()?, [3, 4, 5, 6]);
/// assert!(column.get(1)?.is_none());
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone)]
pub struct Column {
    dtype: DType,
    form: Form,
    /// None is empty.
    chunks: Arc<[Chunk]>,
    /// The row after each chunk's last.
    ends: Arc<[usize]>,
    /// How many views of listed rows lie between it and its values, at most.
    depth: usize,
}

impl Column {
    fn new(dtype: DType, form: Form, chunks: impl IntoIterator<Item = Chunk>) -> Self {
        let chunks: Arc<[Chunk]> = chunks.into_iter().filter(|chunk| chunk.len() > 0).collect();
        let ends = running_ends(chunks.iter().map(Chunk::len));
        let sources = chunks.iter().filter_map(Chunk::as_picked);
        let depth = sources.map(|(source, _)| source.depth + 1).max().unwrap_or(0);
        Self { dtype, form, chunks, ends, depth }
    }

    /// Copies `rows` into one buffer, cast to `dtype` if one is given. Without one, rows of
    /// differing dtypes are an error.
    pub fn from_rows<'a>(rows: impl Into<Rows<'a>>, dtype: Option<DType>) -> Result<Self> {
        let rows = rows.into();
        gather(&rows, rows.dtype(dtype)?)
    }

    /// A view of `tensor` with a row for each index of its first axis.
    pub fn from_tensor(tensor: Tensor) -> Result<Self> {
        let Some((_, shape)) = tensor.shape().split_first() else {
            bail!(Value, "a tensor of shape [] has no first axis to take rows from");
        };
        let form = Form::Declared(shape.into());
        Ok(Self::new(tensor.dtype(), form, [Chunk::stacked(&tensor, None)]))
    }

    /// The rows of `columns` one after another, without a copy.
    pub fn concat(columns: &[Self]) -> Result<Self> {
        let filled = || columns.iter().filter(|column| !column.is_empty());
        let Some(first) = filled().next().or(columns.first()) else {
            bail!(Value, "there are no columns to join");
        };
        if let Some(other) = filled().find(|column| column.dtype != first.dtype) {
            let (ours, theirs) = (first.dtype, other.dtype);
            bail!(Type, "cannot join rows of {ours} and rows of {theirs}; cast one to the other");
        }
        if filled().try_fold(0i64, |sum, c| sum.checked_add(c.len().try_into().ok()?)).is_none() {
            bail!(Overflow, "the joined columns have too many rows");
        }
        let form = filled().fold(first.form.clone(), |form, column| form.join(&column.form));
        Ok(Self::new(first.dtype, form, filled().flat_map(|column| column.chunks.iter().cloned())))
    }

    /// The number of rows, null ones included.
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The element type of every row.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// A view of a row, or `None` if it is null.
    pub fn get(&self, row: usize) -> Result<Option<Tensor>> {
        if row >= self.len() {
            bail!(Index, "index {row} is out of range for length {}", self.len());
        }
        let view = |(values, offset, layout): (&Buffer, _, _)| {
            Tensor::from_buffer(values.clone(), offset, layout)
        };
        self.locate(row).map(view).transpose()
    }

    /// A view of a range of rows.
    pub fn slice(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        let rows = resolve_range(rows, self.len())?;
        let parts = overlaps(&self.ends, rows).map(|(at, part)| self.chunks[at].slice(part));
        Ok(self.with_chunks(self.dtype, parts))
    }

    /// A copy of the listed rows, and of nothing else. Negative indices count from the end.
    pub fn take(&self, indices: &[i64]) -> Result<Self> {
        if let Some(stack) = self.as_stack() {
            let taken = Take::new().run(&stack, indices)?;
            return Ok(self.with_chunks(self.dtype, [Chunk::stacked(&taken, None)]));
        }
        self.gathered(&Rows::from(self).select(indices)?, self.dtype)
    }

    /// A copy of the rows, and of nothing else.
    pub(crate) fn copy(&self) -> Result<Self> {
        self.gathered(&self.into(), self.dtype)
    }

    /// A copy of some of this column's rows, as `dtype`.
    fn gathered(&self, rows: &Rows<'_>, dtype: DType) -> Result<Self> {
        Ok(self.with_chunks(dtype, gather(rows, dtype)?.chunks.iter().cloned()))
    }

    /// The same rows with another dtype; the column itself if it has that dtype.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        // One tensor is cast in one pass. If a value does not fit, that pass cannot say in which
        // row, so the slower cast below runs to find it.
        if let Some(Ok(cast)) = self.as_stack().map(|stack| Convert::new().dtype(dtype).run(&stack))
        {
            return Ok(self.with_chunks(dtype, [Chunk::stacked(&cast, None)]));
        }
        self.gathered(&self.into(), dtype)
    }

    /// The shape of every row, as int64 `[rows, rank]`, with zeros for a null row. Rows of
    /// differing ranks are an error.
    pub fn shapes(&self) -> Result<Tensor> {
        let rank = self.rank()?.unwrap_or(0);
        let mut extents = try_vec(self.len().saturating_mul(rank))?;
        let mut scratch = Dims::new();
        for row in 0..if rank == 0 { 0 } else { self.len() } {
            match self.shape(row, &mut scratch) {
                Some(shape) => extents.extend(shape.iter().map(|&extent| extent as i64)),
                None => extents.resize(extents.len() + rank, 0),
            }
        }
        Tensor::from_vec(extents, &[self.len(), rank])
    }

    /// The shape of every row, if that is known without looking at any.
    #[doc(hidden)]
    #[inline]
    pub fn row_shape(&self) -> Option<&[usize]> {
        self.form.shape().map(|shape| &shape[..])
    }

    /// The rank of every row, if anything tells it. Differing ranks are an error.
    #[doc(hidden)]
    pub fn rank(&self) -> Result<Option<usize>> {
        if let Some(rank) = self.form.rank() {
            return Ok(Some(rank));
        }
        let mut scratch = Dims::new();
        let mut ranks =
            (0..self.len()).filter_map(|row| Some((row, self.shape(row, &mut scratch)?.len())));
        let Some((first, rank)) = ranks.next() else { return Ok(None) };
        match ranks.find(|&(_, other)| other != rank) {
            None => Ok(Some(rank)),
            Some((row, other)) => Err(error!(
                Value,
                "mixed ranks: rank {other} differs from rank {rank} of row {first}; reshape the rows, \
                 or to store them, use the numbuf dialect"
            )
            .at_row(row)),
        }
    }

    /// The shape of a row, unless it is null, without the cost of a layout.
    #[inline]
    fn shape<'a>(&'a self, row: usize, scratch: &'a mut Dims) -> Option<&'a [usize]> {
        let (at, row) = position(&self.ends, row);
        self.chunks[at].shape(row, scratch)
    }

    /// All rows as one tensor, if they are stored so and none is null.
    fn as_stack(&self) -> Option<Tensor> {
        let [chunk] = &*self.chunks else { return None };
        chunk.as_stack().filter(|(_, nulls)| nulls.is_none()).map(|(stack, _)| stack)
    }

    /// A column of some of this one's rows.
    fn with_chunks(&self, dtype: DType, chunks: impl IntoIterator<Item = Chunk>) -> Self {
        Self::new(dtype, self.form.clone(), chunks)
    }

    /// The buffer, the byte offset in it and the layout of a row, unless it is null.
    #[inline]
    fn locate(&self, row: usize) -> Option<(&Buffer, usize, Layout)> {
        let (at, row) = position(&self.ends, row);
        self.chunks[at].locate(row)
    }

    /// A row as it is stored, if that is quick to tell.
    #[inline(always)]
    fn peek(&self, row: usize) -> Option<RawRow<'_>> {
        let (at, row) = position(&self.ends, row);
        self.chunks[at].peek(row)
    }

    /// [`Column::peek`] for the chunks that it recurses through, which cannot inline it.
    #[inline(never)]
    fn peek_picked(&self, row: usize) -> Option<RawRow<'_>> {
        self.peek(row)
    }
}

impl fmt::Debug for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Column({} rows, dtype={}", self.len(), self.dtype)?;
        match (self.form.shape(), self.form.rank()) {
            (Some(shape), _) => write!(f, ", shape={shape:?})"),
            (None, Some(rank)) => write!(f, ", rank={rank})"),
            (None, None) => write!(f, ")"),
        }
    }
}
