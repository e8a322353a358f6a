//! Statistics that can be gathered in pieces, on threads or machines, and merged.

use std::sync::Mutex;

use super::driver::Job;
use super::folds::{Moments, Summarise, Summary};
use super::tiling::{Tile, Tiling};
use super::{Reduce, Reduction};
use crate::dtype::{DType, Scalar};
use crate::error::{Result, bail, error};
use crate::layout::{Dims, wrap_axis};
use crate::memory::try_vec;
use crate::tensor::TensorRef;
use crate::threads::lock;

/// The count, mean, deviation and range of some values, with NaN left out and counted apart.
///
/// Each figure has one entry per channel, or a single one for all the values.
///
/// ```
/// # use stridewise_core::reduce::Stats;
/// # use stridewise_core::tensor::TensorRef;
/// let first = Stats::of(TensorRef::from_slice(&[1.0, 10.0, 3.0, f64::NAN], &[2, 2])?, Some(-1))?;
/// let second = Stats::of(TensorRef::from_slice(&[5.0, 30.0], &[1, 2])?, Some(-1))?;
/// let both = first.merge(&second)?;
/// assert_eq!((both.mean(), both.nan_count()), (vec![3.0, 20.0], vec![0, 1]));
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Stats {
    per_channel: bool,
    channels: Vec<Channel>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Channel {
    /// All zero if there is no value.
    moments: Moments,
    nan_count: u64,
    range: Option<[Scalar; 2]>,
}

impl Stats {
    /// The statistics of no values. Those per channel have no channels, and merge with any number.
    pub fn empty(per_channel: bool) -> Self {
        Self { per_channel, channels: vec![Channel::default(); usize::from(!per_channel)] }
    }

    /// The statistics of one tensor: of each index of `channel_axis`, or else of the whole.
    pub fn of<'a>(x: impl Into<TensorRef<'a>>, channel_axis: Option<isize>) -> Result<Self> {
        Self::gather(&x.into(), channel_axis)
    }

    fn gather(input: &TensorRef<'_>, channel_axis: Option<isize>) -> Result<Self> {
        let (shape, dtype) = (input.shape(), input.dtype());
        // This refuses complex numbers, with the message that `mean` gives.
        Reduction::Mean.result_type(dtype)?;
        let channel_axis = channel_axis.map(|axis| wrap_axis(axis, shape.len())).transpose();
        let channel_axis = channel_axis.map_err(|error| error.within("channel_axis"))?;
        let axes: Dims = (0..shape.len()).filter(|&axis| Some(axis) != channel_axis).collect();
        let width = channel_axis.map_or(1, |axis| shape[axis]);
        let mut channels = try_vec(width)?;
        channels.resize(width, Channel::default());
        if input.layout().size() > 0 {
            summarise(input, &axes, &mut channels)?;
            if dtype.is_integer() && dtype.size() == 8 {
                make_ranges_exact(input, &axes, &mut channels)?;
            }
        }
        Ok(Self { per_channel: channel_axis.is_some(), channels })
    }

    /// The statistics of the values of both, which must have the same channels.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        let widths = (self.channels.len(), other.channels.len());
        if self.per_channel != other.per_channel {
            bail!(Value, "cannot merge statistics per channel with statistics of all values");
        }
        let mut channels = try_vec(widths.0.max(widths.1))?;
        match widths {
            (_, 0) => channels.extend(&self.channels),
            (0, _) => channels.extend(&other.channels),
            (a, b) if a != b => bail!(Value, "cannot merge statistics of {a} and {b} channels"),
            _ => {
                channels.extend(self.channels.iter().zip(&other.channels).map(|(a, b)| a.merge(b)))
            }
        }
        Ok(Self { per_channel: self.per_channel, channels })
    }

    /// Whether the figures are per channel.
    pub fn is_per_channel(&self) -> bool {
        self.per_channel
    }

    /// The number of values that are not NaN.
    pub fn count(&self) -> Vec<u64> {
        self.each(|channel| channel.moments.count as u64)
    }

    /// The number of NaNs.
    pub fn nan_count(&self) -> Vec<u64> {
        self.each(|channel| channel.nan_count)
    }

    /// The mean; NaN if there is no value.
    pub fn mean(&self) -> Vec<f64> {
        self.each(|channel| match channel.range.map(|range| range.map(Scalar::to_f64)) {
            None => f64::NAN,
            // An infinite value makes the moments NaN, so the mean comes from the range: `min +
            // max` is that infinity, or NaN if both signs occur.
            Some([min, max]) if min.is_infinite() || max.is_infinite() => min + max,
            Some(_) => channel.moments.origin + channel.moments.offset,
        })
    }

    /// The standard deviation of the population; NaN if there is no value.
    pub fn std(&self) -> Vec<f64> {
        self.each(|channel| (channel.moments.squares / channel.moments.count).sqrt())
    }

    /// The least value, exactly; NaN if there is none.
    pub fn min(&self) -> Vec<Scalar> {
        self.each(|channel| channel.range.map_or(f64::NAN.into(), |[min, _]| min))
    }

    /// The greatest value, exactly; NaN if there is none.
    pub fn max(&self) -> Vec<Scalar> {
        self.each(|channel| channel.range.map_or(f64::NAN.into(), |[_, max]| max))
    }

    fn each<T>(&self, figure: impl Fn(&Channel) -> T) -> Vec<T> {
        self.channels.iter().map(figure).collect()
    }

    /// A form to store or send, which every later release reads.
    ///
    /// It is little-endian 64-bit words: the version, 1; whether it is per channel; then eleven for
    /// each channel.
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [VERSION, self.per_channel.into()];
        let words = header.into_iter().chain(self.channels.iter().flat_map(Channel::words));
        words.flat_map(u64::to_le_bytes).collect()
    }

    /// Reads what [`Stats::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let broken = || error!(Value, "these {} bytes are not stored statistics", bytes.len());
        let (words, []) = bytes.as_chunks::<8>() else { return Err(broken()) };
        let Some((header, words)) = words.split_first_chunk() else { return Err(broken()) };
        let [version, per_channel @ (0 | 1)] = header.map(u64::from_le_bytes) else {
            return Err(broken());
        };
        if version != VERSION {
            bail!(Value, "the statistics have version {version}; this release reads {VERSION}");
        }
        let (stored, []) = words.as_chunks::<CHANNEL_WORDS>() else { return Err(broken()) };
        if per_channel == 0 && stored.len() != 1 {
            return Err(broken());
        }
        let mut channels = try_vec(stored.len())?;
        for words in stored {
            channels.push(Channel::from_words(&words.map(u64::from_le_bytes)).ok_or_else(broken)?);
        }
        Ok(Self { per_channel: per_channel == 1, channels })
    }
}

const VERSION: u64 = 1;
/// The count of NaNs, the four moments, and three words each for the least and the greatest value.
const CHANNEL_WORDS: usize = 11;
/// The first of the three words of a stored bound. An `i128` or an `f64` follows.
const ABSENT: u64 = 0;
const INTEGER: u64 = 1;
const FLOAT: u64 = 2;

impl Channel {
    fn merge(&self, other: &Self) -> Self {
        let is_below = |a: Scalar, b: Scalar| match (a, b) {
            (Scalar::Int(a), Scalar::Int(b)) => a < b,
            _ => a.to_f64() < b.to_f64(),
        };
        let range = match (self.range, other.range) {
            (Some([min, max]), Some([other_min, other_max])) => Some([
                if is_below(other_min, min) { other_min } else { min },
                if is_below(max, other_max) { other_max } else { max },
            ]),
            (one, other) => one.or(other),
        };
        let nan_count = self.nan_count.saturating_add(other.nan_count);
        Self { moments: self.moments.join(other.moments), nan_count, range }
    }

    fn words(&self) -> [u64; CHANNEL_WORDS] {
        let Moments { count, origin, offset, squares } = self.moments;
        let [count, origin, offset, squares] = [count, origin, offset, squares].map(f64::to_bits);
        let bound = |bound| match bound {
            Scalar::Int(value) => [INTEGER, value as u64, (value >> 64) as u64],
            Scalar::Float(value) => [FLOAT, value.to_bits(), 0],
        };
        let [min, max] = self.range.map_or([[ABSENT, 0, 0]; 2], |range| range.map(bound));
        let mut words = [0; CHANNEL_WORDS];
        words[..5].copy_from_slice(&[self.nan_count, count, origin, offset, squares]);
        words[5..].copy_from_slice([min, max].as_flattened());
        words
    }

    fn from_words(words: &[u64; CHANNEL_WORDS]) -> Option<Self> {
        let [nan_count, count, origin, offset, squares, ref bounds @ ..] = *words;
        let [count, origin, offset, squares] = [count, origin, offset, squares].map(f64::from_bits);
        let bound = |words: &[u64]| match *words {
            [INTEGER, low, high] => {
                Some(Scalar::Int(i128::from(high as i64) << 64 | i128::from(low)))
            }
            [FLOAT, bits, 0] => Some(f64::from_bits(bits).into()),
            _ => None,
        };
        let range = match bounds {
            [ABSENT, ..] => None,
            _ => Some([bound(&bounds[..3])?, bound(&bounds[3..])?]),
        };
        Some(Self { moments: Moments { count, origin, offset, squares }, nan_count, range })
    }
}

/// Fills `channels` in one pass over an input that has elements.
fn summarise(input: &TensorRef<'_>, axes: &[usize], channels: &mut [Channel]) -> Result<()> {
    let (dtype, count) = (input.dtype(), (input.layout().size() / channels.len()) as u64);
    let bound =
        |value: f64| if dtype.is_float() { value.into() } else { Scalar::Int(value as i128) };
    let channels = Mutex::new(channels);
    let sink = |_: &Tiling, tile: &Tile, summaries: &[Summary]| {
        for (channel, summary) in lock(&channels)[tile.start..].iter_mut().zip(summaries) {
            channel.nan_count = count.saturating_sub(summary.moments.count as u64);
            if summary.moments.count > 0.0 {
                channel.moments = summary.moments;
                channel.range = Some([summary.min, summary.max].map(bound));
            }
        }
        Ok(())
    };
    let job = Job { input, axes };
    match dtype {
        DType::Bool | DType::UInt8 => job.run(Summarise::<u8>::default(), DType::UInt8, &sink),
        _ if dtype.size() <= 2 || dtype == DType::Float32 => {
            job.run(Summarise::<f32>::default(), DType::Float32, &sink)
        }
        _ => job.run(Summarise::<f64>::default(), DType::Float64, &sink),
    }
}

/// Finds the ranges again without `f64`, which cannot hold every 64-bit integer.
fn make_ranges_exact(
    input: &TensorRef<'_>,
    axes: &[usize],
    channels: &mut [Channel],
) -> Result<()> {
    let is_rounded = |bound: Scalar| bound.to_f64().abs() >= 2f64.powi(f64::MANTISSA_DIGITS as i32);
    let mut bounds = channels.iter().filter_map(|channel| channel.range).flatten();
    if !bounds.any(is_rounded) {
        return Ok(());
    }
    let find =
        |reduction| Reduce::new(reduction).compute(input, axes, &[channels.len()], input.dtype());
    let (min, max) = (find(Reduction::Min)?, find(Reduction::Max)?);
    for (at, channel) in channels.iter_mut().enumerate() {
        channel.range = Some([min.to_ref().get(&[at])?, max.to_ref().get(&[at])?]);
    }
    Ok(())
}
