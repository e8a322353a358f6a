//! Decodes and resamples audio, and makes its log-mel features.
//!
//! A *clip* is one encoded file, and a *stretch* is the part of it that is asked for. Lengths and
//! positions count the samples of one channel.

pub mod codec;
mod decode;
mod mel;
mod resample;

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::layout::Layout;
use stridewise_core::memory::PooledBytes;
use stridewise_core::tensor::Tensor;

pub use decode::{Request, decode, decoded_shape};
pub use mel::{LogMel, MelStyle};

/// The sample rates that can be resampled from or to, and made into features.
pub const RATES: std::ops::RangeInclusive<u32> = 1_000..=768_000;

/// A float32 matrix in recycled memory, all of which `write` must write unless it fails. Fresh pages
/// would cost a quarter of the time from FLAC to features.
fn written_by(shape: [usize; 2], write: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<Tensor> {
    let layout = Layout::new(&shape, DType::Float32)?;
    let leftovers = PooledBytes::new(layout.nbytes())?.into_buffer();
    let mut matrix = Tensor::from_buffer(leftovers, 0, layout)?;
    write(matrix.to_mut()?.as_mut_slice()?)?;
    Ok(matrix)
}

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
