//! `random_resized_crop`.

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;
use stridewise_media::image::resample::Resampling;
use stridewise_media::image::{Interpolation, Part, whole};

use super::chain::between;
use super::file::interpolation_for;
use super::frames::{costly_image_step, each_frame, full_shape, leading_axes, with_size};
use super::resize::{height_and_width, size_of_image};
use super::{Reading, Resize};
use crate::expr::{Call, Context, CropSize, Draws, Expr, Move, Outline, Properties, Step, Value};

/// How many sizes are drawn in search of one that fits the image.
const ATTEMPTS: u64 = 10;
/// [`random_part`] takes only draws below this number.
pub(super) const DRAWS_OF_A_PART: u64 = 2 + 2 * ATTEMPTS;

/// The size and the options of [`Expr::random_resized_crop`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RandomResizedCrop {
    size: CropSize,
    scale: (f64, f64),
    ratio: (f64, f64),
    interpolation: Interpolation,
    key: u64,
}

impl RandomResizedCrop {
    /// To this height and width.
    pub fn to(height: usize, width: usize) -> Self {
        Self::sized([height, width])
    }

    /// To a square, or to a height and a width, of which `None` stays the image's. A column may hold
    /// either.
    pub fn sized(size: impl Into<CropSize>) -> Self {
        Self {
            size: size.into(),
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
        Resize::sized(self.size.clone()).interpolation(self.interpolation)
    }

    /// The rows and the columns that are kept of an image of `size`.
    fn region(&self, size: [usize; 2], draws: Draws) -> Part {
        let fits = |extent: usize, whole: usize| (1..=whole).contains(&extent);
        random_part(size, self.scale, self.ratio, draws, fits).unwrap_or_else(|| {
            // The largest central part whose ratio is in range.
            let [height, width] = size.map(|extent| extent as f64);
            let part = [height.min(width / self.ratio.0), width.min(height * self.ratio.1)];
            [0, 1].map(|axis| {
                let len = (part[axis].round_ties_even() as usize).clamp(1, size[axis]);
                let start = (size[axis] - len) / 2;
                start..start + len
            })
        })
    }

    fn plan(&self, shape: &[usize], extents: &[Option<usize>], draws: Draws) -> Result<Resampling> {
        let old = size_of_image(shape)?;
        let size = size_for(old, extents)?;
        let region = self.region(old, draws);
        Ok(Resampling { region, size, kept: whole(size), interpolation: self.interpolation })
    }
}

fn size_for(old: [usize; 2], extents: &[Option<usize>]) -> Result<[usize; 2]> {
    let asked = if let &[side] = extents { [side; 2] } else { height_and_width(extents)? };
    Ok([0, 1].map(|axis| asked[axis].unwrap_or(old[axis])))
}

/// A part of an image of `size`, whose share of the area is uniform in `scale` and whose width over
/// height is log-uniform in `ratio`, if a few attempts find one that `fits` on both axes. Resumed runs
/// rely on which draw decides what.
pub(super) fn random_part(
    size: [usize; 2],
    scale: (f64, f64),
    ratio: (f64, f64),
    draws: Draws,
    fits: impl Fn(usize, usize) -> bool,
) -> Option<Part> {
    let mut attempts = (0..ATTEMPTS).map(|attempt| {
        let area = size[0] as f64 * size[1] as f64 * between(scale, draws, 2 + 2 * attempt);
        let ratio = between((ratio.0.ln(), ratio.1.ln()), draws, 3 + 2 * attempt).exp();
        [area / ratio, area * ratio].map(|square| square.sqrt().round_ties_even() as usize)
    });
    let part = attempts.find(|part| fits(part[0], size[0]) && fits(part[1], size[1]))?;
    Some([0, 1].map(|axis| {
        let start = draws.below(axis as u64, size[axis] - part[axis] + 1);
        start..start + part[axis]
    }))
}

/// Refuses ranges that [`random_part`] cannot draw from. `meaning` says what the ratio is.
pub(super) fn check_scale_and_ratio(
    scale: (f64, f64),
    ratio: (f64, f64),
    meaning: &str,
) -> Result<()> {
    let is_range =
        |(low, high): (f64, f64)| 0.0 <= low && low <= high && high > 0.0 && high.is_finite();
    if !is_range(scale) {
        bail!(Value, "scale is the least and the greatest share of the area, not {scale:?}");
    }
    if !is_range(ratio) || ratio.0 == 0.0 {
        bail!(Value, "ratio is the least and the greatest {meaning}, above 0, not {ratio:?}");
    }
    Ok(())
}

impl Expr {
    /// A part of the image of random area, proportions and place, resized. The parts follow the
    /// distribution of torchvision's `RandomResizedCrop`.
    pub fn random_resized_crop(&self, options: RandomResizedCrop) -> Self {
        let default = RandomResizedCrop::to(1, 1);
        let call = Call::new("random_resized_crop")
            .argument(options.size.argument())
            .keyword("scale", options.scale, default.scale)
            .keyword("ratio", options.ratio, default.ratio)
            .keyword("interpolation", options.interpolation.name(), default.interpolation.name())
            .keyword("key", options.key, default.key);
        self.then(call, options)
    }
}

impl Step for RandomResizedCrop {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        check_scale_and_ratio(self.scale, self.ratio, "width over height")?;
        self.resize().check(inputs)
    }

    fn properties(&self) -> Properties {
        Properties { is_random: true, key: self.key, ..costly_image_step() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        self.resize().outline(inputs)
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        Ok(with_size(inputs[0], size_for(size_of_image(inputs[0])?, &self.size.fixed()?)?))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let extents = self.size.in_row(row)?;
        let interpolation = interpolation_for(row, self.interpolation);
        each_frame(row.input(0), &|frame, _| {
            let plan = self.plan(&full_shape(frame), &extents, row.draws())?;
            Resampling { interpolation: interpolation(frame)?, ..plan }.run(frame)
        })
    }

    fn part_read(&self, row: &Context<'_>, shape: &[usize]) -> Option<Reading> {
        Some(self.plan(shape, &self.size.ahead(row)?, row.draws()).ok()?.reading())
    }

    fn moves(&self, before: &[usize], after: &[usize], draws: Draws) -> Result<Vec<Move>> {
        let region = (leading_axes(before.len())..).zip(self.region(size_of_image(before)?, draws));
        let crops = region.map(|(axis, kept)| Move::Crop { axis, kept });
        Ok(crops.chain(self.resize().moves(before, after, draws)?).collect())
    }
}
