//! The samples of the last two rows of units, from which rows of pixels are made.

use std::ops::Range;

use stridewise_core::error::Result;

use super::{SIDE, Scan, rgb, zeros};

/// One component's. Its rows go round.
pub(super) struct Plane {
    samples: Vec<u8>,
    /// The number of rows, which is a power of two.
    height: usize,
    pub stride: usize,
    /// The number of blocks in a unit, down and across.
    pub sampling: [usize; 2],
    /// The number of samples that a block gives, down and across.
    pub block_size: [usize; 2],
}

impl Plane {
    fn start_of(&self, row: usize) -> usize {
        (row & (self.height - 1)) * self.stride
    }

    fn row(&self, row: usize, len: usize) -> &[u8] {
        &self.samples[self.start_of(row)..][..len]
    }

    /// The samples from the corner of a block on.
    #[inline(always)]
    pub fn block(&mut self, row: usize, column: usize) -> &mut [u8] {
        let start = self.start_of(self.block_size[0] * row) + self.block_size[1] * column;
        &mut self.samples[start..]
    }
}

/// Every component's, for some columns of units.
pub(super) struct Planes {
    pub planes: Vec<Plane>,
    size: [usize; 2],
    /// The rows of pixels in a unit.
    pub unit_height: usize,
    /// How many pixels share a sample of colour, down and across.
    coarseness: [usize; 2],
    /// The columns of pixels that they cover.
    columns: Range<usize>,
    sums: Vec<u16>,
    /// A row of each colour, with a sample for each pixel.
    wide: [Vec<u8>; 2],
}

impl Planes {
    /// For an image that is made `factor` times smaller.
    pub fn new(scan: &Scan<'_>, units: &Range<usize>, factor: usize) -> Result<Self> {
        let size = scan.size.map(|extent| extent.div_ceil(factor));
        let unit = scan.sampling.map(|blocks| blocks * SIDE / factor);
        let coarseness = if factor == 1 { scan.sampling } else { [1, 1] };
        let brightness = (scan.sampling, [SIDE / factor; 2]);
        let colour = ([1, 1], [unit[0] / coarseness[0], unit[1] / coarseness[1]]);

        let mut planes = Vec::new();
        for (sampling, block_size) in
            [brightness, colour, colour].into_iter().take(scan.components.len())
        {
            // Even a reduced block writes a whole side's samples in each row.
            let stride = units.len() * block_size[1] * sampling[1] + SIDE - block_size[1];
            let height = (2 * block_size[0] * sampling[0]).next_power_of_two();
            let samples = zeros(height * stride)?;
            planes.push(Plane { samples, height, stride, sampling, block_size });
        }
        let len = planes[0].stride;
        Ok(Self {
            planes,
            size,
            unit_height: unit[0],
            coarseness,
            columns: units.start * unit[1]..size[1].min(units.end * unit[1]),
            sums: vec![0; len / 2 + 2],
            wide: [zeros(len)?, zeros(len)?],
        })
    }

    /// Writes their part of a row of `image`. At an edge of theirs that is not the image's, the
    /// last pixel may be wrong.
    #[inline(always)]
    pub fn write_row(&mut self, row: usize, image: &mut [u8]) {
        let (len, channels) = (self.columns.len(), self.planes.len());
        let out = &mut image[(row * self.size[1] + self.columns.start) * channels..];
        let (luma, colours) = (self.planes[0].row(row, len), &self.planes[1..]);
        if colours.is_empty() {
            return out[..len].copy_from_slice(luma);
        }
        let out = &mut out.as_chunks_mut().0[..len];
        // Halves are rounded up and down by turns, which keeps the mean.
        let (near, far, halves) = match self.coarseness {
            [1, 1] => {
                return rgb::convert(
                    [luma, colours[0].row(row, len), colours[1].row(row, len)],
                    out,
                );
            }
            // libjpeg blends colours only where they are halved. Otherwise it repeats them.
            [down, across] if down.max(across) > 2 => {
                for (plane, wide) in colours.iter().zip(&mut self.wide) {
                    let coarse = plane.row(row / down, len.div_ceil(across));
                    wide.chunks_mut(across).zip(coarse).for_each(|(run, &colour)| run.fill(colour));
                }
                return rgb::convert([luma, &self.wide[0], &self.wide[1]], out);
            }
            [1, _] => (row, row, [4, 8]),
            _ if row.is_multiple_of(2) => (row / 2, row.saturating_sub(1) / 2, [8, 7]),
            _ => (row / 2, (row + 1).min(self.size[0] - 1) / 2, [8, 7]),
        };
        for (plane, wide) in colours.iter().zip(&mut self.wide) {
            let (near, far) = (plane.row(near, len.div_ceil(2)), plane.row(far, len.div_ceil(2)));
            rgb::widen(near, far, halves, &mut self.sums, wide);
        }
        rgb::convert([luma, &self.wide[0], &self.wide[1]], out);
    }
}
