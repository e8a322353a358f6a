//! Pictures that were decoded at a half, a quarter or an eighth of their size.
//!
//! Each pixel of one is the mean of a square of the full picture's. It is only made for resampling,
//! which must still crop and scale by the full size. That size is therefore kept with the pixels'
//! memory, so that every mirrored view has it too.
#![allow(unsafe_code)]

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;
use stridewise_core::tensor::Tensor;

/// Smaller pictures gain little, and are decoded to Pillow's very pixels.
const LEAST_PIXELS: usize = 1 << 20;
/// Each factor, and how many times smaller a picture must be made for that factor to do. With any
/// less, photographs of grass and gravel stray from the full decoding by over a grey level.
const FACTORS: [(usize, f64); 3] = [(8, 20.0), (4, 9.0), (2, 4.0)];

/// The owner of a reduced picture's memory.
struct Reduced {
    _memory: Buffer,
    factor: usize,
    full_size: [usize; 2],
}

/// How many times smaller a picture of `size` may be decoded, if it is to be made `shrinks` times
/// smaller anyway.
pub(super) fn factor_for(size: [usize; 2], shrinks: f64) -> Option<usize> {
    let (factor, _) = FACTORS.into_iter().find(|&(_, least)| least <= shrinks)?;
    (size[0] * size[1] >= LEAST_PIXELS).then_some(factor)
}

/// `pixels`, known from now on for a picture of `full_size` that is reduced by `factor`. Their
/// squares are counted from the corner that comes first in memory.
pub(super) fn marked(pixels: &Tensor, factor: usize, full_size: [usize; 2]) -> Result<Tensor> {
    let memory = pixels.to_buffer();
    let (start, len) = (memory.as_ptr(), memory.len());
    let owner = Reduced { _memory: memory, factor, full_size };
    // SAFETY: the owner keeps these bytes alive, and nothing writes to memory that has two views.
    let buffer = unsafe { Buffer::from_raw_parts(start.cast_mut(), len, false, owner) };
    Tensor::from_buffer(buffer, pixels.as_ptr().addr() - start.addr(), pixels.layout().clone())
}

/// The height and the width that a picture stands for, if it is reduced.
pub fn full_size(picture: &Tensor) -> Option<[usize; 2]> {
    Some(picture.to_buffer().owner::<Reduced>()?.full_size)
}

/// Where `range` of the full picture lies along an axis of this one, if it is reduced.
pub(super) fn window(picture: &Tensor, axis: usize, range: &Range<usize>) -> Option<Range<f64>> {
    let memory = picture.to_buffer();
    let Reduced { factor, full_size, .. } = memory.owner()?;
    // The last square may stick out of the picture, and in a mirrored view it comes first.
    let is_mirrored = picture.layout().strides()[axis] < 0;
    let overhang = if is_mirrored { picture.shape()[axis] * factor - full_size[axis] } else { 0 };
    let place = |full: usize| (full + overhang) as f64 / *factor as f64;
    Some(place(range.start)..place(range.end))
}
