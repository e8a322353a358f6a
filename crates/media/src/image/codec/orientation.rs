//! Which way up an image was stored, from its EXIF or XMP metadata.

use stridewise_core::error::Result;
use stridewise_core::tensor::Tensor;

use super::{Part, bytes_at};
use crate::image::mirrored;

const ORIENTATION_TAG: u16 = 274;
/// What JPEG puts before EXIF data, and some writers of other formats do too.
pub(super) const EXIF_PREFIX: &[u8] = b"Exif\0\0";

/// EXIF's number for a way of storing an image. Any but 2 to 8 means that it is upright.
#[derive(Clone, Copy, Default)]
pub(super) struct Orientation(pub u32);

impl Orientation {
    /// EXIF's word, or else XMP's. Metadata that cannot be read says nothing.
    pub fn from_metadata(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Self {
        Self(exif.and_then(from_exif).or_else(|| xmp.and_then(from_xmp)).unwrap_or_default())
    }

    fn is_transposed(self) -> bool {
        matches!(self.0, 5..=8)
    }

    /// Whether an axis of the upright image runs against the stored one.
    fn is_mirrored(self, axis: usize) -> bool {
        [[3, 4, 7, 8], [2, 3, 6, 7]][axis].contains(&self.0)
    }

    /// Where a part of the upright image is in the stored one, which has `size`.
    pub fn stored_part(self, mut part: Part, size: [usize; 2]) -> Part {
        for (axis, extent) in self.upright_size(size).into_iter().enumerate() {
            if self.is_mirrored(axis) {
                part[axis] = extent - part[axis].end..extent - part[axis].start;
            }
        }
        if self.is_transposed() {
            part.reverse();
        }
        part
    }

    pub fn upright_size(self, [height, width]: [usize; 2]) -> [usize; 2] {
        if self.is_transposed() { [width, height] } else { [height, width] }
    }

    /// The upright view of stored `[height, width, channel]` pixels.
    pub fn set_upright(self, mut pixels: Tensor) -> Result<Tensor> {
        if self.is_transposed() {
            pixels = pixels.permute(&[1, 0, 2])?;
        }
        for axis in (0..2).filter(|&axis| self.is_mirrored(axis)) {
            pixels = mirrored(&pixels, axis)?;
        }
        Ok(pixels)
    }
}

fn from_exif(exif: &[u8]) -> Option<u32> {
    let exif = exif.strip_prefix(EXIF_PREFIX).unwrap_or(exif);
    find_number(exif, ORIENTATION_TAG).map(|number| number.value)
}

fn from_xmp(xmp: &[u8]) -> Option<u32> {
    const NAME: &[u8] = b"tiff:Orientation";
    (0..xmp.len()).find_map(|at| match xmp[at..].strip_prefix(NAME)? {
        [b'=', b'"' | b'\'', digit, ..] | [b'>', digit, ..] => char::from(*digit).to_digit(10),
        _ => None,
    })
}

/// A number in the first directory of a TIFF structure, which is also what EXIF data is.
pub(super) struct Number {
    pub value: u32,
    /// The place of its least significant byte.
    pub low_byte: usize,
}

/// The 16-bit or 32-bit number that has this tag.
pub(super) fn find_number(tiff: &[u8], tag: u16) -> Option<Number> {
    const ENTRY_BYTES: usize = 12;
    const SHORT: u32 = 3;
    const LONG: u32 = 4;

    let is_big_endian = match &bytes_at(tiff, 0)? {
        b"II*\0" => false,
        b"MM\0*" => true,
        _ => return None,
    };
    let read = |at: usize, len: usize| {
        let bytes = tiff.get(at..)?.get(..len)?.iter();
        let append = |value: u32, &byte: &u8| value << 8 | u32::from(byte);
        Some(if is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    };
    let directory = read(4, 4)? as usize;
    let mut entries = (0..read(directory, 2)? as usize).map(|i| directory + 2 + i * ENTRY_BYTES);
    let entry = entries.find(|&entry| read(entry, 2) == Some(tag.into()))?;
    // After its tag, an entry has a type of 2 bytes, a count of 4, and the value.
    let len = match (read(entry + 2, 2)?, read(entry + 4, 4)?) {
        (SHORT, 1) => 2,
        (LONG, 1) => 4,
        _ => return None,
    };
    let low_byte = entry + 8 + if is_big_endian { len - 1 } else { 0 };
    Some(Number { value: read(entry + 8, len)?, low_byte })
}
