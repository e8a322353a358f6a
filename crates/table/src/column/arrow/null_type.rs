//! Arrays of Arrow's null type as Polars exports them: with one buffer, where the C data interface
//! gives them none. arrow-rs refuses that, so they are imported as structs without children, which
//! have one, and then given their type back.

use std::sync::Arc;

use arrow_array::ffi::FFI_ArrowArray;
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields};

use super::lists::{item_field, with_item};

/// The type under which arrow-rs imports `array`, whose own is `data_type`.
pub(super) fn stand_in(data_type: &DataType, array: &FFI_ArrowArray) -> DataType {
    let child = |at: usize, field: &FieldRef| {
        let data_type = stand_in(field.data_type(), array.child(at));
        Arc::new(Field::clone(field).with_data_type(data_type))
    };
    match data_type {
        DataType::Null if array.num_buffers() == 1 => DataType::Struct(Fields::empty()),

        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().enumerate().map(|(at, f)| child(at, f)).collect())
        }
        other => item_field(other)
            .and_then(|item| with_item(other, child(0, item)))
            .unwrap_or_else(|| other.clone()),
    }
}

/// `data`, which was imported under the [`stand_in`] of `data_type`, with that type.
pub(super) fn restore(data: ArrayData, data_type: &DataType) -> Result<ArrayData, ArrowError> {
    let fields: Vec<_> = match data_type {
        _ if data.data_type() == data_type => return Ok(data),
        DataType::Null => return Ok(ArrayData::new_null(data_type, data.len())),
        DataType::Struct(fields) => fields.iter().collect(),
        list => item_field(list).into_iter().collect(),
    };
    let children = data.child_data().iter().zip(fields);
    let children = children.map(|(child, field)| restore(child.clone(), field.data_type()));
    let children = children.collect::<Result<_, _>>()?;
    data.into_builder().data_type(data_type.clone()).child_data(children).build()
}
