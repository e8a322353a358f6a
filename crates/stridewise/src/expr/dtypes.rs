//! Dtypes that are widened without loss.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, error};

/// What a number may widen a dtype to, in order of preference.
const WIDER: [DType; 10] = [
    DType::UInt8,
    DType::Int8,
    DType::Int16,
    DType::UInt16,
    DType::Int32,
    DType::UInt32,
    DType::Int64,
    DType::UInt64,
    DType::Float32,
    DType::Float64,
];

/// The narrowest dtype that holds every value of both.
pub(crate) fn common_dtype(first: DType, second: DType) -> Result<DType> {
    first.join(second).ok_or_else(|| {
        error!(Type, "no dtype holds every value of {first} and of {second}; cast one of them")
    })
}

/// `dtype`, or the narrowest wider one, that holds each of `numbers`.
pub(super) fn dtype_with(dtype: DType, numbers: &[Scalar]) -> Result<DType> {
    let misfit = |dtype| numbers.iter().find(|&&number| !fits(number, dtype));
    let Some(number) = misfit(dtype) else { return Ok(dtype) };
    let suits = |&wide: &DType| wide.holds(dtype) && misfit(wide).is_none();
    WIDER.into_iter().find(suits).ok_or_else(|| {
        error!(Overflow, "{number} does not fit {dtype}, and no dtype holds both; cast the column")
    })
}

/// The dtype of numbers that stand beside no column's values.
pub(super) fn own_dtype(numbers: &[Scalar]) -> DType {
    let are_whole = numbers.iter().all(|number| matches!(number, Scalar::Int(_)));
    if are_whole { DType::Int64 } else { DType::Float32 }
}

/// A float may be rounded, but an integer must stay as it is in all but the widest floats.
fn fits(number: Scalar, dtype: DType) -> bool {
    let Ok(bytes) = number.encode(dtype) else { return false };
    matches!(number, Scalar::Float(_)) || Scalar::decode(dtype, &bytes).to_f64() == number.to_f64()
}
