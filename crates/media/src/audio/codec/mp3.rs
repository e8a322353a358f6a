//! MP3: MPEG-1, 2 and 2.5, Layer III.
//!
//! A file is frames end to end, each of which says its own size. Most encoders begin with a silent
//! frame that counts the others, and says what delay and padding they added. Those are dropped as
//! mpg123, and so libsndfile, drops them.

use std::collections::VecDeque;

use stridewise_core::error::{Error, Result, bail};
use symphonia::core::codecs::audio::well_known::CODEC_ID_MP3;
use symphonia::default::codecs::MpaDecoder;

use super::sink::{Sink, parameters};
use super::{AudioHeader, Clip, big_endian, broken, bytes_at, cut_short, tags};

/// The samples by which any decoder's output is late.
const DECODER_DELAY: u64 = 529;
/// A frame's samples depend on the spectra of those within so many samples before it.
const OVERLAP: u64 = 1152;
/// A frame's data may begin so many bytes back, in the room that earlier frames left.
const RESERVOIR_BYTES: usize = 511;
const HEADER_BYTES: usize = 4;

pub(super) fn begins(bytes: &[u8]) -> bool {
    // Layer I is left out, since text in UTF-16 begins as it does.
    matches!(bytes, [0xFF, second, third, ..]
        if matches!(second & 0xE6, 0xE2 | 0xE4) && second & 0x18 != 0x08 && third & 0x0C != 0x0C)
}

pub(super) fn open(bytes: &[u8]) -> Result<Clip<'_>> {
    let bytes = tags::before_trailers(bytes);
    let first = match (Frame::at(bytes), bytes_at(bytes, 0, HEADER_BYTES)?) {
        (Some(first), _) => first,
        (None, [_, second, ..]) if second & 0x06 == 0x04 => return Ok(Clip::Lacking("MP2", None)),
        (None, _) => return Err(broken("its first frame has no bit rate")),
    };
    let tag = Tag::of(bytes_at(bytes, 0, first.size)?, &first)?;
    let frames = Frames { rest: if tag.is_some() { &bytes[first.size..] } else { bytes }, first };
    let tag = tag.unwrap_or_default();

    let count = match tag {
        Tag { frames: Some(count), size: Some(size), gaps: Some(_) }
            if size == bytes.len() as u64 && count * Frame::LEAST_SIZE <= size =>
        {
            count
        }
        _ => frames.clone().count_all(&tag)?,
    };
    let (delay, padding) = tag.gaps.unwrap_or((0, 0));
    let start = if tag.frames.is_some() { delay + DECODER_DELAY } else { 0 };
    let end = (count * first.len()).saturating_sub(padding.saturating_sub(DECODER_DELAY));
    let len = end.saturating_sub(start);
    let header = AudioHeader { codec: "MP3", rate: first.rate, channels: first.channels, len };
    Clip::new(header, move |sink| {
        // A count that was taken on trust could be too low, which only reading to the end shows.
        if sink.wanted().end == len {
            frames.clone().count_all(&tag)?;
        }
        frames.read(start, sink)
    })
}

/// What a frame's header says.
#[derive(Clone, Copy)]
struct Frame {
    /// In bytes, with the header.
    size: usize,
    rate: u32,
    channels: usize,
}

impl Frame {
    const LEAST_SIZE: u64 = 24;

    /// The frame that `bytes` begin with.
    #[inline]
    fn at(bytes: &[u8]) -> Option<Self> {
        const KILOBITS: [[u32; 14]; 2] = [
            [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
            [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
        ];
        let &[0xFF, version, speed, mode] = bytes.first_chunk()? else { return None };
        let halvings = match version & 0xFE {
            0xFA => 0,
            0xF2 => 1,
            0xE2 => 2,
            _ => return None,
        };
        let rate = [44100, 48000, 32000].get(usize::from(speed >> 2 & 3))? >> halvings;
        let kilobits = KILOBITS[usize::from(halvings == 0)];
        let bytes_a_second = kilobits.get(usize::from(speed >> 4).checked_sub(1)?)? * 125;
        let frame = Self { size: 0, rate, channels: if mode >> 6 == 3 { 1 } else { 2 } };
        let size = frame.len() as u32 * bytes_a_second / rate + u32::from(speed >> 1 & 1);
        Some(Self { size: size as usize, ..frame })
    }

    fn is_mpeg1(&self) -> bool {
        self.rate >= 32000
    }

    /// Its samples.
    fn len(&self) -> u64 {
        if self.is_mpeg1() { 1152 } else { 576 }
    }

    /// The bytes of its header and of its side information.
    fn preamble(&self) -> usize {
        HEADER_BYTES + [[9, 17], [17, 32]][usize::from(self.is_mpeg1())][self.channels - 1]
    }
}

/// What a first frame that holds no sound says of the rest.
#[derive(Default)]
struct Tag {
    frames: Option<u64>,
    /// The bytes of all frames, and of this one.
    size: Option<u64>,
    /// The samples that the encoder put before the sound, and after it.
    gaps: Option<(u64, u64)>,
}

impl Tag {
    /// Xing's tag, which LAME and FFmpeg extend.
    fn of(bytes: &[u8], frame: &Frame) -> Result<Option<Self>> {
        let Some(tag @ ([b'X', b'i', b'n', b'g', ..] | [b'I', b'n', b'f', b'o', ..])) =
            bytes.get(frame.preamble()..)
        else {
            return Ok(None);
        };
        let flags = big_endian(tag, 4, 4)?;
        let mut next = 8;
        let mut field = |flag: u64, len: usize| {
            let at = (flags & flag != 0).then_some(next)?;
            next += len;
            big_endian(tag, at, 4).ok().filter(|&number| number > 0)
        };
        let frames = field(1, 4);
        let size = field(2, 4);
        // A table for seeking, and a quality.
        field(4, 100);
        field(8, 4);
        let has_encoder = frames.is_some() && tag.get(next).is_some_and(|&first| first != 0);
        let gaps = big_endian(tag, next + 21, 3).ok().filter(|_| has_encoder);
        Ok(Some(Self { frames, size, gaps: gaps.map(|both| (both >> 12, both & 0xFFF)) }))
    }
}

/// The frames of sound, for as long as they are whole and like the first.
#[derive(Clone)]
struct Frames<'a> {
    rest: &'a [u8],
    first: Frame,
}

impl<'a> Iterator for Frames<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let frame = Frame::at(self.rest)?;
        let is_alike = (frame.rate, frame.channels) == (self.first.rate, self.first.channels);
        if is_alike { self.rest.split_off(..frame.size) } else { None }
    }
}

impl Frames<'_> {
    /// Counts them, and makes sure that none is missing.
    fn count_all(mut self, tag: &Tag) -> Result<u64> {
        let count = self.by_ref().count() as u64;
        // Only the encoders that give their delay agree on whether the tag's own frame counts.
        let slack = u64::from(tag.gaps.is_none());
        let is_at_end = self.rest.iter().all(|&byte| byte == 0);
        let has_more = || self.rest.starts_with(b"ID3") && begins(tags::after_id3(self.rest));
        match tag.frames {
            Some(stated) if count > stated + slack || has_more() => Self::joined(),
            Some(stated) if count >= stated => Ok(count),
            Some(stated) if count + slack < stated && is_at_end => Err(cut_short()),
            _ if is_at_end => Ok(count),
            _ if has_more() => Self::joined(),
            _ => Err(self.why_stopped(count)),
        }
    }

    fn joined<T>() -> Result<T> {
        bail!(Format, "the file holds several clips end to end; encode it again as one")
    }

    fn why_stopped(&self, count: u64) -> Error {
        let seconds = (count * self.first.len()) as f64 / f64::from(self.first.rate);
        match Frame::at(self.rest) {
            _ if self.rest.len() < HEADER_BYTES => cut_short(),
            Some(frame) if frame.size > self.rest.len() => cut_short(),
            Some(_) => {
                broken(format_args!("its rate or its channels change after {seconds:.2} seconds"))
            }
            None => broken(format_args!("no frame follows its first {seconds:.2} seconds")),
        }
    }

    /// `delay` is the count of decoded samples that precede the clip's first.
    fn read(mut self, delay: u64, sink: &mut Sink<'_>) -> Result<()> {
        let len = self.first.len();
        let skipped = (sink.wanted().start + delay).saturating_sub(OVERLAP) / len;
        // Of the frames that are passed over, the last few are decoded for their reservoir. Each
        // holds this many bytes of it at least, even with a checksum.
        let preamble = self.first.preamble() + 2;
        let room = |frame: &[u8]| frame.len().saturating_sub(preamble).max(1);
        let mut earlier = VecDeque::new();
        let mut reservoir = 0;
        for frame in self.by_ref().take(skipped as usize) {
            earlier.push_back(frame);
            reservoir += room(frame);
            while reservoir - room(earlier[0]) >= RESERVOIR_BYTES {
                reservoir -= earlier.pop_front().map_or(0, room);
            }
        }

        let parameters = parameters(CODEC_ID_MP3, &[]);
        let mut decoder = MpaDecoder::try_new(&parameters, &Default::default()).map_err(broken)?;
        let mut number = skipped - earlier.len() as u64;
        while !sink.is_full() {
            let frame = earlier.pop_front().or_else(|| self.next());
            let frame = frame.ok_or_else(|| self.why_stopped(number))?;
            sink.decode(&mut decoder, frame, (number * len) as i64 - delay as i64)?;
            number += 1;
        }
        Ok(())
    }
}
