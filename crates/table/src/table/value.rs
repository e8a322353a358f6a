//! One row of a column of any type, as a tree of plain values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType,
};
use arrow_array::{Array, ArrayRef, downcast_dictionary_array};
use arrow_schema::{DataType, Field, TimeUnit};
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;

use super::cells::Cells;
use super::entry::{Entry, Leaf};
use super::{Table, arrays};
use crate::column::arrow::measure::Starts;
use crate::column::arrow::{Decoder, Lists, holds, holds_tensors, item_field};

/// What one row of a column holds.
pub enum Value<'a> {
    /// Nothing.
    Null,
    /// A tensor, or a number as one of rank 0.
    Tensor(Tensor),
    /// A string.
    Text(&'a str),
    /// A byte string.
    Bytes(&'a [u8]),
    /// A list that is no tensor. A map is a list of lists of a key and a value.
    List(Vec<Value<'a>>),
    /// The children of a struct, with their names.
    Struct(Vec<(&'a str, Value<'a>)>),
    /// A timestamp or a date: so many of a unit, named as NumPy does, since 1970 began in UTC.
    Instant(i64, &'static str),
    /// A duration, or a time since midnight: so many of a unit.
    Duration(i64, &'static str),
    /// A decimal number, written out.
    Decimal(String),
}

impl Table {
    /// The name and the value of each column in one row.
    #[doc(hidden)]
    pub fn row(&self, row: usize) -> Result<Vec<(&str, Value<'_>)>> {
        if row >= self.len {
            bail!(Index, "index {row} is out of range for length {}", self.len);
        }
        self.columns().map(|(name, entry)| Ok((name, value_in(entry, name, row)?))).collect()
    }
}

impl Cells {
    /// What a row holds.
    pub fn value(&self, row: usize) -> Result<Value<'_>> {
        self.locate(row)?;
        value_in(&self.entry, &self.name, row)
    }
}

fn value_in<'a>(entry: &'a Entry, name: &str, row: usize) -> Result<Value<'a>> {
    let tensor = |found: Option<Tensor>| found.map_or(Value::Null, Value::Tensor);
    if entry.row_type.holds_tensors {
        match entry.column(name) {
            Ok(column) => return column.get(row).map(tensor),
            // One row that is no tensor fails the whole column. This one may be sound, so it is
            // read alone, below.
            Err(error) if error.row().is_some() => {}
            Err(error) => return Err(error),
        }
    }
    let (stored, row) = match entry.locate(row) {
        (_, Leaf::Tensors(column), row) => return column.get(row).map(tensor),
        (_, Leaf::Stored(stored), row) => (stored, row),
    };
    let data_type = stored.field().data_type();
    if arrays::is_text(data_type) {
        return Ok(stored.string(name, row, arrays::text)?.map_or(Value::Null, Value::Text));
    }
    let (array, rows) = stored.checked(name)?;
    // Shards may differ in the widths of a struct's children, which the common field settles.
    let common = entry.row_type.common.as_deref();
    value(stored.field(), common, array, rows.start + row).map_err(|error| {
        let error = error.renumber_row(|_| stored.row_number(row));
        stored.blame(name, error)
    })
}

/// A row of a checked array of the type of `field`, whose tensors are widened to those of `common`.
fn value<'a>(
    field: &'a Field,
    common: Option<&Field>,
    array: &'a ArrayRef,
    row: usize,
) -> Result<Value<'a>> {
    let data_type = array.data_type();
    if array.is_null(row) || data_type.is_null() {
        return Ok(Value::Null);
    }
    if holds_tensors(field) {
        match tensor_in(field, common, array, row) {
            Ok(found) => return Ok(found.map_or(Value::Null, Value::Tensor)),
            Err(error) if error.row().is_some() && is_plain_list(field) => {}
            Err(error) => return Err(error),
        }
    }
    if arrays::is_text(data_type) {
        return Ok(arrays::text(array, row)?.map_or(Value::Null, Value::Text));
    }
    if arrays::is_binary(data_type) {
        return Ok(arrays::bytes(array, row)?.map_or(Value::Null, Value::Bytes));
    }
    if let Some((lists, item)) = Lists::new(array).zip(item_field(data_type)) {
        let common = common.and_then(|common| item_field(common.data_type())).map(Arc::as_ref);
        let values = lists.range(row)?.map(|at| value(item, common, lists.items, at));
        return values.collect::<Result<_>>().map(Value::List);
    }
    Ok(match data_type {
        DataType::Struct(fields) => {
            let child = |(field, child): (&'a Arc<Field>, _)| {
                let namesake = match common.map(Field::data_type) {
                    Some(DataType::Struct(all)) => {
                        all.find(field.name()).map(|(_, it)| it.as_ref())
                    }
                    _ => None,
                };
                Ok((field.name().as_str(), value(field, namesake, child, row)?))
            };
            let children = fields.iter().zip(array.as_struct().columns());
            Value::Struct(children.map(child).collect::<Result<_>>()?)
        }
        DataType::Map(..) => {
            let (maps, entries) = (array.as_map(), array.as_map().entries());
            let pair = |at| {
                let both = entries.fields().iter().zip(entries.columns());
                both.map(|(field, half)| value(field, None, half, at)).collect::<Result<_>>()
            };
            let pairs = Starts::Small(maps.offsets()).items(row..row + 1);
            Value::List(pairs.map(|at| pair(at).map(Value::List)).collect::<Result<_>>()?)
        }

        DataType::Timestamp(unit, _) => Value::Instant(count(array, row), unit_name(*unit)),
        DataType::Date32 => Value::Instant(count(array, row), "D"),
        DataType::Date64 => Value::Instant(count(array, row), "ms"),
        DataType::Duration(unit) | DataType::Time32(unit) | DataType::Time64(unit) => {
            Value::Duration(count(array, row), unit_name(*unit))
        }
        DataType::Decimal32(..) => decimal::<Decimal32Type>(array, row),
        DataType::Decimal64(..) => decimal::<Decimal64Type>(array, row),
        DataType::Decimal128(..) => decimal::<Decimal128Type>(array, row),
        DataType::Decimal256(..) => decimal::<Decimal256Type>(array, row),
        _ => {
            let array = array.as_ref();
            downcast_dictionary_array! {
                array => value(field, None, array.values(), array.key(row).unwrap_or(0))?,
                other => bail!(Type, "a row cannot hold Arrow type {other}; select the other columns"),
            }
        }
    })
}

/// Whether `field` is of lists that no extension promises to be tensors.
pub(super) fn is_plain_list(field: &Field) -> bool {
    item_field(field.data_type()).is_some() && !arrays::has_tensor_extension(field)
}

fn tensor_in(
    field: &Field,
    common: Option<&Field>,
    array: &ArrayRef,
    row: usize,
) -> Result<Option<Tensor>> {
    let whole = common.and_then(|common| holds(common).tensor_type());
    let mut decoder = Decoder::default();
    decoder.push(field, &array.slice(row, 1), row)?;
    decoder.finish(whole)?.get(0)
}

fn decimal<T: DecimalType>(array: &ArrayRef, row: usize) -> Value<'static> {
    Value::Decimal(array.as_primitive::<T>().value_as_string(row))
}

/// The integer that a row of dates, times or durations holds.
fn count(array: &ArrayRef, row: usize) -> i64 {
    let data = array.to_data();
    match array.data_type().primitive_width() {
        Some(4) => data.buffer::<i32>(0)[row].into(),
        _ => data.buffer::<i64>(0)[row],
    }
}

fn unit_name(unit: TimeUnit) -> &'static str {
    match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    }
}
