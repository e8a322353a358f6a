//! The dtype of a result, by NumPy 2's rules.

use stridewise_core::dtype::{DType, Kind, Scalar};
use stridewise_core::error::{Result, bail};

/// The type of an operand.
#[derive(Clone, Copy)]
pub(super) enum Type {
    Fixed(DType),
    /// A plain number, which takes the dtype of the other operand if that is of its kind.
    Weak(Scalar),
}

impl Type {
    /// The dtype in which two operands are combined. One of them at least is fixed.
    pub fn join(self, other: Self) -> Result<DType> {
        let dtype = match (self, other) {
            // Only for 64-bit integers does no dtype hold both sides.
            (Self::Fixed(left), Self::Fixed(right)) => {
                real(left)?.join(real(right)?).unwrap_or(DType::Float64)
            }
            (Self::Fixed(dtype), Self::Weak(number)) | (Self::Weak(number), Self::Fixed(dtype)) => {
                match (real(dtype)?.kind(), number) {
                    (Kind::Bool, Scalar::Int(_)) => DType::Int64,
                    (Kind::Float, _) | (_, Scalar::Int(_)) => dtype,
                    _ => DType::Float64,
                }
            }
            (Self::Weak(_), Self::Weak(_)) => unreachable!("a step has an input"),
        };
        Ok(dtype)
    }

    /// Refuses a plain integer that an integer `dtype` cannot hold.
    pub fn check_fit(self, dtype: DType) -> Result<()> {
        match self.misfit(dtype) {
            Some(number) => bail!(
                Overflow,
                "{number} does not fit {dtype}, the dtype of the rows; cast them to a wider one first"
            ),
            None => Ok(()),
        }
    }

    /// The plain integer, if it is one that an integer `dtype` cannot hold.
    pub fn misfit(self, dtype: DType) -> Option<i128> {
        let Self::Weak(number @ Scalar::Int(value)) = self else { return None };
        (dtype.is_integer() && number.encode(dtype).is_err()).then_some(value)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Fixed(dtype) if dtype.is_integer())
    }
}

/// `dtype`, unless it is complex.
pub(super) fn real(dtype: DType) -> Result<DType> {
    if dtype.kind() == Kind::Complex {
        bail!(Type, "the rows are {dtype}, and steps compute only with real numbers; use apply");
    }
    Ok(dtype)
}

/// The dtype of a logarithm or a root: the narrowest float that holds `dtype`, or else float64.
pub(super) fn float_for(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { dtype.join(DType::Float16).unwrap_or(DType::Float64) }
}
