//! What is known of an expression's rows before any is made.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use super::dtypes::dtype_with;

/// What all rows of a column or of an expression have in common.
#[derive(Clone, Debug)]
pub struct Outline {
    pub(crate) holds: Holds,
    pub(crate) dtype: Option<DType>,
    pub(crate) rank: Option<usize>,
    /// The shape of every row, if the types promise one. Steps need not set it.
    pub(crate) shape: Option<Dims>,
    /// Whether a row's shape follows from stored shapes.
    pub(crate) is_measurable: bool,
}

/// What kind of thing a row is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holds {
    Tensors,
    /// Timestamps, dates, times or durations, read as int64.
    Times,
    /// Read as float64.
    Decimals,
    Text,
    /// Bytes, or a file's path in their place.
    Bytes,
}

impl Outline {
    /// Of tensors whose shapes are stored.
    pub(crate) fn measurable(dtype: Option<DType>, rank: Option<usize>) -> Self {
        Self { holds: Holds::Tensors, dtype, rank, shape: None, is_measurable: true }
    }

    /// Of tensors that must be made for their shapes to be known.
    pub(crate) fn unmeasurable(dtype: Option<DType>, rank: Option<usize>) -> Self {
        Self { is_measurable: false, ..Self::measurable(dtype, rank) }
    }

    /// Of text or bytes.
    pub(super) fn opaque(holds: Holds) -> Self {
        Self { holds, ..Self::unmeasurable(None, None) }
    }

    /// A copy, if the rows are tensors.
    pub(crate) fn tensors(&self) -> Result<Self> {
        match self.holds {
            Holds::Times => bail!(Type, "the rows are times: add .cast(\"int64\")"),
            Holds::Decimals => bail!(Type, "the rows are decimals: add .cast(\"float64\")"),
            _ => self.numbers(),
        }
    }

    /// A copy, if the rows are tensors or can be cast to them.
    pub(super) fn numbers(&self) -> Result<Self> {
        match self.holds {
            Holds::Text => bail!(Type, "the rows are strings, not numbers"),
            Holds::Bytes => {
                bail!(Type, "the rows are bytes: decode them with decode_image or apply")
            }
            Holds::Tensors | Holds::Times | Holds::Decimals => Ok(self.clone()),
        }
    }

    /// The same, with a dtype that also holds `number`.
    pub(super) fn holding(mut self, number: Scalar) -> Result<Self> {
        self.dtype = self.dtype.map(|dtype| dtype_with(dtype, &[number])).transpose()?;
        Ok(self)
    }
}
