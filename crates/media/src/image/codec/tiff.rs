//! A TIFF's first page, by the tiff crate.

use std::borrow::Cow;
use std::io::Cursor;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::memory::try_collect;
use tiff::ColorType;
use tiff::decoder::{ChunkType, Limits};
use tiff::tags::{CompressionMethod, PhotometricInterpretation, SampleFormat, Tag};

use super::orientation::find_number;
use super::{
    Colours, Opened, Orientation, Part, Request, broken, check_room, cut_short, jpeg, zeros,
};

type Decoder<'a> = tiff::decoder::Decoder<Cursor<Cow<'a, [u8]>>>;

/// Tiles are a few hundred pixels wide. The decoder takes a row of one without a check.
const WIDEST_TILE: u32 = 1 << 16;
/// In the tag ExtraSamples, this says that the colours are multiplied by their alpha.
const PREMULTIPLIED: u16 = 1;

pub(super) fn begins(bytes: &[u8]) -> bool {
    [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"].iter().any(|start| bytes.starts_with(*start))
}

pub(super) fn open<'a>(bytes: &'a [u8], request: &Request) -> Result<Opened<'a>> {
    let (mut decoder, has_palette) = decoder_of(bytes)?;
    let (width, height) = decoder.dimensions().map_err(broken)?;
    let size = request.admit(height, width)?;
    let kind = decoder.colortype().map_err(broken)?;
    let colours = match kind {
        ColorType::Gray(1 | 2 | 4 | 8) if has_palette => palette(&mut decoder)?,
        _ if has_palette => bail!(Format, "a palette of {kind:?} is not supported"),
        ColorType::Gray(1 | 2 | 4 | 8 | 16) => Colours::Grey,
        ColorType::Multiband { bit_depth: 8 | 16, num_samples: 2 } => Colours::GreyAlpha,
        ColorType::RGB(8 | 16) | ColorType::YCbCr(8) => Colours::Rgb,
        ColorType::RGBA(8 | 16) => Colours::Rgba,
        ColorType::CMYK(8 | 16) => Colours::Cmyk,
        _ => bail!(Format, "pixels of {kind:?} are not supported; decode them with apply()"),
    };
    let layout = decoder.image_buffer_layout().map_err(broken)?;
    if layout.sample_format != SampleFormat::Uint {
        bail!(Format, "only unsigned integers are supported; decode others with apply()");
    }
    if first_of(&mut decoder, Tag::FillOrder)? == Some(2) {
        bail!(Format, "bytes with their bits reversed are not supported; decode them with apply()");
    }
    let bits = usize::from(kind.bit_depth());
    let compression =
        first_of(&mut decoder, Tag::Compression)?.map(CompressionMethod::from_u16_exhaustive);
    if compression != Some(CompressionMethod::Fax4) {
        check_room(bytes, size, bits * colours.channels())?;
    }

    let is_premultiplied = first_of(&mut decoder, Tag::ExtraSamples)? == Some(PREMULTIPLIED);
    let orientation = first_of(&mut decoder, Tag::Orientation).unwrap_or_default();
    let orientation = Orientation(orientation.unwrap_or_default().into());
    let unpack = (bits < 8).then(|| colours.unpacker(bits, size[1]));
    let request = *request;
    let read = move |samples: &mut [u8], _: &Part| {
        let chunks = chunks(&mut decoder, bytes)?;
        if compression == Some(CompressionMethod::ModernJPEG) {
            check_jpeg_chunks(&mut decoder, &chunks, &request)?;
        }
        if unpack.is_none() && layout.planes == 1 {
            decoder.read_image_bytes(samples).map_err(broken)?;
        } else {
            let mut stored = zeros(layout.complete_len)?;
            if layout.planes > 1 && decoder.get_chunk_type() == ChunkType::Tile {
                read_tiled_planes(&mut decoder, size, bits / 8, &mut stored)?;
            } else {
                decoder.read_image_bytes(&mut stored).map_err(broken)?;
            }
            match unpack {
                Some(unpack) => unpack(&stored, samples),
                None => interleave(&stored, layout.planes, bits / 8, samples),
            }
        }
        match kind {
            ColorType::YCbCr(_) => samples.as_chunks_mut().0.iter_mut().for_each(ycbcr_to_rgb),
            ColorType::RGBA(8) if is_premultiplied => divide_by_alpha::<1>(samples, 4),
            ColorType::RGBA(16) if is_premultiplied => divide_by_alpha::<2>(samples, 4),
            ColorType::Multiband { .. } if is_premultiplied && bits == 8 => {
                divide_by_alpha::<1>(samples, 2);
            }
            ColorType::Multiband { .. } if is_premultiplied => divide_by_alpha::<2>(samples, 2),
            _ => {}
        }
        Ok(())
    };
    let dtype = if bits == 16 { DType::UInt16 } else { DType::UInt8 };
    Ok(Opened { size, colours, dtype, orientation, read: Box::new(read) })
}

/// A decoder, and whether the image has a palette. The decoder refuses palettes, so it then gets a
/// copy of the file that calls the indices shades of grey.
fn decoder_of(bytes: &[u8]) -> Result<(Decoder<'_>, bool)> {
    let palette = find_number(bytes, Tag::PhotometricInterpretation.to_u16())
        .filter(|number| number.value == u32::from(PhotometricInterpretation::RGBPalette.to_u16()));
    let mut file = Cow::Borrowed(bytes);
    if let Some(number) = &palette {
        let mut copy = try_collect(bytes.iter().copied())?;
        copy[number.low_byte] = PhotometricInterpretation::BlackIsZero.to_u16() as u8;
        file = Cow::Owned(copy);
    }
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = bytes.len();
    let decoder = Decoder::new(Cursor::new(file)).map_err(broken)?;
    Ok((decoder.with_limits(limits), palette.is_some()))
}

/// The first number that a tag has, if it is there.
fn first_of(decoder: &mut Decoder<'_>, tag: Tag) -> Result<Option<u16>> {
    let numbers = decoder.find_tag_unsigned_vec(tag).map_err(broken)?;
    Ok(numbers.and_then(|numbers| numbers.first().copied()))
}

/// The colour map has all the reds, then the greens, then the blues, in 16 bits each.
fn palette(decoder: &mut Decoder<'_>) -> Result<Colours> {
    let map = decoder.get_tag_u16_vec(Tag::ColorMap).map_err(broken)?;
    let count = map.len() / 3;
    let colour = |index| [0, 1, 2].map(|channel| (map[channel * count + index] >> 8) as u8);
    Ok(Colours::palette(&(0..count.min(256)).map(colour).collect::<Vec<_>>(), &[]))
}

/// The bytes of each strip or tile, all of which must be in the file.
fn chunks<'a>(decoder: &mut Decoder<'_>, bytes: &'a [u8]) -> Result<Vec<&'a [u8]>> {
    let (starts, lens) = match decoder.get_chunk_type() {
        ChunkType::Strip => (Tag::StripOffsets, Tag::StripByteCounts),
        ChunkType::Tile if decoder.chunk_dimensions().0 > WIDEST_TILE => {
            return Err(broken(format_args!("its tiles are over {WIDEST_TILE} pixels wide")));
        }
        ChunkType::Tile => (Tag::TileOffsets, Tag::TileByteCounts),
    };
    let starts = decoder.get_tag_u64_vec(starts).map_err(broken)?;
    let lens = decoder.get_tag_u64_vec(lens).map_err(broken)?;
    let chunk = |(start, len): (u64, u64)| bytes.get(start as usize..)?.get(..len as usize);
    starts.into_iter().zip(lens).map(|place| chunk(place).ok_or_else(cut_short)).collect()
}

/// The decoder goes on in grey where a JPEG strip is damaged, so ours tries each one first.
fn check_jpeg_chunks(decoder: &mut Decoder<'_>, chunks: &[&[u8]], request: &Request) -> Result<()> {
    let tables = decoder.find_tag(Tag::JPEGTables).map_err(broken)?;
    let tables = tables.map(|tables| tables.into_u8_vec()).transpose().map_err(broken)?;
    for chunk in chunks {
        // The shared tables lose their end marker, and the chunk its start marker.
        let file = match (&tables, chunk) {
            (Some(tables), [_, _, rest @ ..]) => {
                Cow::Owned([&tables[..tables.len().saturating_sub(2)], rest].concat())
            }
            _ => Cow::Borrowed(*chunk),
        };
        if !jpeg::begins(&file) {
            return Err(broken("a strip is not JPEG data"));
        }
        let Opened { size, colours, read, .. } = jpeg::open(&file, request)?;
        read(&mut zeros(size[0] * size[1] * colours.channels())?, &size.map(|extent| 0..extent))?;
    }
    Ok(())
}

/// Reads planes a tile at a time. Asked for the whole image, the decoder trims the tiles that
/// overhang its bottom only in the first plane, and writes the others past their end.
fn read_tiled_planes(
    decoder: &mut Decoder<'_>,
    [height, width]: [usize; 2],
    sample_bytes: usize,
    planes: &mut [u8],
) -> Result<()> {
    let (tile_width, tile_height) = decoder.chunk_dimensions();
    if tile_height > WIDEST_TILE {
        return Err(broken(format_args!("its tiles are over {WIDEST_TILE} pixels high")));
    }
    let row_bytes = width * sample_bytes;
    let mut number = 0;
    for plane in planes.chunks_exact_mut(height * row_bytes) {
        for band in plane.chunks_mut(tile_height as usize * row_bytes) {
            for left in (0..row_bytes).step_by(tile_width as usize * sample_bytes) {
                let len = (tile_width as usize * sample_bytes).min(row_bytes - left);
                let mut tile = zeros(tile_height as usize * len)?;
                decoder.read_chunk_bytes(number, &mut tile).map_err(broken)?;
                for (row, part) in band.chunks_exact_mut(row_bytes).zip(tile.chunks_exact(len)) {
                    row[left..left + len].copy_from_slice(part);
                }
                number += 1;
            }
        }
    }
    Ok(())
}

/// Joins planes, each of which holds one channel, into pixels.
fn interleave(planes: &[u8], count: usize, sample_bytes: usize, pixels: &mut [u8]) {
    for (channel, plane) in planes.chunks_exact(planes.len() / count).enumerate() {
        let places = pixels.chunks_exact_mut(sample_bytes).skip(channel).step_by(count);
        for (place, sample) in places.zip(plane.chunks_exact(sample_bytes)) {
            place.copy_from_slice(sample);
        }
    }
}

/// By ITU-R BT.601 over the full range, as in JPEG.
fn ycbcr_to_rgb(pixel: &mut [u8; 3]) {
    let [luma, blue, red] = pixel.map(f32::from);
    let (blue, red) = (blue - 128.0, red - 128.0);
    let rgb = [luma + 1.402 * red, luma - 0.344_136 * blue - 0.714_136 * red, luma + 1.772 * blue];
    *pixel = rgb.map(|value| (value + 0.5) as u8);
}

/// For samples of `BYTES` bytes, in pixels whose last channel is alpha.
fn divide_by_alpha<const BYTES: usize>(samples: &mut [u8], channels: usize) {
    let number =
        |bytes: &[u8; BYTES]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
    let greatest = number(&[u8::MAX; BYTES]);
    for pixel in samples.as_chunks_mut::<BYTES>().0.chunks_exact_mut(channels) {
        let alpha = number(&pixel[channels - 1]);
        for sample in &mut pixel[..channels - 1] {
            let value = (number(sample) * greatest).checked_div(alpha).unwrap_or(0).min(greatest);
            sample.copy_from_slice(&value.to_le_bytes()[..BYTES]);
        }
    }
}
