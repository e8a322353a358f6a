//! `resize`.

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;
use stridewise_media::image::Interpolation;
use stridewise_media::image::resample::{check_dtype, resample};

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
        resample(&image, self.size_for(image.shape())?, interpolation).map(Value::from)
    }

    fn moves(&self, _: &[usize], after: &[usize], _: Draws) -> Result<Vec<Move>> {
        Ok([0, 1].map(|axis| Move::Resize { axis, extent: after[axis] }).into())
    }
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
