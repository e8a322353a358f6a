//! Decodes and resamples audio, and makes its log-mel features.
//!
//! A *clip* is one encoded file, and a *stretch* is the part of it that is asked for. Lengths and
//! positions count the samples of one channel.

pub mod codec;
mod decode;
mod mel;
mod resample;

pub use decode::{Request, decode, decoded_shape};
pub use mel::{LogMel, MelStyle};

/// The sample rates that can be resampled from or to, and made into features.
pub const RATES: std::ops::RangeInclusive<u32> = 1_000..=768_000;

/// Runs `work`, compiled for the widest vectors that may be used. It must be `#[inline(always)]`,
/// as must what it calls. Nothing is fused or reordered, so the result is the same at every level.
#[allow(unsafe_code)]
#[inline]
fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if stridewise_core::kernels::has_avx2() {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}
