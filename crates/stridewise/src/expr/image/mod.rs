//! The steps for images: `decode_image`, `resize`, `random_resized_crop` and `boxes_in`.
//!
//! Each has a file. The work on pixels is in `codec` and `resample`, which know nothing of
//! expressions.

mod boxes;
mod choices;
mod codec;
mod decode;
mod file;
mod resample;
mod resize;
mod resized_crop;

use crate::internal::{Dims, PooledBytes};
use crate::{DType, Index, Layout, Result, Tensor};
pub use choices::{BoxFormat, ImageMode, Interpolation, OnBroken};
pub use decode::DecodeImage;
pub(super) use file::decoded_mode;
pub use resize::Resize;
pub use resized_crop::RandomResizedCrop;

/// What the fronts use, through the crate's `internal` module.
pub(crate) mod headers {
    pub use super::codec::{ImageHeader, image_format, image_header};
}

/// A row-major tensor in recycled memory. It holds leftovers, so every element must be written.
fn scratch(shape: &[usize], dtype: DType) -> Result<Tensor> {
    let layout = Layout::new(shape, dtype)?;
    Tensor::from_buffer(PooledBytes::new(layout.nbytes())?.into_buffer(), 0, layout)
}

/// The view that is reversed on `axis`.
fn mirrored(image: &Tensor, axis: usize) -> Result<Tensor> {
    let mut index = Dims::from_elem(Index::from(..), axis);
    index.push(Index::Slice { start: None, stop: None, step: -1 });
    image.index(&index)
}
