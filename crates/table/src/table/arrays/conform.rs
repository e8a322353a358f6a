//! Gives an array the type that [`common_field`](super::common_field) found.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{ArrowPrimitiveType, Decimal128Type, Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BinaryViewArray, FixedSizeListArray, LargeBinaryArray,
    LargeListViewArray, LargeStringArray, ListViewArray, MapArray, OffsetSizeTrait, StringArray,
    StringViewArray, StructArray, UInt64Array, make_array, new_null_array,
};
use arrow_schema::{DataType, FieldRef, Fields};
use arrow_select::take::take;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result, bail, error};

use super::{bytes, is_binary, is_text, require_room, text};
use crate::column::arrow::measure::{Starts, array_bytes};
use crate::column::arrow::{arrow_error, cast_numbers, lists, native_dtype};

/// The same rows as exactly the type `wanted`. Values that already have their type are not copied.
pub(in crate::table) fn conform(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let found = array.data_type();
    if found == wanted {
        return Ok(array.clone());
    }
    if found.is_null() || array.is_empty() {
        return Ok(new_null_array(wanted, array.len()));
    }
    if (is_text(found) && is_text(wanted)) || (is_binary(found) && is_binary(wanted)) {
        return conform_strings(array, wanted);
    }
    if let Some(coded) = array.as_any_dictionary_opt() {
        require_room(array_bytes(array, 0..array.len()))?;
        return conform(&take(coded.values(), coded.keys(), None).map_err(arrow_error)?, wanted);
    }
    if let Some((starts, items)) = Starts::of_lists(array) {
        return conform_lists(array, starts, items, wanted);
    }
    Ok(match (found, wanted) {
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let rows = array.as_struct();
            let namesakes = fields.iter().map(|field| rows.column_by_name(field.name()).cloned());
            let children = namesakes.collect::<Option<Vec<_>>>();
            let children = children.filter(|children| children.len() == rows.num_columns());
            Arc::new(with_children(rows, &children.ok_or_else(|| refusal(found, wanted))?, fields)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted))
            if let DataType::Struct(pair) = entry.data_type() =>
        {
            let maps = array.as_map();
            let starts = Starts::Small(maps.offsets());
            let used = starts.items(0..maps.len());
            let entries = maps.entries().slice(used.start, used.len());
            let entries = with_children(&entries, entries.columns(), pair)?;
            let offsets = lists::offsets(lengths(starts, maps.len()), used.len())?;
            let nulls = maps.nulls().cloned();
            let maps = MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted);
            Arc::new(maps.map_err(arrow_error)?)
        }
        (DataType::ListView(item), _) => conform(&viewed_lists::<i32>(array, item)?, wanted)?,
        (DataType::LargeListView(item), _) => conform(&viewed_lists::<i64>(array, item)?, wanted)?,
        (DataType::Timestamp(from, _), DataType::Timestamp(to, _))
        | (DataType::Duration(from), DataType::Duration(to))
            if from <= to =>
        {
            // Each unit is a thousandth of the one before.
            in_finer_unit(array, 1000_i64.pow(*to as u32 - *from as u32), wanted)?
        }
        (DataType::Decimal128(_, scale), DataType::Decimal128(_, same)) if scale == same => {
            Arc::new(array.as_primitive::<Decimal128Type>().clone().with_data_type(wanted.clone()))
        }
        _ => match native_dtype(found).zip(native_dtype(wanted)) {
            Some((from, to)) if from.join_within_kind(to) == Some(to) => {
                cast_numbers(array, from, to)?
            }
            Some((from, to @ DType::Float64)) if from.is_integer() => {
                check_exact_as_floats::<Int64Type>(array)?;
                check_exact_as_floats::<UInt64Type>(array)?;
                cast_numbers(array, from, to)?
            }
            _ => return Err(refusal(found, wanted)),
        },
    })
}

/// The error for rows that have no type in common with those before them.
pub(in crate::table) fn refusal(found: &DataType, wanted: &DataType) -> Error {
    error!(
        Type,
        "values of type {found} cannot follow values of type {wanted}; give them one type, or \
         leave the column out"
    )
}

/// Fails if `array` holds integers of the type `T`, and float64 would round one of them.
fn check_exact_as_floats<T: ArrowPrimitiveType<Native: Into<i128>>>(
    array: &ArrayRef,
) -> Result<()> {
    let mut integers =
        array.as_primitive_opt::<T>().into_iter().flatten().flatten().map(Into::into);
    if let Some(integer) = integers.find(|&integer: &i128| integer as f64 as i128 != integer) {
        bail!(
            Type,
            "other rows are floats, and float64 would round the integer {integer}; give them one \
             type, or leave the column out"
        );
    }
    Ok(())
}

/// Times or durations as the type `wanted`, which has `factor` units for each of theirs.
fn in_finer_unit(array: &ArrayRef, factor: i64, wanted: &DataType) -> Result<ArrayRef> {
    let retyped = |array: &dyn Array, data_type: &DataType| {
        let data = array.to_data().into_builder().data_type(data_type.clone()).build();
        data.map(make_array).map_err(arrow_error)
    };
    let too_large =
        || error!(Overflow, "a value of type {} does not fit {wanted}", array.data_type());
    let counts = retyped(array, &DataType::Int64)?;
    let scale = |count: i64| count.checked_mul(factor).ok_or_else(too_large);
    retyped(&counts.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(scale)?, wanted)
}

/// A copy of list views, whose items may lie in any order, as lists.
fn viewed_lists<O: OffsetSizeTrait>(array: &ArrayRef, item: &FieldRef) -> Result<ArrayRef> {
    let views = array.as_list_view::<O>();
    let sizes = views.sizes().iter().map(|size| size.as_usize());
    let count = sizes.clone().fold(0, usize::saturating_add);
    require_room(count.saturating_mul(size_of::<u64>()))?;
    let starts = views.offsets().iter().map(|start| start.as_usize());
    let places =
        starts.zip(sizes.clone()).flat_map(|(start, size)| start as u64..(start + size) as u64);
    let items = take(views.values(), &UInt64Array::from_iter_values(places), None);
    lists::write::<i64>(item.clone(), items.map_err(arrow_error)?, sizes, views.nulls().cloned())
}

fn conform_strings(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let rows = || 0..array.len();
    let values = rows().map(|row| match is_text(wanted) {
        true => Ok(text(array, row)?.map(str::as_bytes)),
        false => bytes(array, row),
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    let nbytes: usize = values.iter().flatten().map(|value| value.len()).sum();
    if i32::try_from(nbytes).is_err() && matches!(wanted, DataType::Utf8 | DataType::Binary) {
        bail!(Overflow, "strings of type {} are too long for {wanted}", array.data_type());
    }
    require_room(nbytes)?;
    let strings = || rows().map(|row| text(array, row)).collect::<Result<Vec<_>>>();
    Ok(match wanted {
        DataType::Utf8 => Arc::new(StringArray::from(strings()?)),
        DataType::LargeUtf8 => Arc::new(LargeStringArray::from(strings()?)),
        DataType::Utf8View => Arc::new(StringViewArray::from(strings()?)),
        DataType::Binary => Arc::new(BinaryArray::from(values)),
        DataType::LargeBinary => Arc::new(LargeBinaryArray::from(values)),
        DataType::BinaryView => Arc::new(BinaryViewArray::from(values)),
        _ => return Err(refusal(array.data_type(), wanted)),
    })
}

fn conform_lists(
    array: &ArrayRef,
    starts: Starts<'_>,
    items: &ArrayRef,
    wanted: &DataType,
) -> Result<ArrayRef> {
    let used = starts.items(0..array.len());
    let items = |item: &FieldRef| conform(&items.slice(used.start, used.len()), item.data_type());
    let lengths = lengths(starts, array.len());
    let nulls = array.nulls().cloned();
    let (item, length) = match wanted {
        DataType::List(item) => {
            return lists::write::<i32>(item.clone(), items(item)?, lengths, nulls);
        }
        DataType::LargeList(item) => {
            return lists::write::<i64>(item.clone(), items(item)?, lengths, nulls);
        }
        DataType::ListView(item) => {
            let plain = lists::write::<i32>(item.clone(), items(item)?, lengths, nulls)?;
            return Ok(Arc::new(ListViewArray::from(plain.as_list::<i32>().clone())));
        }
        DataType::LargeListView(item) => {
            let plain = lists::write::<i64>(item.clone(), items(item)?, lengths, nulls)?;
            return Ok(Arc::new(LargeListViewArray::from(plain.as_list::<i64>().clone())));
        }
        DataType::FixedSizeList(item, length) => (item, *length),
        _ => return Err(refusal(array.data_type(), wanted)),
    };
    let (rows, size, mut items) = (0..array.len(), length as usize, items(item)?);
    let is_odd = |&row: &usize| starts.items(row..row + 1).len() != size;
    if rows.clone().filter(is_odd).any(|row| array.is_valid(row)) {
        return Err(refusal(array.data_type(), wanted));
    }
    // In a list of fixed size even a null row has its full count of items. Null rows that came with
    // another count get null items in their place.
    if rows.clone().any(|row| is_odd(&row)) {
        require_room(array.len().saturating_mul(size).saturating_mul(size_of::<u64>()))?;
        let places = rows.flat_map(|row| {
            let first = array.is_valid(row).then(|| starts.items(row..row + 1).start - used.start);
            (0..size).map(move |place| Some((first? + place) as u64))
        });
        items = take(&items, &UInt64Array::from_iter(places), None).map_err(arrow_error)?;
    }
    let len = array.len();
    let fixed = FixedSizeListArray::try_new_with_length(item.clone(), length, items, nulls, len);
    Ok(Arc::new(fixed.map_err(arrow_error)?))
}

/// The lengths of the first `count` lists.
fn lengths(starts: Starts<'_>, count: usize) -> impl ExactSizeIterator<Item = usize> {
    (0..count).map(move |list| starts.items(list..list + 1).len())
}

/// The structs `rows` with `children` in the place of theirs, as `fields` describe them.
fn with_children(
    rows: &StructArray,
    children: &[ArrayRef],
    fields: &Fields,
) -> Result<StructArray> {
    let children = children.iter().zip(fields).map(|(child, to)| conform(child, to.data_type()));
    let children = children.collect::<Result<_>>()?;
    StructArray::try_new_with_length(fields.clone(), children, rows.nulls().cloned(), rows.len())
        .map_err(arrow_error)
}
