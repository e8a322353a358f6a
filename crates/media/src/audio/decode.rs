//! From a clip's bytes to a stretch of its samples, at the rate that is asked for.

use std::ops::Range;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;

use super::codec::{AudioHeader, Clip};
use super::resample::{Resampler, resampled_len};
use super::{RATES, written_by};

/// What the caller wants of a clip.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Samples a second: within [`RATES`], or the clip's own.
    pub rate: u32,
    /// Whether to give the mean of the channels.
    pub mono: bool,
    /// The seconds to pass over.
    pub offset: f64,
    /// The most seconds to give.
    pub duration: Option<f64>,
    /// A stretch with more samples than this, at either rate and in all channels that are given, is
    /// refused.
    pub max_samples: u64,
}

impl Request {
    fn channels(&self, header: &AudioHeader) -> usize {
        if self.mono { 1 } else { header.channels }
    }

    /// The samples to give, among those of the whole clip at the new rate.
    fn stretch(&self, header: &AudioHeader) -> Result<Range<u64>> {
        if header.rate != self.rate && !RATES.contains(&header.rate) {
            let (least, most) = RATES.into_inner();
            bail!(Format, "its rate of {} Hz is not from {least} to {most}", header.rate);
        }
        let whole = resampled_len(header.len, header.rate, self.rate);
        let samples = |seconds: f64| (seconds * f64::from(self.rate)).round() as u64;
        let start = samples(self.offset);
        if start >= whole.max(1) {
            let (offset, seconds) = (self.offset, header.seconds());
            bail!(Format, "offset={offset} is not within the clip, which has {seconds} seconds");
        }
        let len = self.duration.map_or(u64::MAX, samples).min(whole - start);

        let longer = len.max(resampled_len(len, self.rate, header.rate));
        let count = longer.saturating_mul(self.channels(header) as u64);
        if count > self.max_samples {
            let seconds = len / u64::from(self.rate);
            bail!(
                Format,
                "{seconds} seconds are {count} samples, over max_samples={}; decode a stretch \
                 with offset and duration, or raise max_samples if the file can be trusted",
                self.max_samples
            );
        }
        Ok(start..start + len)
    }
}

/// The shape that [`decode`] gives, found without decoding.
pub fn decoded_shape(bytes: &[u8], request: &Request) -> Result<Dims> {
    let header = Clip::open(bytes)?.decodable()?.header;
    let stretch = request.stretch(&header)?;
    let mut shape = Dims::from_slice(&[(stretch.end - stretch.start) as usize]);
    shape.extend((!request.mono).then_some(header.channels));
    Ok(shape)
}

/// float32 `[samples]`, or `[samples, channel]`. A stretch is that slice of the whole clip, though
/// only its own neighbourhood is decoded: exactly, but in AAC and Opus, whose decoders remember more.
///
/// An error of the kind `Format` blames the clip. One of the kind `Value` says that it is sound, but
/// in a codec that we lack.
pub fn decode(bytes: &[u8], request: &Request) -> Result<Tensor> {
    let clip = Clip::open(bytes)?.decodable()?;
    let header = clip.header;
    let stretch = request.stretch(&header)?;
    let planes = if header.rate == request.rate || stretch.is_empty() {
        clip.read(stretch, request.mono)?
    } else {
        let resampler = Resampler::between(header.rate, request.rate)?;
        let needed = resampler.input_for(&stretch, header.len);
        let stored = clip.read(needed.clone(), request.mono)?;
        let len = (stretch.end - stretch.start) as usize;
        let inputs = stored.as_slice::<f32>()?.chunks(stored.shape()[1]);
        written_by([request.channels(&header), len], |planes| {
            inputs.zip(planes.chunks_mut(len)).try_for_each(|(input, output)| {
                resampler.run(input, needed.start, output, stretch.start)
            })
        })?
    };
    if request.mono { planes.index(&[0.into()]) } else { planes.permute(&[1, 0]) }
}
