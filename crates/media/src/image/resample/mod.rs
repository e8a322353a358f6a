//! Resizes pixels as torchvision does, with antialiasing.
//!
//! The filters are separable, so the one loop here resamples a tensor's first axis: each new row is
//! a weighted sum of whole rows, whatever they hold. The copy engine then brings the width to the
//! front, and the loop runs again. The result stays in that order, as a view, since the engine will
//! rearrange it anyway when it writes the batch.

mod bytes;
mod weights;

use std::ops::{AddAssign, Mul};

use stridewise_core::convert::{Convert, Take};
use stridewise_core::dtype::{DType, Element, Kind};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Index, Layout, Order};
use stridewise_core::memory::try_vec;
use stridewise_core::tensor::Tensor;

use super::{Interpolation, mirrored, scratch};
use weights::{Filter, Weights};

/// Refuses a dtype that `interpolation` cannot resize.
pub fn check_dtype(dtype: DType, interpolation: Interpolation) -> Result<()> {
    if interpolation != Interpolation::Nearest && matches!(dtype.kind(), Kind::Bool | Kind::Complex)
    {
        bail!(Type, "cannot interpolate {dtype}; use interpolation=\"nearest\", or cast it first");
    }
    Ok(())
}

/// A `[height, width]` or `[height, width, channel]` image with pixels, at another size.
pub fn resample(image: &Tensor, size: [usize; 2], interpolation: Interpolation) -> Result<Tensor> {
    check_dtype(image.dtype(), interpolation)?;
    if image.shape()[..2] == size {
        return Ok(image.clone());
    }
    let filter = match interpolation {
        Interpolation::Nearest => return nearest(image, size),
        Interpolation::Bilinear => Filter::Triangle,
        Interpolation::Bicubic => Filter::Cubic,
    };
    let resize = if image.dtype() == DType::UInt8 { as_stored } else { through_floats };
    match image.shape() {
        [_, _] => {
            let resized = resize(&image.index(&[Index::Ellipsis, Index::NewAxis])?, size, filter)?;
            resized.index(&[Index::Ellipsis, Index::At(0)])
        }
        [_, _, 0] => Tensor::zeros(&[size[0], size[1], 0], image.dtype()),
        _ => resize(image, size, filter),
    }
}

fn nearest(image: &Tensor, [height, width]: [usize; 2]) -> Result<Tensor> {
    let rows = Take::new().run(image, &nearest_places(image.shape()[0], height)?)?;
    Take::new().axis(1).run(&rows, &nearest_places(image.shape()[1], width)?)
}

/// The pixel under the centre of each new one. The roundings to float32 are torch's, and decide
/// where a centre falls between two pixels.
fn nearest_places(from: usize, to: usize) -> Result<Vec<i64>> {
    let scale = f64::from(from as f32 / to as f32);
    let mut places = try_vec(to)?;
    places.extend((0..to).map(|place| {
        let centre = ((scale * (place as f64 + 0.5) - 0.5) as f32).max(0.0);
        ((centre + 0.5) as i64).min(from as i64 - 1)
    }));
    Ok(places)
}

/// Resizes a transposed or mirrored view in the order of its memory, and turns the result instead,
/// which spares a copy of a photograph that was taken sideways.
fn as_stored(image: &Tensor, [height, width]: [usize; 2], filter: Filter) -> Result<Tensor> {
    let (strides, pixel) = (image.layout().strides(), image.shape()[2]);
    if strides[0].unsigned_abs() == pixel && strides[1].unsigned_abs() > pixel {
        as_stored(&image.permute(&[1, 0, 2])?, [width, height], filter)?.permute(&[1, 0, 2])
    } else if strides[1] < 0 {
        mirrored(&both_axes(&mirrored(image, 1)?, [height, width], filter)?, 1)
    } else {
        both_axes(image, [height, width], filter)
    }
}

fn through_floats(image: &Tensor, size: [usize; 2], filter: Filter) -> Result<Tensor> {
    let dtype = image.dtype();
    let fits_float32 = dtype.size() <= 2 || dtype == DType::Float32;
    let wide = Convert::new().dtype(if fits_float32 { DType::Float32 } else { DType::Float64 });
    let resized = both_axes(&wide.run(image)?, size, filter)?;
    if resized.dtype() == dtype {
        return Ok(resized);
    }
    if dtype.kind() == Kind::Float {
        return Convert::new().dtype(dtype).run(&resized);
    }
    let mut rounded = Convert::new().dtype(DType::Float64).run(&resized)?;
    for value in rounded.to_mut()?.as_mut_slice::<f64>()? {
        *value = value.round_ties_even();
    }
    // A cubic overshoots at edges.
    Convert::new().dtype(dtype).saturate(true).run(&rounded)
}

fn both_axes(image: &Tensor, [height, width]: [usize; 2], filter: Filter) -> Result<Tensor> {
    let columns = first_axis(image, height, filter)?.permute(&[1, 2, 0])?;
    first_axis(&columns, width, filter)?.permute(&[2, 0, 1])
}

/// A tensor of uint8, float32 or float64 and of rank 3, with its first axis resampled to `extent`.
fn first_axis(tensor: &Tensor, extent: usize, filter: Filter) -> Result<Tensor> {
    let (shape, dtype) = (tensor.shape(), tensor.dtype());
    if shape[0] == extent {
        return Ok(tensor.clone());
    }
    let has_dense_rows = tensor.index(&[Index::At(0)])?.layout().is_contiguous(Order::C);
    let source = if has_dense_rows { tensor.clone() } else { tensor.to_contiguous()? };
    let mut result = scratch(&[extent, shape[1], shape[2]], dtype)?;
    let weights = Weights::new(shape[0], extent, filter)?;

    // All that the view spans, with whatever lies between its rows.
    let memory = source.to_buffer();
    let layout = Layout::new(&[memory.len() / dtype.size()], dtype)?;
    let span = Tensor::from_buffer(memory, 0, layout)?;
    let mut out = result.to_mut()?;
    match dtype {
        DType::UInt8 => bytes::blend(&Rows::new(&source, &span)?, &weights, out.as_mut_slice()?)?,
        DType::Float32 => {
            blend(
                &Rows::new(&source, &span)?,
                &weights,
                |weight| weight as f32,
                out.as_mut_slice()?,
            );
        }
        _ => blend(&Rows::new(&source, &span)?, &weights, |weight| weight, out.as_mut_slice()?),
    }
    Ok(result)
}

/// Dense rows, evenly spaced in either direction.
struct Rows<'a, T> {
    span: &'a [T],
    first: usize,
    stride: isize,
    len: usize,
}

impl<'a, T: Element> Rows<'a, T> {
    fn new(view: &Tensor, span: &'a Tensor) -> Result<Self> {
        Ok(Self {
            span: span.as_slice()?,
            first: (view.as_ptr().addr() - span.as_ptr().addr()) / size_of::<T>(),
            stride: view.layout().strides()[0],
            len: view.shape()[1..].iter().product(),
        })
    }

    #[inline]
    fn get(&self, row: usize) -> &'a [T] {
        &self.span[self.first.wrapping_add_signed(row as isize * self.stride)..][..self.len]
    }
}

fn blend<T>(rows: &Rows<'_, T>, weights: &Weights, narrow: impl Fn(f64) -> T, out: &mut [T])
where
    T: Element + Default + AddAssign + Mul<Output = T>,
{
    for (sums, (first, weights)) in out.chunks_exact_mut(rows.len).zip(weights.iter()) {
        sums.fill(T::default());
        // Infinity times a weight of zero would be NaN.
        for (row, &weight) in (first..).zip(weights).filter(|(_, weight)| **weight != 0.0) {
            let weight = narrow(weight);
            for (sum, &value) in sums.iter_mut().zip(rows.get(row)) {
                *sum += value * weight;
            }
        }
    }
}
