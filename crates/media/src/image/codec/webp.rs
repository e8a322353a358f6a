//! WebP, or an animation's first frame, by libwebp.
#![allow(unsafe_code)]

use libwebp_sys::{
    VP8StatusCode, WebPBitstreamFeatures, WebPDecodeRGBAInto, WebPDecodeRGBInto, WebPGetFeatures,
};
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::guard::require_memory;

use super::{Colours, Opened, Orientation, Part, Request, broken, bytes_at, cut_short};

/// "RIFF", the length of the rest, and "WEBP".
const FILE_HEADER: usize = 12;
/// What comes before the chunks of an animation's frame.
const FRAME_HEADER: usize = 16;
/// No frame is larger, so a canvas that is has a damaged header.
const LONGEST_SIDE: usize = 1 << 14;
/// The most that libwebp takes for a pixel, beside its output.
const WORKING_BYTES: usize = 7;

pub(super) fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(b"RIFF") && bytes_at(bytes, 8) == Some(*b"WEBP")
}

pub(super) fn open<'a>(bytes: &'a [u8], request: &Request) -> Result<Opened<'a>> {
    let len = bytes_at(bytes, 4).map_or(0, u32::from_le_bytes) as usize;
    let chunks = bytes.get(FILE_HEADER..len.saturating_add(8)).ok_or_else(cut_short)?;
    let features = features_of(bytes)?;
    let size @ [height, width] = request.admit(features.height as u32, features.width as u32)?;
    if height.max(width) > LONGEST_SIDE {
        return Err(broken(format_args!("{width} x {height} is larger than any frame")));
    }

    let (mut exif, mut xmp, mut first_frame) = (None, None, None);
    for_each_chunk(chunks, |name, body| match name {
        b"EXIF" => exif = Some(body),
        b"XMP " => xmp = Some(body),
        b"ANMF" => _ = first_frame.get_or_insert(body),
        _ => {}
    })?;

    let colours = if features.has_alpha != 0 { Colours::Rgba } else { Colours::Rgb };
    let channels = colours.channels();
    let read = move |samples: &mut [u8], _: &Part| {
        // libwebp's answer does not tell a lack of memory from damage.
        require_memory(height * width * WORKING_BYTES)?;
        if features.has_animation == 0 {
            return decode(bytes, samples, width, channels);
        }
        let ([top, left], frame) = placed(first_frame.ok_or_else(cut_short)?, size)?;
        samples.fill(0);
        decode(frame, &mut samples[(top * width + left) * channels..], width, channels)
    };
    let orientation = Orientation::from_metadata(exif, xmp);
    Ok(Opened { size, colours, dtype: DType::UInt8, orientation, read: Box::new(read) })
}

/// What the header of a file, or of a frame's chunks, says.
fn features_of(bytes: &[u8]) -> Result<WebPBitstreamFeatures> {
    // SAFETY: the struct is only integers, and libwebp reads no more bytes than it is told of.
    unsafe {
        let mut features = std::mem::zeroed();
        match WebPGetFeatures(bytes.as_ptr(), bytes.len(), &mut features) {
            VP8StatusCode::VP8_STATUS_OK => Ok(features),
            VP8StatusCode::VP8_STATUS_NOT_ENOUGH_DATA => Err(cut_short()),
            _ => Err(broken("its header is damaged")),
        }
    }
}

/// The top left corner of a frame on a canvas of this size, and its chunks.
fn placed(frame: &[u8], [height, width]: [usize; 2]) -> Result<([usize; 2], &[u8])> {
    let (header, chunks) = frame.split_at_checked(FRAME_HEADER).ok_or_else(cut_short)?;
    // Each offset is stored halved, in three bytes.
    let offset = |at| 2 * (bytes_at(header, at).map_or(0, u32::from_le_bytes) & 0xff_ffff) as usize;
    let [left, top] = [0, 3].map(offset);
    let own = features_of(chunks)?;
    if top + own.height as usize > height || left + own.width as usize > width {
        return Err(broken("a frame is larger than the image"));
    }
    Ok(([top, left], chunks))
}

/// Writes the image in `bytes` at the start of `samples`, whose rows have `width` pixels.
fn decode(bytes: &[u8], samples: &mut [u8], width: usize, channels: usize) -> Result<()> {
    let into = if channels == 4 { WebPDecodeRGBAInto } else { WebPDecodeRGBInto };
    let stride = (width * channels) as i32;
    // SAFETY: libwebp stays within both slices, and refuses an output that is too small.
    let written =
        unsafe { into(bytes.as_ptr(), bytes.len(), samples.as_mut_ptr(), samples.len(), stride) };
    if written.is_null() { Err(broken("its data is damaged or cut short")) } else { Ok(()) }
}

/// Visits the name and the body of each chunk, all of which must be whole.
fn for_each_chunk<'a>(
    mut chunks: &'a [u8],
    mut visit: impl FnMut(&[u8; 4], &'a [u8]),
) -> Result<()> {
    while let (Some(name), Some(len)) = (bytes_at(chunks, 0), bytes_at(chunks, 4)) {
        let len = u32::from_le_bytes(len) as usize;
        let (body, rest) = chunks[8..].split_at_checked(len).ok_or_else(cut_short)?;
        visit(&name, body);
        // A body of odd length is padded.
        chunks = rest.get(len % 2..).unwrap_or_default();
    }
    Ok(())
}
