//! BMP, by the image crate.

use std::borrow::Cow;
use std::io::Cursor;

use image::ImageDecoder;
use image::codecs::bmp::BmpDecoder;
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::memory::try_collect;

use super::{
    Colours, Opened, Orientation, Part, Request, broken, bytes_at, check_room, cut_short, zeros,
};

/// The places of some 32-bit fields.
const PIXELS_START: usize = 10;
const HEADER_LEN: usize = 14;
const COMPRESSION: usize = 30;
/// The length of OS/2's header, which has no compression, and colours of three bytes.
const CORE_HEADER: usize = 12;

fn field(bytes: &[u8], at: usize) -> usize {
    bytes_at(bytes, at).map_or(0, u32::from_le_bytes) as usize
}

pub(super) fn begins(bytes: &[u8]) -> bool {
    // Two letters alone would match much text.
    bytes.starts_with(b"BM") && (CORE_HEADER..256).contains(&field(bytes, HEADER_LEN))
}

pub(super) fn open<'a>(bytes: &'a [u8], request: &Request) -> Result<Opened<'a>> {
    let decoder = decoder_of(Cow::Borrowed(bytes))?;
    let (width, height) = decoder.dimensions();
    let size = request.admit(height, width)?;
    let is_run_length =
        field(bytes, HEADER_LEN) != CORE_HEADER && matches!(field(bytes, COMPRESSION), 1 | 2);
    if !is_run_length {
        check_room(bytes, size, 8)?;
    }
    let colours = match decoder.get_palette() {
        Some(palette) => Colours::palette(palette, &[]),
        None if decoder.color_type().has_alpha() => Colours::Rgba,
        None => Colours::Rgb,
    };
    let read = move |samples: &mut [u8], _: &Part| match decoder.get_palette() {
        Some(_) => read_indices(bytes, samples),
        None => decoder.read_image(samples).map_err(broken),
    };
    let orientation = Orientation::default();
    Ok(Opened { size, colours, dtype: DType::UInt8, orientation, read: Box::new(read) })
}

fn decoder_of(bytes: Cow<'_, [u8]>) -> Result<BmpDecoder<Cursor<Cow<'_, [u8]>>>> {
    BmpDecoder::new(Cursor::new(bytes)).map_err(broken)
}

/// The decoder gives indices only for some depths, so it gets a copy of the file in which each
/// colour is its own index.
fn read_indices(bytes: &[u8], indices: &mut [u8]) -> Result<()> {
    let header_len = field(bytes, HEADER_LEN);
    let mut copy = try_collect(bytes.iter().copied())?;
    let palette = copy.get_mut(HEADER_LEN + header_len..field(bytes, PIXELS_START));
    let colours =
        palette.ok_or_else(cut_short)?.chunks_mut(if header_len == CORE_HEADER { 3 } else { 4 });
    for (colour, index) in colours.zip(0..=u8::MAX) {
        colour.fill(index);
    }
    let mut pixels = zeros(3 * indices.len())?;
    decoder_of(Cow::Owned(copy))?.read_image(&mut pixels).map_err(broken)?;
    for (index, pixel) in indices.iter_mut().zip(pixels.chunks_exact(3)) {
        *index = pixel[0];
    }
    Ok(())
}
