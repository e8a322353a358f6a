//! Columns that hold no tensors, which arrow-rs handles. Every array here has been checked.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, LargeStringArray, StringArray, StringViewArray,
    downcast_dictionary_array, new_null_array,
};
use arrow_schema::{DataType, Field};
use arrow_select::interleave::interleave;
use stridewise_core::internal::checkpoint;
use stridewise_core::{Result, bail};

use crate::ArrowData;
use crate::column::arrow::arrow_error;
use crate::column::parts::{position, running_ends};

/// The bytes after which an array of strings ends, well short of what 32-bit offsets can reach.
const ARRAY_BYTES: usize = 256 << 20;

/// The rows that one array of [`take`] holds.
const TAKEN_ROWS: usize = 1024;

pub(super) fn from_strings<S: AsRef<str>>(
    strings: impl IntoIterator<Item = Option<S>>,
) -> ArrowData {
    let array = |group| Arc::new(StringArray::from_iter(group)) as ArrayRef;
    let groups = grouped(strings, |string| string.as_ref().len());
    ArrowData::new(Field::new("", DataType::Utf8, true), groups.map(array).collect())
}

pub(super) fn from_bytes<B: AsRef<[u8]>>(values: impl IntoIterator<Item = Option<B>>) -> ArrowData {
    let array = |group| Arc::new(BinaryArray::from_iter(group)) as ArrayRef;
    let groups = grouped(values, |bytes| bytes.as_ref().len());
    ArrowData::new(Field::new("", DataType::Binary, true), groups.map(array).collect())
}

fn grouped<T>(
    values: impl IntoIterator<Item = Option<T>>,
    nbytes: impl Fn(&T) -> usize,
) -> impl Iterator<Item = Vec<Option<T>>> {
    let mut values = values.into_iter();
    std::iter::from_fn(move || {
        let (mut group, mut held) = (Vec::new(), 0);
        while held < ARRAY_BYTES
            && let Some(value) = values.next()
        {
            held += value.as_ref().map_or(0, &nbytes);
            group.push(value);
        }
        (!group.is_empty()).then_some(group)
    })
}

pub(super) fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => matches!(other, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View),
    }
}

/// The string in a row.
pub(super) fn text(array: &dyn Array, row: usize) -> Result<Option<&str>> {
    let valid = array.is_valid(row);
    Ok(match array.data_type() {
        DataType::Null => None,
        DataType::Utf8 => valid.then(|| array.as_string::<i32>().value(row)),
        DataType::LargeUtf8 => valid.then(|| array.as_string::<i64>().value(row)),
        DataType::Utf8View => valid.then(|| array.as_string_view().value(row)),
        _ => downcast_dictionary_array! {
            array => array.key(row).map(|key| text(array.values(), key)).transpose()?.flatten(),
            other => bail!(Type, "Arrow type {other} does not hold strings"),
        },
    })
}

/// `array` as `wanted`, where writers differ only in how they spell a type.
pub(super) fn conform(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let found = array.data_type();
    let strings = || (0..array.len()).map(|row| text(array, row)).collect::<Result<Vec<_>>>();
    Ok(match wanted {
        _ if found.equals_datatype(wanted) => array.clone(),
        _ if found.is_null() || array.is_empty() => new_null_array(wanted, array.len()),
        DataType::LargeUtf8 if is_text(found) => Arc::new(LargeStringArray::from(strings()?)),
        DataType::Utf8View if is_text(found) => Arc::new(StringViewArray::from(strings()?)),
        DataType::Utf8 if is_text(found) => {
            let strings = strings()?;
            if strings.iter().flatten().map(|string| string.len()).sum::<usize>()
                > i32::MAX as usize
            {
                bail!(Overflow, "strings of type {found} are too long for {wanted}");
            }
            Arc::new(StringArray::from(strings))
        }
        _ => bail!(Type, "values of type {found} cannot follow values of type {wanted}"),
    })
}

/// A copy of the listed rows, which are in range.
pub(super) fn take(data: &ArrowData, rows: &[usize]) -> Result<ArrowData> {
    let ends = running_ends(data.arrays.iter().map(|array| array.len()));
    let taken = rows.chunks(TAKEN_ROWS).map(|rows| {
        checkpoint()?;
        let mut places: Vec<_> = rows.iter().map(|&row| position(&ends, row)).collect();
        // Interleaving costs time for every array that it is given, used or not.
        let mut used: Vec<_> = places.iter().map(|&(at, _)| at).collect();
        used.sort_unstable();
        used.dedup();
        places.iter_mut().for_each(|(at, _)| *at = used.partition_point(|other| other < at));
        let arrays: Vec<_> = used.iter().map(|&at| data.arrays[at].as_ref()).collect();
        interleave(&arrays, &places).map_err(arrow_error)
    });
    Ok(ArrowData::new(data.field.clone(), taken.collect::<Result<_>>()?))
}
