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
        let start = self.start_of(SIDE * row) + SIDE * column;
        &mut self.samples[start..]
    }
}

/// Every component's, for some columns of units.
pub(super) struct Planes {
    pub planes: Vec<Plane>,
    size: [usize; 2],
    /// The columns of pixels that they cover.
    columns: Range<usize>,
    sums: Vec<u16>,
    /// A row of each colour, with a sample for each pixel.
    wide: [Vec<u8>; 2],
}

impl Planes {
    pub fn new(scan: &Scan<'_>, units: &Range<usize>) -> Result<Self> {
        let mut planes = Vec::new();
        for sampling in [scan.sampling, [1, 1], [1, 1]].into_iter().take(scan.components.len()) {
            let stride = units.len() * SIDE * sampling[1];
            let height = (2 * SIDE * sampling[0]).next_power_of_two();
            planes.push(Plane { samples: zeros(height * stride)?, height, stride, sampling });
        }
        let (unit, len) = (SIDE * scan.sampling[1], planes[0].stride);
        let columns = units.start * unit..scan.size[1].min(units.end * unit);
        let wide = [zeros(len)?, zeros(len)?];
        Ok(Self { planes, size: scan.size, columns, sums: vec![0; len / 2 + 2], wide })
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
        let (near, far, halves) = match self.planes[0].sampling {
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
