//! Decodes, resizes and augments images.

pub mod augment;
mod choices;
pub mod codec;
mod reduced;
pub mod resample;

use std::ops::Range;

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::layout::{Dims, Index, Layout};
use stridewise_core::memory::PooledBytes;
use stridewise_core::tensor::Tensor;

pub use choices::{ImageMode, Interpolation};
pub use reduced::full_size;

/// Some rows and some columns of a picture.
pub type Part = [Range<usize>; 2];

/// All that is ever read of a picture, so that the rest need not be made.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The other pixels may be leftovers.
    pub part: Part,
    /// If this is over 1, the picture is only resampled, to at least so many times smaller. It may
    /// then be decoded at a reduced size, which [`resample`] allows for.
    pub shrinks: f64,
}

impl Reading {
    /// Of each pixel in `part`, as it is.
    pub fn exactly(part: Part) -> Self {
        Self { part, shrinks: 1.0 }
    }

    /// Of all that either reads.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let part = [0, 1].map(|axis| {
            let (own, other) = (&self.part[axis], &other.part[axis]);
            own.start.min(other.start)..own.end.max(other.end)
        });
        Self { part, shrinks: self.shrinks.min(other.shrinks) }
    }
}

/// All of a picture of `size`.
pub fn whole(size: [usize; 2]) -> Part {
    size.map(|extent| 0..extent)
}

/// What views `part`.
pub fn index_of(part: &Part) -> [Index; 2] {
    part.each_ref().map(|range| (range.start as isize..range.end as isize).into())
}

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
