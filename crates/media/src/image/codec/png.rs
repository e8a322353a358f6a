//! PNG, by the png crate.

use std::io::{Cursor, ErrorKind};

use png::{BitDepth, ColorType, Decoder, DecodingError, Transformations};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result};

use super::{
    Colours, Opened, Orientation, Part, Request, broken, bytes_at, check_room, cut_short, zeros,
};
use crate::image::ImageMode;

const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

pub(super) fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(SIGNATURE)
}

pub(super) fn open<'a>(bytes: &'a [u8], request: &Request) -> Result<Opened<'a>> {
    let mut decoder = Decoder::new(Cursor::new(bytes));
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info().map_err(our_error)?;
    let size @ [height, width] = request.admit(header.height, header.width)?;
    check_room(bytes, size, header.bits_per_pixel())?;
    if request.mode == ImageMode::Rgba && header.color_type != ColorType::Indexed {
        // A colour that is declared transparent becomes an alpha channel.
        decoder.set_transformations(Transformations::EXPAND);
    }

    let mut reader = decoder.read_info().map_err(our_error)?;
    let (kind, depth) = reader.output_color_type();
    let colours = match kind {
        ColorType::Grayscale => Colours::Grey,
        ColorType::GrayscaleAlpha => Colours::GreyAlpha,
        ColorType::Rgb => Colours::Rgb,
        ColorType::Rgba => Colours::Rgba,
        ColorType::Indexed => {
            let info = reader.info();
            let palette = info.palette.as_deref().ok_or_else(|| broken("it lacks its palette"))?;
            Colours::palette(palette.as_chunks().0, info.trns.as_deref().unwrap_or_default())
        }
    };
    let bits = depth as usize;
    let unpack = (bits < 8).then(|| colours.unpacker(bits, width));
    let read = move |samples: &mut [u8], _: &Part| {
        let mut read_frame = |into: &mut [u8]| match reader.next_frame(into).map_err(our_error)? {
            frame if [frame.height as usize, frame.width as usize] == size => Ok(()),
            _ => Err(broken("its first frame does not fill it")),
        };
        if let Some(unpack) = unpack {
            let mut packed = zeros(height * (width * bits).div_ceil(8))?;
            read_frame(&mut packed)?;
            unpack(&packed, samples);
            return Ok(());
        }
        read_frame(samples)?;
        if depth == BitDepth::Sixteen {
            for sample in samples.as_chunks_mut().0 {
                *sample = u16::from_be_bytes(*sample).to_ne_bytes();
            }
        }
        Ok(())
    };
    let dtype = if depth == BitDepth::Sixteen { DType::UInt16 } else { DType::UInt8 };
    Ok(Opened { size, colours, dtype, orientation: orientation(bytes), read: Box::new(read) })
}

/// Metadata may come after the pixels, where the decoder would find it too late.
fn orientation(bytes: &[u8]) -> Orientation {
    let (mut exif, mut xmp) = (None, None);
    let mut rest = &bytes[SIGNATURE.len()..];
    // A chunk is a length, a name, a body and a checksum.
    while let Some(len) = bytes_at(rest, 0).map(|len| u32::from_be_bytes(len) as usize)
        && let Some((chunk, after)) = rest.split_at_checked(len.saturating_add(12))
    {
        let body = &chunk[8..][..len];
        match &chunk[4..8] {
            b"eXIf" => exif = Some(body),
            b"iTXt" if body.starts_with(b"XML:com.adobe.xmp\0") => xmp = Some(body),
            b"IEND" => break,
            _ => {}
        }
        rest = after;
    }
    Orientation::from_metadata(exif, xmp)
}

fn our_error(error: DecodingError) -> Error {
    match error {
        DecodingError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => cut_short(),
        error => broken(error),
    }
}
