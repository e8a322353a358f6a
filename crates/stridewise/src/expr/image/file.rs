//! What later steps need to know of the file that their picture was decoded from.

use std::borrow::Cow;

use stridewise_core::error::Result;
use stridewise_media::image::codec::{self, Request};
use stridewise_media::image::{ImageMode, Interpolation};

use super::DecodeImage;
use crate::expr::{Argument, Context, Expr, Value};

/// The mode of the last step, if that is `decode_image`.
pub(in crate::expr) fn decoded_mode(expr: &Expr) -> Option<ImageMode> {
    expr.step_as::<DecodeImage>()?;
    match expr.call().keywords.iter().find(|(name, _)| *name == "mode") {
        Some((_, Argument::Text(mode))) => mode.parse().ok(),
        _ => Some(ImageMode::default()),
    }
}

/// What the `decode_image` that `made` descends from saw, if there is one.
fn decoding(mut made: Context<'_>) -> Option<Context<'_>> {
    while decoded_mode(made.expr()).is_none() {
        made.expr().call().receiver.as_ref()?;
        made = made.of_input(0);
    }
    Some(made)
}

/// The bytes that a `decode_image` has decoded in this row.
fn bytes<'a>(decoding: &Context<'a>) -> Result<Cow<'a, [u8]>> {
    Ok(match decoding.input(0) {
        Value::Bytes(bytes) => bytes.as_slice().into(),
        Value::Text(path) => std::fs::read(path)?.into(),
        array => array.tensor()?.to_vec::<u8>()?.into(),
    })
}

/// How a step resizes its first input: as it was `asked`, unless the pixels are a palette's indices.
/// Between two indices lies an unrelated colour or class, so those are only copied, as in Pillow.
pub(super) fn interpolation_for(row: &Context<'_>, asked: Interpolation) -> Result<Interpolation> {
    let has_one_channel = matches!(row.input(0).shape(), Some([_, _] | [_, _, 1]));
    if asked != Interpolation::Nearest
        && has_one_channel
        && let Some(decoding) = decoding(row.of_input(0))
        && decoded_mode(decoding.expr()) == Some(ImageMode::Unchanged)
        && codec::image_header(&bytes(&decoding)?)?.mode == "P"
    {
        return Ok(Interpolation::Nearest);
    }
    Ok(asked)
}

/// Whether the picture that `made` descends from was turned on its side to stand upright. It may
/// decode the file again, so it is for rare rows.
pub(super) fn was_transposed(made: Context<'_>) -> Result<bool> {
    let Some(decoding) = decoding(made) else { return Ok(false) };
    let as_stored = Request { mode: ImageMode::Unchanged, upright: false, max_pixels: u64::MAX };
    let stored = codec::decode(&bytes(&decoding)?, &as_stored, &|_| Some([0..1, 0..1]))?;
    Ok(decoding.value().shape().is_some_and(|upright| upright[..2] != stored.shape()[..2]))
}
