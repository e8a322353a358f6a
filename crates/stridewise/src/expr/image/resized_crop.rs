//! `random_resized_crop`.

use std::ops::Range;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Index};
use stridewise_media::image::Interpolation;
use stridewise_media::image::resample::resample;

use super::Resize;
use super::file::interpolation_for;
use super::resize::size_of_image;
use crate::expr::{Call, Context, Draws, Expr, Move, Outline, Properties, Step, Value};

/// How many sizes are drawn in search of one that fits the image.
const ATTEMPTS: u64 = 10;

/// The size and the options of [`Expr::random_resized_crop`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RandomResizedCrop {
    size: [usize; 2],
    scale: (f64, f64),
    ratio: (f64, f64),
    interpolation: Interpolation,
    key: u64,
}

impl RandomResizedCrop {
    /// To this height and width.
    pub fn to(height: usize, width: usize) -> Self {
        Self {
            size: [height, width],
            scale: (0.08, 1.0),
            ratio: (3.0 / 4.0, 4.0 / 3.0),
            interpolation: Interpolation::default(),
            key: 0,
        }
    }

    /// The range of the crop's share of the area. By default, 0.08 to 1.
    pub fn scale(mut self, least: f64, greatest: f64) -> Self {
        self.scale = (least, greatest);
        self
    }

    /// The range of the crop's width over its height. By default, 3/4 to 4/3.
    pub fn ratio(mut self, least: f64, greatest: f64) -> Self {
        self.ratio = (least, greatest);
        self
    }

    /// By default, bilinear. A palette's indices are always resized by the nearest.
    pub fn interpolation(mut self, interpolation: Interpolation) -> Self {
        self.interpolation = interpolation;
        self
    }

    /// Another key gives other draws, for a second view of the same image.
    pub fn key(mut self, key: u64) -> Self {
        self.key = key;
        self
    }

    /// What follows the crop.
    fn resize(&self) -> Resize {
        Resize::to(self.size[0], self.size[1]).interpolation(self.interpolation)
    }

    /// The rows and the columns that are kept. Resumed runs rely on which draw decides what.
    fn region(&self, shape: &[usize], draws: Draws) -> Result<[Range<usize>; 2]> {
        let whole = size_of_image(shape)?;
        let [height, width] = whole.map(|extent| extent as f64);
        let between = |low: f64, high: f64, draw: u64| low + (high - low) * draws.uniform(draw);
        let rounded = |size: [f64; 2]| size.map(|extent| extent.round_ties_even() as usize);

        for attempt in 0..ATTEMPTS {
            let area = height * width * between(self.scale.0, self.scale.1, 2 + 2 * attempt);
            let ratio = between(self.ratio.0.ln(), self.ratio.1.ln(), 3 + 2 * attempt).exp();
            let size = rounded([(area / ratio).sqrt(), (area * ratio).sqrt()]);
            if (0..2).all(|axis| (1..=whole[axis]).contains(&size[axis])) {
                return Ok([0, 1].map(|axis| {
                    let start = draws.below(axis as u64, whole[axis] - size[axis] + 1);
                    start..start + size[axis]
                }));
            }
        }
        // The largest central part whose ratio is in range.
        let size = rounded([height.min(width / self.ratio.0), width.min(height * self.ratio.1)]);
        Ok([0, 1].map(|axis| {
            let len = size[axis].clamp(1, whole[axis]);
            let start = (whole[axis] - len) / 2;
            start..start + len
        }))
    }
}

impl Expr {
    /// A part of the image of random area, proportions and place, resized. The parts follow the
    /// distribution of torchvision's `RandomResizedCrop`.
    pub fn random_resized_crop(&self, options: RandomResizedCrop) -> Self {
        let [height, width] = options.size;
        let default = RandomResizedCrop::to(height, width);
        let call = Call::new("random_resized_crop")
            .argument((height, width))
            .keyword("scale", options.scale, default.scale)
            .keyword("ratio", options.ratio, default.ratio)
            .keyword("interpolation", options.interpolation.name(), default.interpolation.name())
            .keyword("key", options.key, default.key);
        self.then(call, options)
    }
}

impl Step for RandomResizedCrop {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        let is_range =
            |(low, high): (f64, f64)| 0.0 <= low && low <= high && high > 0.0 && high.is_finite();
        if !is_range(self.scale) {
            bail!(
                Value,
                "scale is the least and the greatest share of the area, not {:?}",
                self.scale
            );
        }
        if !is_range(self.ratio) || self.ratio.0 == 0.0 {
            bail!(
                Value,
                "ratio is the least and the greatest width over height, above 0, not {:?}",
                self.ratio
            );
        }
        self.resize().check(inputs)
    }

    fn properties(&self) -> Properties {
        Properties { is_random: true, key: self.key, ..self.resize().properties() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        self.resize().outline(inputs)
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        self.resize().shape(inputs)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let image = row.input(0).tensor()?;
        let region = self.region(image.shape(), row.draws())?;
        let part =
            image.index(&region.map(|kept| Index::from(kept.start as isize..kept.end as isize)))?;
        resample(&part, self.size, interpolation_for(row, self.interpolation)?).map(Value::from)
    }

    fn part_read(&self, shape: &[usize], draws: Draws) -> Option<[Range<usize>; 2]> {
        self.region(shape, draws).ok()
    }

    fn moves(&self, before: &[usize], after: &[usize], draws: Draws) -> Result<Vec<Move>> {
        let region = self.region(before, draws)?.into_iter().enumerate();
        let crops = region.map(|(axis, kept)| Move::Crop { axis, kept });
        Ok(crops.chain(self.resize().moves(before, after, draws)?).collect())
    }
}
