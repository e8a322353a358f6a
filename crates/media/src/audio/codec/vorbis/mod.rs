//! Vorbis in Ogg, by the Vorbis I specification.
//!
//! A packet codes a short block or a long one, as its first byte says. Blocks overlap: a packet gives
//! the samples from the middle of the block before it to the middle of its own, and the first gives
//! none. So all positions follow from those first bytes. The pages' own positions say only how much to
//! drop at each end.

mod setup;

use stridewise_core::error::Result;
use stridewise_core::memory::try_vec;
use symphonia::core::codecs::audio::well_known::CODEC_ID_VORBIS;
use symphonia::default::codecs::VorbisDecoder;

use super::ogg::{Page, for_each_packet};
use super::sink::{Sink, parameters};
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
    let blocks = Blocks(modes.into_iter().map(size).collect());
    let index = Index::new(&pages, &blocks)?;
    let header = AudioHeader { codec: "Vorbis", rate, channels, len: index.len };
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
        let decoder = VorbisDecoder::try_new(&parameters, &Default::default()).map_err(broken)?;
        index.read(&pages, &blocks, decoder, sink)
    })
}

/// The size of the block of each mode.
struct Blocks(Vec<u64>);

impl Blocks {
    /// The size of the block of the packet that begins so, unless it holds no sound.
    fn of(&self, packet: &[u8]) -> Option<u64> {
        let first = packet.first().filter(|&first| first & 1 == 0)?;
        self.0.get(usize::from(first >> 1) % self.0.len().next_power_of_two()).copied()
    }
}

/// Counts the samples that packets give.
#[derive(Default)]
struct Counter {
    samples: u64,
    last_block: Option<u64>,
}

impl Counter {
    fn add(&mut self, block: u64) {
        self.samples += self.last_block.replace(block).map_or(0, |last| (last + block) / 4);
    }
}

struct Index {
    /// Each page in which a packet of sound begins, and the samples up to the end of the first such.
    entries: Vec<(usize, u64)>,
    /// The decoded samples that precede the clip's first.
    delay: u64,
    len: u64,
}

impl Index {
    fn new(pages: &[Page<'_>], blocks: &Blocks) -> Result<Self> {
        let mut entries: Vec<(usize, u64)> = try_vec(pages.len())?;
        let mut counter = Counter::default();
        let mut is_sound = false;
        // The pages' position of the first decoded sample. It is not 0 in a stream cut from another.
        let mut origin = None;
        for (number, page) in pages.iter().enumerate() {
            let mut ended = None;
            for piece in page.pieces() {
                if piece.is_first {
                    is_sound = blocks.of(piece.bytes).map(|block| counter.add(block)).is_some();
                    if is_sound && entries.last().is_none_or(|&(last, _)| last < number) {
                        entries.push((number, counter.samples));
                    }
                }
                if is_sound && piece.is_last {
                    ended = Some(counter.samples);
                }
            }
            // The last page's position marks the end instead.
            if let (None, Some(ended), Some(granule)) = (origin, ended, page.granule())
                && number + 1 < pages.len()
            {
                page.check()?;
                origin = Some(i128::from(granule) - i128::from(ended));
            }
        }
        let origin = origin.unwrap_or(0);
        let stated_end = pages.iter().rev().find_map(Page::granule).map_or(0, i128::from) - origin;
        let end = stated_end.clamp(0, counter.samples.into()) as u64;
        let delay = (-origin).max(0) as u64;
        // Damage to a packet's first byte changes the count, and would go unseen in a page that is
        // not decoded.
        let padding = i128::from(counter.samples) - stated_end;
        if padding < 0 || blocks.0.iter().all(|&block| padding > block.into()) {
            pages.iter().try_for_each(Page::check)?;
        }
        Ok(Self { entries, delay, len: end.saturating_sub(delay) })
    }

    fn read(
        &self,
        pages: &[Page<'_>],
        blocks: &Blocks,
        mut decoder: VorbisDecoder,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let first = sink.wanted().start + self.delay;
        let entry = self.entries.partition_point(|&(_, samples)| samples <= first);
        let (page, samples) = self.entries[entry - 1];
        let mut counter = Counter { samples, last_block: None };
        for_each_packet(&pages[page..], |packet| {
            let Some(block) = blocks.of(&packet) else { return Ok(true) };
            let before = counter.samples;
            counter.add(block);
            let start = before as i64 - self.delay as i64;
            let len = sink.decode(&mut decoder, &packet, start)?;
            if len as u64 != counter.samples - before {
                return Err(broken("a packet has not the length of its mode"));
            }
            Ok(!sink.is_full())
        })
    }
}
