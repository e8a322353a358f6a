//! Text and byte strings, in any of Arrow's types for them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, StringArray, downcast_dictionary_array};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, Field};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::{try_reserve, try_vec};

use crate::column::ArrowData;
use crate::column::arrow::arrow_error;
use crate::column::arrow::measure::Starts;

/// The bytes after which an array of strings ends, well short of what 32-bit offsets can reach.
const ARRAY_BYTES: usize = 256 << 20;

pub(in crate::table) fn from_strings<S: AsRef<str>>(
    strings: impl IntoIterator<Item = Option<S>>,
) -> Result<ArrowData> {
    let arrays = copy(strings, |string| string.as_ref().as_bytes())?.into_iter();
    let arrays = arrays.map(|bytes| Ok(Arc::new(StringArray::try_from_binary(bytes)?) as ArrayRef));
    let arrays = arrays.collect::<Result<_, _>>().map_err(arrow_error)?;
    Ok(ArrowData::new(Field::new("", DataType::Utf8, true), arrays))
}

pub(in crate::table) fn from_bytes<B: AsRef<[u8]>>(
    values: impl IntoIterator<Item = Option<B>>,
) -> Result<ArrowData> {
    let arrays = copy(values, |bytes| bytes.as_ref())?.into_iter();
    let arrays = arrays.map(|bytes| Arc::new(bytes) as ArrayRef).collect();
    Ok(ArrowData::new(Field::new("", DataType::Binary, true), arrays))
}

/// Arrays of the bytes of `values`.
fn copy<T>(
    values: impl IntoIterator<Item = Option<T>>,
    bytes_of: impl Fn(&T) -> &[u8],
) -> Result<Vec<BinaryArray>> {
    let (mut values, mut arrays) = (values.into_iter().peekable(), Vec::new());
    while values.peek().is_some() {
        checkpoint()?;
        let (mut group, mut held) = (Vec::new(), 0);
        while held < ARRAY_BYTES
            && let Some(value) = values.next()
        {
            held += value.as_ref().map_or(0, |value| bytes_of(value).len());
            try_reserve(&mut group, 1)?;
            group.push(value);
        }
        if i32::try_from(held).is_err() {
            bail!(Overflow, "a string of about 2 GiB or more is too long; split it");
        }
        let (mut bytes, mut offsets) = (try_vec::<u8>(held)?, try_vec(group.len() + 1)?);
        let mut nulls = NullBufferBuilder::new(group.len());
        offsets.push(0);
        for value in &group {
            bytes.extend_from_slice(value.as_ref().map_or(&[], &bytes_of));
            offsets.push(bytes.len() as i32);
            nulls.append(value.is_some());
        }
        arrays.push(BinaryArray::new(
            OffsetBuffer::new(offsets.into()),
            bytes.into(),
            nulls.finish(),
        ));
    }
    Ok(arrays)
}

pub(in crate::table) fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => matches!(other, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View),
    }
}

pub(in crate::table) fn is_binary(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Dictionary, FixedSizeBinary, LargeBinary};
    match data_type {
        Dictionary(_, values) => is_binary(values),
        other => matches!(other, Binary | LargeBinary | BinaryView | FixedSizeBinary(_)),
    }
}

/// The text in a row. An array that [`Starts::of_strings`] knows need not have been checked.
pub(in crate::table) fn text(array: &dyn Array, row: usize) -> Result<Option<&str>> {
    let data_type = array.data_type();
    if !is_text(data_type) && !data_type.is_null() && array.is_valid(row) {
        bail!(Type, "Arrow type {data_type} does not hold strings");
    }
    let text = stored_bytes(array, row)?.map(simdutf8::compat::from_utf8).transpose();
    text.map_err(|cause| error!(Value, "a string is not UTF-8: {cause}"))
}

/// As [`text`], for byte strings.
pub(in crate::table) fn bytes(array: &dyn Array, row: usize) -> Result<Option<&[u8]>> {
    let data_type = array.data_type();
    if !is_binary(data_type) && !data_type.is_null() && array.is_valid(row) {
        bail!(Type, "Arrow type {data_type} does not hold bytes");
    }
    stored_bytes(array, row)
}

/// The bytes of a row of text or of bytes, which are not looked at.
pub(in crate::table) fn stored_bytes(array: &dyn Array, row: usize) -> Result<Option<&[u8]>> {
    if array.is_null(row) {
        return Ok(None);
    }
    if let Some((starts, bytes)) = Starts::of_strings(array) {
        let range = starts.items(row..row + 1);
        let outside = || error!(Value, "string offsets {range:?} do not fit {} bytes", bytes.len());
        return bytes.get(range.clone()).ok_or_else(outside).map(Some);
    }
    Ok(match array.data_type() {
        DataType::Utf8View => Some(array.as_string_view().value(row).as_bytes()),
        DataType::BinaryView => Some(array.as_binary_view().value(row)),
        DataType::FixedSizeBinary(_) => Some(array.as_fixed_size_binary().value(row)),
        _ => downcast_dictionary_array! {
            array => array.key(row).map(|key| stored_bytes(array.values(), key)).transpose()?.flatten(),
            _ => None,
        },
    })
}
