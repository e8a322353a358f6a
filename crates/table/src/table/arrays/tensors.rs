//! Tensors as plain nested lists, the form in which they stand beside rows that are no tensors.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, NullArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::error::Result;
use stridewise_core::layout::MAX_RANK;

use crate::column::arrow::native_type;
use crate::column::{Column, Dialect, TensorType};

/// The nested lists that hold tensors of a type, if any do.
pub(in crate::table) fn lists_field(tensors: TensorType) -> Option<FieldRef> {
    let nest = |items, _| DataType::new_list(items, true);
    let data_type = (0..tensors.rank?.min(MAX_RANK)).fold(native_type(tensors.dtype)?, nest);
    Some(Arc::new(Field::new("", data_type, true)))
}

/// The field of [`to_lists`], if the column's rank is known.
pub(in crate::table) fn tensor_field(column: &Column) -> Option<FieldRef> {
    if !column.is_guessed() {
        return lists_field(column.tensor_type());
    }
    let has_lists = !column.sample().ok()?.is_empty();
    let data_type =
        if has_lists { DataType::new_list(DataType::Null, true) } else { DataType::Null };
    Some(Arc::new(Field::new("", data_type, true)))
}

/// The rows as arrays of nested lists. What was only guessed gets Arrow's null type.
pub(in crate::table) fn to_lists(column: &Column) -> Result<Vec<ArrayRef>> {
    let nulls = |len| Arc::new(NullArray::new(len)) as ArrayRef;
    if column.sample()?.is_empty() {
        return Ok(vec![nulls(column.len())]);
    }
    if !column.is_guessed() {
        return Ok(column.to_arrow_data(Dialect::List)?.arrays);
    }
    let valid = (0..column.len()).map(|row| Ok(column.get(row)?.is_some()));
    let valid = valid.collect::<Result<NullBuffer>>()?;
    let item = Arc::new(Field::new_list_field(DataType::Null, true));
    let lists = ListArray::new(item, OffsetBuffer::new_zeroed(valid.len()), nulls(0), Some(valid));
    Ok(vec![Arc::new(lists) as Arc<dyn Array>])
}
