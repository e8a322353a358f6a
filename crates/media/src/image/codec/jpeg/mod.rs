//! JPEG. `baseline` decodes the usual kind, or only a part of it, and zune-jpeg the others.

mod baseline;
mod segments;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, ErrorKind, Result, error};
use stridewise_core::tensor::Tensor;
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::orientation::EXIF_PREFIX;
use super::{Colours, Opened, Orientation, Part, Request, broken, check_room, cut_short, scratch};
use segments::{ADOBE, APP0, APP1, Frame, START_OF_SCAN, Segments};

const JFIF_PREFIX: &[u8] = b"JFIF\0";
const XMP_PREFIX: &[u8] = b"http://ns.adobe.com/xap/1.0/\0";

pub(super) fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\xff\xd8\xff")
}

pub(super) fn open<'a>(bytes: &'a [u8], request: &Request) -> Result<Opened<'a>> {
    let (mut frame, mut exif, mut xmp) = (None, None, None);
    let mut names_its_colours = false;
    let mut segments = Segments::new(bytes);
    loop {
        let segment = segments.next()?;
        match segment.marker {
            START_OF_SCAN => break,
            APP1 if segment.body.starts_with(EXIF_PREFIX) => exif = exif.or(Some(segment.body)),
            APP1 if segment.body.starts_with(XMP_PREFIX) => xmp = xmp.or(Some(segment.body)),
            APP0 if segment.body.starts_with(JFIF_PREFIX) => names_its_colours = true,
            ADOBE if segment.body.starts_with(b"Adobe") => names_its_colours = true,
            _ => frame = frame.or(segment.frame()),
        }
    }
    let frame = frame.ok_or_else(|| broken("it has no frame header"))?;
    let size = request.admit(frame.height.into(), frame.width.into())?;
    let (colours, space) = match frame.components.len() {
        1 => (Colours::Grey, ColorSpace::Luma),
        3 => (Colours::Rgb, ColorSpace::RGB),
        4 => (Colours::Cmyk, ColorSpace::CMYK),
        count => return Err(broken(format_args!("it has {count} components"))),
    };
    check_room(bytes, size, 8 * colours.channels())?;
    // Converting colours would lose bits, so libjpeg takes a lossless file's samples as they are.
    let space = (names_its_colours || !frame.is_lossless()).then_some(space);
    let read = move |samples: &mut [u8], part: &Part| {
        read(bytes, &frame, space, part, samples).or_else(|error| match segments::with_end_marker(
            bytes, &frame,
        )? {
            Some(ended) => read(&ended, &frame, space, part, samples),
            None => Err(error),
        })
    };
    let orientation = Orientation::from_metadata(exif, xmp);
    Ok(Opened { size, colours, dtype: DType::UInt8, orientation, read: Box::new(read) })
}

/// The stored samples of a JPEG whose header has been admitted, `factor` times smaller: 2, 4 or 8.
/// Those that `part` of the full image does not touch may be leftovers.
///
/// It gives nothing for other than the usual kinds, or for a flawed file, which are left to be
/// decoded in full.
pub fn decode_reduced(bytes: &[u8], part: &Part, factor: usize) -> Result<Option<Tensor>> {
    if !begins(bytes) {
        return Ok(None);
    }
    let mut segments = Segments::new(bytes);
    let frame = loop {
        if let Some(frame) = segments.next()?.frame() {
            break frame;
        }
    };
    let Some(scan) = baseline::Scan::find(bytes, &frame).filter(baseline::Scan::can_reduce) else {
        return Ok(None);
    };
    let [height, width] =
        [frame.height, frame.width].map(|side| usize::from(side).div_ceil(factor));
    let mut samples = scratch(&[height, width, frame.components.len()], DType::UInt8)?;
    match scan.decode(part, factor, samples.to_mut()?.as_mut_slice()?) {
        Err(error) if error.kind() == ErrorKind::Format => Ok(None),
        outcome => outcome.map(|()| Some(samples)),
    }
}

/// Writes at least `part` of the image, in `space` or else as it is stored.
fn read(
    bytes: &[u8],
    frame: &Frame<'_>,
    space: Option<ColorSpace>,
    part: &Part,
    samples: &mut [u8],
) -> Result<()> {
    if let Some(scan) = baseline::Scan::find(bytes, frame) {
        return scan.decode(part, 1, samples);
    }
    let fenced = segments::check_and_fence(bytes, frame)?;
    decode(&fenced, space, samples).map_err(our_error)?;
    if frame.components.len() == Colours::Cmyk.channels() {
        // Adobe stores the inks inverted, and the other writers follow it.
        samples.iter_mut().for_each(|ink| *ink = !*ink);
    }
    Ok(())
}

fn decode(bytes: &[u8], space: Option<ColorSpace>, samples: &mut [u8]) -> Result<(), DecodeErrors> {
    let options =
        DecoderOptions::default().set_max_height(u16::MAX.into()).set_max_width(u16::MAX.into());
    // Stray bytes between the headers are common and harmless. A flaw in the pixels is neither,
    // and only a strict decoder reports it, where another goes on in grey.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers()?;
    let space = space.or(decoder.input_colorspace()).ok_or("its colours are unknown")?;
    decoder.set_options(options.jpeg_set_out_colorspace(space).set_strict_mode(true));
    if decoder.output_buffer_size() != Some(samples.len()) {
        return Err("its frame headers disagree".into());
    }
    decoder.decode_into(samples)
}

fn our_error(error: DecodeErrors) -> Error {
    match error {
        DecodeErrors::FormatStatic(text) if text.starts_with("Could not allocate") => {
            error!(Memory, "cannot allocate the memory to decode it")
        }
        error if error.is_recoverable_eof() => cut_short(),
        error => broken(error),
    }
}
