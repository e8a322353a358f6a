//! Gives another dtype to the numbers of some columns, or of some children of structs. This is how a
//! shard of integers joins one of floats.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;

use super::Table;
use super::arrays::with_children_changed;
use super::entry::{Chunk, Entry, is_fault_of_rows};
use crate::column::arrow::{holds, item_field, native_dtype, native_type, with_item};

/// From the dotted name of some numbers and their dtype, to another dtype if they are to get one.
type Retype<'a> = dyn FnMut(&str, DType) -> Option<DType> + 'a;

impl Table {
    /// The dotted name and the dtype of each column of numbers, and of each such child of a struct.
    pub(crate) fn number_dtypes(&self) -> Vec<(String, DType)> {
        self.columns().flat_map(|(name, entry)| entry.number_dtypes(name)).collect()
    }

    /// This schema, with the dtypes that `retype` gives.
    pub(crate) fn retyped(&self, retype: &mut Retype<'_>) -> Result<Self> {
        let entries = self.columns().map(|(name, entry)| entry.retyped(name, retype));
        Ok(self.with_entries(self.len, entries.collect::<Result<_>>()?))
    }

    /// The table with float64 for its integers wherever `schema` has that. A column that would lose
    /// a digit stays as it is, so that it fails only if it is used together with the floats.
    pub(crate) fn with_floats_of(&self, schema: &Self) -> Result<Self> {
        let convert = |(name, entry): (&str, &Arc<Entry>)| match schema
            .entry(name)
            .and_then(|whole| entry.with_floats_of(name, &whole))
        {
            Err(error) if is_fault_of_rows(&error) => Ok(entry.clone()),
            converted => converted,
        };
        Ok(self.with_entries(self.len, self.columns().map(convert).collect::<Result<_>>()?))
    }
}

impl Entry {
    /// These rows, with float64 for their integers wherever the `whole` column has that.
    pub(super) fn with_floats_of(self: &Arc<Self>, name: &str, whole: &Self) -> Result<Arc<Self>> {
        if self.row_type.field() == whole.row_type.field() {
            return Ok(self.clone());
        }
        let wanted = whole.number_dtypes(name);
        self.retyped(name, &mut |name, dtype| {
            let is_float64 = || wanted.contains(&(name.into(), DType::Float64));
            (dtype.is_integer() && is_float64()).then_some(DType::Float64)
        })
    }

    fn number_dtypes(&self, name: &str) -> Vec<(String, DType)> {
        let mut found = Vec::new();
        match (self.row_type.tensors, self.row_type.field()) {
            (Some(tensors), _) => found.push((name.into(), tensors.dtype)),
            (None, Some(field)) => {
                retyped_field(field, name, &mut |name, dtype| {
                    found.push((name.into(), dtype));
                    None
                });
            }
            (None, None) => {}
        }
        found
    }

    fn retyped(self: &Arc<Self>, name: &str, retype: &mut Retype<'_>) -> Result<Arc<Self>> {
        let mut chunks = self.chunks.clone();
        let mut has_changed = false;
        for chunk in &mut chunks {
            if let Chunk::Stored(stored) = chunk
                && let Some(field) = retyped_field(stored.field(), name, retype)
            {
                *stored = stored.converted(name, field)?;
                has_changed = true;
            }
        }
        Ok(if has_changed { Arc::new(Self::from_chunks(chunks)) } else { self.clone() })
    }
}

/// `field`, which is called `name`, with the dtypes that `retype` gives, if it gives any.
fn retyped_field(field: &Field, name: &str, retype: &mut Retype<'_>) -> Option<FieldRef> {
    if let Some(tensors) = holds(field).tensor_type() {
        return with_numbers(field, &native_type(retype(name, tensors.dtype)?)?);
    }
    let data_type = match field.data_type() {
        DataType::Struct(children) => with_children_changed(children, |child| {
            retyped_field(child, &format!("{name}.{}", child.name()), retype)
        })?,
        lists => with_item(lists, retyped_field(item_field(lists)?, name, retype)?)?,
    };
    Some(Arc::new(field.clone().with_data_type(data_type)))
}

/// A field of tensors in any dialect, with `numbers` for its elements if they are Arrow's own.
fn with_numbers(field: &Field, numbers: &DataType) -> Option<FieldRef> {
    let data_type = match field.data_type() {
        // The other children of a tensor's struct hold its shape.
        DataType::Struct(children) => with_children_changed(children, |child| {
            (child.name() == "data").then(|| with_numbers(child, numbers))?
        })?,
        lists if let Some(item) = item_field(lists) => {
            with_item(lists, with_numbers(item, numbers)?)?
        }
        DataType::Dictionary(..) => numbers.clone(),
        own => native_dtype(own).map(|_| numbers.clone())?,
    };
    Some(Arc::new(field.clone().with_data_type(data_type)))
}
