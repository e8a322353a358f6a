//! WebP, or an animation's first frame, by the image crate.

use std::io::Cursor;

use image::ImageDecoder;
use image::codecs::webp::WebPDecoder;
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::guard::require_memory;

use super::{Colours, Opened, Orientation, Part, Request, broken, bytes_at, cut_short};

/// "RIFF", the length of the rest, and "WEBP".
const FILE_HEADER: usize = 12;
/// What comes before the chunks of an animation's frame.
const FRAME_HEADER: usize = 16;
/// No frame is larger, so a canvas that is has a damaged header.
const LONGEST_SIDE: u32 = 1 << 14;

pub(super) fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(b"RIFF") && bytes_at(bytes, 8) == Some(*b"WEBP")
}

pub(super) fn open<'a>(bytes: &'a [u8], request: &Request) -> Result<Opened<'a>> {
    let len = bytes_at(bytes, 4).map_or(0, u32::from_le_bytes) as usize;
    let chunks = bytes.get(FILE_HEADER..len.saturating_add(8)).ok_or_else(cut_short)?;
    let decoder = WebPDecoder::new(Cursor::new(bytes)).map_err(broken)?;
    let (width, height) = decoder.dimensions();
    let size = request.admit(height, width)?;
    if height.max(width) > LONGEST_SIDE {
        return Err(broken(format_args!("{width} x {height} is larger than any frame")));
    }

    let (mut exif, mut xmp) = (None, None);
    for_each_chunk(chunks, |name, body| {
        match name {
            b"EXIF" => exif = Some(body),
            b"XMP " => xmp = Some(body),
            b"ANMF" => {
                let frame = body.get(FRAME_HEADER..).ok_or_else(cut_short)?;
                for_each_chunk(frame, |name, body| check_lossy_size(name, body, size))?;
            }
            _ => check_lossy_size(name, body, size)?,
        }
        Ok(())
    })?;

    let colours = if decoder.color_type().has_alpha() { Colours::Rgba } else { Colours::Rgb };
    let read = move |samples: &mut [u8], _: &Part| {
        // The decoder would abort for want of its own buffers, which stay under this.
        let bytes_a_pixel = if decoder.has_animation() { 14 } else { 7 };
        require_memory((size[0] * size[1]).saturating_mul(bytes_a_pixel))?;
        decoder.read_image(samples).map_err(broken)
    };
    let orientation = Orientation::from_metadata(exif, xmp);
    Ok(Opened { size, colours, dtype: DType::UInt8, orientation, read: Box::new(read) })
}

/// Visits the name and the body of each chunk, all of which must be whole.
fn for_each_chunk<'a>(
    mut chunks: &'a [u8],
    mut visit: impl FnMut(&[u8; 4], &'a [u8]) -> Result<()>,
) -> Result<()> {
    while let (Some(name), Some(len)) = (bytes_at(chunks, 0), bytes_at(chunks, 4)) {
        let len = u32::from_le_bytes(len) as usize;
        let (body, rest) = chunks[8..].split_at_checked(len).ok_or_else(cut_short)?;
        visit(&name, body)?;
        // A body of odd length is padded.
        chunks = rest.get(len % 2..).unwrap_or_default();
    }
    Ok(())
}

/// Lossy data states a size of its own, and the decoder takes that much memory before it compares.
fn check_lossy_size(name: &[u8; 4], body: &[u8], [height, width]: [usize; 2]) -> Result<()> {
    let extent = |at| usize::from(bytes_at(body, at).map_or(0, u16::from_le_bytes) & 0x3fff);
    if name == b"VP8 " && (extent(6) > width || extent(8) > height) {
        return Err(broken("a frame is larger than the image"));
    }
    Ok(())
}
