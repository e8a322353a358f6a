//! Arrow's dates and times in units that Parquet lacks.
//!
//! The parquet crate would write those as bare integers, which is what other readers would then
//! give. So they are stored in Parquet's nearest unit, and changed back when we read our own files.

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, make_array};
use arrow_data::ArrayData;
use arrow_schema::TimeUnit::{Millisecond, Second};
use arrow_schema::{DataType, Schema};
use stridewise_core::error::{Result, error};
use stridewise_core::guard::{guarded, require_memory};

use super::intervals;
use crate::format::tables::types::{inner_types, with_inner_types, with_leaf_types, with_types};

const MILLISECONDS_PER_SECOND: i64 = 1000;
const MILLISECONDS_PER_DAY: i64 = 24 * 60 * 60 * MILLISECONDS_PER_SECOND;

/// `schema` in the units that are written.
pub(super) fn in_parquet_units(schema: &Schema) -> Schema {
    with_leaf_types(schema, &mut |leaf| match leaf {
        DataType::Timestamp(Second, zone) => Some(DataType::Timestamp(Millisecond, zone.clone())),
        DataType::Time32(Second) => Some(DataType::Time32(Millisecond)),
        DataType::Date64 => Some(DataType::Date32),
        _ => None,
    })
}

/// The `found` schema, in seconds wherever the `original` that was written had those.
pub(super) fn in_original_units(found: &Schema, original: &Schema) -> Schema {
    fn restored((found, original): (&DataType, &DataType)) -> DataType {
        match (found, original) {
            (DataType::Timestamp(Millisecond, _), DataType::Timestamp(Second, _))
            | (DataType::Time32(Millisecond), DataType::Time32(Second)) => original.clone(),
            _ => with_inner_types(
                found,
                inner_types(found).into_iter().zip(inner_types(original)).map(restored),
            ),
        }
    }
    let pairs = found.fields().iter().zip(original.fields());
    with_types(
        found,
        pairs.map(|(found, original)| restored((found.data_type(), original.data_type()))),
    )
}

/// `array` as the type `wanted`, which differs from its own only in such units, or in how
/// it holds intervals.
pub(super) fn retimed(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    if array.data_type() == wanted {
        return Ok(array.clone());
    }
    guarded(|| retimed_data(array.to_data(), wanted).map(make_array))
}

fn retimed_data(data: ArrayData, wanted: &DataType) -> Result<ArrayData> {
    let converted = match (data.data_type(), wanted) {
        (found, _) if found == wanted => return Ok(data),
        (DataType::FixedSizeBinary(_), DataType::Interval(_)) => {
            return intervals::from_bytes(data);
        }
        (DataType::Interval(_), DataType::FixedSizeBinary(_)) => return intervals::to_bytes(data),
        (DataType::Timestamp(Second, _), _) => {
            convert::<Int64Type, Int64Type>(data, |time| time.checked_mul(MILLISECONDS_PER_SECOND))?
        }
        (DataType::Timestamp(Millisecond, _), DataType::Timestamp(Second, _)) => {
            convert::<Int64Type, Int64Type>(data, |time| Some(time / MILLISECONDS_PER_SECOND))?
        }
        (DataType::Time32(Second), _) => convert::<Int32Type, Int32Type>(data, |time| {
            time.checked_mul(MILLISECONDS_PER_SECOND as i32)
        })?,
        (DataType::Time32(Millisecond), _) => convert::<Int32Type, Int32Type>(data, |time| {
            Some(time / MILLISECONDS_PER_SECOND as i32)
        })?,
        (DataType::Date64, _) => convert::<Int64Type, Int32Type>(data, |time| {
            time.div_euclid(MILLISECONDS_PER_DAY).try_into().ok()
        })?,
        _ => {
            let pairs = data.child_data().iter().zip(inner_types(wanted));
            let children = pairs
                .map(|(child, own)| retimed_data(child.clone(), own))
                .collect::<Result<_>>()?;
            return guarded(|| {
                data.into_builder().data_type(wanted.clone()).child_data(children).build()
            });
        }
    };
    guarded(|| converted.into_builder().data_type(wanted.clone()).build())
}

/// Applies `change` to the integers that an array of dates or times consists of.
fn convert<From: ArrowPrimitiveType, To: ArrowPrimitiveType>(
    data: ArrayData,
    change: impl Fn(From::Native) -> Option<To::Native>,
) -> Result<ArrayData> {
    require_memory(data.len() * size_of::<To::Native>())?;
    let own_type = data.data_type().clone();
    let integers = PrimitiveArray::<From>::from(guarded(|| {
        data.into_builder().data_type(From::DATA_TYPE).build()
    })?);
    let too_far = |value| {
        error!(Overflow, "the {own_type} {value:?} is beyond Parquet's range: write Arrow IPC")
    };
    Ok(integers
        .try_unary::<_, To, _>(|value| change(value).ok_or_else(|| too_far(value)))?
        .into_data())
}
