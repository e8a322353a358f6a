//! Turns the bytes of a clip into samples, or into an error: never into part of a clip.
//!
//! Each format has a file here with one `open` function, which finds the exact length without
//! decoding, and gives a `Clip`. Libraries decode the packets, mostly symphonia. The containers are
//! read here, since its readers pass over damaged packets, estimate some lengths, and take as much
//! memory as a tag claims.

mod aac;
mod flac;
mod mp3;
mod mp4;
mod ogg;
mod opus;
mod sink;
mod tags;
mod vorbis;
mod wav;

use std::fmt::Display;
use std::ops::Range;

use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::guard::guarded;
use stridewise_core::tensor::Tensor;

use super::written_by;
use sink::Sink;

/// What a clip's header says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AudioHeader {
    /// Such as `"FLAC"`.
    pub codec: &'static str,
    /// Samples a second. It is not 0.
    pub rate: u32,
    /// At least 1.
    pub channels: usize,
    /// The samples of each channel.
    pub len: u64,
}

impl AudioHeader {
    /// How long the clip lasts.
    pub fn seconds(&self) -> f64 {
        self.len as f64 / f64::from(self.rate)
    }
}

/// What a clip is, as far as can be told without decoding it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Description {
    /// One that we decode.
    Decodable(AudioHeader),
    /// One in the codec of this name, which we lack. Some such headers are read all the same.
    Lacking(&'static str, Option<AudioHeader>),
}

/// Gives a sink at least the samples that it wants.
type Read<'a> = Box<dyn FnOnce(&mut Sink<'_>) -> Result<()> + 'a>;

/// A clip whose header has been read.
pub(super) enum Clip<'a> {
    Decodable(Decodable<'a>),
    Lacking(&'static str, Option<AudioHeader>),
}

pub(super) struct Decodable<'a> {
    pub header: AudioHeader,
    read: Read<'a>,
}

struct Format {
    name: &'static str,
    begins: fn(&[u8]) -> bool,
    open: fn(&[u8]) -> Result<Clip<'_>>,
}

const FORMATS: [Format; 5] = [
    Format { name: "WAV", begins: wav::begins, open: wav::open },
    Format { name: "FLAC", begins: flac::begins, open: flac::open },
    Format { name: "Ogg", begins: ogg::begins, open: ogg::open },
    Format { name: "MP4", begins: mp4::begins, open: mp4::open },
    Format { name: "MP3", begins: mp3::begins, open: mp3::open },
];

const REMEDY: &str =
    "decode it with apply, as under \"Other codecs\" in the manual's page on audio";

/// The formats that are known only by their first bytes.
fn lacking_format(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [b'F', b'O', b'R', b'M', _, _, _, _, b'A', b'I', b'F', ..] => "AIFF",
        [b'R', b'I', b'F', b'X', ..] => "big-endian WAV",
        [b'r', b'i', b'f', b'f', 0x2E, 0x91, ..] => "Wave64",
        [b'N', b'I', b'S', b'T', b'_', b'1', b'A', ..] => "NIST SPHERE",
        [b'.', b's', b'n', b'd', ..] => "Sun AU",
        [b'c', b'a', b'f', b'f', 0, 1, ..] => "CAF",
        [b'#', b'!', b'A', b'M', b'R', ..] => "AMR",
        [b'w', b'v', b'p', b'k', ..] => "WavPack",
        [0x1A, 0x45, 0xDF, 0xA3, ..] => "WebM or Matroska",
        [0x30, 0x26, 0xB2, 0x75, ..] => "WMA",
        [0xFF, 0xF0 | 0xF1 | 0xF8 | 0xF9, ..] => "AAC outside MP4",
        _ => return None,
    })
}

/// The name of the audio format that `bytes` begin as, if any.
pub fn audio_format(bytes: &[u8]) -> Option<&'static str> {
    let content = tags::after_id3(bytes);
    let is_tagged = content.len() < bytes.len();
    let found = find_format(content).map(|format| format.name);
    found.or_else(|| lacking_format(content)).or(is_tagged.then_some("MP3"))
}

/// Describes a clip without decoding it.
pub fn describe_audio(bytes: &[u8]) -> Result<Description> {
    Ok(match Clip::open(bytes)? {
        Clip::Decodable(clip) => Description::Decodable(clip.header),
        Clip::Lacking(codec, header) => {
            Description::Lacking(codec, header.filter(|header| header.rate > 0))
        }
    })
}

fn find_format(content: &[u8]) -> Option<&'static Format> {
    FORMATS.iter().find(|format| (format.begins)(content))
}

impl<'a> Clip<'a> {
    /// No error quotes the bytes, which a row may have named by their path.
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let content = tags::after_id3(bytes);
        match (find_format(content), lacking_format(content)) {
            (Some(format), _) => blaming(format.name, || (format.open)(content)),
            (None, Some(name)) => Ok(Self::Lacking(name, None)),
            (None, None) if bytes.is_empty() => bail!(Format, "the clip has no bytes"),
            (None, None) => bail!(
                Format,
                "not a WAV, FLAC, MP3, Ogg or MP4 clip, or one whose start is damaged. If it is \
                 in another format, {REMEDY}"
            ),
        }
    }

    fn new(
        header: AudioHeader,
        read: impl FnOnce(&mut Sink<'_>) -> Result<()> + 'a,
    ) -> Result<Self> {
        let AudioHeader { rate, channels, .. } = header;
        if rate == 0 || channels == 0 {
            return Err(broken(format_args!("it has {channels} channels at {rate} Hz")));
        }
        Ok(Self::Decodable(Decodable { header, read: Box::new(read) }))
    }

    /// The error does not blame the clip, so that sound rows are never left out as bad ones.
    pub fn decodable(self) -> Result<Decodable<'a>> {
        match self {
            Self::Decodable(clip) => Ok(clip),
            Self::Lacking(codec, _) => {
                bail!(Value, "the clip is {codec}, which stridewise does not decode: {REMEDY}")
            }
        }
    }
}

impl Decodable<'_> {
    /// The samples `wanted`, which are within the clip, as `[channel, samples]`. If `mono`, the one
    /// channel is the mean of all.
    pub fn read(self, wanted: Range<u64>, mono: bool) -> Result<Tensor> {
        let AudioHeader { codec, channels, .. } = self.header;
        let shape = [if mono { 1 } else { channels }, (wanted.end - wanted.start) as usize];
        written_by(shape, |planes| {
            if wanted.is_empty() {
                return Ok(());
            }
            let mut sink = Sink::new(planes, wanted, channels);
            blaming(codec, || {
                (self.read)(&mut sink)?;
                if sink.is_full() { Ok(()) } else { Err(cut_short()) }
            })
        })
    }
}

/// Runs `work`, whose errors and panics then blame a clip in the format of this `name`.
fn blaming<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    guarded(work).map_err(|error| error.into_format().within(format_args!("{name} clip")))
}

fn broken(cause: impl Display) -> Error {
    error!(Format, "the file is damaged: {cause}")
}

fn cut_short() -> Error {
    error!(Format, "the file is truncated")
}

/// The `len` bytes from `at`.
fn bytes_at(bytes: &[u8], at: usize, len: usize) -> Result<&[u8]> {
    bytes.get(at..).and_then(|rest| rest.get(..len)).ok_or_else(cut_short)
}

/// The number in the `len` bytes from `at`, of which there are at most 8.
fn big_endian(bytes: &[u8], at: usize, len: usize) -> Result<u64> {
    Ok(bytes_at(bytes, at, len)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn little_endian(bytes: &[u8], at: usize, len: usize) -> Result<u64> {
    Ok(bytes_at(bytes, at, len)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}
