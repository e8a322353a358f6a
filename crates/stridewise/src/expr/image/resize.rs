//! `resize`.

use std::ops::Range;

use stridewise_core::convert::Convert;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::tensor::Tensor;
use stridewise_media::image::Interpolation;
use stridewise_media::image::resample::{check_dtype, resample, resample_part};

use super::file::interpolation_for;
use crate::expr::{Argument, Call, Context, Draws, Expr, Move, Outline, Properties, Step, Value};

/// The size and the options of [`Expr::resize`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Resize {
    size: Size,
    max_size: Option<usize>,
    interpolation: Interpolation,
}

#[derive(Clone, Copy, Debug)]
enum Size {
    ShorterSide(usize),
    Exactly([usize; 2]),
}

impl Resize {
    /// To this height and width.
    pub fn to(height: usize, width: usize) -> Self {
        let size = Size::Exactly([height, width]);
        Self { size, max_size: None, interpolation: Interpolation::default() }
    }

    /// To the same proportions, with a shorter side of `size`.
    pub fn shorter_side(size: usize) -> Self {
        Self { size: Size::ShorterSide(size), ..Self::to(size, size) }
    }

    /// Bounds the longer side, for which the shorter one gives way.
    pub fn max_size(mut self, max_size: usize) -> Self {
        self.max_size = Some(max_size);
        self
    }

    /// By default, bilinear. A palette's indices are always resized by the nearest.
    pub fn interpolation(mut self, interpolation: Interpolation) -> Self {
        self.interpolation = interpolation;
        self
    }

    /// The new height and width of an image, rounded down as torchvision's are.
    fn size_for(&self, shape: &[usize]) -> Result<[usize; 2]> {
        let [height, width] = size_of_image(shape)?;
        let mut short = match self.size {
            Size::Exactly(size) => return Ok(size),
            Size::ShorterSide(short) => short,
        };
        let scaled = |extent: usize, times: usize, over: usize| {
            usize::try_from(extent as u128 * times as u128 / over as u128).unwrap_or(usize::MAX)
        };
        let mut long = scaled(short, height.max(width), height.min(width));
        if let Some(max_size) = self.max_size.filter(|&max_size| long > max_size) {
            (short, long) = (scaled(short, max_size, long).max(1), max_size);
        }
        Ok(if width <= height { [long, short] } else { [short, long] })
    }
}

impl Expr {
    /// A `[height, width]` or `[height, width, channel]` row at another size, as torchvision makes
    /// it with antialiasing.
    pub fn resize(&self, options: Resize) -> Self {
        let size: Argument = match options.size {
            Size::ShorterSide(short) => short.into(),
            Size::Exactly([height, width]) => (height, width).into(),
        };
        let call =
            Call::new("resize").argument(size).keyword("max_size", options.max_size, None).keyword(
                "interpolation",
                options.interpolation.name(),
                Interpolation::default().name(),
            );
        self.then(call, options)
    }
}

impl Step for Resize {
    fn check(&self, _: &[Expr]) -> Result<()> {
        match (self.size, self.max_size) {
            (Size::ShorterSide(0) | Size::Exactly([0, _] | [_, 0]), _) => {
                bail!(Value, "size must be at least 1")
            }
            (Size::Exactly(_), Some(_)) => {
                bail!(Value, "max_size needs a size that is one number, the shorter side")
            }
            (Size::ShorterSide(short), Some(max_size)) if max_size < short => {
                bail!(Value, "max_size={max_size} is less than the shorter side, {short}")
            }
            _ => Ok(()),
        }
    }

    fn properties(&self) -> Properties {
        Properties { is_costly: true, is_image: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let outline = inputs[0].tensors()?;
        outline.rank.map(check_rank).transpose()?;
        outline.dtype.map(|dtype| check_dtype(dtype, self.interpolation)).transpose()?;
        Ok(outline)
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let size = self.size_for(inputs[0])?;
        Ok(size.iter().chain(&inputs[0][2..]).copied().collect())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let image = row.input(0).tensor()?;
        let interpolation = interpolation_for(row, self.interpolation)?;
        let size = self.size_for(image.shape())?;
        let shape = self.shape(&[image.shape()])?;
        let pixels = |extents: [usize; 2]| extents[0].saturating_mul(extents[1]);
        // A part costs one more copy, which a crop that keeps most pixels does not repay.
        let is_small = |part: &[Range<usize>; 2]| {
            (1..pixels(size) / 2).contains(&pixels([part[0].len(), part[1].len()]))
        };
        let resized = match row.part_read(&shape).filter(is_small) {
            Some(part) => {
                as_whole(&resample_part(&image, size, part.clone(), interpolation)?, &part, &shape)
            }
            None => resample(&image, size, interpolation),
        };
        resized.map(Value::from)
    }

    fn moves(&self, _: &[usize], after: &[usize], _: Draws) -> Result<Vec<Move>> {
        Ok([0, 1].map(|axis| Move::Resize { axis, extent: after[axis] }).into())
    }
}

/// A picture of `shape` that has `pixels` in `part`, and nothing of meaning elsewhere.
///
/// A thin image that is resized by its shorter side can take gigabytes. Here the lines along the
/// longer axis overlap, each starting only the part's extent after the last, so that the memory is
/// one whole line and the part's extent for each other line.
fn as_whole(pixels: &Tensor, part: &[Range<usize>; 2], shape: &[usize]) -> Result<Tensor> {
    let long = usize::from(shape[1] >= shape[0]);
    let channels = shape.get(2).copied().unwrap_or(1);
    let mut strides: Dims<isize> = Dims::from_elem(1, shape.len());
    strides[long] = channels as isize;
    strides[1 - long] = (part[long].len() * channels) as isize;
    let len = (shape[1 - long] * part[long].len()).saturating_add(shape[long]);
    let mut memory = Tensor::zeros(&[len.saturating_mul(channels)], pixels.dtype())?;

    let first = part[0].start as isize * strides[0] + part[1].start as isize * strides[1];
    let lines = if long == 1 { pixels.clone() } else { transposed(pixels)? };
    let lines = lines.to_contiguous()?.reshape(&[-1])?;
    let range = first..first + lines.shape()[0] as isize;
    Convert::new().run_into(&lines, &mut memory.to_mut()?.index(&[range.into()])?)?;
    let layout = Layout::with_strides(shape, &strides, pixels.dtype())?;
    Tensor::from_buffer(memory.to_buffer().into_readonly(), 0, layout)
}

fn transposed(picture: &Tensor) -> Result<Tensor> {
    picture.permute(&[1, 0, 2][..picture.shape().len()])
}

fn check_rank(rank: usize) -> Result<()> {
    if !matches!(rank, 2 | 3) {
        bail!(Value, "an image is [height, width] or [height, width, channel], not of rank {rank}");
    }
    Ok(())
}

/// The height and the width of an image that can be resized.
pub(super) fn size_of_image(shape: &[usize]) -> Result<[usize; 2]> {
    check_rank(shape.len())?;
    if shape[..2].contains(&0) {
        bail!(Value, "an image of shape {shape:?} has no pixels to resize");
    }
    Ok([shape[0], shape[1]])
}
