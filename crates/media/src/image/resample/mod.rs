//! Resizes pixels as torchvision does, with antialiasing.
//!
//! The filters are separable, so the one loop here resamples a tensor's first axis: each new row is
//! a weighted sum of whole rows, whatever they hold. The copy engine then brings the width to the
//! front, and the loop runs again. The result stays in that order, as a view, since the engine will
//! rearrange it anyway when it writes the batch.

mod bytes;
mod weights;

use std::ops::{AddAssign, Mul, Range};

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

/// What becomes of one axis: its new extent, and the range of that which is wanted.
#[derive(Clone)]
struct Axis {
    extent: usize,
    kept: Range<usize>,
}

impl Axis {
    fn index(&self) -> Index {
        (self.kept.start as isize..self.kept.end as isize).into()
    }
}

/// A `[height, width]` or `[height, width, channel]` image with pixels, at another size.
pub fn resample(image: &Tensor, size: [usize; 2], interpolation: Interpolation) -> Result<Tensor> {
    resample_part(image, size, size.map(|extent| 0..extent), interpolation)
}

/// The rows and the columns in `part` of what [`resample`] gives, without the others being made.
pub fn resample_part(
    image: &Tensor,
    size: [usize; 2],
    part: [Range<usize>; 2],
    interpolation: Interpolation,
) -> Result<Tensor> {
    check_dtype(image.dtype(), interpolation)?;
    let axes = [0, 1].map(|axis| Axis { extent: size[axis], kept: part[axis].clone() });
    if image.shape()[..2] == size {
        return image.index(&axes.map(|axis| axis.index()));
    }
    let filter = match interpolation {
        Interpolation::Nearest => return nearest(image, axes),
        Interpolation::Bilinear => Filter::Triangle,
        Interpolation::Bicubic => Filter::Cubic,
    };
    let resize = if image.dtype() == DType::UInt8 { as_stored } else { through_floats };
    match image.shape() {
        [_, _] => {
            let resized = resize(&image.index(&[Index::Ellipsis, Index::NewAxis])?, axes, filter)?;
            resized.index(&[Index::Ellipsis, Index::At(0)])
        }
        [_, _, 0] => Tensor::zeros(&[part[0].len(), part[1].len(), 0], image.dtype()),
        _ => resize(image, axes, filter),
    }
}

fn nearest(image: &Tensor, [height, width]: [Axis; 2]) -> Result<Tensor> {
    let rows = Take::new().run(image, &nearest_places(image.shape()[0], height)?)?;
    Take::new().axis(1).run(&rows, &nearest_places(image.shape()[1], width)?)
}

/// The pixel under the centre of each new one. The roundings to float32 are torch's, and decide
/// where a centre falls between two pixels.
fn nearest_places(from: usize, Axis { extent: to, kept }: Axis) -> Result<Vec<i64>> {
    let scale = f64::from(from as f32 / to as f32);
    let mut places = try_vec(kept.len())?;
    places.extend(kept.map(|place| {
        let centre = ((scale * (place as f64 + 0.5) - 0.5) as f32).max(0.0);
        ((centre + 0.5) as i64).min(from as i64 - 1)
    }));
    Ok(places)
}

/// Resizes a transposed or mirrored view in the order of its memory, and turns the result instead,
/// which spares a copy of a photograph that was taken sideways.
fn as_stored(image: &Tensor, [height, width]: [Axis; 2], filter: Filter) -> Result<Tensor> {
    let (strides, pixel) = (image.layout().strides(), image.shape()[2]);
    if strides[0].unsigned_abs() == pixel && strides[1].unsigned_abs() > pixel {
        as_stored(&image.permute(&[1, 0, 2])?, [width, height], filter)?.permute(&[1, 0, 2])
    } else if strides[1] < 0 {
        let kept = width.extent - width.kept.end..width.extent - width.kept.start;
        mirrored(&both_axes(&mirrored(image, 1)?, [height, Axis { kept, ..width }], filter)?, 1)
    } else {
        both_axes(image, [height, width], filter)
    }
}

fn through_floats(image: &Tensor, axes: [Axis; 2], filter: Filter) -> Result<Tensor> {
    let dtype = image.dtype();
    let fits_float32 = dtype.size() <= 2 || dtype == DType::Float32;
    let wide = Convert::new().dtype(if fits_float32 { DType::Float32 } else { DType::Float64 });
    let resized = both_axes(&wide.run(image)?, axes, filter)?;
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

fn both_axes(image: &Tensor, [height, width]: [Axis; 2], filter: Filter) -> Result<Tensor> {
    let columns = first_axis(image, height, filter)?.permute(&[1, 2, 0])?;
    first_axis(&columns, width, filter)?.permute(&[2, 0, 1])
}

/// A tensor of uint8, float32 or float64 and of rank 3, with its first axis resampled.
fn first_axis(tensor: &Tensor, axis: Axis, filter: Filter) -> Result<Tensor> {
    let (shape, dtype) = (tensor.shape(), tensor.dtype());
    if shape[0] == axis.extent {
        return tensor.index(&[axis.index()]);
    }
    let has_dense_rows = tensor.index(&[Index::At(0)])?.layout().is_contiguous(Order::C);
    let source = if has_dense_rows { tensor.clone() } else { tensor.to_contiguous()? };
    let mut result = scratch(&[axis.kept.len(), shape[1], shape[2]], dtype)?;
    let weights = Weights::new(shape[0], axis.extent, axis.kept, filter)?;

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
