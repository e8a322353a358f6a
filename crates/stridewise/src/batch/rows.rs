//! The rows of one batch: stored ones, or those that an expression made.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint_every;
use stridewise_core::memory::try_vec;
use stridewise_table::column::Rows;
use stridewise_table::column::parts::wrap_indices;

use super::survey::CHECKPOINT_ROWS;
use crate::expr::{Outline, Value, common_dtype};

/// Rows of numbers.
#[derive(Clone)]
pub enum BatchRows<'a> {
    Stored(Rows<'a>),
    Made(Box<MadeRows>),
}

/// The rows that an expression made.
#[derive(Clone)]
pub struct MadeRows {
    pub(super) values: Vec<Value>,
    /// The row of the table that each came from.
    pub(super) numbers: Vec<usize>,
    pub(super) outline: Outline,
}

impl<'a> BatchRows<'a> {
    pub(super) fn stored(rows: impl Into<Rows<'a>>) -> Self {
        Self::Stored(rows.into())
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Stored(rows) => rows.len(),
            Self::Made(made) => made.values.len(),
        }
    }

    /// The number by which errors name a row.
    pub(super) fn number(&self, row: usize) -> usize {
        match self {
            Self::Stored(rows) => rows.source_index(row),
            Self::Made(made) => made.numbers[row],
        }
    }

    /// The listed rows.
    pub(super) fn select(&self, indices: &[i64]) -> Result<Self> {
        Ok(match self {
            Self::Stored(rows) => Self::Stored(rows.select(indices)?),
            Self::Made(made) => {
                let rows = wrap_indices(indices, self.len())?;
                Self::Made(Box::new(MadeRows {
                    values: rows.iter().map(|&row| made.values[row].clone()).collect(),
                    numbers: rows.iter().map(|&row| made.numbers[row]).collect(),
                    outline: made.outline.clone(),
                }))
            }
        })
    }

    /// `wanted`, or else the dtype of the rows.
    pub(super) fn dtype(&self, wanted: Option<DType>) -> Result<DType> {
        match self {
            Self::Stored(rows) => rows.dtype(wanted),
            Self::Made(made) => {
                wanted.or(made.outline.dtype).map_or_else(|| made.common_dtype(), Ok)
            }
        }
    }

    /// The rank of the first row that is not null, or else the one that the source suggests.
    pub(super) fn rank(&self) -> Result<Option<usize>> {
        match self {
            Self::Stored(rows) => {
                for row in 0..rows.len() {
                    if let Some(rank) =
                        rows.visit(row, |found| Ok(found.map(|found| found.shape.len())))?
                    {
                        return Ok(Some(rank));
                    }
                }
                Ok(rows.rank_hint())
            }
            Self::Made(made) => {
                // A bare `[]` has the shape `[0]` whatever the rank of its column, so it cannot tell.
                let mut shapes =
                    made.values.iter().filter_map(Value::shape).filter(|&shape| shape != [0]);
                Ok(shapes.next().map(<[usize]>::len).or(made.outline.rank))
            }
        }
    }

    /// The shape that the source's type promises for every row, if it does.
    pub(super) fn declared_shape(&self) -> Option<&[usize]> {
        match self {
            Self::Stored(rows) => rows.declared_shape(),
            Self::Made(made) => made.outline.shape.as_deref(),
        }
    }

    /// Passes a row's shape, or `None` if it is null, to `visit`.
    #[inline(always)]
    pub(super) fn with_shape<R>(
        &self,
        row: usize,
        visit: impl FnOnce(Option<&[usize]>) -> Result<R>,
    ) -> Result<R> {
        match self {
            Self::Stored(rows) => rows.visit(row, |found| visit(found.map(|found| found.shape))),
            Self::Made(made) => visit(made.values[row].shape()),
        }
    }

    /// What `tell` makes of each row's shape.
    pub(super) fn map_shapes<R>(
        &self,
        tell: impl Fn(Option<&[usize]>) -> Result<R>,
    ) -> Result<Vec<R>> {
        let mut told = try_vec(self.len())?;
        for row in 0..self.len() {
            checkpoint_every(CHECKPOINT_ROWS, row + 1)?;
            told.push(self.with_shape(row, &tell)?);
        }
        Ok(told)
    }
}

impl MadeRows {
    /// The dtype that holds those of all rows. Without a row it is float32, as for stored ones.
    fn common_dtype(&self) -> Result<DType> {
        let mut common = None;
        // An empty list has only a guessed dtype, which must not make floats of the others' integers.
        let is_empty = |value: &Value| value.shape() == Some(&[0]);
        let are_all_empty = self.values.iter().all(|value| value.is_null() || is_empty(value));
        for (value, &number) in self.values.iter().zip(&self.numbers) {
            let has_say = are_all_empty || !is_empty(value);
            let Some((dtype, _)) = value.tensor_form().filter(|_| has_say) else { continue };
            let both = common_dtype(common.unwrap_or(dtype), dtype);
            common = Some(both.map_err(|error| error.within("mixed dtypes").at_row(number))?);
        }
        Ok(common.unwrap_or(DType::Float32))
    }

    /// Makes one tensor of each row whose pieces `convert` cannot normalise one by one: its
    /// precision goes by the row's dtype, and its constants by the place on the channel axis.
    pub(super) fn join_for_arithmetic(&mut self, convert: &Convert) -> Result<()> {
        for value in self.values.iter_mut().filter(|value| matches!(value, Value::Joined(_))) {
            let (dtype, shape) = value.form()?;
            if value.pieces().iter().any(|piece| piece.dtype() != dtype)
                || convert.followed_axis(shape.len()).is_ok_and(|axis| axis == Some(0))
            {
                *value = value.tensor()?.into();
            }
        }
        Ok(())
    }
}
