//! AAC's low-complexity profile, in one channel or two, by ISO/IEC 14496-3.

use stridewise_core::error::Result;
use symphonia::core::codecs::audio::well_known::CODEC_ID_AAC;
use symphonia::default::codecs::AacDecoder;

use super::mp4::Track;
use super::sink::parameters;
use super::{AudioHeader, Clip, big_endian, broken, cut_short};

const RATES: [u32; 13] =
    [96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350];
const LOW_COMPLEXITY: u64 = 2;
const PACKET_SAMPLES: u64 = 1024;
/// What follows a plain config to say that the high frequencies are coded apart: an 11-bit mark, the
/// type of spectral band replication, and a set flag.
const HAS_REPLICATION: u64 = 0x2B7 << 6 | 5 << 1 | 1;

pub(super) fn open(track: Track<'_>) -> Result<Clip<'_>> {
    let Track { config, packets, heard, .. } = track;
    let fields = big_endian(config, 0, 2)?;
    let channels = (fields >> 3 & 0x0F) as usize;
    let is_plain = fields >> 11 == LOW_COMPLEXITY && fields & 7 == 0 && matches!(channels, 1 | 2);
    let Some(&rate) = RATES.get((fields >> 7 & 0x0F) as usize).filter(|_| is_plain) else {
        return Ok(Clip::Lacking("AAC other than mono or stereo AAC-LC", None));
    };
    // The decoder would give only the lower half of the spectrum, without a word.
    let is_marked = big_endian(config, 2, 3).is_ok_and(|bits| bits >> 7 == HAS_REPLICATION);
    if is_marked || track.rate == 2 * rate {
        return Ok(Clip::Lacking("HE-AAC", None));
    }

    let samples = |seconds: f64| (seconds * f64::from(rate)).round() as u64;
    let delay = samples(heard.start);
    let decoded = packets.len() as u64 * PACKET_SAMPLES;
    // Times that came through another container may have been rounded up.
    if samples(heard.end) > decoded + PACKET_SAMPLES {
        return Err(cut_short());
    }
    let len = samples(heard.end).min(decoded).saturating_sub(delay);
    Clip::new(AudioHeader { codec: "AAC", rate, channels, len }, move |sink| {
        let parameters = parameters(CODEC_ID_AAC, config);
        let mut decoder = AacDecoder::try_new(&parameters, &Default::default()).map_err(broken)?;
        // Each packet overlaps the one before it, and takes its window's shape from there too.
        let first = ((sink.wanted().start + delay) / PACKET_SAMPLES).saturating_sub(1);
        let end = (sink.wanted().end + delay).div_ceil(PACKET_SAMPLES);
        for number in first..end {
            let start = (number * PACKET_SAMPLES) as i64 - delay as i64;
            sink.decode(&mut decoder, packets[number as usize], start)?;
        }
        Ok(())
    })
}
