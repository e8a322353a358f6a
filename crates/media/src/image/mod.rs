//! Decodes and resizes images.

mod choices;
pub mod codec;
pub mod resample;

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::layout::{Dims, Index, Layout};
use stridewise_core::memory::PooledBytes;
use stridewise_core::tensor::Tensor;

pub use choices::{ImageMode, Interpolation};

/// A row-major tensor in recycled memory. It holds leftovers, so every element must be written.
pub fn scratch(shape: &[usize], dtype: DType) -> Result<Tensor> {
    let layout = Layout::new(shape, dtype)?;
    Tensor::from_buffer(PooledBytes::new(layout.nbytes())?.into_buffer(), 0, layout)
}

/// The view that is reversed on `axis`.
pub fn mirrored(image: &Tensor, axis: usize) -> Result<Tensor> {
    let mut index = Dims::from_elem(Index::from(..), axis);
    index.push(Index::Slice { start: None, stop: None, step: -1 });
    image.index(&index)
}
