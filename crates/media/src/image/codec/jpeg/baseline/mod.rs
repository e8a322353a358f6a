//! Decodes a part of a baseline JPEG, which nearly all photographs are, to Pillow's very pixels.
//!
//! The image is a grid of units, each a few blocks of 8 x 8 samples. Only its Huffman codes tell
//! where a block ends, so all are passed over, which also finds the same damage whatever the part.
//! The rest of the work, which is most of it, is done only for the units of the part.
//!
//! At a reduced size each block gives fewer samples, and coarse colour needs no widening.
#![allow(unsafe_code)]

mod bits;
mod headers;
mod huffman;
mod idct;
mod planes;
mod rgb;

use std::ops::Range;

use stridewise_core::error::Result;

use super::super::{Part, broken, bytes_at, cut_short, zeros};
use bits::{Bits, Unstuffed};
use headers::Component;
pub(super) use headers::Scan;
use idct::Block;
use planes::Planes;

/// The height and the width of a block.
const SIDE: usize = 8;
/// A unit has up to 4 x 4 blocks of brightness, and one of each colour.
const MOST_BLOCKS: usize = 18;

impl Scan<'_> {
    /// Writes `part` of a row-major image, and perhaps some pixels beside it, not all of them right.
    /// The image is `factor` times smaller than the one in which the part is measured.
    pub fn decode(mut self, part: &Part, factor: usize, image: &mut [u8]) -> Result<()> {
        let count = self.units(0) * self.units(1);
        let interval = if self.restart_interval == 0 { count } else { self.restart_interval };
        let coded = Unstuffed::new(self.segments.rest(), count.div_ceil(interval))?;
        self.segments.finish_after(coded.stored_len)?;

        let wanted = [0, 1].map(|axis| {
            // Where colour is coarser, a pixel takes some from the sample beside its own.
            let (unit, margin) = (SIDE * self.sampling[axis], self.sampling[axis] - 1);
            let end = (part[axis].end + margin).div_ceil(unit).min(self.units(axis));
            part[axis].start.saturating_sub(margin) / unit..end
        });
        let decoder = Decoder {
            scan: &self,
            coded: &coded,
            interval,
            planes: Planes::new(&self, &wanted[1], factor)?,
            wanted,
            blocks: [[0; 64]; MOST_BLOCKS],
        };
        let rows = part[0].start / factor..part[0].end.div_ceil(factor);
        #[cfg(target_arch = "x86_64")]
        if stridewise_core::kernels::has_avx2() && is_x86_feature_detected!("bmi2") {
            // SAFETY: the processor has both.
            return unsafe { decoder.run_with_avx2(rows, image) };
        }
        decoder.run(rows, image)
    }

    /// Whether [`Self::decode`] takes a factor of 2, 4 or 8.
    pub fn can_reduce(&self) -> bool {
        self.sampling.iter().all(|&blocks| blocks <= 2)
    }

    /// The number of units along an axis.
    fn units(&self, axis: usize) -> usize {
        self.size[axis].div_ceil(SIDE * self.sampling[axis])
    }
}

struct Decoder<'a> {
    scan: &'a Scan<'a>,
    coded: &'a Unstuffed,
    /// The number of units from one restart to the next.
    interval: usize,
    /// The rows and the columns of the units that are decoded.
    wanted: Part,
    planes: Planes,
    /// The coefficients of one unit. They are zeros between units.
    blocks: [Block; MOST_BLOCKS],
}

impl Decoder<'_> {
    /// The same loops, compiled for wider vectors and for quicker shifts.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi2")]
    fn run_with_avx2(self, rows: Range<usize>, image: &mut [u8]) -> Result<()> {
        self.run(rows, image)
    }

    #[inline(always)]
    fn run(mut self, mut rows: Range<usize>, image: &mut [u8]) -> Result<()> {
        let (down, across) = (self.scan.units(0), self.scan.units(1));
        let (mut row, mut column) = (0, 0);
        for bytes in &self.coded.intervals {
            let (mut bits, mut means) = (self.coded.bits_from(bytes.start), [0; 3]);
            for _ in 0..self.interval.min((down - row) * across - column) {
                let done = if self.wanted[0].contains(&row) && self.wanted[1].contains(&column) {
                    self.read_unit(&mut bits, &mut means, [row, column - self.wanted[1].start])
                } else {
                    self.skip_unit(&mut bits, &mut means)
                };
                if bits.bytes_read() > bytes.end {
                    return Err(cut_short());
                }
                done.ok_or_else(|| broken("its coded data is damaged"))?;

                column += 1;
                if column == across {
                    (row, column) = (row + 1, 0);
                    // The last row of pixels in a unit may need colour from the unit below.
                    let ready = row * self.planes.unit_height - usize::from(row < down);
                    while rows.start < rows.end.min(ready) {
                        self.planes.write_row(rows.start, image);
                        rows.start += 1;
                    }
                }
            }
        }
        Ok(())
    }

    /// Puts a unit's samples at this row and column of the planes.
    #[inline(always)]
    fn read_unit(
        &mut self,
        bits: &mut Bits<'_>,
        means: &mut [i16; 3],
        at: [usize; 2],
    ) -> Option<()> {
        // All are read before any is transformed, since a wide load of narrow stores must wait for them.
        let mut blocks = self.blocks.iter_mut();
        let planes = self.planes.planes.iter().zip(means);
        for (component, (plane, mean)) in self.scan.components.iter().zip(planes) {
            let details = &self.scan.details[component.details];
            for block in blocks.by_ref().take(plane.sampling[0] * plane.sampling[1]) {
                *mean = mean.wrapping_add(component.means.take_difference(bits)?);
                block[0] = *mean;
                match plane.block_size {
                    [1, 1] => details.skip(bits)?,
                    _ => details.read(bits, block)?,
                }
            }
        }
        let mut blocks = self.blocks.iter_mut();
        for (Component { steps, .. }, plane) in
            self.scan.components.iter().zip(&mut self.planes.planes)
        {
            let ([down, across], stride, size) = (plane.sampling, plane.stride, plane.block_size);
            for row in at[0] * down..(at[0] + 1) * down {
                for (column, block) in (at[1] * across..(at[1] + 1) * across).zip(&mut blocks) {
                    let out = plane.block(row, column);
                    match size {
                        [1, 1] => out[0] = idct::mean_level(block[0], steps),
                        [SIDE, SIDE] => idct::transform(block, steps, out, stride),
                        _ => idct::reduce(block, steps, size, out, stride),
                    }
                    *block = [0; 64];
                }
            }
        }
        Some(())
    }

    /// A block's mean is stored as a change from that of the one before, so they are still summed.
    #[inline(always)]
    fn skip_unit(&self, bits: &mut Bits<'_>, means: &mut [i16; 3]) -> Option<()> {
        let planes = self.planes.planes.iter().zip(means);
        for (component, (plane, mean)) in self.scan.components.iter().zip(planes) {
            for _ in 0..plane.sampling[0] * plane.sampling[1] {
                *mean = mean.wrapping_add(component.means.take_difference(bits)?);
                self.scan.details[component.details].skip(bits)?;
            }
        }
        Some(())
    }
}
