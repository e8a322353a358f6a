//! Turns the bytes of an image file into pixels, or into an error: never into part of an image.
//!
//! Each format has a file here with one `open` function, which reads the header and gives an
//! `Opened`. What is common to them all happens in [`decode`].

mod bmp;
mod colours;
mod gif;
mod jpeg;
mod orientation;
mod png;
mod tiff;
mod webp;

use std::fmt::Display;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, ErrorKind, Result, bail, error};
use stridewise_core::guard::guarded;
use stridewise_core::memory::try_collect;
use stridewise_core::tensor::Tensor;

use super::{ImageMode, Part, Reading, reduced, scratch, whole};
use colours::Colours;
pub use jpeg::decode_reduced as decode_reduced_jpeg;
use orientation::Orientation;

/// No JPEG, Deflate or LZW stream holds more than this many bytes of pixels for each of its own.
const GREATEST_COMPRESSION: u64 = 4096;

/// What the caller wants of an image.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The channels to give.
    pub mode: ImageMode,
    /// Whether to turn the image as its metadata says.
    pub upright: bool,
    /// An image with more is refused.
    pub max_pixels: u64,
}

impl Request {
    /// Refuses a size that is empty or over the limit. Each format calls this as soon as it knows
    /// the size, before it takes memory for pixels.
    fn admit(&self, height: u32, width: u32) -> Result<[usize; 2]> {
        let (pixels, limit) = (u64::from(height) * u64::from(width), self.max_pixels);
        if pixels == 0 {
            return Err(broken(format_args!("its size is {width} x {height}")));
        }
        if pixels > limit {
            bail!(
                Format,
                "{width} x {height} is {pixels} pixels, over max_pixels={limit}; \
                 raise max_pixels if the file can be trusted"
            );
        }
        Ok([height as usize, width as usize])
    }
}

/// An image whose header has been read.
struct Opened<'a> {
    /// The height and the width, as stored.
    size: [usize; 2],
    colours: Colours,
    /// uint8 or uint16.
    dtype: DType,
    orientation: Orientation,
    read: Read<'a>,
}

/// Writes a row-major `[height, width, channel]`, in the machine's byte order: at least the part.
type Read<'a> = Box<dyn FnOnce(&mut [u8], &Part) -> Result<()> + 'a>;

struct Format {
    name: &'static str,
    begins: fn(&[u8]) -> bool,
    open: for<'a> fn(&'a [u8], &Request) -> Result<Opened<'a>>,
}

const FORMATS: [Format; 6] = [
    Format { name: "JPEG", begins: jpeg::begins, open: jpeg::open },
    Format { name: "PNG", begins: png::begins, open: png::open },
    Format { name: "WebP", begins: webp::begins, open: webp::open },
    Format { name: "GIF", begins: gif::begins, open: gif::open },
    Format { name: "TIFF", begins: tiff::begins, open: tiff::open },
    Format { name: "BMP", begins: bmp::begins, open: bmp::open },
];

/// What an image's header says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageHeader {
    /// Such as `"JPEG"`.
    pub format: &'static str,
    /// The height once the image is upright.
    pub height: usize,
    /// The width once the image is upright.
    pub width: usize,
    /// `"L"`, `"LA"`, `"RGB"`, `"RGBA"`, `"CMYK"`, or `"P"` for a palette.
    pub mode: &'static str,
    /// The channels that [`ImageMode::Unchanged`] gives.
    pub channels: usize,
    /// The dtype that [`ImageMode::Unchanged`] gives.
    pub dtype: DType,
}

/// The name of the image format that `bytes` begin as, if any.
pub fn image_format(bytes: &[u8]) -> Option<&'static str> {
    find_format(bytes).map(|format| format.name)
}

/// Describes an image without decoding its pixels.
pub fn image_header(bytes: &[u8]) -> Result<ImageHeader> {
    let request = Request { mode: ImageMode::Unchanged, upright: true, max_pixels: u64::MAX };
    with_format(bytes, |format| {
        let Opened { size, colours, dtype, orientation, .. } = (format.open)(bytes, &request)?;
        let [height, width] = orientation.upright_size(size);
        let (mode, channels) = (colours.name(), colours.channels());
        Ok(ImageHeader { format: format.name, height, width, mode, channels, dtype })
    })
}

/// The pixels of an image, as `[height, width, channel]`. An error of the kind
/// [`ErrorKind::Format`] blames the image, and any other the machine.
///
/// `reading` is given the image's height and width. If it tells what is read, no more need be made.
pub fn decode(
    bytes: &[u8],
    request: &Request,
    reading: &dyn Fn([usize; 2]) -> Option<Reading>,
) -> Result<Tensor> {
    with_format(bytes, |format| {
        let Opened { size, colours, dtype, orientation, read } = (format.open)(bytes, request)?;
        let orientation = if request.upright { orientation } else { Orientation::default() };
        let upright_size = orientation.upright_size(size);
        let reading = reading(upright_size).unwrap_or(Reading::exactly(whole(upright_size)));
        let part = orientation.stored_part(reading.part, size);
        let finish = |samples| orientation.set_upright(colours.convert(samples, request.mode)?);
        if let Some(factor) = reduced::factor_for(size, reading.shrinks)
            && let Some(samples) = decode_reduced_jpeg(bytes, &part, factor)?
        {
            return reduced::marked(&finish(samples)?, factor, upright_size);
        }
        let mut samples =
            scratch(&[size[0], size[1], colours.channels() * dtype.size()], DType::UInt8)?;
        read(samples.to_mut()?.as_mut_slice()?, &part)?;
        finish(samples.reinterpret(dtype)?)
    })
}

fn find_format(bytes: &[u8]) -> Option<&'static Format> {
    FORMATS.iter().find(|format| (format.begins)(bytes))
}

/// Runs `work` with the format of `bytes`, which its errors and panics then name.
fn with_format<T>(bytes: &[u8], work: impl FnOnce(&Format) -> Result<T>) -> Result<T> {
    let Some(format) = find_format(bytes) else {
        let (len, start) = (bytes.len(), bytes[..bytes.len().min(16)].escape_ascii());
        bail!(
            Format,
            "not a JPEG, PNG, WebP, GIF, TIFF or BMP image: its {len} bytes begin \"{start}\""
        );
    };
    guarded(|| work(format))
        .map_err(|error| error.into_format().within(format_args!("{} image", format.name)))
}

/// Blames the file. A decoder's own error goes in as text, since to it the end of the bytes is a
/// failure of the system, and it may quote the file.
fn broken(cause: impl Display) -> Error {
    let cause = cause.to_string().replace(char::is_control, " ");
    Error::new(ErrorKind::Format, format!("cannot be decoded: {}", cause.trim_matches('"')))
}

fn cut_short() -> Error {
    error!(Format, "the file is truncated")
}

/// Refuses a header that claims more pixels than the file could hold, so that a few damaged bytes
/// cannot take a great deal of memory.
fn check_room(bytes: &[u8], [height, width]: [usize; 2], bits_a_pixel: usize) -> Result<()> {
    let claimed = (height as u64 * width as u64).saturating_mul(bits_a_pixel as u64) / 8;
    if claimed / GREATEST_COMPRESSION > bytes.len() as u64 {
        let len = bytes.len();
        bail!(Format, "the file is truncated: {len} bytes cannot hold {width} x {height} pixels");
    }
    Ok(())
}

/// The `N` bytes at `at`, if there are that many.
fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// `len` zeros, or an error where `vec!` would abort.
fn zeros(len: usize) -> Result<Vec<u8>> {
    try_collect(std::iter::repeat_n(0, len))
}
