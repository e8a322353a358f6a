//! `resize`.

use stridewise_core::convert::Convert;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::tensor::Tensor;
use stridewise_media::image::resample::{Resampling, check_dtype};
use stridewise_media::image::{Interpolation, Part, index_of, whole};

use super::Reading;
use super::file::interpolation_for;
use super::frames::{
    as_only_frame, check_pictures, costly_image_step, each_frame, full_shape, leading_axes,
    size_in, with_size,
};
use crate::expr::{Call, Context, CropSize, Draws, Expr, Move, Outline, Properties, Step, Value};

/// The size and the options of [`Expr::resize`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Resize {
    size: CropSize,
    max_size: Option<usize>,
    cover: bool,
    interpolation: Interpolation,
}

impl Resize {
    /// To this height and width.
    pub fn to(height: usize, width: usize) -> Self {
        Self::sized([height, width])
    }

    /// To the same proportions, with a shorter side of `size`.
    pub fn shorter_side(size: usize) -> Self {
        Self::sized(size)
    }

    /// To a shorter side, or to a height and a width, of which `None` is left alone. A column may
    /// hold either.
    pub fn sized(size: impl Into<CropSize>) -> Self {
        Self {
            size: size.into(),
            max_size: None,
            cover: false,
            interpolation: Interpolation::default(),
        }
    }

    /// Bounds the longer side, for which the shorter one gives way.
    pub fn max_size(mut self, max_size: usize) -> Self {
        self.max_size = Some(max_size);
        self
    }

    /// Whether to keep the proportions, and make the least size that covers the height and the width.
    pub fn cover(mut self, cover: bool) -> Self {
        self.cover = cover;
        self
    }

    /// By default, bilinear. A palette's indices are always resized by the nearest.
    pub fn interpolation(mut self, interpolation: Interpolation) -> Self {
        self.interpolation = interpolation;
        self
    }

    /// The new height and width of an image that has the size `old`.
    fn size_for(&self, old: [usize; 2], extents: &[Option<usize>]) -> Result<[usize; 2]> {
        let asked = match (extents, self.max_size) {
            (&[Some(short)], _) => return self.with_shorter_side(old, short),
            (_, Some(_)) => {
                bail!(Value, "max_size needs a size that is one number, the shorter side")
            }
            (_, None) => height_and_width(extents)?,
        };
        if !self.cover || asked == [None; 2] {
            return Ok([0, 1].map(|axis| asked[axis].unwrap_or(old[axis])));
        }
        // Rounded up, so that no roundings can leave it a pixel short.
        Ok([0, 1].map(|axis| {
            let product = asked[1 - axis].unwrap_or(0) as u128 * old[axis] as u128;
            saturated(product.div_ceil(old[1 - axis] as u128)).max(asked[axis].unwrap_or(1))
        }))
    }

    /// The longer side is rounded down, as torchvision's is.
    fn with_shorter_side(
        &self,
        [height, width]: [usize; 2],
        mut short: usize,
    ) -> Result<[usize; 2]> {
        let scaled = |extent: usize, times: usize, over: usize| {
            saturated(extent as u128 * times as u128 / over as u128)
        };
        let mut long = scaled(short, height.max(width), height.min(width));
        match self.max_size {
            Some(max_size) if max_size < short => {
                bail!(Value, "max_size={max_size} is less than the shorter side, {short}")
            }
            Some(max_size) if long > max_size => {
                (short, long) = (scaled(short, max_size, long).max(1), max_size);
            }
            _ => {}
        }
        Ok(if width <= height { [long, short] } else { [short, long] })
    }

    /// How a row of `shape` is resized, as far as the steps after `row` read it.
    fn plan(
        &self,
        row: &Context<'_>,
        shape: &[usize],
        extents: &[Option<usize>],
    ) -> Result<Resampling> {
        let old = size_of_image(shape)?;
        let size = self.size_for(old, extents)?;
        let kept = row.reading(&with_size(shape, size)).map_or(whole(size), |reading| reading.part);
        Ok(Resampling { region: whole(old), size, kept, interpolation: self.interpolation })
    }
}

fn saturated(extent: u128) -> usize {
    usize::try_from(extent).unwrap_or(usize::MAX)
}

/// The last two extents. Any before them stand for a clip's other axes, and must be `None`.
pub(super) fn height_and_width(extents: &[Option<usize>]) -> Result<[Option<usize>; 2]> {
    match extents.split_last_chunk() {
        Some((leading, size)) if leading.iter().all(Option::is_none) => Ok(*size),
        _ => bail!(Value, "size is an int or (height, width), not {} extents", extents.len()),
    }
}

impl Expr {
    /// A `[height, width]` or `[height, width, channel]` row at another size, as torchvision makes
    /// it with antialiasing. Of a clip, each frame is resized.
    pub fn resize(&self, options: Resize) -> Self {
        let call = Call::new("resize")
            .argument(options.size.argument())
            .keyword("max_size", options.max_size, None)
            .keyword("cover", options.cover, false)
            .keyword(
                "interpolation",
                options.interpolation.name(),
                Interpolation::default().name(),
            );
        self.then(call, options)
    }
}

impl Step for Resize {
    fn check(&self, _: &[Expr]) -> Result<()> {
        self.size.check()?;
        if self.cover && self.max_size.is_some() {
            bail!(
                Value,
                "cover and max_size exclude each other: a bounded image may not cover size"
            );
        }
        self.size.fixed().map_or(Ok(()), |extents| self.size_for([1, 1], &extents).map(drop))
    }

    fn properties(&self) -> Properties {
        costly_image_step()
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let outline = self.size.outline(inputs)?;
        check_pictures(&outline)?;
        outline.dtype.map(|dtype| check_dtype(dtype, self.interpolation)).transpose()?;
        Ok(outline)
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        Ok(with_size(inputs[0], self.size_for(size_of_image(inputs[0])?, &self.size.fixed()?)?))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let extents = self.size.in_row(row)?;
        let interpolation = interpolation_for(row, self.interpolation);
        each_frame(row.input(0), &|frame, leading| {
            let plan = self.plan(row, &as_only_frame(&full_shape(frame), leading), &extents)?;
            let plan = Resampling { interpolation: interpolation(frame)?, ..plan };
            let shape = with_size(frame.shape(), plan.size);
            let readings = row.readings(&as_only_frame(&shape, leading)).unwrap_or_default();
            let pixels = |part: &Part| part[0].len().saturating_mul(part[1].len());
            let mut parts: Vec<_> = readings.into_iter().map(|reading| reading.part).collect();
            parts.retain(|part| pixels(part) > 0);
            let apart = parts.iter().map(pixels).fold(0, usize::saturating_add);
            if pixels(&plan.kept) < apart {
                parts = vec![plan.kept.clone()];
            }
            // A part costs one more copy, which a crop that keeps most pixels does not repay.
            if (1..pixels(&whole(plan.size)) / 2).contains(&apart.min(pixels(&plan.kept))) {
                return in_parts(frame, &plan, parts, &shape);
            }
            Resampling { kept: whole(plan.size), ..plan }.run(frame)
        })
    }

    fn part_read(&self, row: &Context<'_>, shape: &[usize]) -> Option<Reading> {
        Some(self.plan(row, shape, &self.size.ahead(row)?).ok()?.reading())
    }

    fn moves(&self, _: &[usize], after: &[usize], _: Draws) -> Result<Vec<Move>> {
        let axes = (leading_axes(after.len())..).take(2);
        Ok(axes.map(|axis| Move::Resize { axis, extent: after[axis] }).collect())
    }
}

/// `frame` resized to `shape`, with nothing of meaning outside `parts`. They lie in what `plan` keeps.
///
/// A thin image that is resized by its shorter side can take gigabytes. Here the lines along the
/// longer axis overlap, each starting only the kept extent after the last, so that the memory is one
/// whole line and the kept extent for each other line. Of that, only the parts' pages are touched.
fn in_parts(
    frame: &Tensor,
    plan: &Resampling,
    parts: Vec<Part>,
    shape: &[usize],
) -> Result<Tensor> {
    let dtype = frame.dtype();
    let long = usize::from(shape[1] >= shape[0]);
    let kept = &plan.kept[long];
    // The memory has rows of the kept extent, and what is kept of the first line is this one of them.
    let first = kept.start.div_ceil(kept.len());
    let rows = shape[1 - long].saturating_add(shape[long].div_ceil(kept.len()));
    let mut memory = Tensor::zeros(&with_size(shape, [rows, kept.len()]), dtype)?;
    for part in parts {
        let (lines, along) = (&part[1 - long], &part[long]);
        let place = [
            first + lines.start..first + lines.end,
            along.start - kept.start..along.end - kept.start,
        ];
        let pixels = Resampling { kept: part, ..plan.clone() }.run(frame)?;
        let pixels = if long == 1 { pixels } else { pixels.permute(&[1, 0, 2][..shape.len()])? };
        Convert::new().run_into(&pixels, &mut memory.to_mut()?.index(&index_of(&place))?)?;
    }

    let channels = shape.get(2).copied().unwrap_or(1);
    let mut strides: Dims<isize> = Dims::from_elem(1, shape.len());
    strides[long] = channels as isize;
    strides[1 - long] = (kept.len() * channels) as isize;
    let offset = (first * kept.len() - kept.start) * channels * dtype.size();
    let layout = Layout::with_strides(shape, &strides, dtype)?;
    Tensor::from_buffer(memory.to_buffer().into_readonly(), offset, layout)
}

/// The height and the width of an image that can be resized.
pub(super) fn size_of_image(shape: &[usize]) -> Result<[usize; 2]> {
    let size = size_in(shape)?;
    if size.contains(&0) {
        bail!(Value, "an image of shape {shape:?} has no pixels to resize");
    }
    Ok(size)
}
