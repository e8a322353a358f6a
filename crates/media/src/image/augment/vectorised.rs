//! Loops that are compiled once for each instruction set.
//!
//! None fuses a multiplication with an addition or sums floats in an order of the compiler's
//! choosing, so every processor gives the same bytes.
#![allow(unsafe_code)]

/// Defines functions whose bodies are compiled for the baseline, which has SSE2 or NEON, for AVX2 and
/// for AVX-512. What a body calls must be `#[inline(always)]` to share in that.
macro_rules! vectorised {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ty)? $body:block)*) => {$(
        $(#[$doc])*
        #[allow(unsafe_code)]
        $vis fn $name($($arg: $ty),*) $(-> $ret)? {
            #[inline(always)]
            fn baseline($($arg: $ty),*) $(-> $ret)? $body

            #[cfg(target_arch = "x86_64")]
            if stridewise_core::kernels::has_avx512() {
                #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")]
                fn avx512($($arg: $ty),*) $(-> $ret)? {
                    baseline($($arg),*)
                }
                // SAFETY: the processor has these parts of AVX-512.
                return unsafe { avx512($($arg),*) };
            } else if stridewise_core::kernels::has_avx2() {
                #[target_feature(enable = "avx2")]
                fn avx2($($arg: $ty),*) $(-> $ret)? {
                    baseline($($arg),*)
                }
                // SAFETY: the processor has AVX2.
                return unsafe { avx2($($arg),*) };
            }
            baseline($($arg),*)
        }
    )*};
}
pub(super) use vectorised;

/// `value` clamped to the levels of a byte, without its fraction. `as u8` means the same, but is
/// not vectorised.
#[inline(always)]
pub(super) fn truncated(value: f32) -> i32 {
    // SAFETY: the number is from 0 to 255, even if `value` is NaN.
    unsafe { smaller(larger(value, 0.0), 255.0).to_int_unchecked() }
}

/// `bound` if `value` is NaN. Unlike `f32::max`, it is one instruction.
#[inline(always)]
pub(super) fn larger(value: f32, bound: f32) -> f32 {
    if value > bound { value } else { bound }
}

#[inline(always)]
pub(super) fn smaller(value: f32, bound: f32) -> f32 {
    if value < bound { value } else { bound }
}
