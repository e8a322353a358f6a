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
use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Layout;
use stridewise_core::memory::{Buffer, try_vec};
use stridewise_core::tensor::Tensor;

use super::arrow_error;

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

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
pub(crate) fn native_type(dtype: DType) -> Option<DataType> {
    NATIVE.iter().find(|(native, _)| *native == dtype).map(|(_, data_type)| data_type.clone())
}

/// The dtype that one of Arrow's own types is, if it is a number or a boolean.
pub fn native_dtype(data_type: &DataType) -> Option<DType> {
    NATIVE.iter().find(|(_, native)| native == data_type).map(|(dtype, _)| *dtype)
}

/// The dtype of the elements of `field`, if they are numbers.
pub(super) fn dtype_of(field: &Field) -> Option<DType> {
    match (field.extension_type_name(), field.data_type()) {
        (Some("arrow.bool8"), DataType::Int8) => Some(DType::Bool),
        (Some("lance.bfloat16"), DataType::FixedSizeBinary(2)) => Some(DType::BFloat16),
        (_, DataType::Dictionary(_, values)) => native_dtype(values),
        (_, found) => native_dtype(found),
    }
}

/// The elements of all rows.
pub(super) struct Elements {
    pub(super) values: Buffer,
    pub(super) nulls: Option<NullBuffer>,
    /// Whether they are of Arrow's null type, of which any number take no memory.
    absent: bool,
    /// Which of the array's elements these are.
    span: Range<usize>,
}

impl Elements {
    /// [`Elements::read`] where the rows use only `span` of the array, as those of a slice do.
    pub(super) fn read_span(array: &dyn Array, span: Range<usize>, dtype: DType) -> Result<Self> {
        let data_type = array.data_type();
        if data_type.is_primitive() || matches!(data_type, DataType::FixedSizeBinary(_)) {
            return Self::read(array, dtype);
        }
        Ok(Self { span: span.clone(), ..Self::read(&array.slice(span.start, span.len()), dtype)? })
    }

    /// Views `array` as `dtype`. Only bits, variable-length binary values and the entries of a
    /// dictionary are copied.
    pub(super) fn read(array: &dyn Array, dtype: DType) -> Result<Self> {
        let size = dtype.size();
        let values = match array.data_type() {
            DataType::Null => Buffer::from_vec(Vec::<u64>::new()),
            DataType::Boolean if dtype == DType::Bool => {
                let mut bytes = Tensor::zeros(&[array.len()], DType::UInt8)?;
                unpack_bits(&array.as_boolean().values().sliced(), bytes.to_mut()?.as_mut_slice()?);
                bytes.to_buffer()
            }
            DataType::Dictionary(..) => {
                array.to_data().validate_full().map_err(arrow_error)?;
                drop(try_vec::<u8>(array.len().saturating_mul(size))?);
                let coded = array.as_any_dictionary();
                let plain = arrow_select::take::take(coded.values(), coded.keys(), None);
                return Self::read(&plain.map_err(arrow_error)?, dtype);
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
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        Ok(Self { values, nulls, absent: array.data_type().is_null(), span: 0..array.len() })
    }

    pub(super) fn has_nulls(&self) -> bool {
        self.nulls.is_some() || self.absent
    }

    /// Where `range` of the array starts among the values. Fails if any of it is null.
    #[inline]
    pub(super) fn place(&self, range: Range<usize>) -> Result<usize> {
        if range.is_empty() {
            return Ok(0);
        }
        if range.start < self.span.start || range.end > self.span.end {
            bail!(Value, "list offsets {range:?} lie outside those of the first and last rows");
        }
        if self.absent {
            bail!(Value, "null element in a tensor: the elements are of Arrow's null type");
        }
        let start = range.start - self.span.start;
        check_present(self.nulls.as_ref(), start..start + range.len()).map(|()| start)
    }
}

/// Fails if `nulls` marks any of `range`, which lies inside a tensor.
#[inline]
pub(super) fn check_present(nulls: Option<&NullBuffer>, range: Range<usize>) -> Result<()> {
    let Some(nulls) = nulls else { return Ok(()) };
    let present = nulls.buffer().count_set_bits_offset(nulls.offset() + range.start, range.len());
    if present < range.len() {
        let (missing, all) = (range.len() - present, range.len());
        bail!(
            Value,
            "null element in a tensor: {missing} of {all} entries are null; to batch it, use \
             sw.col(name).fill_null(value)"
        );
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

/// Fills `out` with a byte for each of the first `bits`, which are lowest first.
pub(crate) fn unpack_bits(bits: &[u8], out: &mut [u8]) {
    let spread = |byte: u8| {
        let own_bits = (u64::from(byte) * EACH_BYTE) & 0x8040_2010_0804_0201;
        nonzero_bytes(own_bits).to_le_bytes()
    };
    let (eights, rest) = out.as_chunks_mut();
    eights.iter_mut().zip(bits).for_each(|(eight, &byte)| *eight = spread(byte));
    if !rest.is_empty() {
        rest.copy_from_slice(&spread(bits[eights.len()])[..rest.len()]);
    }
}

/// A bit for each byte, set if it is not zero.
pub(crate) fn pack_bits(bytes: &[u8]) -> Result<BooleanBuffer> {
    let gather = |word| (nonzero_bytes(word).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    let (eights, rest) = bytes.as_chunks();
    let mut bits = try_vec(eights.len() + 1)?;
    bits.extend(eights.iter().map(|&eight| gather(u64::from_le_bytes(eight))));
    bits.push(rest.iter().rev().fold(0, |last, &byte| last << 1 | u8::from(byte != 0)));
    Ok(BooleanBuffer::new(bits.into(), 0, bytes.len()))
}

/// Each byte of `word` as 0 or 1.
fn nonzero_bytes(word: u64) -> u64 {
    let low = 0x7f * EACH_BYTE;
    (((word & low) + low) | word) >> 7 & EACH_BYTE
}

fn share(buffer: arrow_buffer::Buffer) -> Buffer {
    // SAFETY: an Arrow buffer is immutable, and keeps its bytes where they are while it lives.
    unsafe { Buffer::from_raw_parts(buffer.as_ptr().cast_mut(), buffer.len(), false, buffer) }
}

/// The same bytes, which nothing may write any more, as arrow-rs holds them.
pub fn arrow_buffer_of(bytes: &Buffer) -> arrow_buffer::Buffer {
    let start = NonNull::new(bytes.as_ptr().cast_mut()).expect("a buffer's address is not null");
    let owner = Arc::new(AssertUnwindSafe(bytes.clone()));
    // SAFETY: the owner keeps these bytes valid, and safe code cannot write a shared buffer.
    unsafe { arrow_buffer::Buffer::from_custom_allocation(start, bytes.len(), owner) }
}

/// An array of numbers of the dtype `from` as one of the dtype `to`.
pub(crate) fn cast_numbers(array: &dyn Array, from: DType, to: DType) -> Result<ArrayRef> {
    let Elements { values, nulls, .. } = Elements::read(array, from)?;
    let numbers = Tensor::from_buffer(values, 0, Layout::new(&[array.len()], from)?)?;
    write(Convert::new().dtype(to).run(&numbers)?.to_buffer(), to, nulls)
}

/// `values` as an array. A dtype that Arrow lacks becomes fixed-size binary, which no reader
/// takes for numbers. Only booleans and misaligned values are copied.
pub(super) fn write(values: Buffer, dtype: DType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let len = values.len() / dtype.size();
    if dtype == DType::Bool {
        return Ok(Arc::new(BooleanArray::new(pack_bits(values.as_slice())?, nulls)));
    }
    let buffer = arrow_buffer_of(&values);
    let data_type = native_type(dtype).unwrap_or(DataType::FixedSizeBinary(dtype.size() as i32));
    let data = ArrayData::builder(data_type).len(len).add_buffer(buffer).nulls(nulls);
    Ok(make_array(data.align_buffers(true).build().map_err(arrow_error)?))
}
