//! The inner loops, each built for the baseline and for the vector instruction sets.
//!
//! Kernels take raw pointers, since foreign memory is shared, and never assume alignment.
#![allow(unsafe_code)]

pub(crate) mod arithmetic;
pub(crate) mod bands;
mod caches;
pub(crate) mod cast;
#[cfg(target_arch = "x86_64")]
mod f16c;
pub(crate) mod gaps;
pub(crate) mod gather;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
pub(crate) mod reduce;
pub(crate) mod shuffle;
pub(crate) mod store;
pub(crate) mod transpose;
pub(crate) mod turns;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use caches::Caches;
pub(crate) use isa::Isa;
pub use isa::has_avx2;
#[cfg(target_arch = "x86_64")]
pub use isa::has_avx512;

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// Evaluates to a function pointer: `$body` as the compiler vectorises it for `$isa`.
///
/// NEON is part of aarch64's baseline, so only x86 needs more builds. Each costs time to compile, so
/// only the loops that gain from AVX-512 are marked `wide` and get one for that.
macro_rules! build_for {
    ($isa:expr, fn $(<$($t:ident: $bound:path),*>)? ($($arg:ident: $ty:ty),*) $(-> $ret:ty)? $body:block) => {{
        unsafe fn baseline $(<$($t: $bound),*>)? ($($arg: $ty),*) $(-> $ret)? $body
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn avx2 $(<$($t: $bound),*>)? ($($arg: $ty),*) $(-> $ret)? $body
        use $crate::kernels::Isa;
        let built: unsafe fn($($ty),*) $(-> $ret)? = match $isa {
            Isa::Portable => baseline $(::<$($t),*>)?,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx512 => avx2 $(::<$($t),*>)?,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => baseline $(::<$($t),*>)?,
        };
        built
    }};
    ($isa:expr, wide fn $(<$($t:ident: $bound:path),*>)? ($($arg:ident: $ty:ty),*) $(-> $ret:ty)? $body:block) => {{
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        unsafe fn avx512 $(<$($t: $bound),*>)? ($($arg: $ty),*) $(-> $ret)? $body
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::Isa::Avx512 => avx512 $(::<$($t),*>)? as unsafe fn($($ty),*) $(-> $ret)?,
            lower => build_for!(lower, fn $(<$($t: $bound),*>)? ($($arg: $ty),*) $(-> $ret)? $body),
        }
    }};
}
use build_for;

macro_rules! prefetchers {
    ($($(#[$doc:meta])* $name:ident: $x86:ident, $arm:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(address: *const u8) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: SSE is part of the baseline, and a prefetch never faults.
            unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::$x86 }>(address.cast());
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: a prefetch never faults and changes nothing.
            unsafe {
                std::arch::asm!($arm, in(reg) address.addr(), options(nostack, readonly, preserves_flags));
            }
            _ = address;
        }
    )*};
}

prefetchers! {
    /// Asks for the cache line of `address`, which need not be valid.
    prefetch: _MM_HINT_T0, "prfm pldl1keep, [{}]";
    /// [`prefetch`], into the second-level cache.
    prefetch_far: _MM_HINT_T1, "prfm pldl2keep, [{}]";
}

/// [`prefetch_far`] for each line of `len` bytes.
#[inline(always)]
pub(crate) fn prefetch_bytes(start: *const u8, len: usize) {
    (0..len).step_by(LINE).for_each(|at| prefetch_far(start.wrapping_add(at)));
}

/// [`prefetch`] for the line in which a streamed run starts or ends, unless that is at its border.
/// Such a line cannot be streamed, so it has to be read before it is written.
#[inline(always)]
pub(crate) fn prefetch_partial_line(end: *const u8) {
    if !end.addr().is_multiple_of(LINE) {
        prefetch(end);
    }
}
