//! What each operator and mathematical function does to tensors, as NumPy 2 has it.

use std::cmp::Ordering;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Kind, Scalar};
use stridewise_core::error::{Error, ErrorKind, Result, bail, error};
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;

use super::kernels::{self, working_dtype};
use super::promotion::{Type, float_for, real};
use crate::expr::value::filled_with;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Binary {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    And,
    Or,
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Maximum,
    Minimum,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unary {
    Negate,
    Invert,
    Abs,
    Log,
    Log1p,
    Sqrt,
}

/// The value of an operand.
#[derive(Clone)]
pub(super) enum Term {
    Tensor(Tensor),
    Number(Scalar),
}

impl Term {
    pub fn type_of(&self) -> Type {
        match self {
            Self::Tensor(tensor) => Type::Fixed(tensor.dtype()),
            Self::Number(number) => Type::Weak(*number),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(tensor) => tensor.shape(),
            Self::Number(_) => &[],
        }
    }

    /// The term as a kernel takes it for a result of `shape`, when the operands are joined as `dtype`.
    fn prepared(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let tensor = match self {
            Self::Tensor(tensor) if tensor.layout().size() == 1 => tensor.clone(),
            Self::Tensor(tensor) => tensor.broadcast_to(shape)?,
            // A number that is too large for a float becomes infinite.
            Self::Number(number) => filled_with(*number, &[], dtype)
                .or_else(|_| cast(filled_with(*number, &[], DType::Float64)?, dtype))?,
        };
        dense(tensor, working_dtype(dtype))
    }
}

impl Binary {
    /// What a comparison says of two values in this `order`. Other functions give nothing.
    pub fn holds_for(self, order: Ordering) -> Option<bool> {
        Some(match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
            _ => return None,
        })
    }

    pub fn is_comparison(self) -> bool {
        self.holds_for(Ordering::Equal).is_some()
    }

    pub fn dtype(self, left: Type, right: Type) -> Result<DType> {
        let joined = self.joined_dtype(left, right)?;
        Ok(if self.is_comparison() { DType::Bool } else { joined })
    }

    /// The dtype that both operands are given.
    fn joined_dtype(self, left: Type, right: Type) -> Result<DType> {
        let joined = left.join(right)?;
        let dtype = match (self, joined.kind()) {
            (Self::Divide, Kind::Float) => joined,
            (Self::Divide, _) => DType::Float64,
            (Self::FloorDivide | Self::Remainder, Kind::Bool) => DType::Int8,
            (Self::Subtract, Kind::Bool) => {
                bail!(Type, "booleans cannot be subtracted: use !=, or cast them to integers")
            }
            (Self::And | Self::Or, Kind::Float) => bail!(
                Type,
                "it needs booleans or integers, not {joined}; put parentheses around comparisons, as \
                 in (a > 0) & (b < 1)"
            ),
            _ => joined,
        };
        if !self.is_comparison() && !self.leaves_alone(right, dtype) {
            left.check_fit(dtype)?;
            right.check_fit(dtype)?;
        }
        Ok(dtype)
    }

    /// Whether it is a bound that no value of `dtype` can pass.
    fn leaves_alone(self, bound: Type, dtype: DType) -> bool {
        let harmless = |bound| if bound < 0 { Self::Maximum } else { Self::Minimum };
        bound.misfit(dtype).is_some_and(|bound| self == harmless(bound))
    }

    pub fn apply(self, left: &Term, right: &Term) -> Result<Tensor> {
        let types = [left.type_of(), right.type_of()];
        let dtype = self.joined_dtype(types[0], types[1])?;
        let shape = broadcast(left.shape(), right.shape())?;
        if let (Term::Tensor(values), Some(number)) = (left, types[1].misfit(dtype)) {
            // Every value of the dtype is on the same side of such a number as 0 is.
            return match self.holds_for(0.cmp(&number)) {
                Some(answer) => {
                    filled_with(answer.into(), &shape, DType::Bool)?.to_ref().to_tensor()
                }
                None => cast(values.clone(), dtype),
            };
        }
        if self.is_comparison() && dtype.is_float() && types.iter().all(|own| own.is_integer()) {
            return self.compare_mixed_signs(left, right);
        }
        let function = match (self, dtype) {
            (Self::Add, DType::Bool) => Self::Or,
            _ => self,
        };
        let sides = [left.prepared(dtype, &shape)?, right.prepared(dtype, &shape)?];
        let result = if self.is_comparison() { DType::Bool } else { dtype };
        let run = |sides: &[Tensor; 2], shape: &[usize]| {
            narrowed(kernels::binary(function, sides.each_ref(), shape)?, result)
        };
        match run(&sides, &shape)? {
            Some(result) => Ok(result),
            None => Err(self.failure(first_failure(sides, run)?, dtype)),
        }
    }

    /// Compares uint64 with signed integers exactly, which float64 would not.
    fn compare_mixed_signs(self, left: &Term, right: &Term) -> Result<Tensor> {
        let zero = Term::Number(Scalar::Int(0));
        let unsigned =
            |side: &Term| cast(Self::Maximum.apply(side, &zero)?, DType::UInt64).map(Term::Tensor);
        let unless_negative = Term::Tensor(self.apply(&unsigned(left)?, &unsigned(right)?)?);
        let (signed, order) = match left.type_of() {
            Type::Fixed(DType::UInt64) => (right, Ordering::Greater),
            _ => (left, Ordering::Less),
        };
        let (test, combine) = match self.holds_for(order) {
            Some(true) => (Self::Less, Self::Or),
            _ => (Self::AtLeast, Self::And),
        };
        combine.apply(&unless_negative, &Term::Tensor(test.apply(signed, &zero)?))
    }

    fn failure(self, [left, right]: [Scalar; 2], dtype: DType) -> Error {
        let symbol = match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::FloorDivide => "//",
            _ => "%",
        };
        if right == Scalar::Int(0) {
            return error!(
                Value,
                "{left} {symbol} 0 has no value as {dtype}; cast to a float to get inf or NaN"
            );
        }
        let wider = if dtype.size() < 8 { "int64" } else { "float64" };
        error!(
            Overflow,
            "{left} {symbol} {right} overflows {dtype}; add .cast(\"{wider}\") before it"
        )
    }
}

impl Unary {
    pub fn dtype(self, input: DType) -> Result<DType> {
        match (self, real(input)?.kind()) {
            (Self::Negate, Kind::Bool) => {
                bail!(Type, "booleans have no negative: use ~, or cast them to integers")
            }
            (Self::Invert, Kind::Float) => bail!(
                Type,
                "it needs booleans or integers, not {input}; put parentheses around a comparison, \
                 as in ~(a > 0)"
            ),
            (Self::Negate | Self::Invert | Self::Abs, _) => Ok(input),
            (Self::Log | Self::Log1p | Self::Sqrt, _) => Ok(float_for(input)),
        }
    }

    pub fn apply(self, values: Tensor) -> Result<Tensor> {
        let dtype = self.dtype(values.dtype())?;
        if dtype.is_float() {
            let result = kernels::unary(self, &dense(values, working_dtype(dtype))?)?;
            return cast(result.expect("floats do not fail"), dtype);
        }
        let own = Term::Tensor(values.clone());
        let subtracted_from =
            |number: i128| Binary::Subtract.apply(&Term::Number(number.into()), &own);
        match (self, dtype.kind()) {
            (Self::Invert, Kind::Bool) => {
                Binary::Equal.apply(&own, &Term::Tensor(filled_with(false.into(), &[], dtype)?))
            }
            (Self::Invert, Kind::Signed) => subtracted_from(-1),
            (Self::Invert, _) => subtracted_from((1 << (8 * dtype.size())) - 1),
            (Self::Abs, Kind::Signed) => {
                Binary::Maximum.apply(&own, &Term::Tensor(subtracted_from(0)?))
            }
            (Self::Abs, _) => Ok(values),
            _ => subtracted_from(0),
        }
    }
}

/// The shape that both are repeated to fill.
pub(super) fn broadcast(left: &[usize], right: &[usize]) -> Result<Dims> {
    let (long, short) = if left.len() < right.len() { (right, left) } else { (left, right) };
    let mut shape = Dims::from_slice(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        match (*extent, other) {
            (1, _) => *extent = other,
            (own, _) if own == other || other == 1 => {}
            _ => bail!(Value, "shapes {left:?} and {right:?} cannot be broadcast together"),
        }
    }
    Ok(shape)
}

fn cast(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype { Ok(tensor) } else { Convert::new().dtype(dtype).run(&tensor) }
}

/// The tensor as `dtype`, row-major and aligned. It is copied only if it is not so already.
pub(super) fn dense(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    let is_ready = tensor.dtype() == dtype
        && tensor.as_ptr().addr().is_multiple_of(dtype.size())
        && tensor.to_ref().as_bytes().is_some();
    if is_ready { Ok(tensor) } else { Convert::new().dtype(dtype).run(&tensor) }
}

/// A kernel's result as `dtype`, unless it failed or does not fit.
fn narrowed(result: Option<Tensor>, dtype: DType) -> Result<Option<Tensor>> {
    let Some(result) = result else { return Ok(None) };
    match if dtype == DType::Bool { result.reinterpret(dtype) } else { cast(result, dtype) } {
        Err(error) if error.kind() == ErrorKind::Overflow => Ok(None),
        other => other.map(Some),
    }
}

/// The first pair of elements on which `run` fails, found by halving.
fn first_failure(
    sides: [Tensor; 2],
    run: impl Fn(&[Tensor; 2], &[usize]) -> Result<Option<Tensor>>,
) -> Result<[Scalar; 2]> {
    let flat = [sides[0].reshape(&[-1])?, sides[1].reshape(&[-1])?];
    let part = |start: usize, end: usize| {
        let of = |side: &Tensor| match side.shape() {
            [1] => Ok(side.clone()),
            _ => side.index(&[(start as isize..end as isize).into()]),
        };
        Ok::<_, Error>([of(&flat[0])?, of(&flat[1])?])
    };
    let mut suspects = 0..flat[0].shape()[0].max(flat[1].shape()[0]);
    while suspects.len() > 1 {
        let middle = suspects.start + suspects.len() / 2;
        match run(&part(suspects.start, middle)?, &[middle - suspects.start])? {
            Some(_) => suspects.start = middle,
            None => suspects.end = middle,
        }
    }
    let [left, right] = part(suspects.start, suspects.end)?;
    Ok([left.to_ref().get(&[0])?, right.to_ref().get(&[0])?])
}
