//! FLAC, by RFC 9639.
//!
//! A frame does not say how long it is. It ends where a header with the next number begins, if the
//! bytes up to there have the right checksum. So any frame can be found by bisection, and damage to
//! one is always seen.

use memchr::memmem::Finder;
use stridewise_core::error::{Error, Result, error};
use symphonia::core::checksum::{Crc8Ccitt, Crc16Ansi};
use symphonia::core::codecs::audio::well_known::CODEC_ID_FLAC;
use symphonia::core::io::Monitor;
use symphonia::default::codecs::FlacDecoder;

use super::sink::{Sink, parameters};
use super::{AudioHeader, Clip, big_endian, broken, bytes_at, cut_short, tags};

const STREAM_INFO_BYTES: usize = 34;
/// Other bytes look like a header so rarely that a search gives up after this many.
const MOST_FALSE_HEADERS: usize = 8;

pub(super) fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(b"fLaC")
}

pub(super) fn open(bytes: &[u8]) -> Result<Clip<'_>> {
    let info = bytes_at(bytes, 8, STREAM_INFO_BYTES)?;
    let packed = big_endian(info, 10, 8)?;
    let rate = (packed >> 44) as u32;
    let channels = (packed >> 41 & 7) as usize + 1;
    let bits = (packed >> 36 & 31) + 1;
    // It is 0 if the encoder wrote to a pipe.
    let stated_len = packed & ((1 << 36) - 1);
    let header = AudioHeader { codec: "FLAC", rate, channels, len: 0 };

    let frames = after_metadata(tags::before_trailers(bytes))?;
    if frames.is_empty() {
        return if stated_len == 0 { Clip::new(header, |_| Ok(())) } else { Err(cut_short()) };
    }
    if bits == 32 && channels == 2 {
        // The difference of two such channels has 33 bits, which the decoder cannot hold.
        return Ok(Clip::Lacking("32-bit stereo FLAC", None));
    }
    let stream = Stream::new(frames, &header, bits)?;
    let len = stream.len()?;
    if len < stated_len {
        return Err(cut_short());
    }
    if stated_len != 0 && len > stated_len {
        return Err(broken(format_args!("it has {len} samples, and its header says {stated_len}")));
    }
    Clip::new(AudioHeader { len, ..header }, move |sink| stream.read(info, sink))
}

fn after_metadata(bytes: &[u8]) -> Result<&[u8]> {
    const IS_LAST: u64 = 1 << 31;
    let mut at = 4;
    loop {
        let header = big_endian(bytes, at, 4)?;
        at += 4 + (header & 0xFF_FFFF) as usize;
        if header & IS_LAST != 0 {
            return bytes.get(at..).ok_or_else(cut_short);
        }
    }
}

#[derive(Clone, Copy)]
struct Frame {
    /// Its first byte, among those of all frames.
    at: usize,
    /// Its first sample.
    start: u64,
    len: u64,
}

impl Frame {
    fn end(self) -> u64 {
        self.start + self.len
    }
}

struct Stream<'a> {
    frames: &'a [u8],
    /// Finds the two bytes that begin each header.
    sync: Finder<'a>,
    header: AudioHeader,
    bits: u64,
    /// The samples that one step of a frame's number stands for.
    samples_a_number: u64,
    /// What the first frame gives as its first sample. It is not 0 in a stream cut from another.
    origin: u64,
}

impl<'a> Stream<'a> {
    fn new(frames: &'a [u8], header: &AudioHeader, bits: u64) -> Result<Self> {
        let no_frame = || broken("its first frame is missing, or unlike its header");
        let sync @ [0xFF, strategy @ (0xF8 | 0xF9)] = bytes_at(frames, 0, 2)? else {
            return Err(no_frame());
        };
        let sync = Finder::new(sync);
        let mut stream =
            Self { frames, sync, header: *header, bits, samples_a_number: 1, origin: 0 };
        let first = stream.frame_at(0).ok_or_else(no_frame)?;
        // Frames of one length are numbered, and others give their first sample.
        if *strategy == 0xF8 {
            stream.samples_a_number = first.len;
        }
        stream.origin = first.start * stream.samples_a_number;
        Ok(stream)
    }

    /// The frame whose header is at `at`, if that is sound and agrees with the stream's.
    fn frame_at(&self, at: usize) -> Option<Frame> {
        const RATES: [u32; 11] =
            [88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000];
        const BITS: [u64; 7] = [8, 12, 0, 16, 20, 24, 32];
        let bytes = &self.frames[at..];
        let &[_, _, codes, layout, lead] = bytes.first_chunk()?;
        let mut next = 5;
        let mut take = |len: usize| {
            next += len;
            bytes.get(next - len..next)
        };
        let number_in = |bytes: &[u8]| bytes.iter().fold(0, |n, &byte| n << 8 | u32::from(byte));

        // The number is coded as UTF-8 codes a character.
        let ones = lead.leading_ones();
        let more = take(ones.saturating_sub(1) as usize)?.iter();
        let high = u64::from(lead) & (0x7F >> ones);
        let number = more.fold(high, |number, byte| number << 6 | u64::from(byte & 0x3F));
        let len = match codes >> 4 {
            0 => return None,
            1 => 192,
            code @ 2..=5 => 144 << code,
            6 => number_in(take(1)?) + 1,
            7 => number_in(take(2)?) + 1,
            code => 1 << code,
        };
        let rate = match codes & 0x0F {
            0 => self.header.rate,
            code @ 1..=11 => RATES[usize::from(code) - 1],
            12 => number_in(take(1)?) * 1000,
            13 => number_in(take(2)?),
            14 => number_in(take(2)?) * 10,
            _ => return None,
        };
        let channels = if layout >> 4 < 8 { usize::from(layout >> 4) + 1 } else { 2 };
        let bits = usize::from(layout >> 1 & 7).checked_sub(1).map_or(self.bits, |code| BITS[code]);

        let mut checksum = Crc8Ccitt::new(0);
        checksum.process_buf_bytes(bytes.get(..=next)?);
        let agrees = (rate, channels, bits) == (self.header.rate, self.header.channels, self.bits);
        let start = number.checked_mul(self.samples_a_number)?.checked_sub(self.origin)?;
        (checksum.crc() == 0 && agrees).then_some(Frame { at, start, len: len.into() })
    }

    /// Whatever looks like a frame, from the byte `from` on.
    fn headers_from(&self, from: usize) -> impl Iterator<Item = Frame> {
        self.sync.find_iter(&self.frames[from..]).filter_map(move |at| self.frame_at(from + at))
    }

    /// The frame after `frame`, or `None` if it is the last. It is an error if `frame` is damaged.
    fn after(&self, frame: Frame) -> Result<Option<Frame>> {
        let mut checksum = Crc16Ansi::new(0);
        let mut checked = frame.at;
        let followers = self.headers_from(frame.at + 1).filter(|next| next.start == frame.end());
        for next in followers.map(Some).chain([None]) {
            let end = next.map_or(self.frames.len(), |next| next.at);
            checksum.process_buf_bytes(&self.frames[checked..end]);
            checked = end;
            if checksum.crc() == 0 {
                return Ok(next);
            }
        }
        Err(self.damage_at(frame.start))
    }

    fn damage_at(&self, sample: u64) -> Error {
        let seconds = AudioHeader { len: sample, ..self.header }.seconds();
        broken(format_args!("a checksum is wrong after {seconds:.2} seconds"))
    }

    /// Where the last frame ends.
    fn len(&self) -> Result<u64> {
        let headers = memchr::memmem::rfind_iter(self.frames, self.sync.needle());
        let mut likely = headers.filter_map(|at| self.frame_at(at)).take(MOST_FALSE_HEADERS);
        let last = likely.find(|&frame| matches!(self.after(frame), Ok(None)));
        last.map(Frame::end)
            .ok_or_else(|| error!(Format, "the file is truncated, or its end is damaged"))
    }

    /// The frame that holds `sample`, or one shortly before it.
    fn seek(&self, sample: u64) -> Frame {
        let mut best = self.frame_at(0).expect("the first frame was found at opening");
        let mut bytes = 1..self.frames.len();
        while !bytes.is_empty() && best.end() <= sample {
            let middle = bytes.start.midpoint(bytes.end);
            let mut likely = self.headers_from(middle).take(MOST_FALSE_HEADERS);
            match likely.find(|&frame| self.after(frame).is_ok()) {
                Some(frame) if frame.start <= sample => {
                    best = frame;
                    bytes.start = frame.at + 1;
                }
                _ => bytes.end = middle,
            }
        }
        best
    }

    fn read(&self, info: &[u8], sink: &mut Sink<'_>) -> Result<()> {
        let parameters = parameters(CODEC_ID_FLAC, info);
        let mut decoder = FlacDecoder::try_new(&parameters, &Default::default()).map_err(broken)?;
        let mut next = Some(self.seek(sink.wanted().start));
        while let Some(frame) = next.filter(|_| !sink.is_full()) {
            next = self.after(frame)?;
            let end = next.map_or(self.frames.len(), |next| next.at);
            sink.decode(&mut decoder, &self.frames[frame.at..end], frame.start as i64)?;
        }
        Ok(())
    }
}
