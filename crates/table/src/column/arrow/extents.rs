//! The extents that nested lists cannot state: those of a null row, and those after an empty axis.
//!
//! A field's metadata states them instead, where all rows agree on them. Other libraries pass over
//! that, and see plain lists.

use arrow_schema::Field;
use stridewise_core::layout::Dims;

use super::FixedShapes;
use crate::column::Column;

/// Its value is a JSON array with an extent, or `null`, for each axis.
pub(crate) const SHAPE_KEY: &str = "stridewise.shape";

/// What the shapes of the rows so far have in common.
#[derive(Clone, Default)]
pub(crate) struct SharedExtents {
    pub(crate) has_nulls: bool,
    /// The extents on which the rows agree, once any has told its shape.
    agreed: Option<Vec<Option<usize>>>,
    /// The first axis that comes after an empty one, in any row.
    first_hidden: Option<usize>,
    /// Whether any rows came in a column that is not written with a fixed shape.
    is_ragged: bool,
}

impl SharedExtents {
    /// Counts in the rows of `column`.
    pub(crate) fn with(mut self, column: &Column, fixed: FixedShapes) -> Self {
        match fixed.shape_of(column) {
            // Scalars are written as plain numbers, whose nulls every reader understands.
            Some([]) => return self,
            Some(shape) => self.add(shape),
            None => self.is_ragged |= !column.is_blank(),
        }
        let mut scratch = Dims::new();
        for chunk in column.chunks.iter() {
            for row in 0..if chunk.has_rows_all_alike() { 1 } else { chunk.len() } {
                match chunk.shape(row, &mut scratch) {
                    None => self.has_nulls = true,
                    // Rows that hold no value take their rank from the others.
                    Some([0]) => self.is_ragged = true,
                    Some(shape) => self.add(shape),
                }
            }
        }
        self
    }

    fn add(&mut self, shape: &[usize]) {
        let agreed = self.agreed.get_or_insert_with(|| shape.iter().copied().map(Some).collect());
        for (agreed, &extent) in agreed.iter_mut().zip(shape) {
            *agreed = agreed.filter(|&agreed| agreed == extent);
        }
        let hidden = shape.iter().position(|&extent| extent == 0).map(|empty| empty + 1);
        let hidden = hidden.filter(|&axis| axis < shape.len());
        self.first_hidden = self.first_hidden.into_iter().chain(hidden).min();
    }

    /// Whether nested lists and their metadata can give every row its shape back.
    pub(crate) fn fit_lists(&self) -> bool {
        let both = self.agreed.as_ref().zip(self.first_hidden);
        both.is_none_or(|(agreed, first)| agreed.iter().skip(first).all(Option::is_some))
    }

    /// States in the `field` of nested lists what those cannot.
    pub(crate) fn state_in(&self, field: &mut Field) {
        let Some(agreed) = &self.agreed else { return };
        let is_fixed = !self.is_ragged && agreed.iter().all(Option::is_some);
        let Some(first) = (if is_fixed { Some(0) } else { self.first_hidden }) else { return };
        let stated =
            agreed.iter().enumerate().map(|(axis, extent)| extent.filter(|_| axis >= first));
        let json = serde_json::Value::from_iter(stated);
        field.metadata_mut().insert(SHAPE_KEY, json.to_string());
    }
}

/// The extents that the metadata of `field` states, if they are those of rows of this `rank`.
pub(super) fn stated_in(field: &Field, rank: usize) -> Option<Vec<Option<usize>>> {
    let stated: Vec<_> = serde_json::from_str(field.metadata().get(SHAPE_KEY)?).ok()?;
    (stated.len() == rank).then_some(stated)
}
