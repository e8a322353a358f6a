//! How much each old pixel along an axis gives to each new one.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::memory::try_vec;

use super::{Axis, Interpolation};

#[derive(Clone, Copy)]
pub(super) enum Filter {
    Triangle,
    /// Keys' cubic with a = -0.5, which torch uses when it antialiases, as Pillow does.
    Cubic,
}

impl Filter {
    /// That of an interpolation which blends pixels.
    pub fn of(interpolation: Interpolation) -> Option<Self> {
        match interpolation {
            Interpolation::Nearest => None,
            Interpolation::Bilinear => Some(Self::Triangle),
            Interpolation::Bicubic => Some(Self::Cubic),
        }
    }

    /// The distance from which the filter is zero.
    pub fn radius(self) -> f64 {
        match self {
            Self::Triangle => 1.0,
            Self::Cubic => 2.0,
        }
    }

    fn at(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Triangle => 1.0 - x,
            Self::Cubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Cubic => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
        }
    }
}

/// For each new pixel, a run of old ones and their weights, which add up to 1.
pub(super) struct Weights {
    /// The first old pixel of each run, and their number.
    runs: Vec<(usize, usize)>,
    /// The weights of all the runs, end to end.
    values: Vec<f64>,
    /// The greatest weight on the whole axis. It decides how weights are rounded, so a pixel is the
    /// same whichever others are kept.
    pub greatest: f64,
}

impl Weights {
    /// Those of the new pixels that are kept, on an axis that has `from` old ones.
    pub fn new(from: usize, axis: &Axis, filter: Filter) -> Result<Self> {
        let Axis { extent: to, kept, window } = axis.clone();
        let Range { start: origin, end } = window.clone().unwrap_or(0.0..from as f64);
        let scale = (end - origin) / to as f64;
        // Widening the filter as the image shrinks is what antialiases it.
        let stretch = scale.max(1.0);
        let radius = filter.radius() * stretch + if window.is_some() { 1.0 } else { 0.0 };
        let weight = |distance: f64| {
            let at = |distance: f64| filter.at(distance / stretch);
            match window {
                None => at(distance),
                // A reduced picture's pixels are means, which blurs it with a variance of 1/12. Taking
                // 1/24 of each neighbour away is a filter with the opposite variance.
                Some(_) => (26.0 * at(distance) - at(distance - 1.0) - at(distance + 1.0)) / 24.0,
            }
        };
        let longest_run = (2.0 * radius) as usize + 1;
        let mut runs = try_vec(kept.len())?;
        let mut values = try_vec((kept.len() + 1).saturating_mul(longest_run))?;
        // An enlargement's greatest weight is at its edge, and is 1 or a little over, which rounds
        // weights alike. So only its kept pixels are visited, of perhaps billions in a thin image.
        let (visited, mut greatest) = if scale < 1.0 { (kept.clone(), 1.0) } else { (0..to, 0.0) };
        for new in visited {
            let centre = origin + (new as f64 + 0.5) * scale;
            let first = (centre - radius + 0.5).max(0.0) as usize;
            let end = ((centre + radius + 0.5) as usize).min(from);
            let start = values.len();
            values.extend((first..end).map(|old| weight(old as f64 + 0.5 - centre)));
            let total: f64 = values[start..].iter().sum();
            values[start..].iter_mut().for_each(|weight| *weight /= total);
            greatest =
                values[start..].iter().fold(greatest, |most, weight: &f64| weight.abs().max(most));
            if kept.contains(&new) {
                runs.push((first, end - first));
            } else {
                values.truncate(start);
            }
        }
        Ok(Self { runs, values, greatest })
    }

    /// The number of new pixels.
    pub fn count(&self) -> usize {
        self.runs.len()
    }

    /// The old pixels that they are made from.
    pub fn span(&self) -> Range<usize> {
        let start = self.runs.first().map_or(0, |&(first, _)| first);
        start..self.runs.last().map_or(0, |(first, len)| first + len)
    }

    /// Where in the span each run starts, and the run's weights.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &[f64])> {
        let mut rest = self.values.as_slice();
        let start = self.span().start;
        self.runs.iter().map(move |&(first, len)| {
            let weights;
            (weights, rest) = rest.split_at(len);
            (first - start, weights)
        })
    }

    pub fn longest_run(&self) -> usize {
        self.runs.iter().map(|&(_, len)| len).max().unwrap_or(0)
    }
}
