//! The types of lists and structs, which Arrow's types describe.

use std::sync::Arc;

use arrow_schema::{DataType, Field, TimeUnit};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_table::column::arrow::{item_field, native_dtype};

use super::Cell;
use crate::expr::{Holds, Outline, Value, common_dtype, lists};

impl Outline {
    /// Of the values of `field`, as they are read from within a list or a struct.
    pub(in crate::expr) fn of_field(field: &Field) -> Self {
        if field.extension_type_name().is_some_and(|name| name != "arrow.json") {
            return Self::opaque(Holds::Unknown);
        }
        Self::of_type(field.data_type())
    }

    pub(in crate::expr) fn of_type(data_type: &DataType) -> Self {
        use DataType::*;
        let nested = |holds| Self { nested: Some(data_type.clone()), ..Self::opaque(holds) };
        match data_type {
            Utf8 | LargeUtf8 | Utf8View => Self::opaque(Holds::Text),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::opaque(Holds::Bytes),
            Dictionary(_, values) => Self::of_type(values),
            Struct(_) => nested(Holds::Structs),
            Map(..) => nested(Holds::Lists),
            Null => Self::opaque(Holds::Unknown),
            _ => match lists::outline(&Field::new("", data_type.clone(), true)) {
                Some(numbers) if numbers.holds == Holds::Tensors && !is_untyped(data_type) => {
                    Self::unmeasurable(numbers.dtype, numbers.rank)
                }
                _ if item_field(data_type).is_some() => nested(Holds::Lists),
                _ => Self::opaque(Holds::Unknown),
            },
        }
    }

    /// Of a front's rows, which may be of several kinds.
    pub(crate) fn of_cells(cells: &[Cell]) -> Self {
        let values: Vec<_> =
            cells.iter().filter_map(|cell| cell.clone().into_value().ok()).collect();
        let data_type = common_type(&values.iter().collect::<Vec<_>>());
        Self::of_type(&data_type.unwrap_or(DataType::Null))
    }

    /// Of lists of rows like `item`.
    pub(crate) fn list_of(item: &Self) -> Self {
        let items = match (item.holds, &item.nested) {
            (Holds::Text, _) => DataType::Utf8,
            (Holds::Bytes, _) => DataType::Binary,
            (Holds::Lists | Holds::Structs, Some(nested)) => nested.clone(),
            (holds, _) => {
                return Self { holds, ..Self::unmeasurable(item.dtype, item.rank.map(|n| n + 1)) };
            }
        };
        Self::of_type(&DataType::new_list(items, true))
    }

    /// That of the items, if the rows are [`Holds::Lists`].
    pub(crate) fn item(&self) -> Option<Self> {
        let nested = self.nested.as_ref().filter(|_| self.holds == Holds::Lists)?;
        Some(item_field(nested).map_or(Self::opaque(Holds::Unknown), |item| Self::of_field(item)))
    }

    /// That of the child called `name`, if the rows are structs that have one.
    pub(crate) fn child(&self, name: &str) -> Option<Self> {
        let Some(DataType::Struct(children)) = &self.nested else { return None };
        children.find(name).map(|(_, child)| Self::of_field(child))
    }

    /// The outline of a step that runs by [`Context::each_item`](crate::expr::Context::each_item),
    /// and makes `of_item` of each item.
    pub(crate) fn each_item(&self, of_item: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        let mut item = self.clone();
        let mut depth = 0;
        while let Some(inner) = item.item() {
            item = inner;
            depth += 1;
        }
        if item.nested.as_ref().is_some_and(is_file_struct) {
            item = Self::opaque(Holds::Bytes);
        }
        let mut made = of_item(&item)?;
        // What is unknown may turn out to be a list.
        if item.holds == Holds::Unknown {
            let holds = if made.holds == Holds::Tensors { made.holds } else { Holds::Unknown };
            made = Self { holds, ..Self::unmeasurable(made.dtype, None) };
        }
        Ok((0..depth).fold(made, |item, _| Self::list_of(&item)))
    }
}

/// Whether it is Hugging Face's struct of `bytes` and `path`.
pub(in crate::expr) fn is_file_struct(data_type: &DataType) -> bool {
    let DataType::Struct(children) = data_type else { return false };
    ["bytes", "path"].iter().all(|child| children.find(child).is_some())
}

/// Whether it is of lists that have held only nulls.
fn is_untyped(data_type: &DataType) -> bool {
    item_field(data_type).map_or(data_type.is_null(), |item| is_untyped(item.data_type()))
}

/// The type that holds all of `values`.
pub(in crate::expr) fn common_type(values: &[&Value]) -> Result<DataType> {
    let values: Vec<_> = values.iter().copied().filter(|value| !value.is_null()).collect();
    let Some(&first) = values.first() else { return Ok(DataType::Null) };
    let is_list = |value: &Value| {
        matches!(value, Value::List(_)) || value.shape().is_some_and(|shape| !shape.is_empty())
    };
    let is_alike = |other: &Value| match is_list(first) {
        true => is_list(other),
        false => first.kind() == other.kind(),
    };
    if let Some(other) = values.iter().find(|other| !is_alike(other)) {
        bail!(Type, "{} and {} cannot be in one column", first.kind(), other.kind());
    }
    Ok(match first {
        Value::Text(_) => DataType::Utf8,
        Value::Bytes(_) => DataType::Binary,
        Value::Opaque(cell) => opaque_type(cell, &values)?,
        Value::Struct(_) => {
            let mut fields: Vec<Field> = Vec::new();
            for value in &values {
                let Value::Struct(children) = value else { continue };
                for (name, _) in children.iter() {
                    if !fields.iter().any(|field| field.name() == &**name) {
                        let all: Vec<_> = values.iter().filter_map(|row| row.child(name)).collect();
                        let own = common_type(&all).map_err(|e| e.within(format!("{name:?}")))?;
                        fields.push(Field::new(&**name, own, true));
                    }
                }
            }
            DataType::Struct(fields.into_iter().map(Arc::new).collect())
        }
        _ if is_list(first) => {
            // One item of a tensor tells the type of all.
            let few = |list: &&Value| match list.tensor_form() {
                Some((_, &[length, ..])) if length > 1 => list.narrowed(0, 0..1)?.items(),
                _ => list.items(),
            };
            let items = values.iter().map(few).collect::<Result<Vec<_>>>()?;
            DataType::new_list(common_type(&items.iter().flatten().collect::<Vec<_>>())?, true)
        }
        _ => {
            let widen = |dtype, value: &&Value| common_dtype(dtype, value.form()?.0);
            number_type(values.iter().try_fold(first.form()?.0, widen)?)?
        }
    })
}

/// Arrow's type for numbers of `dtype`.
pub(super) fn number_type(dtype: DType) -> Result<DataType> {
    use DataType::*;
    let integers = [Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    let mut all = integers.into_iter().chain([Float16, Float32, Float64]);
    let Some(found) = all.find(|one| native_dtype(one) == Some(dtype)) else {
        bail!(Type, "a list or a struct cannot hold {dtype}; cast it to float32");
    };
    Ok(found)
}

/// The type of times like `first`, or of decimals with as many places as any of `all` has.
fn opaque_type(first: &Cell, all: &[&Value]) -> Result<DataType> {
    const MOST_DIGITS: u8 = 38;
    let places = |value: &&Value| match value {
        Value::Opaque(cell) if let Cell::Decimal(digits) = &**cell => {
            digits.split_once('.').map_or(0, |(_, places)| places.len())
        }
        _ => 0,
    };
    Ok(match *first {
        Cell::Instant(_, "D") => DataType::Date32,
        Cell::Instant(_, unit) => DataType::Timestamp(time_unit(unit)?, None),
        Cell::Duration(_, unit) => DataType::Duration(time_unit(unit)?),
        _ => {
            let scale = all.iter().map(places).max().unwrap_or(0).min(MOST_DIGITS.into());
            DataType::Decimal128(MOST_DIGITS, scale as i8)
        }
    })
}

/// The unit that NumPy calls `name`.
pub(super) fn time_unit(name: &str) -> Result<TimeUnit> {
    Ok(match name {
        "s" => TimeUnit::Second,
        "ms" => TimeUnit::Millisecond,
        "us" => TimeUnit::Microsecond,
        "ns" => TimeUnit::Nanosecond,
        _ => bail!(Type, "Arrow has no unit of time {name:?}: use s, ms, us or ns"),
    })
}
