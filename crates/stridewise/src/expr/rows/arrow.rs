//! The way back: rows of any kind as a column of a table.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BinaryArray, Decimal128Array, Int32Array, Int64Array, ListArray, MapArray,
    StringArray, StructArray, make_array, new_null_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_table::column::arrow::{item_field, native_dtype};
use stridewise_table::column::{ArrowData, Column, Dialect, Row};
use stridewise_table::table::Table;

use super::types::{number_type, time_unit};
use super::{Cell, common_type};
use crate::expr::{Holds, Outline, Value};

/// The bytes after which an array ends, well short of what 32-bit offsets can reach.
const ARRAY_BYTES: usize = 256 << 20;

/// `table` with `cells` as its column `name`, in the type that holds them all.
pub fn with_cells(table: Table, name: &str, cells: Vec<Cell>) -> Result<Table> {
    let values = cells.into_iter().map(Cell::into_value).collect::<Result<Vec<_>>>()?;
    with_values(table, name, &values, &Outline::opaque(Holds::Unknown))
}

/// `table` with copies of `values` as its column `name`. The type is that of their `outline` as far
/// as that tells it, so that it does not depend on which rows these are.
pub fn with_values(table: Table, name: &str, values: &[Value], outline: &Outline) -> Result<Table> {
    let all: Vec<_> = values.iter().collect();
    let data_type = match (outline.holds, &outline.nested, outline.dtype.zip(outline.rank)) {
        (Holds::Text, ..) => DataType::Utf8,
        (Holds::Bytes, ..) => DataType::Binary,
        (Holds::Lists | Holds::Structs, Some(nested), _) => nested.clone(),
        _ if are_tensors(&all) => return table.with_column(name, column(&all, outline.dtype)?),
        (.., Some((dtype, rank))) => {
            (0..rank).fold(number_type(dtype)?, |items, _| DataType::new_list(items, true))
        }
        _ => common_type(&all)?,
    };
    let mut arrays = Vec::new();
    let mut rest = &all[..];
    while !rest.is_empty() || arrays.is_empty() {
        checkpoint()?;
        let mut held = 0;
        let has_room = |value: &&&Value| {
            let had_room = held < ARRAY_BYTES;
            held += weight(value);
            had_room
        };
        let (rows, later) = rest.split_at(rest.iter().take_while(has_room).count());
        if rows.iter().map(|value| weight(value)).sum::<usize>() > i32::MAX as usize {
            bail!(Overflow, "a row of about 2 GiB or more is too long; split it");
        }
        arrays.push(array(rows, &data_type)?);
        rest = later;
    }
    let field = Field::new(name, arrays[0].data_type().clone(), true);
    let table = table.with_arrow(name, &ArrowData::new(field, arrays))?;
    Ok(if values.iter().any(has_remote_path) { table.with_remote_paths() } else { table })
}

/// At least the bytes of the row's text, and the number of its items and elements.
fn weight(value: &Value) -> usize {
    1 + match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(_) | Value::Struct(_) => value.parts().map(weight).sum(),
        _ => value.shape().map_or(0, |shape| shape.iter().product()),
    }
}

fn has_remote_path(value: &Value) -> bool {
    matches!(value, Value::Text(text) if text.is_remote()) || value.parts().any(has_remote_path)
}

/// Whether some of `values` are tensors, and the others null or empty lists.
fn are_tensors(values: &[&Value]) -> bool {
    values.iter().any(|value| value.tensor_form().is_some())
        && values.iter().all(|value| value.is_null() || value.form().is_ok())
}

/// Values that [`are_tensors`].
fn column(values: &[&Value], dtype: Option<DType>) -> Result<Column> {
    let tensor = |value: &&Value| value.tensor_form().map(|_| value.tensor()).transpose();
    let tensors = values.iter().map(tensor).collect::<Result<Vec<_>>>()?;
    let rows = values.iter().zip(&tensors).map(|(value, tensor)| match tensor {
        Some(tensor) => Row::from(tensor),
        None if value.is_null() => Row::Null,
        None => Row::Empty,
    });
    Column::from_rows(&rows.collect::<Vec<_>>()[..], dtype)
}

/// `values` in the plainest type that is like `data_type`: with no dictionary, view or large list.
fn array(values: &[&Value], data_type: &DataType) -> Result<ArrayRef> {
    if are_tensors(values) {
        return tensors(values, data_type);
    }
    let nulls = values.iter().map(|value| !value.is_null()).collect::<NullBuffer>();
    let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
    Ok(match (Outline::of_type(data_type).holds, data_type) {
        (_, DataType::Dictionary(_, inner)) => array(values, inner)?,
        (Holds::Text, _) => Arc::new(StringArray::from(each(values, "text", |value| {
            if let Value::Text(text) = value { Some(&**text) } else { None }
        })?)),
        (Holds::Bytes, _) => Arc::new(BinaryArray::from(each(values, "bytes", |value| {
            if let Value::Bytes(bytes) = value { Some(bytes.as_slice()) } else { None }
        })?)),
        (_, DataType::Struct(fields)) => {
            let child = |at: usize| {
                let rows = values.iter().map(|row| row.child(fields[at].name()));
                rows.map(|child| child.unwrap_or(&Value::Null)).collect()
            };
            Arc::new(structs(fields, values.len(), nulls, child)?)
        }
        (_, DataType::Map(entry, is_sorted))
            if let DataType::Struct(halves) = entry.data_type() =>
        {
            let (offsets, pairs) = flattened(values)?;
            let pairs = pairs.iter().map(Value::items).collect::<Result<Vec<_>>>()?;
            let half = |at: usize| pairs.iter().map(|pair| &pair[at]).collect();
            let entries = structs(halves, pairs.len(), None, half)?;
            let entry = Arc::new(Field::new(entry.name(), entries.data_type().clone(), false));
            Arc::new(
                MapArray::try_new(entry, offsets, entries, nulls, *is_sorted).map_err(refusal)?,
            )
        }
        _ if let Some(item) = item_field(data_type) => {
            let (offsets, items) = flattened(values)?;
            let items = array(&items.iter().collect::<Vec<_>>(), item.data_type())?;
            let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            Arc::new(ListArray::try_new(item, offsets, items, nulls).map_err(refusal)?)
        }
        _ if values.iter().all(|value| value.is_null()) => new_null_array(data_type, values.len()),
        (_, &DataType::Decimal128(precision, scale)) => {
            let decimals = each(values, "decimals", |value| scaled(value, scale))?;
            let decimals = Decimal128Array::from(decimals);
            Arc::new(decimals.with_precision_and_scale(precision, scale).map_err(refusal)?)
        }
        _ => times(values, data_type)?,
    })
}

/// Values that [`are_tensors`], as plain lists of the numbers in `data_type`.
fn tensors(values: &[&Value], mut data_type: &DataType) -> Result<ArrayRef> {
    while let Some(item) = item_field(data_type) {
        data_type = item.data_type();
    }
    let (_, arrays) = column(values, native_dtype(data_type))?.to_arrow60(Dialect::List)?;
    let arrays: Vec<_> = arrays.iter().map(AsRef::as_ref).collect();
    arrow_select::concat::concat(&arrays).map_err(refusal)
}

/// What `read` finds in each value that is not null, all of which must be `wanted`.
fn each<'a, T>(
    values: &[&'a Value],
    wanted: &str,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Result<Vec<Option<T>>> {
    let one = |&value: &&'a Value| match (value, read(value)) {
        (Value::Text(_), None) if wanted == "bytes" => {
            bail!(Type, "a file has a path in the place of its bytes: add .read_bytes()")
        }
        (Value::Null, found) | (_, found @ Some(_)) => Ok(found),
        (_, None) => bail!(Type, "{} does not fit a column of {wanted}", value.kind()),
    };
    values.iter().map(one).collect()
}

/// The items of all `lists`, and where those of each begin.
fn flattened(lists: &[&Value]) -> Result<(OffsetBuffer<i32>, Vec<Value>)> {
    let items = |list: &&Value| if list.is_null() { Ok(Vec::new()) } else { list.items() };
    let lists = lists.iter().map(items).collect::<Result<Vec<_>>>()?;
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
    Ok((offsets, lists.into_iter().flatten().collect()))
}

/// `len` structs, whose child at each place among `fields` has the values that `child` gives.
fn structs<'a>(
    fields: &Fields,
    len: usize,
    nulls: Option<NullBuffer>,
    child: impl Fn(usize) -> Vec<&'a Value>,
) -> Result<StructArray> {
    let (mut own, mut children) = (Vec::new(), Vec::new());
    for (at, field) in fields.iter().enumerate() {
        let built = array(&child(at), field.data_type());
        let built = built.map_err(|error| error.within(format_args!("{:?}", field.name())))?;
        own.push(Field::new(field.name(), built.data_type().clone(), field.is_nullable()));
        children.push(built);
    }
    StructArray::try_new_with_length(own.into(), children, nulls, len).map_err(refusal)
}

/// Dates, times or durations, which must count the unit of `data_type`.
fn times(values: &[&Value], data_type: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let counts = each(values, &data_type.to_string(), |value| {
        let Value::Opaque(cell) = value else { return None };
        match (&**cell, data_type) {
            (&Cell::Instant(count, "D"), Date32) => i32::try_from(count).ok().map(i64::from),
            (&Cell::Instant(count, "ms"), Date64) => Some(count),
            (&Cell::Instant(count, own), Timestamp(unit, _))
            | (&Cell::Duration(count, own), Duration(unit) | Time32(unit) | Time64(unit)) => {
                (time_unit(own).ok()? == *unit).then_some(count)
            }
            _ => None,
        }
    })?;
    let integers = match data_type.primitive_width() {
        Some(4) => Int32Array::from_iter(counts.iter().map(|n| n.map(|n| n as i32))).into_data(),
        _ => Int64Array::from(counts).into_data(),
    };
    integers.into_builder().data_type(data_type.clone()).build().map(make_array).map_err(refusal)
}

/// The digits of a decimal that has `scale` places.
fn scaled(value: &Value, scale: i8) -> Option<i128> {
    let Value::Opaque(cell) = value else { return None };
    let Cell::Decimal(digits) = &**cell else { return None };
    let (whole, places) = digits.split_once('.').unwrap_or((digits, ""));
    let scale = usize::try_from(scale).ok().filter(|&scale| scale >= places.len())?;
    format!("{whole}{places:0<scale$}").parse().ok()
}

fn refusal(cause: ArrowError) -> Error {
    error!(Value, "{cause}")
}
