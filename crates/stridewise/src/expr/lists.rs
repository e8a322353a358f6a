//! Arrow's rows that are numbers but no tensors: times, decimals, and lists that are jagged or hold
//! nulls.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Field};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::MAX_RANK;
use stridewise_table::column::arrow::{Lists, item_field, native_dtype};
use stridewise_table::table::{Cell, Cells};

use super::loose::{Loose, word};
use super::{Holds, Outline, Value};

/// The outline of `field`, if it is numbers, times or decimals, within any number of plain lists.
pub(super) fn outline(mut field: &Field) -> Option<Outline> {
    for rank in 0..=MAX_RANK {
        if field.extension_type_name().is_some() {
            return None;
        }
        let Some(item) = item_field(field.data_type()) else {
            let (holds, dtype) = element_type(field.data_type())?;
            return Some(Outline { holds, ..Outline::measurable(Some(dtype), Some(rank)) });
        };
        field = item;
    }
    None
}

fn element_type(data_type: &DataType) -> Option<(Holds, DType)> {
    match data_type {
        DataType::Null => Some((Holds::Tensors, DType::Float32)),
        DataType::Interval(_) => None,
        _ if data_type.is_temporal() => Some((Holds::Times, DType::Int64)),
        _ if decimal_scale(data_type).is_some() => Some((Holds::Decimals, DType::Float64)),
        _ => Some((Holds::Tensors, native_dtype(data_type)?)),
    }
}

fn decimal_scale(data_type: &DataType) -> Option<i8> {
    use DataType::*;
    match *data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(scale)
        }
        _ => None,
    }
}

/// One row of a column that has this [`outline`].
pub(super) fn read(cells: &Cells, row: usize, outline: &Outline) -> Result<Value> {
    let (dtype, rank) = outline.dtype.zip(outline.rank).expect("Arrow's type tells both");
    let (array, at) = match cells.get(row)? {
        Cell::Arrow(array, at) => (array, at),
        Cell::Tensor(None) => return Ok(Value::Null),
        Cell::Tensor(Some(tensor)) => return Value::from(tensor).cast(dtype),
    };
    let (own, common) = (array.data_type(), cells.field().map(|field| field.data_type()));
    if let Some(common) = common.filter(|&common| array.is_valid(at) && !counts_alike(own, common))
    {
        bail!(Type, "values of type {own} cannot follow values of type {common}");
    }
    read_lists(array, at, dtype, rank)
}

/// Whether one number means the same in both types, as it does not in times of differing units.
fn counts_alike(first: &DataType, second: &DataType) -> bool {
    match (first, second) {
        (DataType::Null, _) => true,
        (DataType::Timestamp(first, _), DataType::Timestamp(second, _)) => first == second,
        _ => match (item_field(first), item_field(second)) {
            (Some(first), Some(second)) => counts_alike(first.data_type(), second.data_type()),
            (None, None) => first == second || !(first.is_temporal() || second.is_temporal()),
            _ => false,
        },
    }
}

fn read_lists(mut array: &dyn Array, row: usize, dtype: DType, rank: usize) -> Result<Value> {
    if array.data_type().is_null() || array.is_null(row) {
        return Ok(Value::Null);
    }
    // The places in `array` of the row's items at one depth, with `None` for a null one.
    let (mut places, mut lengths) = (vec![Some(row)], Vec::with_capacity(rank));
    for _ in 0..rank {
        let (mut inner, mut counts) = (Vec::new(), Vec::with_capacity(places.len()));
        let lists = Lists::new(array);
        for place in places {
            let before = inner.len();
            match (place.zip(lists.as_ref()), array.data_type()) {
                (Some((list, lists)), _) => {
                    let nulls = lists.items.nulls();
                    let place = |at| nulls.is_none_or(|nulls| nulls.is_valid(at)).then_some(at);
                    inner.extend(lists.range(list)?.map(place));
                }
                (None, DataType::FixedSizeList(_, size)) => {
                    inner.resize(before + *size as usize, None)
                }
                (None, _) => {}
            }
            counts.push(inner.len() - before);
        }
        lengths.push(counts);
        (places, array) = (inner, lists.map_or(array, |lists| lists.items.as_ref()));
    }
    let (elements, stored) = elements(array, &places)?;
    Loose::new(lengths, elements, stored.unwrap_or(dtype)).cast(dtype)?.into_value()
}

/// The elements at `places`, and their dtype if the array's type has one.
fn elements(
    array: &dyn Array,
    places: &[Option<usize>],
) -> Result<(Vec<Option<u64>>, Option<DType>)> {
    let data_type = array.data_type();
    let read = |one: &dyn Fn(usize) -> u64| places.iter().map(|place| place.map(one)).collect();
    let Some((holds, dtype)) = element_type(data_type) else {
        bail!(Type, "Arrow type {data_type} does not hold numbers");
    };
    let Some(width) = data_type.primitive_width() else {
        return Ok(match array.as_boolean_opt() {
            Some(bits) => (read(&|at| bits.value(at).into()), Some(dtype)),
            None => (vec![None; places.len()], None),
        });
    };
    let data = array.to_data();
    let all = &data.buffers()[0][data.offset() * width..];
    let bytes = |at: usize| &all[at * width..][..width];
    let elements = match (holds, decimal_scale(data_type)) {
        (_, Some(scale)) => read(&|at| decimal(bytes(at), scale).to_bits()),
        (Holds::Times, _) => read(&|at| signed(bytes(at)) as u64),
        _ => places.iter().map(|place| place.map(|at| word(bytes(at)))).collect(),
    };
    Ok((elements, Some(dtype)))
}

/// A little-endian integer of up to 16 bytes, in two's complement.
fn signed(bytes: &[u8]) -> i128 {
    let sign = if bytes[bytes.len() - 1] >= 0x80 { -1 } else { 0 };
    bytes.iter().rev().fold(sign, |value, &byte| value << 8 | i128::from(byte))
}

/// The float that is nearest to a decimal.
fn decimal(bytes: &[u8], scale: i8) -> f64 {
    /// Up to these, both the digits and the power of ten are exact, so their quotient rounds once.
    const EXACT_DIGITS: u128 = 1 << f64::MANTISSA_DIGITS;
    const EXACT_SCALE: i8 = 22;
    let digits = match <[u8; 32]>::try_from(bytes) {
        Ok(wide) => arrow_buffer::i256::from_le_bytes(wide),
        Err(_) => arrow_buffer::i256::from_i128(signed(bytes)),
    };
    match digits.to_i128() {
        Some(digits)
            if digits.unsigned_abs() <= EXACT_DIGITS && (0..=EXACT_SCALE).contains(&scale) =>
        {
            digits as f64 / 10u128.pow(scale as u32) as f64
        }
        _ => format!("{digits}e{}", -i32::from(scale)).parse().expect("it is a float's text"),
    }
}
