//! What is known of an expression's rows before any is made.

use arrow_schema::DataType;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use super::dtypes::dtype_with;
use super::rows::is_file_struct;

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
    /// The type of lists or structs.
    pub(crate) nested: Option<DataType>,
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
    /// Lists of text, bytes or structs, nested at will. Lists of numbers are tensors.
    Lists,
    Structs,
    /// What a user's function gives, which only the row itself tells.
    Unknown,
}

impl Holds {
    pub fn is_string(self) -> bool {
        matches!(self, Self::Text | Self::Bytes)
    }

    /// Whether the rows are known to be no numbers.
    pub fn is_object(self) -> bool {
        self.is_string() || matches!(self, Self::Lists | Self::Structs)
    }
}

impl Outline {
    /// Of tensors whose shapes are stored.
    pub(crate) fn measurable(dtype: Option<DType>, rank: Option<usize>) -> Self {
        Self { holds: Holds::Tensors, dtype, rank, shape: None, is_measurable: true, nested: None }
    }

    /// Of tensors that must be made for their shapes to be known.
    pub(crate) fn unmeasurable(dtype: Option<DType>, rank: Option<usize>) -> Self {
        Self { is_measurable: false, ..Self::measurable(dtype, rank) }
    }

    /// Of text, of bytes, or of what is unknown.
    pub(crate) fn opaque(holds: Holds) -> Self {
        Self { holds, ..Self::unmeasurable(None, None) }
    }

    /// Whether the rows are of that kind, or may turn out to be.
    pub(crate) fn may_hold(&self, holds: Holds) -> bool {
        self.holds == holds || self.holds == Holds::Unknown
    }

    /// What messages call the rows.
    pub(crate) fn kind(&self) -> &'static str {
        match self.holds {
            Holds::Tensors => "numbers",
            Holds::Times => "times",
            Holds::Decimals => "decimals",
            Holds::Text => "text",
            Holds::Bytes => "bytes",
            Holds::Lists => match self.item().map(|item| item.holds) {
                Some(Holds::Text) => "lists of text",
                Some(Holds::Bytes) => "lists of bytes",
                Some(Holds::Structs) => "lists of structs",
                _ => "lists",
            },
            Holds::Structs => "structs",
            Holds::Unknown => "of several kinds",
        }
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
            holds if holds.is_object() => {
                bail!(Type, "the rows are {}, not numbers: {}", self.kind(), self.way_to_numbers())
            }
            Holds::Unknown => Ok(Self { holds: Holds::Tensors, ..self.clone() }),
            _ => Ok(self.clone()),
        }
    }

    /// The advice for rows that should have been numbers.
    pub(crate) fn way_to_numbers(&self) -> &'static str {
        let is_file = self.nested.as_ref().is_some_and(is_file_struct);
        match self.holds {
            Holds::Lists if let Some(item) = self.item() => item.way_to_numbers(),
            Holds::Text => "make numbers of them with tokenize, hash, lookup or apply",
            _ if is_file || self.holds == Holds::Bytes => {
                "decode them with decode_image, decode_audio or apply"
            }
            Holds::Structs => {
                "name a child, as \"column.child\", or make numbers of them with apply"
            }
            _ => "make numbers of them with apply",
        }
    }

    /// The same, with a dtype that also holds `number`.
    pub(super) fn holding(mut self, number: Scalar) -> Result<Self> {
        self.dtype = self.dtype.map(|dtype| dtype_with(dtype, &[number])).transpose()?;
        Ok(self)
    }
}
