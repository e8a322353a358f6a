//! From numbers to colours.

use std::fmt;

use super::tile::Tile;
use crate::terminal::numbers::rounded;

pub(super) type Rgb = [u8; 3];

pub(super) const BACKGROUND: Rgb = [58, 58, 62];
const NAN: Rgb = [255, 0, 255];
/// Both get lighter towards zero or towards the top, so they also read in grey.
const SIGNED: &[Rgb] =
    &[[20, 60, 150], [100, 160, 215], [248, 248, 248], [235, 135, 100], [160, 20, 30]];
const ONE_SIDED: &[Rgb] =
    &[[12, 10, 50], [40, 80, 150], [30, 155, 140], [140, 205, 80], [255, 240, 120]];

/// The numbers at the two ends of a scale.
pub(super) struct Palette {
    low: f64,
    high: f64,
    is_image: bool,
}

impl Palette {
    pub fn for_tiles(tiles: &[Tile]) -> Self {
        let is_image = tiles.iter().any(|tile| tile.channels.is_some());
        let values = tiles.iter().flat_map(|tile| tile.lines.iter().flatten());
        let mut values: Vec<_> = values.copied().filter(|value| value.is_finite()).collect();
        values.sort_unstable_by(f64::total_cmp);
        let ends = |skip: usize| Some((*values.get(skip)?, values[values.len() - 1 - skip]));
        let (least, most) = ends(0).unwrap_or((0.0, 1.0));
        let (low, high) = match is_image {
            true if tiles.iter().any(|tile| tile.is_bytes) => (0.0, 255.0),
            true if least >= 0.0 && most <= 1.0 => (0.0, 1.0),
            true => (least, most),
            // A few outliers would leave all the rest one colour.
            false => match ends(values.len() / 1000)
                .filter(|(low, high)| low < high)
                .unwrap_or((least, most))
            {
                (low, high) if low < 0.0 && high > 0.0 => (-high.max(-low), high.max(-low)),
                one_sided => one_sided,
            },
        };
        Self { low, high, is_image }
    }

    /// For images whose levels go from 0 to `white`.
    pub fn for_images(white: f64) -> Self {
        Self { low: 0.0, high: white, is_image: true }
    }

    fn is_signed(&self) -> bool {
        self.low < 0.0 && self.high > 0.0
    }

    /// From 0 to 1. Halving first keeps the widest range finite.
    fn share(&self, value: f64) -> f64 {
        let share = (value / 2.0 - self.low / 2.0) / (self.high / 2.0 - self.low / 2.0);
        if share.is_nan() { 0.5 } else { share.clamp(0.0, 1.0) }
    }

    /// The colour of a heat map's number, or of an image's channels.
    pub fn colour(&self, cell: &[f64]) -> Rgb {
        let level = |value: f64| (self.share(value) * 255.0).round() as u8;
        match *cell {
            _ if cell.iter().any(|value| value.is_nan()) => NAN,
            [red, green, blue] => [red, green, blue].map(level),
            [red, green, blue, alpha] => {
                mix(BACKGROUND, [red, green, blue].map(level), self.share(alpha))
            }
            _ if self.is_image => [level(cell[0]); 3],
            _ => {
                let stops = if self.is_signed() { SIGNED } else { ONE_SIDED };
                let position = self.share(cell[0]) * (stops.len() - 1) as f64;
                let below = (position as usize).min(stops.len() - 2);
                mix(stops[below], stops[below + 1], position - below as f64)
            }
        }
    }
}

impl fmt::Display for Palette {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (low, high) = (rounded(self.low), rounded(self.high));
        match self.is_image {
            true => write!(f, "black {low} to full {high}"),
            false if self.is_signed() => write!(f, "blue {low}, white 0, red {high}"),
            false => write!(f, "dark {low} to yellow {high}"),
        }
    }
}

fn mix(from: Rgb, to: Rgb, share: f64) -> Rgb {
    std::array::from_fn(|i| {
        (f64::from(from[i]) * (1.0 - share) + f64::from(to[i]) * share).round() as u8
    })
}
