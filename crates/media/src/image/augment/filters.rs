//! Operations in which a pixel's new level follows from its neighbours in the same plane.

use std::iter::repeat_n;

use stridewise_core::error::Result;
use stridewise_core::memory::try_collect;

use super::vectorised::{truncated, vectorised};

/// Beyond this many standard deviations lies under a fiftieth of a level, so the kernel ends there.
const REACH: f64 = 4.0;

/// A Gaussian blur: down the columns into one row of sums, and then along that row.
pub(super) struct Blur {
    /// For each axis, the weights from the kernel's middle outwards.
    weights: [Vec<f32>; 2],
    /// A row that is blurred down the columns, with reflected margins.
    padded: Vec<f32>,
    sums: Vec<f32>,
}

impl Blur {
    /// For planes of this `width`.
    pub fn new(size: [usize; 2], sigma: f64, width: usize) -> Result<Self> {
        let weights = [half_kernel(size[0], sigma)?, half_kernel(size[1], sigma)?];
        let padded = try_collect(repeat_n(0.0, width + 2 * (weights[1].len() - 1)))?;
        Ok(Self { weights, padded, sums: try_collect(repeat_n(0.0, width))? })
    }

    pub fn run(&mut self, old: &[u8], new: &mut [u8]) {
        let width = self.sums.len();
        let margin = self.weights[1].len() - 1;
        for (row, new) in new.chunks_exact_mut(width).enumerate() {
            sum_down(old, row, &self.weights[0], &mut self.padded[margin..][..width]);
            for place in (0..margin).chain(margin + width..self.padded.len()) {
                let inside = reflected(place as isize - margin as isize, width);
                self.padded[place] = self.padded[margin + inside];
            }
            sum_across(&self.padded, &self.weights[1], &mut self.sums, new);
        }
    }
}

fn half_kernel(size: usize, sigma: f64) -> Result<Vec<f32>> {
    let radius = (size / 2).min((REACH * sigma + 0.5) as usize);
    let bell = |distance: usize| (-0.5 * (distance as f64 / sigma).powi(2)).exp();
    let total = 1.0 + 2.0 * (1..=radius).map(bell).sum::<f64>();
    try_collect((0..radius + 1).map(|distance| (bell(distance) / total) as f32))
}

/// The place within `len` that mirrors `place`. The edges are the mirrors, so they do not repeat.
#[inline(always)]
fn reflected(place: isize, len: usize) -> usize {
    let period = (2 * (len - 1)).max(1);
    let place = place.unsigned_abs();
    let place = if place < period { place } else { place % period };
    place.min(period - place)
}

vectorised! {
    fn sum_down(plane: &[u8], row: usize, weights: &[f32], sums: &mut [f32]) {
        let width = sums.len();
        let height = plane.len() / width;
        let line = |offset: isize| &plane[reflected(row as isize + offset, height) * width..][..width];
        let middle = weights[0];
        for (sum, &level) in sums.iter_mut().zip(line(0)) {
            *sum = f32::from(level) * middle;
        }
        for (distance, &weight) in (1..).zip(&weights[1..]) {
            for ((sum, &above), &below) in sums.iter_mut().zip(line(-distance)).zip(line(distance)) {
                *sum += (i32::from(above) + i32::from(below)) as f32 * weight;
            }
        }
    }

    fn sum_across(padded: &[f32], weights: &[f32], sums: &mut [f32], new: &mut [u8]) {
        let margin = weights.len() - 1;
        let middle = weights[0];
        // The half makes the truncation round.
        for (sum, level) in sums.iter_mut().zip(&padded[margin..]) {
            *sum = level * middle + 0.5;
        }
        for (distance, &weight) in (1..).zip(&weights[1..]) {
            let (lefts, rights) = (&padded[margin - distance..], &padded[margin + distance..]);
            for ((sum, left), right) in sums.iter_mut().zip(lefts).zip(rights) {
                *sum += (left + right) * weight;
            }
        }
        for (new, &sum) in new.iter_mut().zip(&*sums) {
            *new = truncated(sum) as u8;
        }
    }

    /// Blends with the mean of 3 x 3 pixels, in which the middle one counts 5 times. The border of
    /// `new` is left as it is.
    pub(super) fn sharpen(old: &[u8], width: usize, factor: f64, new: &mut [u8]) {
        let Some(len) = width.checked_sub(2) else { return };
        let share_of_smooth = (1.0 - factor) as f32;
        for row in 1..old.len() / width - 1 {
            let three = |row: usize| {
                let line = &old[row * width..];
                [&line[..len], &line[1..][..len], &line[2..][..len]]
            };
            let (above, level, below) = (three(row - 1), three(row), three(row + 1));
            let new = &mut new[row * width + 1..][..len];
            for at in 0..len {
                let sum = |[left, middle, right]: [&[u8]; 3]| {
                    u16::from(left[at]) + u16::from(middle[at]) + u16::from(right[at])
                };
                let own = level[1][at];
                let smooth = (sum(above) + sum(level) + sum(below) + 4 * u16::from(own) + 6) / 13;
                let own = f32::from(own);
                new[at] = truncated(own + (f32::from(smooth) - own) * share_of_smooth) as u8;
            }
        }
    }
}
