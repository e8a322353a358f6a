//! WAV, and RF64, which is WAV with 64-bit sizes.

use stridewise_core::error::{Result, bail};

use super::sink::{FULL_SCALE, Sink};
use super::{AudioHeader, Clip, broken, bytes_at, cut_short, little_endian};

/// So many samples, of all channels together, are converted at a time.
const STEP_SAMPLES: usize = 1 << 13;

const PCM: u64 = 1;
const FLOAT: u64 = 3;
const A_LAW: u64 = 6;
const MU_LAW: u64 = 7;
/// The real tag then begins a GUID, further on.
const EXTENSIBLE: u64 = 0xFFFE;

pub(super) fn begins(bytes: &[u8]) -> bool {
    matches!(bytes.get(..4), Some(b"RIFF" | b"RF64" | b"BW64")) && bytes.get(8..12) == Some(b"WAVE")
}

pub(super) fn open(bytes: &[u8]) -> Result<Clip<'_>> {
    let (format, data) = chunks(bytes)?;
    let tag = match little_endian(format, 0, 2)? {
        EXTENSIBLE => little_endian(format, 24, 2)?,
        tag => tag,
    };
    let channels = little_endian(format, 2, 2)? as usize;
    let rate = little_endian(format, 4, 4)? as u32;
    let bytes_a_second = little_endian(format, 8, 4)?;
    let frame_bytes = little_endian(format, 12, 2)? as usize;
    let bits = little_endian(format, 14, 2)? as usize;
    let width = bits.div_ceil(8);

    let read: fn(&[u8], usize, &mut Sink<'_>) -> Result<()> = match (tag, width) {
        (PCM, 1) => |data, n, sink| read(data, n, sink, |[x]| (f32::from(x) - 128.0) / 128.0),
        (PCM, 2) => |data, n, sink| read(data, n, sink, |[a, b]| integer([0, 0, a, b])),
        (PCM, 3) => |data, n, sink| read(data, n, sink, |[a, b, c]| integer([0, a, b, c])),
        (PCM, 4) => |data, n, sink| read(data, n, sink, integer),
        (FLOAT, 4) => |data, n, sink| read(data, n, sink, f32::from_le_bytes),
        (FLOAT, 8) => |data, n, sink| read(data, n, sink, |x| f64::from_le_bytes(x) as f32),
        (A_LAW, 1) => |data, n, sink| read(data, n, sink, a_law),
        (MU_LAW, 1) => |data, n, sink| read(data, n, sink, mu_law),
        (0x02 | 0x11 | 0x38 | 0x40 | 0x45, _) => return Ok(Clip::Lacking("ADPCM in WAV", None)),
        (0x31, _) => return Ok(Clip::Lacking("GSM in WAV", None)),
        (0x50 | 0x55, _) => return Ok(Clip::Lacking("MPEG in WAV", None)),
        _ => bail!(
            Format,
            "{bits}-bit samples of format {tag:#x} are unknown. If the file is sound, {}",
            super::REMEDY
        ),
    };
    // Some writers forget the channels or the width in the bytes a second, but none the rate.
    if frame_bytes != channels * width || !bytes_a_second.is_multiple_of(u64::from(rate)) {
        return Err(broken("the numbers in its header disagree"));
    }
    let len = data.len().checked_div(frame_bytes).unwrap_or(0) as u64;
    let header = AudioHeader { codec: "WAV", rate, channels, len };
    Clip::new(header, move |sink| read(data, channels, sink))
}

/// The bodies of the chunks `fmt ` and `data`.
fn chunks(bytes: &[u8]) -> Result<(&[u8], &[u8])> {
    let mut format = None;
    let mut long_size = None;
    let mut at = 12;
    loop {
        let size = little_endian(bytes, at + 4, 4)? as usize;
        let body = at + 8;
        match &bytes[at..at + 4] {
            b"fmt " => format = Some(bytes_at(bytes, body, size)?),
            b"ds64" => long_size = Some(little_endian(bytes, body + 8, 8)? as usize),
            b"data" => {
                let format = format.ok_or_else(|| broken("no format precedes its samples"))?;
                let size = long_size.unwrap_or(size);
                let riff_end = little_endian(bytes, 4, 4)? as usize + 8;
                // A writer that cannot go back to the header leaves a size of 0, or one near a limit.
                let is_open = match size {
                    0 => riff_end <= body || riff_end > bytes.len(),
                    0x7FFE_0000..=0x8000_0000 | 0xFFFE_0000..=0xFFFF_FFFF => true,
                    _ => false,
                };
                let rest = &bytes[body..];
                let stated = rest.get(..size).filter(|_| !is_open || size > 0);
                return Ok((format, stated.or(is_open.then_some(rest)).ok_or_else(cut_short)?));
            }
            _ => {}
        }
        at = body + size.next_multiple_of(2);
    }
}

/// Gives `sink` what it wants of `data`, whose samples have `WIDTH` bytes.
fn read<const WIDTH: usize>(
    data: &[u8],
    channels: usize,
    sink: &mut Sink<'_>,
    to_float: impl Fn([u8; WIDTH]) -> f32,
) -> Result<()> {
    let wanted = sink.wanted();
    let samples = data.as_chunks::<WIDTH>().0;
    let samples = &samples[wanted.start as usize * channels..wanted.end as usize * channels];
    for step in samples.chunks(STEP_SAMPLES.div_ceil(channels) * channels) {
        sink.put_interleaved(sink.wanted().start as i64, step, &to_float)?;
    }
    Ok(())
}

#[inline(always)]
fn integer(bytes: [u8; 4]) -> f32 {
    i32::from_le_bytes(bytes) as f32 / FULL_SCALE
}

/// G.711's codes are a sign, 3 bits of exponent and 4 of fraction. A-law inverts every other bit.
#[inline(always)]
fn a_law([code]: [u8; 1]) -> f32 {
    let code = i32::from(code ^ 0x55);
    let fraction = (code & 0x0F) << 4 | 8;
    let size = match code >> 4 & 7 {
        0 => fraction,
        exponent => (fraction + 0x100) << (exponent - 1),
    };
    (if code & 0x80 != 0 { size } else { -size }) as f32 / 32768.0
}

/// μ-law inverts all bits, and adds a bias.
#[inline(always)]
fn mu_law([code]: [u8; 1]) -> f32 {
    const BIAS: i32 = 0x84;
    let code = i32::from(!code);
    let size = ((((code & 0x0F) << 3) + BIAS) << (code >> 4 & 7)) - BIAS;
    (if code & 0x80 != 0 { -size } else { size }) as f32 / 32768.0
}
