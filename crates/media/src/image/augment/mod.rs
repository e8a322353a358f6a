//! Changes a picture's colours, blurs it, warps it or erases a part, as torchvision does to uint8.
//!
//! A whole chain of operations makes one copy, in which each channel is a plane of its own, and
//! then works on that in place. Planes make every operation a plain loop over neighbouring bytes,
//! which the compiler turns into vector instructions. They are also the order that models take.

mod colours;
mod filters;
mod levels;
mod vectorised;
mod warp;

use std::cell::Cell;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Index;
use stridewise_core::memory::try_vec;
use stridewise_core::tensor::Tensor;

use super::{Part, index_of, scratch};
pub use warp::Warp;

/// A thread keeps up to this much spare memory for its next picture.
const MOST_KEPT_BYTES: usize = 4 << 20;

/// One change to a picture, with all of its numbers decided. A factor of 1 changes nothing.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Blends with black.
    Brightness(f64),
    /// Blends with the picture's mean grey.
    Contrast(f64),
    /// Blends with each pixel's grey.
    Saturation(f64),
    /// Blends with a smoothed picture.
    Sharpness(f64),
    /// Turns the hue by this share of the circle, from -0.5 to 0.5.
    Hue(f64),
    /// Puts each pixel's grey into all of its channels.
    Grayscale,
    /// Inverts the levels from this one up.
    Solarize(f64),
    /// Keeps this many of each level's top bits.
    Posterize(u32),
    /// Stretches each channel to the whole range.
    Autocontrast,
    /// Flattens each channel's histogram.
    Equalize,
    /// A Gaussian blur.
    Blur {
        /// The kernel's height and width, which are odd.
        size: [usize; 2],
        /// The standard deviation, in pixels.
        sigma: f64,
    },
    /// Moves the pixels, and leaves black where none arrives.
    Warp(Warp),
    /// Overwrites a part. It alone takes any dtype.
    Erase {
        /// It lies within the picture.
        part: Part,
        /// It broadcasts to the part's `[height, width, channel]`.
        fill: Tensor,
    },
}

/// A `[height, width]` or `[height, width, channel]` picture after each of `operations` in turn.
/// Those that need a pixel's grey or hue take it from three channels, and any other number counts
/// as grey already.
pub fn augment(picture: &Tensor, operations: &[Operation]) -> Result<Tensor> {
    if operations.is_empty() || picture.layout().size() == 0 {
        return Ok(picture.clone());
    }
    let &[height, width, channels] = picture.shape() else {
        let picture = picture.index(&[Index::Ellipsis, Index::NewAxis])?;
        if picture.shape().len() != 3 {
            bail!(Value, "a picture is [height, width] or [height, width, channel]");
        }
        return augment(&picture, operations)?.index(&[Index::Ellipsis, Index::At(0)]);
    };
    let mut planes = scratch(&[channels, height, width], picture.dtype())?;
    Convert::new().run_into(&picture.permute(&[2, 0, 1])?, &mut planes.to_mut()?)?;
    for operation in operations {
        operation.apply(&mut planes)?;
    }
    planes.permute(&[1, 2, 0])
}

impl Operation {
    /// Changes row-major `[channel, height, width]` pixels.
    fn apply(&self, planes: &mut Tensor) -> Result<()> {
        let (channels, width) = (planes.shape()[0], planes.shape()[2]);
        let area = planes.shape()[1] * width;
        let dtype = planes.dtype();
        let mut planes = planes.to_mut()?;
        if let Self::Erase { part, fill } = self {
            let [rows, columns] = index_of(part);
            let fill = fill.broadcast_to(&[part[0].len(), part[1].len(), channels])?;
            let mut erased = planes.index(&[Index::from(..), rows, columns])?;
            return Convert::new().run_into(&fill.permute(&[2, 0, 1])?, &mut erased);
        }
        if dtype != DType::UInt8 {
            bail!(Type, "the pixels must be uint8, not {dtype}");
        }
        let bytes = planes.as_mut_slice::<u8>()?;
        match *self {
            Self::Brightness(factor) => levels::blend(bytes, factor, 0.0),
            Self::Contrast(factor) => {
                let mean = match rgb(bytes, area) {
                    Some(rgb) => colours::total_grey(rgb) as f64 / area as f64,
                    None => levels::total(bytes) as f64 / bytes.len() as f64,
                };
                levels::blend(bytes, factor, mean as f32);
            }
            Self::Saturation(factor) => {
                rgb(bytes, area).into_iter().for_each(|rgb| colours::saturate(rgb, factor));
            }
            Self::Hue(turn) => {
                rgb(bytes, area).into_iter().for_each(|rgb| colours::turn_hue(rgb, turn as f32));
            }
            Self::Grayscale => rgb(bytes, area).into_iter().for_each(colours::make_grey),
            Self::Solarize(threshold) => levels::solarize(bytes, threshold as f32),
            Self::Posterize(bits) => levels::posterize(bytes, bits),
            Self::Autocontrast => bytes.chunks_exact_mut(area).for_each(levels::autocontrast),
            Self::Equalize => bytes.chunks_exact_mut(area).for_each(levels::equalize),
            Self::Sharpness(factor) => {
                for plane in bytes.chunks_exact_mut(area) {
                    with_copy(plane, |old, new| filters::sharpen(old, width, factor, new))?;
                }
            }
            Self::Blur { size, sigma } => {
                let mut blur = filters::Blur::new(size, sigma, width)?;
                for plane in bytes.chunks_exact_mut(area) {
                    with_copy(plane, |old, new| blur.run(old, new))?;
                }
            }
            Self::Warp(warp) => {
                with_copy(bytes, |old, new| warp.run(old, [area / width, width], new))??;
            }
            Self::Erase { .. } => {}
        }
        Ok(())
    }
}

/// The red, the green and the blue plane.
type Rgb<'a> = [&'a mut [u8]; 3];

/// The planes of `area` bytes each, if there are three.
fn rgb(bytes: &mut [u8], area: usize) -> Option<Rgb<'_>> {
    let mut planes = bytes.chunks_exact_mut(area);
    Some([planes.next()?, planes.next()?, planes.next()?]).filter(|_| planes.len() == 0)
}

/// Lets `work` write `bytes` anew from a copy of them, which is in the thread's own memory.
fn with_copy<T>(bytes: &mut [u8], work: impl FnOnce(&[u8], &mut [u8]) -> T) -> Result<T> {
    thread_local! {
        static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    }
    let mut copy = SPARE.take();
    if copy.capacity() < bytes.len() {
        copy = try_vec(bytes.len())?;
    }
    copy.clear();
    copy.extend_from_slice(bytes);
    let result = work(&copy, bytes);
    if copy.capacity() <= MOST_KEPT_BYTES {
        SPARE.set(copy);
    }
    Ok(result)
}
