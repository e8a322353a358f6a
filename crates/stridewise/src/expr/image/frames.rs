//! The pictures in a row: one, or the frames of a clip.

use std::iter::repeat_n;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;
use stridewise_media::image::full_size;

use crate::expr::steps::flip::has_channels_first;
pub(super) use crate::expr::steps::flip::leading_axes;
use crate::expr::{Outline, Properties, Value};

/// Makes a new frame. It is also told the number of axes that the row has before the frame's own.
type Work<'a> = &'a dyn Fn(&Tensor, usize) -> Result<Tensor>;

/// Those of a step that makes new pixels.
pub(super) fn costly_image_step() -> Properties {
    Properties { is_costly: true, is_image: true, ..Properties::default() }
}

/// Refuses rows that cannot be pictures or clips, as far as their outline tells.
pub(super) fn check_pictures(rows: &Outline) -> Result<()> {
    rows.rank.map(check_rank).transpose()?;
    rows.shape.as_deref().map(size_in).transpose().map(drop)
}

fn check_rank(rank: usize) -> Result<()> {
    if rank < 2 {
        bail!(
            Value,
            "an image is [height, width] or [height, width, channel], or a clip of such, not of \
             rank {rank}"
        );
    }
    Ok(())
}

/// The height and the width in the shape of a picture or of a clip.
pub(super) fn size_in(shape: &[usize]) -> Result<[usize; 2]> {
    check_rank(shape.len())?;
    if has_channels_first(shape) {
        bail!(
            Value,
            "shape {shape:?} looks like [channel, height, width], but an image is [height, width, \
             channel]: first add .apply(lambda x: np.moveaxis(x, -3, -1)), and let the Field's \
             permute put the channels back"
        );
    }
    let height = leading_axes(shape.len());
    Ok([shape[height], shape[height + 1]])
}

/// The shape of a picture or of a clip, with another height and width.
pub(super) fn with_size(shape: &[usize], size: [usize; 2]) -> Dims {
    let mut shape = Dims::from_slice(shape);
    let height = leading_axes(shape.len());
    shape[height..][..2].copy_from_slice(&size);
    shape
}

/// The shape of a frame as the steps reckon with it, even if it was decoded at a reduced size.
pub(super) fn full_shape(frame: &Tensor) -> Dims {
    full_size(frame).map_or_else(|| frame.shape().into(), |size| with_size(frame.shape(), size))
}

/// The shape of a row that has one frame, after this many `leading` axes.
pub(super) fn as_only_frame(frame: &[usize], leading: usize) -> Dims {
    repeat_n(1, leading).chain(frame.iter().copied()).collect()
}

/// `row`, with what `work` makes of each of its frames.
pub(super) fn each_frame(row: &Value, work: Work<'_>) -> Result<Value> {
    frames_within(row, 0, work)
}

fn frames_within(value: &Value, leading: usize, work: Work<'_>) -> Result<Value> {
    match value {
        Value::Null => return Ok(Value::Null),
        Value::List(_) => {}
        array => {
            let (dtype, shape) = array.form()?;
            size_in(shape)?;
            let (clip, frame) = shape.split_at(leading_axes(shape.len()));
            if clip.is_empty() {
                return work(&array.tensor()?, leading).map(Value::from);
            }
            // A clip without frames still has their size.
            if clip.contains(&0) {
                let made = work(&Tensor::zeros(frame, dtype)?, leading + clip.len())?;
                return Tensor::zeros(&[clip, made.shape()].concat(), dtype).map(Value::from);
            }
        }
    }
    let items = value.items()?;
    let made = items.iter().map(|item| frames_within(item, leading + 1, work));
    Value::list(made.collect::<Result<_>>()?)
}
