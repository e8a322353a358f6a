//! Contiguous arithmetic in a working float type. Nothing is fused, so that every instruction
//! set gives the same bits.

use std::ops::{Mul, Sub};

use super::{Isa, build_for};
use crate::dtype::{DType, Element};

/// Maps `count` elements, given constants of the type that it writes.
///
/// `src` and `dst` must be valid for `count` elements, and be equal or apart.
pub(crate) type Arithmetic =
    unsafe fn(src: *const u8, dst: *mut u8, count: usize, constants: [*const u8; 3]);

/// `f32` or `f64`.
pub(crate) trait Working: Element + Mul<Output = Self> + Sub<Output = Self> {}

impl Working for f32 {}
impl Working for f64 {}

pub(super) trait Ordered: PartialOrd + Copy {}

impl<T: PartialOrd + Copy> Ordered for T {}

/// The two kernels for `(x * scale - mean) * factor`, whose constants are aligned.
#[derive(Clone, Copy)]
pub(crate) struct Normalise {
    /// Each constant points to one value.
    pub uniform: Arithmetic,
    /// Each constant points to a value for every element.
    pub varying: Arithmetic,
}

impl Normalise {
    /// The kernels that read `from` and compute in `working`, if there are any. Pixels and audio
    /// samples have their own, which saves them a cast.
    pub fn find(isa: Isa, from: DType, working: DType) -> Option<Self> {
        match (from, working) {
            (DType::UInt8, DType::Float32) => Some(Self::build::<u8, f32>(isa)),
            (DType::Int16, DType::Float32) => Some(Self::build::<i16, f32>(isa)),
            (DType::Float32, DType::Float32) => Some(Self::build::<f32, f32>(isa)),
            (DType::Float64, DType::Float64) => Some(Self::build::<f64, f64>(isa)),
            _ => None,
        }
    }

    fn build<S: Into<T>, T: Working>(isa: Isa) -> Self {
        let uniform = build_for!(isa, wide fn<S: Into<T>, T: Working>(src: *const u8, dst: *mut u8, count: usize, constants: [*const u8; 3]) {
            // SAFETY: the contracts of `Arithmetic` and of `Normalise`.
            unsafe {
                let [scale, mean, factor] = constants.map(|constant| *constant.cast::<T>());
                map(src, dst, count, |_, x: S| (x.into() * scale - mean) * factor);
            }
        });
        let varying = build_for!(isa, wide fn<S: Into<T>, T: Working>(src: *const u8, dst: *mut u8, count: usize, constants: [*const u8; 3]) {
            let [scale, mean, factor] = constants.map(|constant| constant.cast::<T>());
            // SAFETY: the contracts of `Arithmetic` and of `Normalise`.
            unsafe {
                map(src, dst, count, |i, x: S| (x.into() * *scale.add(i) - *mean.add(i)) * *factor.add(i));
            }
        });
        Self { uniform, varying }
    }
}

/// Clamps to the two values, low and high, that the first constant points to. NaN stays.
pub(super) fn clamp<T: Ordered>(isa: Isa) -> Arithmetic {
    build_for!(isa, fn<T: Ordered>(src: *const u8, dst: *mut u8, count: usize, constants: [*const u8; 3]) {
        // SAFETY: the contracts of `Arithmetic` and of this function.
        unsafe {
            let [low, high] = constants[0].cast::<[T; 2]>().read_unaligned();
            map(src, dst, count, |_, x: T| {
                let x = if high < x { high } else { x };
                if low > x { low } else { x }
            });
        }
    })
}

#[inline(always)]
unsafe fn map<S, T>(src: *const u8, dst: *mut u8, count: usize, f: impl Fn(usize, S) -> T) {
    let (src, dst) = (src.cast::<S>(), dst.cast::<T>());
    for i in 0..count {
        // SAFETY: `Arithmetic`'s contract.
        unsafe { dst.add(i).write_unaligned(f(i, src.add(i).read_unaligned())) };
    }
}
