//! Contiguous casts. The engine chains them, so that types add up and do not multiply.

use std::marker::PhantomData;
use std::ops::BitOr;

use super::arithmetic::{self, Arithmetic};
use super::{Isa, build_for};
use crate::dtype::DType;
use crate::dtype::float::{self, E4M3FN, E5M2, F16};

/// Converts `count` elements, and tells whether any did not fit an integer type.
///
/// The pointers must be valid for `count` elements, and be equal or apart.
pub(crate) type Cast = unsafe fn(src: *const u8, dst: *mut u8, count: usize) -> bool;

/// Gives `$then` with `$t` as the Rust type of an integer dtype, or else `$other`.
macro_rules! with_integer {
    ($dtype:expr, $t:ident => $then:expr, $other:expr) => {
        with_type!($dtype, $t => $then, $other, Int8 i8, Int16 i16, Int32 i32, Int64 i64,
            UInt8 u8, UInt16 u16, UInt32 u32, UInt64 u64)
    };
}

macro_rules! with_real {
    ($dtype:expr, $t:ident => $then:expr) => {
        with_type!($dtype, $t => $then,
            with_integer!($dtype, $t => $then, unreachable!("complex types are never cast")),
            Bool Flag, Float32 f32, Float64 f64, Float16 Half, BFloat16 Brain,
            Float8E4M3Fn E4M3, Float8E5M2 E5)
    };
}

macro_rules! with_type {
    ($dtype:expr, $t:ident => $then:expr, $other:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $t = $rust;
                $then
            })*
            _ => $other,
        }
    };
}

/// A cast to or from float16 in one step, if the processor has instructions for it.
pub(crate) fn native(isa: Isa, from: DType, to: DType) -> Option<Cast> {
    #[cfg(target_arch = "x86_64")]
    let cast = super::f16c::find(isa, from, to);
    #[cfg(not(target_arch = "x86_64"))]
    let (cast, _) = (None, (isa, from, to));
    cast
}

/// Any real type to float64, rounding once.
pub(crate) fn to_f64(isa: Isa, from: DType) -> Cast {
    with_real!(from, S => build::<ToF64<S>>(isa))
}

/// Any real type to float32, rounding once.
pub(crate) fn to_f32(isa: Isa, from: DType) -> Cast {
    native(isa, from, DType::Float32)
        .unwrap_or_else(|| with_real!(from, S => build::<ToF32<S>>(isa)))
}

/// Any real type to a float32 that [`narrow`] can round as if from the exact value.
pub(crate) fn to_odd_f32(isa: Isa, from: DType) -> Cast {
    with_type!(from, S => build::<ToOdd<S>>(isa), to_f32(isa, from),
        Int32 i32, Int64 i64, UInt32 u32, UInt64 u64, Float64 f64)
}

/// Float32 to a narrower float.
pub(crate) fn narrow(isa: Isa, to: DType) -> Cast {
    if let Some(cast) = native(isa, DType::Float32, to) {
        return cast;
    }
    with_type!(to, D => build::<Narrow<D>>(isa), unreachable!("{to} is no narrow float"),
        Float16 Half, BFloat16 Brain, Float8E4M3Fn E4M3, Float8E5M2 E5)
}

/// Any real type to bool.
pub(crate) fn to_bool(isa: Isa, from: DType) -> Cast {
    with_real!(from, S => build::<NonZero<S>>(isa))
}

/// An integer type, float32 or float64 to an integer type. What does not fit wraps if it was an
/// integer, and is clamped if it was a float.
pub(crate) fn to_integer(isa: Isa, from: DType, to: DType) -> Cast {
    with_integer!(to, D => match from {
        DType::Float32 => build::<Truncate<f32, D>>(isa),
        DType::Float64 => build::<Truncate<f64, D>>(isa),
        _ => with_integer!(from, S => build::<Resize<S, D>>(isa), unreachable!("{from} is widened first")),
    }, unreachable!("{to} is no integer"))
}

/// Clamps an integer type, float32 or float64, as [`arithmetic::clamp`] does.
pub(crate) fn clamp(isa: Isa, dtype: DType) -> Arithmetic {
    with_type!(dtype, T => arithmetic::clamp::<T>(isa),
        with_integer!(dtype, T => arithmetic::clamp::<T>(isa), unreachable!("{dtype} is widened first")),
        Float32 f32, Float64 f64)
}

fn build<O: Operation>(isa: Isa) -> Cast {
    build_for!(isa, wide fn<O: Operation>(src: *const u8, dst: *mut u8, count: usize) -> bool {
        let (src, dst) = (src.cast::<O::In>(), dst.cast::<O::Out>());
        let mut misfits = O::Lost::default();
        for i in 0..count {
            // SAFETY: `Cast`'s contract; any bits are a valid `In`.
            let (value, lost) = O::apply(unsafe { src.add(i).read_unaligned() });
            // SAFETY: `Cast`'s contract.
            unsafe { dst.add(i).write_unaligned(value) };
            misfits = misfits | lost;
        }
        misfits != O::Lost::default()
    })
}

trait Bits: Copy + Default + PartialEq + BitOr<Output = Self> + From<bool> {}
impl<T: Copy + Default + PartialEq + BitOr<Output = T> + From<bool>> Bits for T {}

trait Operation {
    type In: Copy;
    type Out: Copy;
    /// As wide as the input, so that gathering it costs one instruction per register.
    type Lost: Bits;
    /// The result, and anything but zero if the value did not fit.
    fn apply(value: Self::In) -> (Self::Out, Self::Lost);
}

macro_rules! operations {
    ($($name:ident<$($t:ident: $bound:path),*>($value:ident: $in:ty) -> ($out:ty, $lost:ty) $body:block)*) => {$(
        #[allow(unused_parens)]
        struct $name<$($t),*>(PhantomData<($($t),*)>);
        impl<$($t: $bound),*> Operation for $name<$($t),*> {
            type In = $in;
            type Out = $out;
            type Lost = $lost;
            #[inline(always)]
            fn apply($value: $in) -> ($out, $lost) $body
        }
    )*};
}

operations! {
    ToF64<S: Real>(value: S) -> (f64, bool) { (value.to_f64(), false) }
    ToF32<S: Real>(value: S) -> (f32, bool) { (value.to_f32(), false) }
    ToOdd<S: Real>(value: S) -> (f32, bool) { (value.to_odd(), false) }
    NonZero<S: Real>(value: S) -> (bool, bool) { (value.is_nonzero(), false) }
    Narrow<D: NarrowFloat>(value: f32) -> (D, bool) { (D::encode(value), false) }
    Resize<S: Integer, D: Integer>(value: S) -> (D, S) {
        // The shared range holds a power of two of values, so a misfit shows in the high bits.
        let (low, high) = (S::MIN.max(D::MIN), S::MAX.min(D::MAX));
        (D::wrap(value.into()), S::wrap((value.into() - low) & !(high - low)))
    }
    Truncate<S: WideFloat, D: Integer>(value: S) -> (D, S::Lost) {
        // `MIN - 1` may round to `MIN`, hence the second test; `MAX + 1` is a power of two.
        let below = (value <= S::near(D::MIN - 1)) & (value < S::near(D::MIN));
        let above = value >= S::near(D::MAX + 1);
        let lost = below | above | value.is_nan();
        // SAFETY: what is left is finite, and fits once its fraction is dropped.
        let kept = unsafe { (if lost { S::near(0) } else { value }).truncate() };
        (if above { D::wrap(D::MAX) } else if below { D::wrap(D::MIN) } else { kept }, lost.into())
    }
}

/// An element that is one real number.
trait Real: Copy {
    fn to_f32(self) -> f32;
    fn is_nonzero(self) -> bool;

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.to_f32().into()
    }

    #[inline(always)]
    fn to_odd(self) -> f32 {
        float::round_to_odd(self.to_f64())
    }
}

trait NarrowFloat: Copy {
    fn encode(value: f32) -> Self;
}

trait Integer: Bits + Into<i128> {
    const MIN: i128;
    const MAX: i128;
    fn wrap(value: i128) -> Self;
    /// The value must fit once its fraction is dropped.
    unsafe fn from_f32(value: f32) -> Self;
    /// The value must fit once its fraction is dropped.
    unsafe fn from_f64(value: f64) -> Self;
}

trait WideFloat: Copy + PartialOrd {
    type Lost: Bits;
    fn near(value: i128) -> Self;
    fn is_nan(self) -> bool;
    /// The value must fit once its fraction is dropped.
    unsafe fn truncate<D: Integer>(self) -> D;
}

macro_rules! primitives {
    ($($rust:ty $(: $to_f64:path { $($extra:item)* })?),*) => {$(
        impl Real for $rust {
            #[inline(always)]
            fn to_f32(self) -> f32 { self as f32 }
            #[inline(always)]
            fn to_f64(self) -> f64 { ($($to_f64,)? |value: $rust| value as f64,).0(self) }
            #[inline(always)]
            fn is_nonzero(self) -> bool { self != 0 as $rust }
            $($($extra)*)?
        }
    )*};
}

primitives!(i8, i16, i32, u8, u16, u32, f32, f64,
    u64: float::u64_to_f64 { #[inline(always)] fn to_odd(self) -> f32 { float::integer_to_odd(self) } },
    i64: float::i64_to_f64 {
        #[inline(always)]
        fn to_odd(self) -> f32 {
            let magnitude = float::integer_to_odd(self.unsigned_abs());
            if self < 0 { -magnitude } else { magnitude }
        }
    }
);

macro_rules! integers {
    ($($rust:ty),*) => {$(
        impl Integer for $rust {
            const MIN: i128 = <$rust>::MIN as i128;
            const MAX: i128 = <$rust>::MAX as i128;
            #[inline(always)]
            fn wrap(value: i128) -> Self { value as Self }
            #[inline(always)]
            unsafe fn from_f32(value: f32) -> Self {
                // SAFETY: the caller's promise.
                unsafe { value.to_int_unchecked() }
            }
            #[inline(always)]
            unsafe fn from_f64(value: f64) -> Self {
                // SAFETY: the caller's promise.
                unsafe { value.to_int_unchecked() }
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! wide_floats {
    ($($rust:ty: $bits:ty, $from:ident);*) => {$(
        impl WideFloat for $rust {
            type Lost = $bits;
            #[inline(always)]
            fn near(value: i128) -> Self { value as Self }
            #[inline(always)]
            fn is_nan(self) -> bool { self.is_nan() }
            #[inline(always)]
            unsafe fn truncate<D: Integer>(self) -> D {
                // SAFETY: the caller's promise.
                unsafe { D::$from(self) }
            }
        }
    )*};
}

wide_floats!(f32: u32, from_f32; f64: u64, from_f64);

macro_rules! narrow_floats {
    ($($name:ident($bits:ty): $decode:expr, $encode:expr;)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name($bits);

        impl Real for $name {
            #[inline(always)]
            fn to_f32(self) -> f32 { $decode(u32::from(self.0)) }
            #[inline(always)]
            fn is_nonzero(self) -> bool { self.0 << 1 != 0 }
        }

        impl NarrowFloat for $name {
            #[inline(always)]
            fn encode(value: f32) -> Self { Self($encode(value) as $bits) }
        }
    )*};
}

narrow_floats! {
    Half(u16): |code| F16.decode(code), |value| F16.encode(value);
    Brain(u16): float::decode_bf16, float::encode_bf16;
    E4M3(u8): |code| E4M3FN.decode(code), |value| E4M3FN.encode(value);
    E5(u8): |code| E5M2.decode(code), |value| E5M2.encode(value);
}

/// A foreign boolean, whose byte may be anything.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Flag(u8);

impl Real for Flag {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self.0.min(1).into()
    }

    #[inline(always)]
    fn is_nonzero(self) -> bool {
        self.0 != 0
    }
}
