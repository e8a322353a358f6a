//! What later steps need to know of the file that their picture was decoded from.

use std::cell::LazyCell;

use stridewise_core::error::Result;
use stridewise_core::tensor::Tensor;
use stridewise_media::image::codec::{self, Request};
use stridewise_media::image::{ImageMode, Interpolation};

use super::{DecodeImage, Reading};
use crate::expr::encoded::with_contents;
use crate::expr::{Context, Expr, Value};

/// The mode of the last step, if that is `decode_image`.
pub(in crate::expr) fn decoded_mode(expr: &Expr) -> Option<ImageMode> {
    expr.step_as::<DecodeImage>().map(|step| step.request.mode)
}

/// What the `decode_image` that `made` descends from saw, if there is one.
fn decoding(mut made: Context<'_>) -> Option<Context<'_>> {
    while decoded_mode(made.expr()).is_none() {
        made.expr().call().receiver.as_ref()?;
        made = made.of_input(0);
    }
    Some(made)
}

/// Passes the bytes of a `file` that has been decoded to `work`.
fn with_bytes<T>(file: &Value, work: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    with_contents(file.as_file()?.unwrap_or(file), "image", work)
}

/// Whether any of the `files` that a row held has a palette.
fn has_palette(files: &Value) -> Result<bool> {
    match files {
        Value::Null => Ok(false),
        // A broken one has become a null frame.
        Value::List(files) => Ok(files.iter().any(|file| has_palette(file).unwrap_or(false))),
        file => Ok(with_bytes(file, codec::image_header)?.mode == "P"),
    }
}

/// How a step resizes a frame of its first input: as it was `asked`, unless the pixels are a palette's
/// indices. Between two indices lies an unrelated colour or class, so those are only copied, as in Pillow.
pub(super) fn interpolation_for(
    row: &Context<'_>,
    asked: Interpolation,
) -> impl Fn(&Tensor) -> Result<Interpolation> {
    let are_indices = LazyCell::new(|| match decoding(row.of_input(0)) {
        Some(decoding) if decoded_mode(decoding.expr()) == Some(ImageMode::Unchanged) => {
            has_palette(decoding.input(0))
        }
        _ => Ok(false),
    });
    move |frame| {
        let has_one_channel = matches!(frame.shape(), [_, _] | [_, _, 1]);
        let is_copied =
            asked == Interpolation::Nearest || has_one_channel && are_indices.clone()?;
        Ok(if is_copied { Interpolation::Nearest } else { asked })
    }
}

/// Whether the picture that `made` descends from was turned on its side, to be decoded at `size`. It may
/// decode the file again, so it is for rare rows.
pub(super) fn was_transposed(made: Context<'_>, size: [usize; 2]) -> Result<bool> {
    let Some(decoding) = decoding(made) else { return Ok(false) };
    let mut file = decoding.input(0);
    while let Value::List(files) = file {
        let Some(first) = files.iter().find(|file| !file.is_null()) else { return Ok(false) };
        file = first;
    }
    let as_stored = Request { mode: ImageMode::Unchanged, upright: false, max_pixels: u64::MAX };
    let one_pixel = |_| Some(Reading::exactly([0..1, 0..1]));
    let stored = with_bytes(file, |bytes| codec::decode(bytes, &as_stored, &one_pixel))?;
    Ok(stored.shape()[..2] != size)
}
