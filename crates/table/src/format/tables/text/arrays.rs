//! Turns gathered values into Arrow arrays.

use std::sync::Arc;

use arrow_array::types::{
    ArrowPrimitiveType, Date32Type, Float16Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, LargeListArray, LargeStringArray, ListArray,
    NullArray, PrimitiveArray, StringArray, StringViewArray, StructArray, make_array,
};
use arrow_buffer::{ArrowNativeType, BooleanBufferBuilder, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::{ArrowError, DataType};
use half::f16;

use super::builder::Strings;
use super::{Builder, Children, Values};

type Result<T> = std::result::Result<T, ArrowError>;

impl Builder {
    pub fn finish(self) -> Result<ArrayRef> {
        let Self { field, values, len, nulls, .. } = self;
        let nulls = (!nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(len);
            valid.append_n(len, true);
            nulls.into_iter().for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        Ok(match (values, field.data_type()) {
            (Values::Null, _) => Arc::new(NullArray::new(len)),
            (Values::Bool(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (Values::Signed(values, _) | Values::Time(values), own) => {
                integers(values, own, nulls)?
            }
            (Values::Unsigned(values), _) => numbers::<UInt64Type>(values, nulls),
            (Values::Float(values, _), DataType::Float16) => {
                narrowed::<Float16Type, _>(&values, f16::from_f64, nulls)
            }
            (Values::Float(values, _), DataType::Float32) => {
                narrowed::<Float32Type, _>(&values, |value| value as f32, nulls)
            }
            (Values::Float(values, _), _) => numbers::<Float64Type>(values, nulls),
            (Values::Text(text) | Values::Json(text), own) => strings(text, own, nulls)?,
            (Values::List { ends, item, .. }, own) => {
                let field = item.field.clone();
                let items = item.finish()?;
                match own {
                    DataType::FixedSizeList(_, size) => Arc::new(
                        FixedSizeListArray::try_new_with_length(field, *size, items, nulls, len)?,
                    ),
                    DataType::LargeList(_) => {
                        Arc::new(LargeListArray::try_new(field, widened(&ends), items, nulls)?)
                    }
                    _ => {
                        let ends = OffsetBuffer::new(tight(ends));
                        Arc::new(ListArray::try_new(field, ends, items, nulls)?)
                    }
                }
            }
            (Values::Struct(children), _) => {
                let fields = children.builders.iter().map(|child| child.field.clone()).collect();
                Arc::new(StructArray::try_new_with_length(fields, children.finish()?, nulls, len)?)
            }
        })
    }
}

impl Children {
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.builders.into_iter().map(Builder::finish).collect()
    }
}

fn integers(values: Vec<i64>, own: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(match own {
        DataType::Int8 => narrowed::<Int8Type, _>(&values, |value| value as _, nulls),
        DataType::Int16 => narrowed::<Int16Type, _>(&values, |value| value as _, nulls),
        DataType::Int32 => narrowed::<Int32Type, _>(&values, |value| value as _, nulls),
        DataType::UInt8 => narrowed::<UInt8Type, _>(&values, |value| value as _, nulls),
        DataType::UInt16 => narrowed::<UInt16Type, _>(&values, |value| value as _, nulls),
        DataType::UInt32 => narrowed::<UInt32Type, _>(&values, |value| value as _, nulls),
        DataType::Date32 => narrowed::<Date32Type, _>(&values, |value| value as _, nulls),
        DataType::Int64 => numbers::<Int64Type>(values, nulls),
        timestamp => {
            let data = numbers::<Int64Type>(values, nulls).to_data().into_builder();
            make_array(data.data_type(timestamp.clone()).build()?)
        }
    })
}

fn numbers<T: ArrowPrimitiveType>(values: Vec<T::Native>, nulls: Option<NullBuffer>) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(tight(values), nulls))
}

fn narrowed<T: ArrowPrimitiveType, Wide: Copy>(
    values: &[Wide],
    narrow: impl Fn(Wide) -> T::Native,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    numbers::<T>(values.iter().map(|&value| narrow(value)).collect(), nulls)
}

#[allow(unsafe_code)]
fn strings(text: Strings, own: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let Strings { bytes, offsets } = text;
    // arrow-rs would check the same with the standard library, which is ten times slower outside ASCII.
    let is_sound = simdutf8::basic::from_utf8(&bytes)
        .is_ok_and(|text| offsets.iter().all(|&offset| text.is_char_boundary(offset as usize)));
    if !is_sound || nulls.as_ref().is_some_and(|nulls| nulls.len() + 1 != offsets.len()) {
        return Err(ArrowError::ParseError("the text is not UTF-8".into()));
    }
    let bytes = tight(bytes).into_inner();
    if own == &DataType::LargeUtf8 {
        // SAFETY: the bytes are UTF-8, each offset is a boundary within them, and the lengths agree.
        return Ok(Arc::new(unsafe {
            LargeStringArray::new_unchecked(widened(&offsets), bytes, nulls)
        }));
    }
    // SAFETY: as above.
    let array =
        unsafe { StringArray::new_unchecked(OffsetBuffer::new(tight(offsets)), bytes, nulls) };
    Ok(match own {
        DataType::Utf8View => Arc::new(StringViewArray::from(&array)),
        _ => Arc::new(array),
    })
}

fn widened(offsets: &[i32]) -> OffsetBuffer<i64> {
    OffsetBuffer::new(offsets.iter().map(|&offset| i64::from(offset)).collect())
}

fn tight<T: ArrowNativeType>(mut values: Vec<T>) -> ScalarBuffer<T> {
    values.shrink_to_fit();
    values.into()
}
