//! A chunk's dictionary of strings. The pages that refer to it are decoded as numbers: their keys.
#![allow(unsafe_code)]

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, DictionaryArray, GenericBinaryArray, GenericStringArray, OffsetSizeTrait,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use stridewise_core::error::{Result, error};
use stridewise_core::memory::try_vec;

use super::assemble::assemble;
use super::header::take_length;
use super::leaf::LeafRows;
use crate::format::tables::parquet::thrift::take;

/// The `count` strings of a decompressed dictionary `page`, as an array of `data_type`. The page has
/// at least 4 bytes for each.
pub(super) fn decode(page: &[u8], count: usize, data_type: &DataType) -> Result<ArrayRef> {
    match data_type {
        DataType::Utf8 => as_text(decode_bytes::<i32>(page, count)?),
        DataType::LargeUtf8 => as_text(decode_bytes::<i64>(page, count)?),
        DataType::Binary => Ok(Arc::new(decode_bytes::<i32>(page, count)?)),
        _ => Ok(Arc::new(decode_bytes::<i64>(page, count)?)),
    }
}

/// A copy of this many bytes is one instruction, where one of any length is a call.
const SHORT: usize = 16;

fn decode_bytes<O: OffsetSizeTrait>(
    mut page: &[u8],
    count: usize,
) -> Result<GenericBinaryArray<O>> {
    let mut bytes = try_vec(page.len() - count * size_of::<u32>() + SHORT)?;
    let mut offsets = try_vec(count + 1)?;
    offsets.push(O::zero());
    for _ in 0..count {
        let len = take_length(&mut page)?;
        let end = bytes.len() + len;
        match (page.first_chunk::<SHORT>(), take(&mut page, len)?) {
            (Some(short), _) if len <= SHORT => bytes.extend_from_slice(short),
            (_, string) => bytes.extend_from_slice(string),
        }
        bytes.truncate(end);
        // A page is shorter than 2 GiB.
        offsets.push(O::usize_as(end));
    }
    Ok(GenericBinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), None))
}

fn as_text<O: OffsetSizeTrait>(strings: GenericBinaryArray<O>) -> Result<ArrayRef> {
    if strings.value_data().is_ascii() {
        let (offsets, bytes, nulls) = strings.into_parts();
        // SAFETY: the offsets are those of a sound array, and any part of ASCII is UTF-8.
        return Ok(Arc::new(unsafe { GenericStringArray::new_unchecked(offsets, bytes, nulls) }));
    }
    match GenericStringArray::try_from_binary(strings) {
        Ok(text) => Ok(Arc::new(text)),
        Err(cause) => Err(error!(Format, "damaged dictionary: {cause}")),
    }
}

/// The rows of a column of strings, from their `keys` into `strings`.
pub(super) fn keyed(field: &Field, keys: LeafRows<'_>, strings: ArrayRef) -> Result<ArrayRef> {
    let keys = assemble(&Field::new("", DataType::Int32, field.is_nullable()), &[keys])?;
    let keys = keys.as_primitive::<Int32Type>().clone();
    // SAFETY: a leaf's decoder refuses a key that is outside its dictionary, of which it has one.
    Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, strings) }))
}
