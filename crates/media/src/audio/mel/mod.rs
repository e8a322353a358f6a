//! Log-mel features, as Whisper and Kaldi define them.
//!
//! The samples are cut into frames that overlap. Each is windowed and transformed, its powers are
//! summed into mels, and their logarithms are taken. A frame's FFT runs alone. The rest runs on eight
//! frames side by side, one in each lane of a vector.

mod filters;

use std::f32::consts::{LN_2, LOG10_E};
use std::f64::consts::TAU;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use stridewise_core::choices::choices;
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint_every;
use stridewise_core::tensor::Tensor;

use super::{RATES, vectorised, written_by};
use filters::Filter;

choices! {
    /// Whose log-mel features to make.
    MelStyle for "style" {
        /// `"whisper"`: those of Whisper's feature extractor, at 16 kHz.
        Whisper = "whisper",
        /// `"kaldi"`: those of torchaudio's `kaldi.fbank`, with its defaults.
        Kaldi = "kaldi",
    }
}

const LANES: usize = 8;
const MAX_MELS: usize = 1024;
const CHECKPOINT_GROUPS: usize = 1024;
const WHISPER_RATE: u32 = 16_000;
/// Whisper raises what is more than so many powers of ten below the clip's peak.
const WHISPER_RANGE: f32 = 8.0;
const KALDI_PRE_EMPHASIS: f32 = 0.97;

/// The tables for one kind of features.
pub struct LogMel {
    style: MelStyle,
    /// The samples from one frame to the next.
    hop: usize,
    /// As long as a frame.
    window: Vec<f32>,
    fft: Arc<dyn RealToComplex<f32>>,
    filters: Vec<Filter>,
    /// The least power that a mel is given.
    floor: f32,
}

impl LogMel {
    /// For samples at `rate`.
    pub fn new(style: MelStyle, mels: usize, rate: u32) -> Result<Self> {
        if !(1..=MAX_MELS).contains(&mels) {
            bail!(Value, "mels must be from 1 to {MAX_MELS}, not {mels}");
        }
        if style == MelStyle::Whisper && rate != WHISPER_RATE {
            bail!(
                Value,
                "Whisper's features are of samples at {WHISPER_RATE} Hz, not {rate}: use \
                 decode_audio({WHISPER_RATE}), or style=\"kaldi\""
            );
        }
        if !RATES.contains(&rate) {
            bail!(Value, "rate must be from {} to {}, not {rate}", RATES.start(), RATES.end());
        }
        // Rounded down, in the same floats as torchaudio's.
        let samples_in = |milliseconds: f64| (f64::from(rate) * milliseconds * 0.001) as usize;
        let len = samples_in(25.0);
        let hann = |at: usize, period: usize| 0.5 - 0.5 * (TAU * at as f64 / period as f64).cos();
        let plan = |len| RealFftPlanner::new().plan_fft_forward(len);
        Ok(match style {
            MelStyle::Whisper => Self {
                style,
                hop: samples_in(10.0),
                window: (0..len).map(|at| hann(at, len) as f32).collect(),
                fft: plan(len),
                filters: filters::slaney(mels, rate, len),
                floor: 1e-10,
            },
            MelStyle::Kaldi => Self {
                style,
                hop: samples_in(10.0),
                window: (0..len).map(|at| hann(at, len - 1).powf(0.85) as f32).collect(),
                fft: plan(len.next_power_of_two()),
                filters: filters::kaldi(mels, rate, len.next_power_of_two()),
                floor: f32::EPSILON,
            },
        })
    }

    /// The shape of the features of `len` samples.
    pub fn shape(&self, len: usize) -> [usize; 2] {
        let frames = match self.style {
            MelStyle::Whisper => len / self.hop,
            MelStyle::Kaldi => len.checked_sub(self.window.len()).map_or(0, |n| 1 + n / self.hop),
        };
        [frames, self.filters.len()]
    }

    /// float32 `[frames, mels]` of `samples` followed by zeros, `len` in all. The frames that hold only
    /// those zeros cost next to nothing.
    pub fn run(&self, samples: &[f32], len: usize) -> Result<Tensor> {
        let [frames, mels] = self.shape(len);
        let sounding = frames.min((samples.len() + self.lead()).div_ceil(self.hop));
        written_by([frames, mels], |features| {
            let (sound, silence) = features.split_at_mut(sounding * mels);
            vectorised(
                #[inline(always)]
                || {
                    self.write_logarithms(samples, len, sound)?;
                    let mut silent = ln(self.floor);
                    if self.style == MelStyle::Whisper {
                        let least = greatest(sound).max(silent) * LOG10_E - WHISPER_RANGE;
                        let scaled = |x: f32| (at_least(x * LOG10_E, least) + 4.0) / 4.0;
                        sound.iter_mut().for_each(|x| *x = scaled(*x));
                        silent = scaled(silent);
                    }
                    silence.fill(silent);
                    Ok(())
                },
            )
        })
    }

    /// How far before the first sample the first frame begins.
    fn lead(&self) -> usize {
        if self.style == MelStyle::Whisper { self.window.len() / 2 } else { 0 }
    }

    /// Fills `out` with the natural logarithms of the first frames' mels.
    #[inline(always)]
    fn write_logarithms(&self, samples: &[f32], len: usize, out: &mut [f32]) -> Result<()> {
        let mels = self.filters.len();
        let mut at_edge = vec![0.0; self.window.len()];
        let mut windowed = self.fft.make_input_vec();
        let mut spectrum = self.fft.make_output_vec();
        let mut scratch = self.fft.make_scratch_vec();
        let mut powers = vec![[0.0; LANES]; spectrum.len()];
        let mut sums = vec![[0.0; LANES]; mels];
        for (group, out) in out.chunks_mut(LANES * mels).enumerate() {
            checkpoint_every(CHECKPOINT_GROUPS, group + 1)?;
            for lane in 0..out.len() / mels {
                let frame = self.frame(group * LANES + lane, samples, len, &mut at_edge);
                self.apply_window(frame, &mut windowed);
                self.fft
                    .process_with_scratch(&mut windowed, &mut spectrum, &mut scratch)
                    .expect("the lengths are the plan's");
                for (power, bin) in powers.iter_mut().zip(&spectrum) {
                    power[lane % LANES] = bin.norm_sqr();
                }
            }
            for (Filter { first, weights }, sums) in self.filters.iter().zip(&mut sums) {
                let mut sum = [0.0; LANES];
                for (power, weight) in powers[*first..].iter().zip(weights) {
                    (0..LANES).for_each(|lane| sum[lane] += weight * power[lane]);
                }
                *sums = sum;
            }
            for sum in sums.as_flattened_mut() {
                *sum = ln(at_least(*sum, self.floor));
            }
            for (lane, out) in out.chunks_exact_mut(mels).enumerate().take(LANES) {
                out.iter_mut().zip(&sums).for_each(|(out, sum)| *out = sum[lane]);
            }
        }
        Ok(())
    }

    /// The samples of a frame. Past either end of the `len` samples they are reflected.
    #[inline(always)]
    fn frame<'a>(
        &self,
        frame: usize,
        samples: &'a [f32],
        len: usize,
        at_edge: &'a mut [f32],
    ) -> &'a [f32] {
        let start = (frame * self.hop) as isize - self.lead() as isize;
        let inside = || samples.get(usize::try_from(start).ok()?..)?.get(..self.window.len());
        if let Some(inside) = inside() {
            return inside;
        }
        let period = 2 * (len - 1);
        for (at, sample) in (start..).zip(&mut *at_edge) {
            let at = at.rem_euclid(period as isize) as usize;
            *sample = samples.get(at.min(period - at)).copied().unwrap_or(0.0);
        }
        at_edge
    }

    /// Writes the input of the FFT.
    #[inline(always)]
    fn apply_window(&self, frame: &[f32], out: &mut [f32]) {
        let (out, padding) = out.split_at_mut(frame.len());
        padding.fill(0.0);
        if self.style == MelStyle::Whisper {
            for ((out, sample), weight) in out.iter_mut().zip(frame).zip(&self.window) {
                *out = sample * weight;
            }
            return;
        }
        let mean = fold_lanes(frame, 0.0, |sum, sample| sum + sample) / frame.len() as f32;
        // The first sample has none before it, but its weight is 0.
        out[0] = 0.0;
        let neighbours = frame[1..].iter().zip(frame);
        for ((out, (sample, last)), weight) in
            out[1..].iter_mut().zip(neighbours).zip(&self.window[1..])
        {
            *out = ((sample - mean) - KALDI_PRE_EMPHASIS * (last - mean)) * weight;
        }
    }
}

/// A fold in a fixed order that vectors can keep.
#[inline(always)]
fn fold_lanes(values: &[f32], neutral: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut lanes = [neutral; LANES];
    for group in groups {
        (0..LANES).for_each(|lane| lanes[lane] = join(lanes[lane], group[lane]));
    }
    lanes.iter().chain(rest).copied().fold(neutral, join)
}

#[inline(always)]
fn greatest(values: &[f32]) -> f32 {
    fold_lanes(values, f32::NEG_INFINITY, at_least)
}

/// Unlike `max`, it keeps a NaN in `value`.
#[inline(always)]
fn at_least(value: f32, least: f32) -> f32 {
    if value < least { least } else { value }
}

/// The natural logarithm of a normal, positive number, to about one unit in the last place. Unlike the
/// system's it has no branch, so loops over it are vectorised. An infinity or a NaN gives NaN.
#[inline(always)]
fn ln(x: f32) -> f32 {
    // x is m * 2^exponent, with m between the square roots of a half and of two.
    const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    let least_m = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    let exponent = x.to_bits().wrapping_sub(least_m) as i32 >> FRACTION_BITS;
    let m = f32::from_bits(x.to_bits().wrapping_sub((exponent << FRACTION_BITS) as u32));
    // ln m is 2 artanh s, whose series falls by s * s < 0.03 a term.
    let s = (m - 1.0) / (m + 1.0);
    let square = s * s;
    let series = 1.0 + square * (1.0 / 3.0 + square * (1.0 / 5.0 + square * (1.0 / 7.0)));
    exponent as f32 * LN_2 + 2.0 * s * series + x * 0.0
}
