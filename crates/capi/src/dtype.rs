//! Element types.

use std::ffi::{CStr, c_char};

use stridewise_core::error::error;
use sw::{DType, Result};

use crate::arguments::text;
use crate::status::{answer, sw_status};

/// An element type. 0 is none.
pub type sw_dtype = i32;

pub const SW_BOOL: sw_dtype = 1;
pub const SW_INT8: sw_dtype = 2;
pub const SW_INT16: sw_dtype = 3;
pub const SW_INT32: sw_dtype = 4;
pub const SW_INT64: sw_dtype = 5;
pub const SW_UINT8: sw_dtype = 6;
pub const SW_UINT16: sw_dtype = 7;
pub const SW_UINT32: sw_dtype = 8;
pub const SW_UINT64: sw_dtype = 9;
pub const SW_FLOAT16: sw_dtype = 10;
pub const SW_BFLOAT16: sw_dtype = 11;
pub const SW_FLOAT32: sw_dtype = 12;
pub const SW_FLOAT64: sw_dtype = 13;
pub const SW_FLOAT8_E4M3FN: sw_dtype = 14;
pub const SW_FLOAT8_E5M2: sw_dtype = 15;
pub const SW_COMPLEX64: sw_dtype = 16;
pub const SW_COMPLEX128: sw_dtype = 17;

static DTYPES: [(sw_dtype, DType, &CStr); 17] = [
    (SW_BOOL, DType::Bool, c"bool"),
    (SW_INT8, DType::Int8, c"int8"),
    (SW_INT16, DType::Int16, c"int16"),
    (SW_INT32, DType::Int32, c"int32"),
    (SW_INT64, DType::Int64, c"int64"),
    (SW_UINT8, DType::UInt8, c"uint8"),
    (SW_UINT16, DType::UInt16, c"uint16"),
    (SW_UINT32, DType::UInt32, c"uint32"),
    (SW_UINT64, DType::UInt64, c"uint64"),
    (SW_FLOAT16, DType::Float16, c"float16"),
    (SW_BFLOAT16, DType::BFloat16, c"bfloat16"),
    (SW_FLOAT32, DType::Float32, c"float32"),
    (SW_FLOAT64, DType::Float64, c"float64"),
    (SW_FLOAT8_E4M3FN, DType::Float8E4M3Fn, c"float8_e4m3fn"),
    (SW_FLOAT8_E5M2, DType::Float8E5M2, c"float8_e5m2"),
    (SW_COMPLEX64, DType::Complex64, c"complex64"),
    (SW_COMPLEX128, DType::Complex128, c"complex128"),
];

/// MindSpore's `TypeId`s.
static MINDSPORE: [(i32, sw_dtype); 12] = [
    (30, SW_BOOL),
    (32, SW_INT8),
    (33, SW_INT16),
    (34, SW_INT32),
    (35, SW_INT64),
    (37, SW_UINT8),
    (38, SW_UINT16),
    (39, SW_UINT32),
    (40, SW_UINT64),
    (42, SW_FLOAT16),
    (43, SW_FLOAT32),
    (44, SW_FLOAT64),
];

fn lookup(code: sw_dtype) -> Result<&'static (sw_dtype, DType, &'static CStr)> {
    DTYPES.iter().find(|entry| entry.0 == code).ok_or_else(|| error!(Type, "unknown dtype {code}"))
}

pub(crate) fn from_code(code: sw_dtype) -> Result<DType> {
    lookup(code).map(|entry| entry.1)
}

/// For an argument in which 0 asks for the default.
pub(crate) fn from_optional_code(code: sw_dtype) -> Result<Option<DType>> {
    (code != 0).then(|| from_code(code)).transpose()
}

pub(crate) fn to_code(dtype: DType) -> sw_dtype {
    DTYPES.iter().find(|entry| entry.1 == dtype).expect("every dtype has a code").0
}

/// The name that NumPy and torch give a dtype. It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn sw_dtype_name(dtype: sw_dtype, out: Option<&mut *const c_char>) -> sw_status {
    answer(out, || Ok(lookup(dtype)?.2.as_ptr()))
}

/// The bytes of one element.
#[unsafe(no_mangle)]
pub extern "C" fn sw_dtype_size(dtype: sw_dtype, out: Option<&mut usize>) -> sw_status {
    answer(out, || Ok(from_code(dtype)?.size()))
}

/// The dtype of a name such as "float32".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_dtype_from_name(
    name: *const c_char,
    out: Option<&mut sw_dtype>,
) -> sw_status {
    answer(out, || text(name, "name")?.parse().map(to_code))
}

/// The dtype of one of MindSpore's `TypeId` values, as MindSpore Lite 1.6 to 2.3 numbers them: bool
/// is 30 and float32 is 43.
#[unsafe(no_mangle)]
pub extern "C" fn sw_dtype_from_mindspore(type_id: i32, out: Option<&mut sw_dtype>) -> sw_status {
    let found = MINDSPORE.iter().find(|entry| entry.0 == type_id).map(|entry| entry.1);
    answer(out, || found.ok_or_else(|| error!(Type, "MindSpore's TypeId {type_id} is no dtype")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dtype_has_a_code_and_its_own_name() {
        for &dtype in DType::ALL {
            assert_eq!(lookup(to_code(dtype)).unwrap().2.to_str(), Ok(dtype.name()));
        }
    }
}
