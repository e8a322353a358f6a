//! Parquet's INTERVAL: months, days and milliseconds, in 32 bits each.
//!
//! The parquet crate reads and writes either the months or the rest. Arrow's one type with all three
//! has nanoseconds, so it passes through the crate as plain bytes.

use std::sync::Arc;

use arrow_array::types::IntervalMonthDayNano;
use arrow_array::{Array, FixedSizeBinaryArray, IntervalMonthDayNanoArray};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, IntervalUnit, Schema};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::errors::Result as ParquetResult;
use parquet::schema::types::{Type, TypePtr};
use stridewise_core::error::{Result, bail};
use stridewise_core::guard::guarded;
use stridewise_core::memory::try_vec;

use crate::format::tables::types::with_leaf_types;

const WIDTH: usize = 12;
pub(super) const BYTES: DataType = DataType::FixedSizeBinary(WIDTH as i32);
pub(super) const WHOLE: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const NANOSECONDS_PER_MILLISECOND: i64 = 1_000_000;

/// `schema` as the crate is given its values.
pub(super) fn with_intervals_as_bytes(schema: &Schema) -> Schema {
    with_leaf_types(schema, &mut |leaf| (*leaf == WHOLE).then_some(BYTES))
}

/// `schema` with a type that the crate stores as an INTERVAL.
pub(super) fn with_interval_annotations(schema: &Schema) -> Schema {
    let annotated = DataType::Interval(IntervalUnit::DayTime);
    with_leaf_types(schema, &mut |leaf| (*leaf == WHOLE).then(|| annotated.clone()))
}

/// `node` with plain bytes for each INTERVAL that is `as_bytes`, which is asked of each leaf in turn.
pub(super) fn without_annotations(
    node: &TypePtr,
    as_bytes: &mut dyn FnMut() -> bool,
) -> ParquetResult<TypePtr> {
    let info = node.get_basic_info();
    if node.is_group() {
        let fields = node.get_fields().iter().map(|field| without_annotations(field, as_bytes));
        let fields = fields.collect::<ParquetResult<_>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: info.clone(), fields }));
    }
    if !as_bytes() || info.converted_type() != ConvertedType::INTERVAL {
        return Ok(node.clone());
    }
    let plain = Type::primitive_type_builder(info.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
        .with_repetition(info.repetition())
        .with_length(WIDTH as i32)
        .with_id(info.has_id().then(|| info.id()));
    plain.build().map(Arc::new)
}

/// The format has all three parts unsigned, so the milliseconds reach 49 days.
pub(super) fn from_bytes(data: ArrayData) -> Result<ArrayData> {
    let bytes = FixedSizeBinaryArray::from(data);
    let mut values = try_vec(bytes.len())?;
    values.extend((0..bytes.len()).map(|row| {
        let words = bytes.value(row).as_chunks::<4>().0;
        let milliseconds = i64::from(u32::from_le_bytes(words[2]));
        let [months, days] = [words[0], words[1]].map(i32::from_le_bytes);
        IntervalMonthDayNano::new(months, days, milliseconds * NANOSECONDS_PER_MILLISECOND)
    }));
    Ok(IntervalMonthDayNanoArray::new(values.into(), bytes.nulls().cloned()).into_data())
}

pub(super) fn to_bytes(data: ArrayData) -> Result<ArrayData> {
    let intervals = IntervalMonthDayNanoArray::from(data);
    let mut bytes = try_vec::<u8>(intervals.len() * WIDTH)?;
    for interval in &intervals {
        let IntervalMonthDayNano { months, days, nanoseconds } = interval.unwrap_or_default();
        let is_whole = nanoseconds % NANOSECONDS_PER_MILLISECOND == 0;
        let parts = [months.into(), days.into(), nanoseconds / NANOSECONDS_PER_MILLISECOND];
        for part in parts {
            let Some(word) = u32::try_from(part).ok().filter(|_| is_whole) else {
                bail!(
                    Value,
                    "Parquet has no interval of {months} months, {days} days and {nanoseconds} \
                     nanoseconds, but only whole milliseconds and nothing negative; write Arrow \
                     IPC, or leave the column out"
                );
            };
            bytes.extend(word.to_le_bytes());
        }
    }
    let nulls = intervals.nulls().cloned();
    guarded(|| FixedSizeBinaryArray::try_new(WIDTH as i32, Buffer::from_vec(bytes), nulls))
        .map(Array::into_data)
}
