//! Vorbis in Ogg, by the Vorbis I specification.
//!
//! A packet codes a short block or a long one, as its first byte says. Blocks overlap: a packet gives
//! the samples from the middle of the block before it to the middle of its own, and the first gives
//! none.

mod setup;

use stridewise_core::error::Result;
use symphonia::core::codecs::audio::well_known::CODEC_ID_VORBIS;
use symphonia::default::codecs::VorbisDecoder;

use super::ogg::{Index, Page, for_each_packet};
use super::sink::parameters;
use super::{AudioHeader, Clip, broken, cut_short, little_endian};
use setup::Setup;

pub(super) fn open(pages: Vec<Page<'_>>) -> Result<Clip<'_>> {
    let mut headers = Vec::new();
    for_each_packet(&pages, |packet| {
        headers.push(packet);
        Ok(headers.len() < 3)
    })?;
    let [identity, _comments, setup] = headers.try_into().map_err(|_| cut_short())?;
    let channels = little_endian(&identity, 11, 1)? as usize;
    let rate = little_endian(&identity, 12, 4)? as u32;
    let Setup { modes, is_interleaved } = Setup::read(&setup, channels as u32)?;
    let exponents = little_endian(&identity, 28, 1)?;
    let size = |is_long| 1 << if is_long { exponents >> 4 } else { exponents & 0x0F };
    let mut blocks = Blocks { sizes: modes.into_iter().map(size).collect(), last: None };
    let mut counted = blocks.clone();
    let index = Index::new(&pages, size(true), |packet| counted.samples_of(packet))?;
    let delay = index.timed.start;
    let header = AudioHeader { codec: "Vorbis", rate, channels, len: index.timed.end - delay };
    // symphonia 0.6 gives wrong samples for these. It undoes several couplings in the wrong order, and
    // lets the classes of one channel's residue overwrite the next one's.
    if channels > 2 {
        return Ok(Clip::Lacking("Vorbis of over two channels", Some(header)));
    }
    if channels == 2 && !is_interleaved {
        return Ok(Clip::Lacking("Vorbis with uncoupled channels", Some(header)));
    }

    Clip::new(header, move |sink| {
        let parameters = parameters(CODEC_ID_VORBIS, &[identity, setup].concat());
        let mut decoder =
            VorbisDecoder::try_new(&parameters, &Default::default()).map_err(broken)?;
        let entry = index.before(sink.wanted().start + delay);
        let mut start = entry.samples.end as i64 - delay as i64;
        for_each_packet(&pages[entry.page..], |packet| {
            let Some(len) = blocks.samples_of(&packet) else { return Ok(true) };
            if sink.decode(&mut decoder, &packet, start)? as u64 != len {
                return Err(broken("a packet has not the length of its mode"));
            }
            start += len as i64;
            Ok(!sink.is_full())
        })
    })
}

/// Follows the blocks from packet to packet.
#[derive(Clone)]
struct Blocks {
    /// Of each mode.
    sizes: Vec<u64>,
    last: Option<u64>,
}

impl Blocks {
    /// The samples that the next packet gives, by its start, unless it holds no sound.
    fn samples_of(&mut self, packet: &[u8]) -> Option<u64> {
        let first = packet.first().filter(|&first| first & 1 == 0)?;
        let mode = usize::from(first >> 1) % self.sizes.len().next_power_of_two();
        let size = *self.sizes.get(mode)?;
        Some(self.last.replace(size).map_or(0, |last| (last + size) / 4))
    }
}
