//! Opus in Ogg, by RFC 7845.
//!
//! Opus counts its time at 48 kHz, and can be decoded at any of five rates. As in libsndfile, a clip's
//! rate is the lowest of those that holds the sound that was encoded, where that is safe. Below 48 kHz,
//! opus-pure 0.2 differs from libopus in two ways: it skips the frames that bridge a change of mode or
//! of band, and it lets a band that the rate cannot hold fold back. Such clips are decoded at 48 kHz.

use opus_pure::{ChannelLayout, MAX_PACKET_SAMPLES, OpusMSDecoder, OpusMode, packet};
use stridewise_core::error::Result;

use super::ogg::{Index, Page, for_each_packet};
use super::{AudioHeader, Clip, broken, bytes_at, little_endian};

const RATES: [u32; 4] = [8_000, 12_000, 16_000, 24_000];
const TICKS_A_SECOND: u32 = 48_000;
/// Each packet is predicted from those before it, so a stretch is decoded from so many ticks earlier.
/// The RFC asks for 80 ms, which is enough only for the ear.
const RUN_UP: u64 = TICKS_A_SECOND as u64 / 2;

pub(super) fn open(pages: Vec<Page<'_>>) -> Result<Clip<'_>> {
    let head = pages[0].body();
    let channels = little_endian(head, 9, 1)? as usize;
    let delay = little_endian(head, 10, 2)?;
    // It is 0 if the encoder did not say.
    let encoded_rate = little_endian(head, 12, 4)? as u32;
    let gain = little_endian(head, 16, 2)? as i16;
    let family = little_endian(head, 18, 1)? as u8;

    let mut first_coding = None;
    let mut is_steady = true;
    let index = Index::new(&pages, MAX_PACKET_SAMPLES as u64, |start| {
        // The two headers begin as no valid packet does.
        let ticks = packet::samples_48k(start).ok()?;
        let coding = coding_of(start[0]);
        is_steady &= *first_coding.get_or_insert(coding) == coding;
        Some(ticks as u64)
    })?;
    // A packet's start tells only of its first two channels.
    let may_be_lower = is_steady && family == 0 && encoded_rate != 0;
    let least_rate = first_coding.filter(|_| may_be_lower).map(|(_, rate)| rate.max(encoded_rate));
    let rate = least_rate.and_then(|least| RATES.into_iter().find(|&rate| rate >= least));
    let rate = rate.unwrap_or(TICKS_A_SECOND);
    let ticks_a_sample = u64::from(TICKS_A_SECOND / rate);
    let len = index.timed.end.saturating_sub(delay) / ticks_a_sample;
    let header = AudioHeader { codec: "Opus", rate, channels, len };
    if !has_usual_layout(head, channels, family) {
        return Ok(Clip::Lacking("Opus with an unusual layout of channels", Some(header)));
    }

    Clip::new(header, move |sink| {
        let mut decoder = OpusMSDecoder::new(rate as i32, channels, family).map_err(broken)?;
        decoder.streams_mut().iter_mut().for_each(|stream| stream.gain_q8 = gain.into());
        let from = (sink.wanted().start * ticks_a_sample + delay).saturating_sub(RUN_UP);
        let entry = index.before(from);
        let mut ticks = entry.samples.start;
        let mut samples = vec![0.0; MAX_PACKET_SAMPLES * channels];
        for_each_packet(&pages[entry.page..], |packet| {
            let start = (ticks / ticks_a_sample) as i64 - (delay / ticks_a_sample) as i64;
            let len = packet::samples(&packet, rate as i32).map_err(broken)?;
            ticks += len as u64 * ticks_a_sample;
            if ticks > from {
                decoder.decode(&packet, len, &mut samples).map_err(broken)?;
                sink.put_interleaved(start, &samples[..len * channels], |x| x)?;
            }
            Ok(!sink.is_full())
        })
    })
}

/// The mode of the packet that begins so, and the rate that holds its band, by table 2 of RFC 6716.
fn coding_of(first: u8) -> (OpusMode, u32) {
    match first >> 3 {
        0..4 => (OpusMode::SilkOnly, 8_000),
        4..8 => (OpusMode::SilkOnly, 12_000),
        8..12 => (OpusMode::SilkOnly, 16_000),
        12..14 => (OpusMode::Hybrid, 24_000),
        14..16 => (OpusMode::Hybrid, 48_000),
        16..20 => (OpusMode::CeltOnly, 8_000),
        20..24 => (OpusMode::CeltOnly, 16_000),
        24..28 => (OpusMode::CeltOnly, 24_000),
        _ => (OpusMode::CeltOnly, 48_000),
    }
}

/// Whether the channels are coded as encoders code so many by default. The decoder knows no other way.
fn has_usual_layout(head: &[u8], channels: usize, family: u8) -> bool {
    ChannelLayout::surround(channels, family).is_ok_and(|usual| {
        let counts = [usual.nb_streams as u8, usual.nb_coupled_streams as u8];
        let table = [&counts, &usual.mapping[..]].concat();
        family == 0 || bytes_at(head, 19, table.len()).is_ok_and(|stated| stated == table)
    })
}
