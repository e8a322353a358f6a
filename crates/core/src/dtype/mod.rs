//! Element types: one table that yields the enum, its names and its sizes.

pub(crate) mod float;
mod join;
mod scalar;

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};
pub use scalar::Scalar;

/// The family of a dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One byte, true if not zero.
    Bool,
    /// Two's complement integers.
    Signed,
    /// Unsigned integers.
    Unsigned,
    /// Real floating point.
    Float,
    /// A pair of floats, moved but never computed with.
    Complex,
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $size:literal $kind:ident,)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that NumPy, ml_dtypes and torch share.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            /// Bytes per element.
            #[inline(always)]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }

            #[inline]
            #[doc(hidden)]
            pub const fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" 1 Bool,
    Int8 "int8" 1 Signed,
    Int16 "int16" 2 Signed,
    Int32 "int32" 4 Signed,
    Int64 "int64" 8 Signed,
    UInt8 "uint8" 1 Unsigned,
    UInt16 "uint16" 2 Unsigned,
    UInt32 "uint32" 4 Unsigned,
    UInt64 "uint64" 8 Unsigned,
    Float16 "float16" 2 Float,
    BFloat16 "bfloat16" 2 Float,
    Float32 "float32" 4 Float,
    Float64 "float64" 8 Float,
    Float8E4M3Fn "float8_e4m3fn" 1 Float,
    Float8E5M2 "float8_e5m2" 1 Float,
    Complex64 "complex64" 8 Complex,
    Complex128 "complex128" 16 Complex,
}

impl DType {
    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float)
    }

    /// Whether this is a signed or an unsigned integer type.
    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// The values of an integer or boolean type.
    pub(crate) fn integer_range(self) -> std::ops::Range<i128> {
        let bits = 8 * self.size();
        match self.kind() {
            Kind::Bool => 0..2,
            Kind::Signed => -(1 << (bits - 1))..1 << (bits - 1),
            _ => 0..1 << bits,
        }
    }

    /// The type of one real number of an element: half of a complex type, else the type itself.
    #[doc(hidden)]
    pub const fn component(self) -> Self {
        match self {
            Self::Complex64 => Self::Float32,
            Self::Complex128 => Self::Float64,
            real => real,
        }
    }

    /// The dtype of a family and a byte size. Of the 16-bit floats that is `float16`; an 8-bit
    /// float cannot be told this way.
    #[doc(hidden)]
    pub fn of_kind(kind: Kind, size: usize) -> Option<Self> {
        let found = Self::ALL.iter().find(|d| d.kind() == kind && d.size() == size);
        found.copied().filter(|d| !(d.is_float() && size == 1))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::named(name).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|d| d.name()).collect();
            error!(Type, "unknown dtype {name:?}; the dtypes are {}", known.join(", "))
        })
    }
}

/// A Rust type that is a tensor's element. The 8-bit floats have none: reinterpret them as `u8`.
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {
    /// The matching dtype.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    bool => Bool, i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64,
    u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64,
    half::f16 => Float16, half::bf16 => BFloat16, f32 => Float32, f64 => Float64,
    num_complex::Complex32 => Complex64, num_complex::Complex64 => Complex128
);
