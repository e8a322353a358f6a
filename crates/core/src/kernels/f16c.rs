//! Casts to and from float16 by x86's own instructions, which the compiler does not find.

use std::arch::x86_64::*;

use super::Isa;
use super::cast::Cast;
use crate::dtype::DType;
use crate::dtype::float::F16;

/// Defines a [`Cast`] that converts `$lanes` elements at a time, and leaves shorter runs to `$short`.
macro_rules! cast {
    ($name:ident, $features:literal, $lanes:literal, $short:ident, |$from:ident: $in:ty, $to:ident: $out:ty| $convert:expr) => {
        #[target_feature(enable = $features)]
        unsafe fn $name(src: *const u8, dst: *mut u8, count: usize) -> bool {
            // SAFETY: `Cast`'s contract, and no group reaches past `count`. The types differ in size,
            // so the two sides are apart, and the last group may overlap the one before it.
            unsafe {
                let Some(last) = count.checked_sub($lanes) else { return $short(src, dst, count) };
                let group = |at: usize| {
                    let ($from, $to) = (src.cast::<$in>().add(at), dst.cast::<$out>().add(at));
                    $convert
                };
                for index in 0..last.div_ceil($lanes) {
                    group(index * $lanes);
                }
                group(last);
            }
            false
        }
    };
}

cast!(widen_avx2, "avx2,f16c", 8, widen_each, |from: u16, to: f32| {
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast())))
});
cast!(widen_avx512, "avx512f", 16, widen_avx2, |from: u16, to: f32| {
    _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())))
});
cast!(narrow_avx2, "avx2,f16c", 8, narrow_each, |from: f32, to: u16| {
    _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from)))
});
cast!(narrow_avx512, "avx512f", 16, narrow_avx2, |from: f32, to: u16| {
    let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_loadu_ps(from));
    _mm256_storeu_si256(to.cast(), halves)
});
cast!(from_bytes_avx2, "avx2,f16c", 8, from_each_byte, |from: u8, to: u16| {
    let floats = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())));
    _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats))
});
cast!(from_bytes_avx512, "avx512f", 16, from_bytes_avx2, |from: u8, to: u16| {
    let floats = _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())));
    _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats))
});

/// The cast from `from` to `to`, if `isa` has instructions that make it one step.
pub(super) fn find(isa: Isa, from: DType, to: DType) -> Option<Cast> {
    let [avx2, avx512]: [Cast; 2] = match (from, to) {
        (DType::Float16, DType::Float32) => [widen_avx2, widen_avx512],
        (DType::Float32, DType::Float16) => [narrow_avx2, narrow_avx512],
        (DType::UInt8, DType::Float16) => [from_bytes_avx2, from_bytes_avx512],
        _ => return None,
    };
    match isa {
        Isa::Portable => None,
        Isa::Avx2 => Some(avx2),
        Isa::Avx512 => Some(avx512),
    }
}

unsafe fn widen_each(src: *const u8, dst: *mut u8, count: usize) -> bool {
    let (src, dst) = (src.cast::<u16>(), dst.cast::<f32>());
    for i in 0..count {
        // SAFETY: `Cast`'s contract.
        unsafe { dst.add(i).write_unaligned(F16.decode(src.add(i).read_unaligned().into())) };
    }
    false
}

unsafe fn narrow_each(src: *const u8, dst: *mut u8, count: usize) -> bool {
    let (src, dst) = (src.cast::<f32>(), dst.cast::<u16>());
    for i in 0..count {
        // SAFETY: `Cast`'s contract.
        unsafe { dst.add(i).write_unaligned(F16.encode(src.add(i).read_unaligned()) as u16) };
    }
    false
}

unsafe fn from_each_byte(src: *const u8, dst: *mut u8, count: usize) -> bool {
    for i in 0..count {
        // SAFETY: `Cast`'s contract.
        unsafe {
            dst.cast::<u16>().add(i).write_unaligned(F16.encode(src.add(i).read().into()) as u16)
        };
    }
    false
}
