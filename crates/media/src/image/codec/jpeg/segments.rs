//! The outline of a JPEG file (ITU-T T.81, annex B), and the check that all of it is there.

use std::borrow::Cow;

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::try_vec;

use super::super::{broken, bytes_at, cut_short};

pub(super) const START_OF_SCAN: u8 = 0xda;
pub(super) const APP0: u8 = 0xe0;
pub(super) const APP1: u8 = 0xe1;
pub(super) const ADOBE: u8 = 0xee;
const END_OF_IMAGE: u8 = 0xd9;

/// A run of one bits, as coded data spells them. No Huffman code is all ones, so a decoder that
/// reads into this reports an error, while one that has finished its scan skips it.
const FENCE: [[u8; 2]; 32] = [[0xff, 0]; 32];

/// A marker and the bytes that its length covers.
pub(super) struct Segment<'a> {
    pub marker: u8,
    pub body: &'a [u8],
}

/// The header that gives an image's size.
pub(super) struct Frame<'a> {
    /// It tells how the image is coded.
    pub marker: u8,
    /// The depth of a sample.
    pub bits: u8,
    pub height: u16,
    pub width: u16,
    /// Each has the number that scans know it by, its sampling and its quantisation table.
    pub components: &'a [[u8; 3]],
}

impl Frame<'_> {
    fn is_progressive(&self) -> bool {
        self.marker & 3 == 2
    }

    pub fn is_lossless(&self) -> bool {
        self.marker & 3 == 3
    }
}

impl<'a> Segment<'a> {
    pub fn frame(&self) -> Option<Frame<'a>> {
        if !matches!(self.marker, 0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf) {
            return None;
        }
        Some(Frame {
            marker: self.marker,
            bits: *self.body.first()?,
            height: u16::from_be_bytes(bytes_at(self.body, 1)?),
            width: u16::from_be_bytes(bytes_at(self.body, 3)?),
            components: self.body.get(6..)?.as_chunks().0,
        })
    }
}

/// Walks from each segment to the next, over coded data and stray bytes.
pub(super) struct Segments<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Segments<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 2 }
    }

    /// Moves to the next marker, and gives its place. To find none is an error.
    fn seek_marker(&mut self) -> Result<usize> {
        self.at += find_marker(&self.bytes[self.at..]).ok_or_else(cut_short)?;
        Ok(self.at)
    }

    /// What follows the last segment.
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// Checks that the end marker comes, after `len` bytes of coded data.
    pub fn finish_after(&mut self, len: usize) -> Result<()> {
        self.at += len;
        while self.bytes[self.seek_marker()? + 1] != END_OF_IMAGE {
            self.next()?;
        }
        Ok(())
    }

    pub fn next(&mut self) -> Result<Segment<'a>> {
        let at = self.seek_marker()?;
        let marker = self.bytes[at + 1];
        if marker == END_OF_IMAGE {
            return Err(cut_short());
        }
        let len = u16::from_be_bytes(bytes_at(self.bytes, at + 2).ok_or_else(cut_short)?);
        self.at = at + 2 + usize::from(len.max(2));
        Ok(Segment { marker, body: self.bytes.get(at + 4..self.at).ok_or_else(cut_short)? })
    }
}

/// The place of the first marker, restarts aside.
fn find_marker(bytes: &[u8]) -> Option<usize> {
    /// Testing this many places at once, with no branch, compiles to vector instructions.
    const BLOCK: usize = 64;
    // After 0xff, a zero makes it data, another 0xff makes it padding, and 0xd0 to 0xd7 restart.
    let is_marker = |(&first, &second): (&u8, &u8)| {
        (first == 0xff) & (second != 0) & (second != 0xff) & (second & 0xf8 != 0xd0)
    };
    let blocks = bytes.chunks(BLOCK).zip(bytes.get(1..)?.chunks(BLOCK));
    for (index, (firsts, seconds)) in blocks.enumerate() {
        if firsts.iter().zip(seconds).fold(false, |found, pair| found | is_marker(pair)) {
            return Some(index * BLOCK + firsts.iter().zip(seconds).position(is_marker)?);
        }
    }
    None
}

/// A copy with an end marker, if the file stops inside its one scan without one. Some cameras write
/// such files, and whether every pixel is there shows only in decoding.
///
/// Zeros and ones at the end are left out. A download that was cut leaves them in the space that it
/// had reserved, and zeros are valid codes, which would pass for the missing pixels.
pub(super) fn with_end_marker(bytes: &[u8], frame: &Frame<'_>) -> Result<Option<Vec<u8>>> {
    let mut segments = Segments::new(bytes);
    while segments.next()?.marker != START_OF_SCAN {}
    if frame.is_progressive() || find_marker(segments.rest()).is_some() {
        return Ok(None);
    }
    let data = segments.rest();
    let mut len = data.iter().rposition(|byte| !matches!(byte, 0 | 0xff)).map_or(0, |at| at + 1);
    // These two bytes spell a byte of ones, as the padding of the last code may be.
    while data[len..].starts_with(&[0xff, 0]) {
        len += 2;
    }
    let mut ended = try_vec(segments.at + len + 2)?;
    ended.extend_from_slice(&bytes[..segments.at + len]);
    ended.extend([0xff, END_OF_IMAGE]);
    Ok(Some(ended))
}

/// Checks that the scans bring every coefficient to full precision and that the end marker follows,
/// and gives the bytes for the decoder.
///
/// Even when strict, the decoder takes a scan that stops early for zeros, unless it is the only
/// one and stops at the end marker. So any other scan is given a [`FENCE`].
pub(super) fn check_and_fence<'a>(bytes: &'a [u8], frame: &Frame<'_>) -> Result<Cow<'a, [u8]>> {
    /// As many as the decoder accepts.
    const MOST_SCANS: usize = 100;

    // A bit for each of a component's 64 coefficients.
    let mut finished = vec![0u64; frame.components.len()];
    let mut scan_ends = Vec::new();
    let mut segments = Segments::new(bytes);
    while bytes[segments.seek_marker()? + 1] != END_OF_IMAGE {
        let segment = segments.next()?;
        if segment.marker == START_OF_SCAN {
            note_scan(segment.body, frame, &mut finished)
                .ok_or_else(|| broken("a scan header is invalid"))?;
            scan_ends.push(segments.seek_marker()?);
            if scan_ends.len() > MOST_SCANS {
                return Err(broken(format_args!("it has over {MOST_SCANS} scans")));
            }
        }
    }
    if finished.iter().any(|&coefficients| coefficients != u64::MAX) {
        bail!(Format, "the file is truncated: some of its scans are missing");
    }
    if scan_ends == [segments.at] {
        return Ok(Cow::Borrowed(bytes));
    }

    let fence = FENCE.as_flattened();
    let mut fenced = try_vec(bytes.len() + scan_ends.len() * fence.len())?;
    let mut start = 0;
    for end in scan_ends {
        fenced.extend_from_slice(&bytes[start..end]);
        fenced.extend_from_slice(fence);
        start = end;
    }
    fenced.extend_from_slice(&bytes[start..]);
    Ok(Cow::Owned(fenced))
}

/// Marks the coefficients whose last bit is in the scan that has this header.
fn note_scan(header: &[u8], frame: &Frame<'_>, finished: &mut [u64]) -> Option<()> {
    let (components, &[first, last, precision]) = header.get(1..)?.split_last_chunk()?;
    let bits_to_come = precision & 0xf;
    let coefficients = match (frame.is_progressive(), bits_to_come) {
        (false, _) => u64::MAX,
        (true, 0) => u64::MAX.checked_shl(first.into())? & u64::MAX >> 63u8.checked_sub(last)?,
        (true, _) => 0,
    };
    for &[id, _tables] in components.as_chunks().0 {
        // Some writers give several components one number.
        let named = frame.components.iter().zip(&mut *finished).filter(|(known, _)| known[0] == id);
        named.for_each(|(_, finished)| *finished |= coefficients);
    }
    Some(())
}
