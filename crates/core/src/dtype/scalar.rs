//! One number of any real type, as options and single elements need.

use std::fmt;

use super::float::{self, E4M3FN, E5M2, F16};
use super::{DType, Kind};
use crate::error::{Result, bail};

/// A number that holds any integer or float element exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// An integer, or a boolean as 0 or 1.
    Int(i128),
    /// A float.
    Float(f64),
}

impl Scalar {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The number as an element of `dtype`, in the leading bytes. A float may round; any other
    /// loss is an error.
    #[doc(hidden)]
    pub fn encode(self, dtype: DType) -> Result<[u8; 16]> {
        let bits = match dtype.kind() {
            Kind::Float | Kind::Complex => self.float_bits(dtype.component()).into(),
            _ => self.integer_for(dtype)? as u128,
        };
        let bytes = bits.to_le_bytes();
        let (stored, wanted) = (Self::decode(dtype, &bytes).to_f64(), self.to_f64());
        if !stored.is_finite() && stored != wanted && !wanted.is_nan() {
            bail!(Overflow, "{self} does not fit {dtype}");
        }
        Ok(bytes)
    }

    /// The element of `dtype` at the start of `bytes`; of a complex one, its real part.
    #[doc(hidden)]
    pub fn decode(dtype: DType, bytes: &[u8]) -> Self {
        let size = dtype.component().size();
        let mut word = [0; 8];
        word[..size].copy_from_slice(&bytes[..size]);
        let bits = u64::from_le_bytes(word);
        let unused = 64 - 8 * size;
        match dtype.component() {
            DType::Bool => (bits != 0).into(),
            DType::Float64 => f64::from_bits(bits).into(),
            DType::Float32 => f32::from_bits(bits as u32).into(),
            DType::Float16 => F16.decode(bits as u32).into(),
            DType::BFloat16 => float::decode_bf16(bits as u32).into(),
            DType::Float8E4M3Fn => E4M3FN.decode(bits as u32).into(),
            DType::Float8E5M2 => E5M2.decode(bits as u32).into(),
            signed if signed.kind() == Kind::Signed => ((bits << unused) as i64 >> unused).into(),
            _ => bits.into(),
        }
    }

    fn integer_for(self, dtype: DType) -> Result<i128> {
        let value = match self {
            Self::Int(value) => value,
            Self::Float(value) if !value.is_finite() => i128::MAX,
            Self::Float(value) if value.fract() == 0.0 => value as i128,
            Self::Float(_) => bail!(Value, "{self} is not a whole number, as {dtype} needs"),
        };
        if !dtype.integer_range().contains(&value) {
            bail!(Overflow, "{self} does not fit {dtype}");
        }
        Ok(value)
    }

    fn float_bits(self, dtype: DType) -> u64 {
        let (single, odd) = match self {
            Self::Float(value) => (value as f32, float::round_to_odd(value)),
            Self::Int(value) => {
                let odd =
                    u64::try_from(value.unsigned_abs()).map_or(value as f32, float::integer_to_odd);
                (value as f32, odd.copysign(value as f32))
            }
        };
        match dtype {
            DType::Float32 => single.to_bits().into(),
            DType::Float16 => F16.encode(odd).into(),
            DType::BFloat16 => float::encode_bf16(odd).into(),
            DType::Float8E4M3Fn => E4M3FN.encode(odd).into(),
            DType::Float8E5M2 => E5M2.encode(odd).into(),
            _ => self.to_f64().to_bits(),
        }
    }
}

impl Default for Scalar {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

macro_rules! scalar_from {
    ($variant:ident: $($rust:ty),*) => {$(
        impl From<$rust> for Scalar {
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

scalar_from!(Int: bool, i8, i16, i32, i64, i128, u8, u16, u32, u64);
scalar_from!(Float: f32, f64);
