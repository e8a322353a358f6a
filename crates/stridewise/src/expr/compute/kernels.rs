//! The inner loops, each compiled for every instruction set. None fuses a product with a sum, so
//! all give the same bits.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use stridewise_core::dtype::{DType, Element};
use stridewise_core::error::Result;
use stridewise_core::memory::Pool;
use stridewise_core::tensor::Tensor;

use super::function::{Binary, Unary};
use super::logarithm::{log, log1p, short_log, short_log1p};

/// An operand of one element is repeated this many times, so that no loop needs a second form.
const REPEATS: usize = 256;

/// The dtype in which values of `dtype` are computed. Few dtypes make few loops to compile.
pub(super) fn working_dtype(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::UInt8 => DType::UInt8,
        DType::Int8 | DType::Int16 | DType::UInt16 | DType::Int32 => DType::Int32,
        DType::UInt32 | DType::Int64 => DType::Int64,
        DType::UInt64 | DType::Float64 => dtype,
        _ => DType::Float32,
    }
}

/// `function` of row-major tensors of one working dtype, each of `shape` or of one element. There is
/// no result if an integer overflows or is divided by zero. Comparisons give bytes of 0 and 1.
pub(super) fn binary(
    function: Binary,
    sides: [&Tensor; 2],
    shape: &[usize],
) -> Result<Option<Tensor>> {
    match sides[0].dtype() {
        DType::UInt8 => binary_of::<u8>(function, sides, shape),
        DType::Int32 => binary_of::<i32>(function, sides, shape),
        DType::Int64 => binary_of::<i64>(function, sides, shape),
        DType::UInt64 => binary_of::<u64>(function, sides, shape),
        DType::Float32 => binary_of::<f32>(function, sides, shape),
        _ => binary_of::<f64>(function, sides, shape),
    }
}

/// `function` of a row-major tensor of float32 or float64. Both are computed as float64.
pub(super) fn unary(function: Unary, values: &Tensor) -> Result<Option<Tensor>> {
    match values.dtype() {
        DType::Float32 => unary_of(function, values, f64::from, |wide| wide as f32),
        _ => unary_of(function, values, |wide: f64| wide, |wide| wide),
    }
}

fn unary_of<T: Element>(
    function: Unary,
    values: &Tensor,
    widen: impl Fn(T) -> f64 + Copy,
    round: impl Fn(f64) -> T + Copy,
) -> Result<Option<Tensor>> {
    macro_rules! each {
        ($function:expr) => {
            zip(
                [values; 2],
                values.shape(),
                #[inline(always)]
                move |x, _| (round($function(widen(x))), false),
            )
        };
    }
    match function {
        Unary::Negate => each!(|x: f64| -x),
        Unary::Abs => each!(f64::abs),
        Unary::Sqrt => each!(f64::sqrt),
        Unary::Log if T::DTYPE == DType::Float32 => each!(short_log),
        Unary::Log1p if T::DTYPE == DType::Float32 => each!(short_log1p),
        Unary::Log => each!(log),
        Unary::Log1p => each!(log1p),
        Unary::Invert => unreachable!("floats have no bits to invert"),
    }
}

fn binary_of<T: Number>(
    function: Binary,
    sides: [&Tensor; 2],
    shape: &[usize],
) -> Result<Option<Tensor>> {
    let swapped = [sides[1], sides[0]];
    let less = |a: T, b: T| (u8::from(a < b), false);
    let at_most = |a: T, b: T| (u8::from(a <= b), false);
    // A NaN on either side is the result of these two, as in NumPy.
    let is_nan = |a: T| a.partial_cmp(&a).is_none();
    let maximum = |a: T, b: T| (if a >= b || is_nan(a) { a } else { b }, false);
    let minimum = |a: T, b: T| (if a <= b || is_nan(a) { a } else { b }, false);
    match function {
        Binary::Equal => zip(sides, shape, |a: T, b: T| (u8::from(a == b), false)),
        Binary::NotEqual => zip(sides, shape, |a: T, b: T| (u8::from(a != b), false)),
        Binary::Less => zip(sides, shape, less),
        Binary::Greater => zip(swapped, shape, less),
        Binary::AtMost => zip(sides, shape, at_most),
        Binary::AtLeast => zip(swapped, shape, at_most),
        Binary::Maximum => zip(sides, shape, maximum),
        Binary::Minimum => zip(sides, shape, minimum),
        _ => T::arithmetic(function, sides, shape),
    }
}

trait Number: Element + PartialOrd {
    /// [`binary`], for the functions that differ between integers and floats.
    fn arithmetic(function: Binary, sides: [&Tensor; 2], shape: &[usize])
    -> Result<Option<Tensor>>;
}

macro_rules! integers {
    ($($own:ty => $wide:ty),*) => {$(
        impl Number for $own {
            fn arithmetic(function: Binary, sides: [&Tensor; 2], shape: &[usize]) -> Result<Option<Tensor>> {
                let is_negative = |number: Self| <$wide>::from(number) < 0;
                // The machine rounds a quotient towards zero, and Python rounds it down.
                let is_rounded_up = |rest: Self, b: Self| rest != 0 && is_negative(rest) != is_negative(b);
                // The checks are comparisons, which vectors have, and not the carry flag.
                match function {
                    Binary::Add => zip(sides, shape, |a: Self, b: Self| {
                        let sum = a.wrapping_add(b);
                        (sum, (sum < a) != is_negative(b))
                    }),
                    Binary::Subtract => zip(sides, shape, |a: Self, b: Self| {
                        let difference = a.wrapping_sub(b);
                        (difference, (difference > a) != is_negative(b))
                    }),
                    Binary::Multiply => zip(sides, shape, |a: Self, b: Self| {
                        let product = <$wide>::from(a).wrapping_mul(b.into());
                        (product as Self, <$wide>::from(product as Self) != product)
                    }),
                    Binary::FloorDivide => zip(sides, shape, |a: Self, b: Self| match a.checked_div(b) {
                        Some(quotient) => (quotient - Self::from(is_rounded_up(a % b, b)), false),
                        None => (0, true),
                    }),
                    Binary::Remainder => zip(sides, shape, |a: Self, b: Self| {
                        let rest = a.checked_rem(b).unwrap_or(0);
                        (if is_rounded_up(rest, b) { rest + b } else { rest }, b == 0)
                    }),
                    Binary::And => zip(sides, shape, |a: Self, b: Self| (a & b, false)),
                    Binary::Or => zip(sides, shape, |a: Self, b: Self| (a | b, false)),
                    _ => unreachable!("integers are divided as floats"),
                }
            }
        }
    )*};
}

integers!(u8 => i32, i32 => i64, i64 => i128, u64 => i128);

macro_rules! floats {
    ($($own:ty),*) => {$(
        impl Number for $own {
            fn arithmetic(function: Binary, sides: [&Tensor; 2], shape: &[usize]) -> Result<Option<Tensor>> {
                /// The quotient, rounded down, and the remainder, which has the sign of `b`.
                fn divide(a: $own, b: $own) -> ($own, $own) {
                    let rest = a % b;
                    if b == 0.0 {
                        return (a / b, rest);
                    }
                    let is_rounded_up = rest != 0.0 && (rest < 0.0) != (b < 0.0);
                    // This is a whole number but for its rounding, where `a / b` may be off by one.
                    let near = (a - rest) / b - <$own>::from(u8::from(is_rounded_up));
                    let whole = near.floor() + <$own>::from(u8::from(near - near.floor() > 0.5));
                    let rest = if is_rounded_up { rest + b } else { rest };
                    (whole.copysign(a / b), rest.copysign(b))
                }
                match function {
                    Binary::Add => zip(sides, shape, |a: Self, b: Self| (a + b, false)),
                    Binary::Subtract => zip(sides, shape, |a: Self, b: Self| (a - b, false)),
                    Binary::Multiply => zip(sides, shape, |a: Self, b: Self| (a * b, false)),
                    Binary::Divide => zip(sides, shape, |a: Self, b: Self| (a / b, false)),
                    Binary::FloorDivide => zip(sides, shape, |a, b| (divide(a, b).0, false)),
                    Binary::Remainder => zip(sides, shape, |a, b| (divide(a, b).1, false)),
                    _ => unreachable!("floats have no bits to combine"),
                }
            }
        }
    )*};
}

floats!(f32, f64);

/// A loop that writes every element of its output, and says whether any failed.
type Kernel<'a, T, R> = &'a dyn Fn(&[T], &[T], &mut [MaybeUninit<R>]) -> bool;

/// `each` of every pair of elements. It gives a result, and whether that failed.
fn zip<T: Element, R: Element>(
    sides: [&Tensor; 2],
    shape: &[usize],
    each: impl Fn(T, T) -> (R, bool),
) -> Result<Option<Tensor>> {
    drive(sides, shape, &|left, right, out| {
        #[cfg(target_arch = "x86_64")]
        if stridewise_core::kernels::has_avx2() {
            // SAFETY: the processor has AVX2.
            return unsafe { each_with_avx2(left, right, out, &each) };
        }
        each_pair(left, right, out, &each)
    })
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn each_with_avx2<T: Copy, R>(
    left: &[T],
    right: &[T],
    out: &mut [MaybeUninit<R>],
    each: &impl Fn(T, T) -> (R, bool),
) -> bool {
    each_pair(left, right, out, each)
}

#[inline(always)]
fn each_pair<T: Copy, R>(
    left: &[T],
    right: &[T],
    out: &mut [MaybeUninit<R>],
    each: &impl Fn(T, T) -> (R, bool),
) -> bool {
    let left = &left[..out.len()];
    let right = &right[..out.len()];
    let mut has_failed = false;
    for at in 0..out.len() {
        let (result, failed) = each(left[at], right[at]);
        out[at].write(result);
        has_failed |= failed;
    }
    has_failed
}

fn drive<T: Element, R: Element>(
    sides: [&Tensor; 2],
    shape: &[usize],
    kernel: Kernel<'_, T, R>,
) -> Result<Option<Tensor>> {
    let sides = [sides[0].as_slice::<T>()?, sides[1].as_slice::<T>()?];
    // SAFETY: the kernel writes every element, or the tensor is dropped unread.
    let result = unsafe { Tensor::uninit(shape, R::DTYPE, Pool)? };
    let len = result.layout().size();
    if len == 0 {
        return Ok(Some(result));
    }
    // SAFETY: the memory is new, aligned, and has room for `len` elements.
    let out = unsafe { std::slice::from_raw_parts_mut(result.as_ptr().cast_mut().cast(), len) };
    if sides.iter().all(|side| side.len() == len) {
        return Ok((!kernel(sides[0], sides[1], out)).then_some(result));
    }
    let repeated = [sides[usize::from(sides[0].len() > 1)][0]; REPEATS];
    for (index, out) in out.chunks_mut(REPEATS).enumerate() {
        let [left, right] =
            sides.map(|side| if side.len() == 1 { &repeated } else { &side[index * REPEATS..] });
        if kernel(left, right, out) {
            return Ok(None);
        }
    }
    Ok(Some(result))
}
