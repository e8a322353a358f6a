//! The innermost array of a tensor column, in and out.
#![allow(unsafe_code)]

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, make_array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use stridewise_core::internal::try_vec;
use stridewise_core::{Buffer, DType, Result, bail};

use super::arrow_error;

/// The dtypes that Arrow has too.
static NATIVE: [(DType, DataType); 12] = [
    (DType::Bool, DataType::Boolean),
    (DType::Int8, DataType::Int8),
    (DType::Int16, DataType::Int16),
    (DType::Int32, DataType::Int32),
    (DType::Int64, DataType::Int64),
    (DType::UInt8, DataType::UInt8),
    (DType::UInt16, DataType::UInt16),
    (DType::UInt32, DataType::UInt32),
    (DType::UInt64, DataType::UInt64),
    (DType::Float16, DataType::Float16),
    (DType::Float32, DataType::Float32),
    (DType::Float64, DataType::Float64),
];

/// Arrow's own type for `dtype`, if it has one.
pub(super) fn native_type(dtype: DType) -> Option<DataType> {
    NATIVE.iter().find(|(native, _)| *native == dtype).map(|(_, data_type)| data_type.clone())
}

/// The dtype of the elements of `field`, if they are numbers.
pub(super) fn dtype_of(field: &Field) -> Option<DType> {
    match (field.extension_type_name(), field.data_type()) {
        (Some("arrow.bool8"), DataType::Int8) => Some(DType::Bool),
        (Some("lance.bfloat16"), DataType::FixedSizeBinary(2)) => Some(DType::BFloat16),
        (_, found) => NATIVE.iter().find(|(_, native)| native == found).map(|(dtype, _)| *dtype),
    }
}

/// The elements of all rows.
pub(super) struct Elements {
    pub(super) values: Buffer,
    nulls: Option<NullBuffer>,
}

impl Elements {
    /// Views `array` as `dtype`. Only bits and variable-length binary values are copied.
    pub(super) fn read(array: &dyn Array, dtype: DType) -> Result<Self> {
        let size = dtype.size();
        let values = match array.data_type() {
            DataType::Null => Buffer::from_vec(Vec::<u64>::new()),
            DataType::Boolean if dtype == DType::Bool => {
                let mut bytes = try_vec(array.len())?;
                bytes.extend(array.as_boolean().values().iter().map(u8::from));
                Buffer::from_vec(bytes)
            }
            // Polars rewrites fixed-size binary values as these.
            DataType::Binary => join(array, array.as_binary::<i32>().iter(), dtype)?,
            DataType::LargeBinary => join(array, array.as_binary::<i64>().iter(), dtype)?,
            DataType::BinaryView => join(array, array.as_binary_view().iter(), dtype)?,
            other => {
                let fixed = *other == DataType::FixedSizeBinary(size as i32);
                if !fixed && other.primitive_width() != Some(size) {
                    bail!(Value, "elements of Arrow type {other} cannot be {dtype}");
                }
                let data = array.to_data();
                let first = data.offset() * size;
                share(data.buffers()[0].clone()).slice(first..first + array.len() * size)?
            }
        };
        Ok(Self { values, nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0) })
    }

    pub(super) fn has_nulls(&self) -> bool {
        self.nulls.is_some()
    }

    /// Fails if any of `range` is null.
    #[inline]
    pub(super) fn check(&self, range: Range<usize>) -> Result<()> {
        check_present(self.nulls.as_ref(), range)
    }
}

/// Fails if `nulls` marks any of `range`, which lies inside a tensor.
#[inline]
pub(super) fn check_present(nulls: Option<&NullBuffer>, range: Range<usize>) -> Result<()> {
    let Some(nulls) = nulls else { return Ok(()) };
    let present = nulls.buffer().count_set_bits_offset(nulls.offset() + range.start, range.len());
    if present < range.len() {
        let (missing, all) = (range.len() - present, range.len());
        bail!(Value, "null element in a tensor: {missing} of {all} entries are null");
    }
    Ok(())
}

fn join<'a>(
    array: &dyn Array,
    elements: impl Iterator<Item = Option<&'a [u8]>>,
    dtype: DType,
) -> Result<Buffer> {
    array.to_data().validate_full().map_err(arrow_error)?;
    let mut bytes = try_vec(array.len().saturating_mul(dtype.size()))?;
    for element in elements {
        let element = element.unwrap_or(&[0; 16][..dtype.size()]);
        if element.len() != dtype.size() {
            bail!(Value, "an element of {} bytes cannot be {dtype}", element.len());
        }
        bytes.extend_from_slice(element);
    }
    Ok(Buffer::from_vec(bytes))
}

fn share(buffer: arrow_buffer::Buffer) -> Buffer {
    // SAFETY: an Arrow buffer is immutable, and keeps its bytes where they are while it lives.
    unsafe { Buffer::from_raw_parts(buffer.as_ptr().cast_mut(), buffer.len(), false, buffer) }
}

/// The same bytes, which nothing may write any more, as arrow-rs holds them.
pub(crate) fn arrow_buffer_of(bytes: &Buffer) -> arrow_buffer::Buffer {
    let start = NonNull::new(bytes.as_ptr().cast_mut()).expect("a buffer's address is not null");
    let owner = Arc::new(AssertUnwindSafe(bytes.clone()));
    // SAFETY: the owner keeps these bytes valid, and safe code cannot write a shared buffer.
    unsafe { arrow_buffer::Buffer::from_custom_allocation(start, bytes.len(), owner) }
}

/// `values` as an array. A dtype that Arrow lacks becomes fixed-size binary, which no reader
/// takes for numbers. Only booleans and misaligned values are copied.
pub(super) fn write(values: Buffer, dtype: DType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let len = values.len() / dtype.size();
    if dtype == DType::Bool {
        let bytes = values.as_slice();
        let bits = BooleanBuffer::collect_bool(len, |at| bytes[at] != 0);
        return Ok(Arc::new(BooleanArray::new(bits, nulls)));
    }
    let buffer = arrow_buffer_of(&values);
    let data_type = native_type(dtype).unwrap_or(DataType::FixedSizeBinary(dtype.size() as i32));
    let data = ArrayData::builder(data_type).len(len).add_buffer(buffer).nulls(nulls);
    Ok(make_array(data.align_buffers(true).build().map_err(arrow_error)?))
}
