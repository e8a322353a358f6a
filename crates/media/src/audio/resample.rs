//! Changes the sample rate.
//!
//! The input is cut into blocks that overlap. Each block's spectrum is multiplied by a low-pass
//! filter's, cut or padded to the new length, and turned back. The margins, where the filter wrapped
//! round, are dropped. That is an exact convolution, at a cost that does not grow with the filter.
//!
//! The filter is soxr's default: flat up to 91.3% of the lower Nyquist frequency, and 120 dB down
//! from that frequency on. Blocks lie at fixed places in the clip, so a stretch has the very samples
//! that the whole would.

use std::collections::VecDeque;
use std::f64::consts::PI;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use stridewise_core::error::Result;
use stridewise_core::guard::require_memory;
use stridewise_core::interrupt::checkpoint_every;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::lock;

/// Where the filter halves a tone, as a share of the lower Nyquist frequency.
const CUTOFF: f64 = 0.9568;
/// Kaiser's formulas give this reach, in samples at the lower rate, and this shape of the window.
const REACH: usize = 96;
const KAISER_BETA: f64 = 12.8;
/// About so many samples at the lower rate make a block. Its transforms then stay in the cache.
const BLOCK: usize = 2048;
/// Resamplers are kept for later clips until their blocks have so many samples in all.
const KEPT_SAMPLES: usize = 1 << 22;
/// What the tables and the scratch memory of a transform may take, for each of its samples.
const BYTES_A_SAMPLE: usize = 64;
const CHECKPOINT_BLOCKS: usize = 256;

/// The length of `len` samples at another rate, rounded as soxr rounds it.
pub(super) fn resampled_len(len: u64, from: u32, to: u32) -> u64 {
    let rounded =
        (2 * u128::from(len) * u128::from(to) + u128::from(from)) / (2 * u128::from(from));
    rounded.try_into().unwrap_or(u64::MAX)
}

/// A block, in samples at one of the two rates.
#[derive(Clone, Copy)]
struct Block {
    len: usize,
    /// What is dropped at each end.
    margin: usize,
}

impl Block {
    fn hop(self) -> u64 {
        (self.len - 2 * self.margin) as u64
    }
}

pub(super) struct Resampler {
    rates: (u32, u32),
    input: Block,
    output: Block,
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    /// The filter's gain at each frequency that both rates have.
    gains: Vec<f32>,
}

impl Resampler {
    /// Both rates are within [`RATES`](super::RATES).
    pub fn between(from: u32, to: u32) -> Result<Arc<Self>> {
        static KEPT: PerProcess<Mutex<VecDeque<Arc<Resampler>>>> = PerProcess::new();
        if let Some(known) = lock(KEPT.get()).iter().find(|known| known.rates == (from, to)) {
            return Ok(known.clone());
        }
        let resampler = Arc::new(Self::new(from, to)?);
        let mut kept = lock(KEPT.get());
        while kept.iter().map(|old| old.input.len + old.output.len).sum::<usize>() > KEPT_SAMPLES {
            kept.pop_front();
        }
        kept.push_back(resampler.clone());
        Ok(resampler)
    }

    fn new(from: u32, to: u32) -> Result<Self> {
        // Blocks are made of periods: the shortest times that hold whole samples at both rates.
        let periods_a_second = greatest_common_divisor(from, to);
        let lower = (from.min(to) / periods_a_second) as usize;
        let fewest = if lower > BLOCK { 4 } else { 8 };
        let periods = (BLOCK / lower).next_power_of_two().max(fewest);
        let [input, output] = [from, to].map(|rate| {
            let period = (rate / periods_a_second) as usize;
            Block { len: periods * period, margin: REACH.div_ceil(lower) * period }
        });
        require_memory((input.len + output.len) * BYTES_A_SAMPLE)?;

        let mut planner = RealFftPlanner::new();
        let forward = planner.plan_fft_forward(input.len);
        let inverse = planner.plan_fft_inverse(output.len);
        let mut taps = low_pass(input.len, f64::from(from.min(to)) / f64::from(from));
        let mut spectrum = forward.make_output_vec();
        forward.process(&mut taps, &mut spectrum).expect("the lengths are the plan's");
        // The taps are symmetric, so their spectrum is real. Neither transform scales its result.
        let shared = &spectrum[..input.len.min(output.len) / 2];
        let gains = shared.iter().map(|bin| bin.re / input.len as f32).collect();
        Ok(Self { rates: (from, to), input, output, forward, inverse, gains })
    }

    fn blocks(&self, output: &Range<u64>) -> Range<u64> {
        output.start / self.output.hop()..output.end.div_ceil(self.output.hop())
    }

    /// The samples of an input of `len` that those of `output` are made from.
    pub fn input_for(&self, output: &Range<u64>, len: u64) -> Range<u64> {
        let blocks = self.blocks(output);
        let margin = self.input.margin as u64;
        let start = (blocks.start * self.input.hop()).saturating_sub(margin);
        start..len.min(blocks.end * self.input.hop() + margin)
    }

    /// Writes `output`, which begins at the sample `output_start` of the result. `input` is what
    /// [`Resampler::input_for`] names, and begins at `input_start`. Beyond it lies silence.
    pub fn run(
        &self,
        input: &[f32],
        input_start: u64,
        output: &mut [f32],
        output_start: u64,
    ) -> Result<()> {
        let mut before = self.forward.make_input_vec();
        let mut spectrum = self.forward.make_output_vec();
        let mut filtered = self.inverse.make_input_vec();
        let mut after = self.inverse.make_output_vec();
        let scratch_len = self.forward.get_scratch_len().max(self.inverse.get_scratch_len());
        let mut scratch = vec![Complex32::ZERO; scratch_len];

        let blocks = self.blocks(&(output_start..output_start + output.len() as u64));
        for (count, block) in blocks.enumerate() {
            checkpoint_every(CHECKPOINT_BLOCKS, count + 1)?;
            let start = (block * self.input.hop()) as i64 - self.input.margin as i64;
            before.fill(0.0);
            copy_overlap(input, input_start as i64, &mut before, start);
            self.forward
                .process_with_scratch(&mut before, &mut spectrum, &mut scratch)
                .expect("the lengths are the plan's");

            let (passed, stopped) = filtered.split_at_mut(self.gains.len());
            for ((out, bin), gain) in passed.iter_mut().zip(&spectrum).zip(&self.gains) {
                *out = bin * gain;
            }
            passed[0].im = 0.0;
            stopped.fill(Complex32::ZERO);
            self.inverse
                .process_with_scratch(&mut filtered, &mut after, &mut scratch)
                .expect("the first bin and the last are real");

            let valid = &after[self.output.margin..self.output.len - self.output.margin];
            copy_overlap(valid, (block * self.output.hop()) as i64, output, output_start as i64);
        }
        Ok(())
    }
}

/// Copies the samples that two runs of one signal have in common, given where each starts.
fn copy_overlap(from: &[f32], from_start: i64, to: &mut [f32], to_start: i64) {
    let start = from_start.max(to_start);
    let from = from.get((start - from_start) as usize..).unwrap_or_default();
    let to = to.get_mut((start - to_start) as usize..).unwrap_or_default();
    let len = from.len().min(to.len());
    to[..len].copy_from_slice(&from[..len]);
}

/// A sinc in Kaiser's window, centred on the first of `len` samples and wrapped round. The lower rate
/// is the share `ratio` of theirs.
fn low_pass(len: usize, ratio: f64) -> Vec<f32> {
    let reach = REACH as f64 / ratio;
    let band = CUTOFF * ratio;
    let peak = bessel_i0(KAISER_BETA);
    let mut taps = vec![0.0; len];
    taps[0] = band as f32;
    for distance in 1..reach as usize {
        let x = distance as f64;
        let window = bessel_i0(KAISER_BETA * (1.0 - (x / reach).powi(2)).sqrt()) / peak;
        taps[distance] = ((PI * band * x).sin() / (PI * x) * window) as f32;
        taps[len - distance] = taps[distance];
    }
    taps
}

/// By its power series, which has converged within so many terms for any `x` up to `KAISER_BETA`.
fn bessel_i0(x: f64) -> f64 {
    const TERMS: u32 = 32;
    (1..=TERMS).rev().fold(1.0, |sum, k| 1.0 + sum * (x / f64::from(2 * k)).powi(2))
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
