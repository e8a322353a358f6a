//! Contiguous arithmetic in a working float type. Nothing is fused, so that every instruction
//! set gives the same bits.

use std::ops::{Mul, Neg, Sub};

use super::{Isa, build_for};
use crate::Element;

/// Maps `count` elements, given constants of the same type.
///
/// `src` and `dst` must be valid for `count` elements, and be equal or apart.
pub(crate) type Arithmetic =
    unsafe fn(src: *const u8, dst: *mut u8, count: usize, constants: [*const u8; 3]);

/// `f32` or `f64`.
pub(crate) trait Working:
    Element + PartialOrd + Mul<Output = Self> + Sub<Output = Self> + Neg<Output = Self>
{
}

impl Working for f32 {}
impl Working for f64 {}

/// `(x * scale - mean) * factor`, where each constant points to one aligned value.
pub(crate) fn normalise_uniform<T: Working>(isa: Isa) -> Arithmetic {
    build_for!(isa, fn<T: Working>(src: *const u8, dst: *mut u8, count: usize, constants: [*const u8; 3]) {
        // SAFETY: the contracts of `Arithmetic` and of this function.
        unsafe {
            let [scale, mean, factor] = constants.map(|constant| *constant.cast::<T>());
            map(src, dst, count, |_, x: T| (x * scale - mean) * factor);
        }
    })
}

/// `(x * scale - mean) * factor`, where each constant points to `count` aligned values.
pub(crate) fn normalise_varying<T: Working>(isa: Isa) -> Arithmetic {
    build_for!(isa, fn<T: Working>(src: *const u8, dst: *mut u8, count: usize, constants: [*const u8; 3]) {
        let [scale, mean, factor] = constants.map(|constant| constant.cast::<T>());
        // SAFETY: the contracts of `Arithmetic` and of this function.
        unsafe { map(src, dst, count, |i, x: T| (x * *scale.add(i) - *mean.add(i)) * *factor.add(i)) }
    })
}

/// Clamps to the one aligned value, and its negative, that the first constant points to. NaN stays.
pub(crate) fn clamp<T: Working>(isa: Isa) -> Arithmetic {
    build_for!(isa, fn<T: Working>(src: *const u8, dst: *mut u8, count: usize, constants: [*const u8; 3]) {
        // SAFETY: the contracts of `Arithmetic` and of this function.
        unsafe {
            let limit = *constants[0].cast::<T>();
            map(src, dst, count, |_, x: T| {
                let x = if limit < x { limit } else { x };
                if -limit > x { -limit } else { x }
            });
        }
    })
}

#[inline(always)]
unsafe fn map<T>(src: *const u8, dst: *mut u8, count: usize, f: impl Fn(usize, T) -> T) {
    let (src, dst) = (src.cast::<T>(), dst.cast::<T>());
    for i in 0..count {
        // SAFETY: `Arithmetic`'s contract.
        unsafe { dst.add(i).write_unaligned(f(i, src.add(i).read_unaligned())) };
    }
}
