//! What the types of a column's chunks say together. Views inherit it, so that any rows of a
//! column have the type of all.

use arrow_schema::{DataType, FieldRef};
use stridewise_core::dtype::DType;

use super::arrays::{common_field, tensor_field, with_elements};
use crate::column::arrow::measure::has_no_values;
use crate::column::arrow::{Holds, holds, native_type};
use crate::column::{ArrowData, Column, DEFAULT_DTYPE, TensorType};

#[derive(Clone, PartialEq)]
pub(super) struct RowType {
    /// The first Arrow field that rows came in, if any did.
    pub(super) stored: Option<FieldRef>,
    /// The Arrow field that holds all rows as they came, if there is one.
    pub(super) common: Option<FieldRef>,
    pub(super) holds_tensors: bool,
    /// The type of the tensors, if it can be told.
    pub(super) tensors: Option<TensorType>,
    /// Whether there are only nulls and empty lists of no type, so that any other type may follow.
    pub(super) is_untyped: bool,
}

impl RowType {
    pub(super) fn of_field(field: &FieldRef) -> Self {
        let holds = holds(field);
        Self {
            stored: Some(field.clone()),
            common: Some(field.clone()),
            holds_tensors: matches!(holds, Holds::Tensors(_)),
            tensors: holds.tensor_type(),
            is_untyped: holds == Holds::Nothing,
        }
    }

    /// A writer that had only `None` and `[]` gave them the default dtype, which is no promise.
    pub(super) fn of_arrays(data: &ArrowData) -> Self {
        let stated = Self::of_field(&data.field);
        let is_guessed = stated.tensors == Some(TensorType { dtype: DEFAULT_DTYPE, rank: Some(1) })
            && data.arrays.iter().any(|array| !array.is_empty())
            && data.arrays.iter().all(|array| has_no_values(array, 0..array.len()));
        Self { is_untyped: stated.is_untyped || is_guessed, ..stated }
    }

    pub(super) fn of_column(column: &Column) -> Self {
        Self {
            stored: None,
            common: tensor_field(column),
            holds_tensors: true,
            tensors: Some(column.tensor_type()),
            is_untyped: column.is_guessed(),
        }
    }

    /// The type of these rows followed by the `other`'s. Types that conflict are no error until
    /// the rows are read together.
    pub(super) fn join(&self, other: &Self) -> Self {
        if self.is_untyped && !other.is_untyped {
            return other.join(self);
        }
        let both = self.common.as_ref().zip(other.common.as_ref());
        let common = both.and_then(|(ours, theirs)| common_field(ours, theirs));
        if other.is_untyped && !self.is_untyped {
            return Self { common, ..self.clone() };
        }
        Self {
            stored: self.stored.clone().or_else(|| other.stored.clone()),
            common,
            holds_tensors: self.holds_tensors || other.holds_tensors,
            tensors: self.tensors.into_iter().chain(other.tensors).reduce(TensorType::join),
            is_untyped: self.is_untyped,
        }
    }

    /// The type of these rows as a part of a column of the type `whole`.
    pub(super) fn within(&self, whole: &Self) -> Self {
        let joined = whole.join(self);
        if joined.common.is_some() {
            return joined;
        }
        let tensors = joined.tensors.filter(|_| self.holds_tensors || self.is_untyped);
        let holds_tensors = self.holds_tensors || tensors.is_some();
        // If the whole has another dtype, the field that these rows came in no longer describes
        // them, and would export them narrower than the other parts.
        let dtype = |tensors: Option<TensorType>| tensors.map(|tensors| tensors.dtype);
        let common = self.common.clone().filter(|_| dtype(tensors) == dtype(self.tensors));
        Self { common, holds_tensors, tensors, ..self.clone() }
    }

    /// The type of these tensors once they are cast to `dtype`.
    pub(super) fn cast(&self, dtype: DType) -> Self {
        let common = self.common.as_ref().zip(native_type(dtype));
        Self {
            stored: self.stored.clone(),
            common: common.and_then(|(field, elements)| with_elements(field, &elements)),
            holds_tensors: true,
            tensors: Some(TensorType {
                dtype,
                rank: self.tensors.and_then(|tensors| tensors.rank),
            }),
            is_untyped: false,
        }
    }

    /// Whether the rows are tensors that a [`Column`] can give back in the type that they came in.
    pub(super) fn fits_a_column(&self) -> bool {
        let is_plain = |field: &FieldRef| with_elements(field, &DataType::Null).is_some();
        self.holds_tensors && (self.stored.is_none() || self.common.as_ref().is_none_or(is_plain))
    }

    /// Whether each has an Arrow field that holds its rows, but none holds those of both.
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        let both = self.common.as_ref().zip(other.common.as_ref());
        both.is_some_and(|(ours, theirs)| common_field(ours, theirs).is_none())
    }

    /// The field that says best what the rows are.
    pub(super) fn field(&self) -> Option<&FieldRef> {
        self.common.as_ref().or(self.stored.as_ref())
    }
}
