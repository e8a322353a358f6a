//! Gathers the wanted samples from a decoder's packets, and mixes their channels.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint_every;
use symphonia::core::audio::{Audio, GenericAudioBufferRef};
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters, AudioDecoder};
use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};

use super::broken;
use crate::audio::vectorised;

const CHECKPOINT_PACKETS: usize = 256;
/// A decoder of integers gives them in the high bits of 32.
pub(super) const FULL_SCALE: f32 = (1u32 << 31) as f32;

pub(super) struct Sink<'a> {
    /// One plane after another: one for each channel, or one for their mean.
    planes: &'a mut [f32],
    wanted: Range<i64>,
    /// The first wanted sample that has not come yet.
    next: i64,
    channels: usize,
    packets: usize,
}

impl<'a> Sink<'a> {
    pub fn new(planes: &'a mut [f32], wanted: Range<u64>, channels: usize) -> Self {
        let wanted = wanted.start as i64..wanted.end as i64;
        Self { planes, next: wanted.start, wanted, channels, packets: 0 }
    }

    /// The samples that are still wanted.
    pub fn wanted(&self) -> Range<u64> {
        self.next as u64..self.wanted.end as u64
    }

    pub fn is_full(&self) -> bool {
        self.next == self.wanted.end
    }

    /// Takes what is wanted of `len` samples that begin at the position `start`, which is negative in
    /// an encoder's delay. `plane` gives those of one channel.
    pub fn put<'p, T: Copy + 'p>(
        &mut self,
        start: i64,
        len: usize,
        plane: impl Fn(usize) -> Option<&'p [T]>,
        to_float: impl Fn(T) -> f32,
    ) -> Result<()> {
        self.packets += 1;
        checkpoint_every(CHECKPOINT_PACKETS, self.packets)?;
        if start > self.next {
            return Err(broken("some of its samples are missing"));
        }
        let end = self.wanted.end.min(start + len as i64);
        if end <= self.next {
            return Ok(());
        }
        let taken = (self.next - start) as usize..(end - start) as usize;
        let written = (self.next - self.wanted.start) as usize;
        let plane_len = (self.wanted.end - self.wanted.start) as usize;
        let is_mixed = self.planes.len() < self.channels * plane_len;
        for channel in 0..self.channels {
            let samples = plane(channel).and_then(|plane| plane.get(taken.clone()));
            let samples = samples.ok_or_else(|| broken("its channels change in number"))?;
            let first = if is_mixed { written } else { channel * plane_len + written };
            let pairs = self.planes[first..].iter_mut().zip(samples);
            let count = self.channels as f32;
            vectorised(
                #[inline(always)]
                || match (is_mixed && channel > 0, channel + 1 == self.channels) {
                    (false, _) => pairs.for_each(|(out, &x)| *out = to_float(x)),
                    (true, false) => pairs.for_each(|(out, &x)| *out += to_float(x)),
                    (true, true) => pairs.for_each(|(out, &x)| *out = (*out + to_float(x)) / count),
                },
            );
        }
        self.next = end;
        Ok(())
    }

    /// As [`put`](Self::put), of samples whose channels take turns.
    pub fn put_interleaved<T: Copy>(
        &mut self,
        start: i64,
        samples: &[T],
        to_float: impl Fn(T) -> f32,
    ) -> Result<()> {
        let len = samples.len() / self.channels;
        if self.channels == 1 {
            return self.put(start, len, |_| Some(samples), to_float);
        }
        let mut planes = Vec::with_capacity(samples.len());
        for channel in 0..self.channels {
            planes.extend(samples.chunks_exact(self.channels).map(|frame| frame[channel]));
        }
        self.put(start, len, |channel| planes.chunks(len).nth(channel), to_float)
    }

    /// Decodes a packet whose samples begin at `start`, takes those that are wanted, and gives their
    /// count.
    pub fn decode(
        &mut self,
        decoder: &mut impl AudioDecoder,
        packet: &[u8],
        start: i64,
    ) -> Result<usize> {
        let packet = PacketRef::new(0, Timestamp::ZERO, Duration::ZERO, packet);
        let decoded = decoder.decode_ref(&packet).map_err(broken)?;
        let len = decoded.frames();
        match decoded {
            GenericAudioBufferRef::F32(floats) => {
                self.put(start, len, |channel| floats.plane(channel), |x| x)?;
            }
            GenericAudioBufferRef::S32(integers) => {
                let plane = |channel| integers.plane(channel);
                self.put(start, len, plane, |x| x as f32 / FULL_SCALE)?;
            }
            _ => unreachable!("the decoders that we use give no other type"),
        }
        Ok(len)
    }
}

/// What a decoder is made from. `setup` is the codec's own header.
pub(super) fn parameters(codec: AudioCodecId, setup: &[u8]) -> AudioCodecParameters {
    let mut parameters = AudioCodecParameters::new();
    parameters.for_codec(codec).with_extra_data(setup.into());
    parameters
}
