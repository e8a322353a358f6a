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
use stridewise_core::memory::try_collect;
use stridewise_core::tensor::Tensor;

use super::{Interpolation, Part, Reading, index_of, mirrored, reduced, scratch};
use weights::{Filter, Weights};

/// From this many new pixels on, an axis's weights take megabytes.
const LONG_SIDE: usize = 1 << 16;

/// Refuses a dtype that `interpolation` cannot resize.
pub fn check_dtype(dtype: DType, interpolation: Interpolation) -> Result<()> {
    if interpolation != Interpolation::Nearest && matches!(dtype.kind(), Kind::Bool | Kind::Complex)
    {
        bail!(Type, "cannot interpolate {dtype}; use interpolation=\"nearest\", or cast it first");
    }
    Ok(())
}

/// A region of a picture at another size.
#[derive(Clone, Debug)]
pub struct Resampling {
    /// What is resized, as if the rest were not there. It has pixels.
    pub region: Part,
    /// The region's new height and width.
    pub size: [usize; 2],
    /// The rows and the columns of that which are made.
    pub kept: Part,
    /// How.
    pub interpolation: Interpolation,
}

impl Resampling {
    /// What it reads of its picture.
    pub fn reading(&self) -> Reading {
        let scales = [0, 1].map(|axis| self.region[axis].len() as f64 / self.size[axis] as f64);
        let filter = Filter::of(self.interpolation);
        let part = [0, 1].map(|axis| {
            let (region, kept, scale) = (&self.region[axis], &self.kept[axis], scales[axis]);
            // One new pixel more than the filter reaches covers roundings, and a reduced picture's
            // larger pixels.
            let margin = (filter.map_or(0.0, Filter::radius) + 1.0) * scale.max(1.0);
            let start = (kept.start as f64 * scale - margin) as usize;
            let end = (kept.end as f64 * scale + margin).ceil() as usize;
            region.start + start..region.start + end.min(region.len())
        });
        Reading { part, shrinks: filter.map_or(1.0, |_| scales[0].min(scales[1])) }
    }

    /// The kept pixels, from a `[height, width]` or `[height, width, channel]` picture.
    pub fn run(&self, picture: &Tensor) -> Result<Tensor> {
        let mut region = self.region.clone();
        let axes = [0, 1].map(|axis| {
            let window = reduced::window(picture, axis, &region[axis]).map(|window| {
                let first = window.start.floor();
                region[axis] = first as usize..window.end.ceil() as usize;
                window.start - first..window.end - first
            });
            Axis { extent: self.size[axis], kept: self.kept[axis].clone(), window }
        });
        resample(&picture.index(&index_of(&region))?, axes, self.interpolation)
    }
}

/// What becomes of one axis: its new extent, and the range of that which is wanted.
#[derive(Clone)]
struct Axis {
    extent: usize,
    kept: Range<usize>,
    /// Of a reduced picture, the stretch that is resized. It may begin and end within a pixel.
    window: Option<Range<f64>>,
}

impl Axis {
    /// The same, for a picture whose `len` pixels on this axis are reversed.
    fn mirrored(self, len: usize) -> Self {
        let kept = self.extent - self.kept.end..self.extent - self.kept.start;
        let window = self.window.map(|window| len as f64 - window.end..len as f64 - window.start);
        Self { extent: self.extent, kept, window }
    }
}

fn resample(image: &Tensor, axes: [Axis; 2], interpolation: Interpolation) -> Result<Tensor> {
    check_dtype(image.dtype(), interpolation)?;
    let part = axes.each_ref().map(|axis| axis.kept.clone());
    if image.shape()[..2] == [axes[0].extent, axes[1].extent] {
        return image.index(&index_of(&part));
    }
    // A result that cannot be held is refused before its weights take time and memory.
    if part.iter().any(|kept| kept.len() > LONG_SIDE) {
        scratch(&[&[part[0].len(), part[1].len()], &image.shape()[2..]].concat(), image.dtype())?;
    }
    let Some(filter) = Filter::of(interpolation) else { return nearest(image, axes) };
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
    let rows = nearest_places(image.shape()[0], height)?;
    let columns = nearest_places(image.shape()[1], width)?;
    if is_too_wide(image, [rows.len(), columns.len()]) {
        return Take::new().run(&Take::new().axis(1).run(image, &columns)?, &rows);
    }
    Take::new().axis(1).run(&Take::new().run(image, &rows)?, &columns)
}

/// Whether `image`, with the height of `size` and its own width, would be far larger than both it and
/// the result are. The width must then change first.
fn is_too_wide(image: &Tensor, [height, width]: [usize; 2]) -> bool {
    const TIMES: usize = 4;
    height / TIMES > image.shape()[0] && image.shape()[1] / TIMES > width
}

/// The pixel under the centre of each new one. The roundings to float32 are torch's, and decide
/// where a centre falls between two pixels.
fn nearest_places(from: usize, Axis { extent: to, kept, .. }: Axis) -> Result<Vec<i64>> {
    let scale = f64::from(from as f32 / to as f32);
    try_collect(kept.map(|place| {
        let centre = ((scale * (place as f64 + 0.5) - 0.5) as f32).max(0.0);
        ((centre + 0.5) as i64).min(from as i64 - 1)
    }))
}

/// Resizes a transposed or mirrored view in the order of its memory, and turns the result instead,
/// which spares a copy of a photograph that was taken sideways.
fn as_stored(image: &Tensor, [height, width]: [Axis; 2], filter: Filter) -> Result<Tensor> {
    let (strides, pixel) = (image.layout().strides(), image.shape()[2]);
    if strides[0].unsigned_abs() == pixel && strides[1].unsigned_abs() > pixel {
        as_stored(&image.permute(&[1, 0, 2])?, [width, height], filter)?.permute(&[1, 0, 2])
    } else if strides[1] < 0 {
        let width = width.mirrored(image.shape()[1]);
        mirrored(&both_axes(&mirrored(image, 1)?, [height, width], filter)?, 1)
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

fn both_axes(image: &Tensor, axes: [Axis; 2], filter: Filter) -> Result<Tensor> {
    if is_too_wide(image, [axes[0].extent, axes[1].extent]) {
        let [height, width] = axes;
        return both_axes(&image.permute(&[1, 0, 2])?, [width, height], filter)?
            .permute(&[1, 0, 2]);
    }
    let mut read = axes.each_ref().map(|axis| axis.kept.clone());
    let mut weights = [None, None];
    for (index, axis) in axes.iter().enumerate() {
        if image.shape()[index] != axis.extent {
            read[index] =
                weights[index].insert(Weights::new(image.shape()[index], axis, filter)?).span();
        }
    }
    let [down, across] = weights;
    let columns = first_axis(image.index(&index_of(&read))?, down)?.permute(&[1, 2, 0])?;
    first_axis(columns, across)?.permute(&[2, 0, 1])
}

/// A tensor of uint8, float32 or float64 and of rank 3, with its first axis resampled. That axis
/// holds just the span of the weights.
fn first_axis(tensor: Tensor, weights: Option<Weights>) -> Result<Tensor> {
    let Some(weights) = weights else { return Ok(tensor) };
    let (shape, dtype) = (tensor.shape(), tensor.dtype());
    let has_dense_rows = tensor.index(&[Index::At(0)])?.layout().is_contiguous(Order::C);
    let source = if has_dense_rows { tensor.clone() } else { tensor.to_contiguous()? };
    let mut result = scratch(&[weights.count(), shape[1], shape[2]], dtype)?;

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
