//! Parquet's mix of run-length and bit-packed encoding, used for levels and dictionary indices.

use super::thrift::{put_varint, take, varint};
use crate::{Result, bail};

#[derive(Clone, Copy)]
pub(super) enum Run<'a> {
    Repeated {
        value: u32,
        count: usize,
    },
    /// `bytes` may go on past the values, which lets them be read a word at a time.
    Packed {
        bytes: &'a [u8],
        count: usize,
    },
}

/// The bits that values up to `max` need.
pub(super) fn bit_width(max: u8) -> usize {
    (u8::BITS - max.leading_zeros()) as usize
}

/// At least 57 bits from bit `at` on, with zeros past the end.
#[inline]
pub(super) fn bits_at(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at / 8..).unwrap_or_default();
    let word = rest.first_chunk().map_or_else(|| little_endian(rest), |b| u64::from_le_bytes(*b));
    word >> (at % 8)
}

/// The number in up to eight `bytes`.
#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Takes the next run of values of `width` bits, at most 32, from the front of `bytes`.
#[inline]
pub(super) fn next_run<'a>(bytes: &mut &'a [u8], width: usize) -> Result<Run<'a>> {
    let header = varint(bytes)?;
    let Ok(count) = u32::try_from(header >> 1).map(|count| count as usize) else {
        bail!(Format, "damaged page: a run claims {} values", header >> 1);
    };
    if header & 1 == 0 {
        let value = little_endian(take(bytes, width.div_ceil(8))?) as u32;
        return Ok(Run::Repeated { value, count });
    }
    if width == 0 {
        return Ok(Run::Repeated { value: 0, count: count * 8 });
    }
    // Some writers leave out the padding of the last group.
    let (all, len) = (*bytes, count * width);
    *bytes = all.get(len..).unwrap_or_default();
    Ok(Run::Packed {
        bytes: all,
        count: if len <= all.len() { count * 8 } else { all.len() * 8 / width },
    })
}

/// Begins a run of one value. The lowest bit of a run's header says whether it is packed.
fn put_repeated_header(out: &mut Vec<u8>, count: usize) {
    put_varint(out, count << 1);
}

/// Begins a run of this many groups of eight packed values.
pub(super) fn put_packed_header(out: &mut Vec<u8>, groups: usize) {
    put_varint(out, groups << 1 | 1);
}

/// Reads levels a run of equal ones at a time, however they are stored.
pub(super) struct Levels<'a> {
    rest: &'a [u8],
    width: usize,
    /// A 1 in the lowest bit of each value in a word.
    ones: u64,
    /// What is left of the current run, and the next bit in it if it is packed.
    run: Run<'a>,
    at: usize,
    /// How many whole values the low bits of a word hold, by the number of those bits.
    values_in: [u8; 65],
}

impl<'a> Levels<'a> {
    /// Levels up to `max`. If that is 0 none is stored, and all are 0.
    pub fn new(bytes: &'a [u8], max: u8) -> Self {
        let width = bit_width(max).max(1);
        Self {
            rest: bytes,
            width,
            ones: (0..56 / width).fold(0, |ones, _| ones << width | 1),
            run: Run::Repeated { value: 0, count: if max == 0 { usize::MAX } else { 0 } },
            at: 0,
            values_in: std::array::from_fn(|bits| (bits.min(56) / width) as u8),
        }
    }

    /// A level, and how many times it comes in a row: from 1 to `most`.
    #[inline(always)]
    pub fn next(&mut self, most: usize) -> Result<(u8, usize)> {
        let (level, equal) = match self.current()? {
            Run::Repeated { value, count } => (value as u8, count),
            Run::Packed { bytes, count } => {
                let word = bits_at(bytes, self.at);
                let value = word & self.mask();
                let same_bits = (word ^ (value * self.ones)).trailing_zeros();
                (value as u8, count.min(self.values_in[same_bits as usize].into()))
            }
        };
        Ok((level, self.advance(equal.min(most))))
    }

    /// Passes `count` levels, and gives `visit` the place and level of each that is not `usual`.
    #[inline(always)]
    pub fn all_but(
        &mut self,
        usual: u8,
        count: usize,
        mut visit: impl FnMut(usize, u8) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < count {
            let taken = match self.current()? {
                Run::Repeated { value, count: left } => {
                    let taken = left.min(count - done);
                    if value != u32::from(usual) {
                        (done..done + taken).try_for_each(|at| visit(at, value as u8))?;
                    }
                    taken
                }
                Run::Packed { bytes, count: left } => {
                    let taken = left.min(count - done).min(self.values_in[64].into());
                    let word = bits_at(bytes, self.at);
                    let mut odd =
                        (word ^ (u64::from(usual) * self.ones)) & !(!0 << (taken * self.width));
                    while odd != 0 {
                        let at = usize::from(self.values_in[odd.trailing_zeros() as usize]);
                        visit(done + at, (word >> (at * self.width) & self.mask()) as u8)?;
                        odd &= !(self.mask() << (at * self.width));
                    }
                    taken
                }
            };
            done += self.advance(taken);
        }
        Ok(())
    }

    /// What is left of the current run, or else the next that is not empty.
    #[inline(always)]
    fn current(&mut self) -> Result<Run<'a>> {
        while let Run::Repeated { count: 0, .. } | Run::Packed { count: 0, .. } = self.run {
            (self.run, self.at) = (next_run(&mut self.rest, self.width)?, 0);
        }
        Ok(self.run)
    }

    #[inline(always)]
    fn advance(&mut self, taken: usize) -> usize {
        let (Run::Repeated { count, .. } | Run::Packed { count, .. }) = &mut self.run;
        *count -= taken;
        self.at += taken * self.width;
        taken
    }

    fn mask(&self) -> u64 {
        (1 << self.width) - 1
    }
}

/// Writes levels given a run at a time.
pub(super) struct LevelWriter {
    width: usize,
    out: Vec<u8>,
    /// Levels in runs too short to be worth a header.
    loose: Vec<u8>,
    /// The latest run, which may yet grow.
    value: u8,
    count: usize,
}

impl LevelWriter {
    pub fn new(max: u8) -> Self {
        Self { width: bit_width(max), out: Vec::new(), loose: Vec::new(), value: 0, count: 0 }
    }

    #[inline]
    pub fn push(&mut self, value: u8, count: usize) {
        if value != self.value && count > 0 {
            self.end_run();
            self.value = value;
        }
        self.count += count;
    }

    /// Appends the levels, after their length, as a version 1 page has them.
    pub fn finish(mut self, page: &mut Vec<u8>) {
        if self.width > 0 {
            self.end_run();
            self.pack();
            page.extend((self.out.len() as u32).to_le_bytes());
            page.extend(self.out);
        }
    }

    fn end_run(&mut self) {
        let count = std::mem::take(&mut self.count);
        // Packed levels come in eights, so the run must first complete their last group.
        let filling = self.loose.len().wrapping_neg() % 8;
        let loose = if count < filling + 16 { count } else { filling };
        self.loose.resize(self.loose.len() + loose, self.value);
        if loose < count {
            self.pack();
            put_repeated_header(&mut self.out, count - loose);
            self.out.push(self.value);
        }
    }

    fn pack(&mut self) {
        if !self.loose.is_empty() {
            put_packed_header(&mut self.out, self.loose.len().div_ceil(8));
        }
        for group in self.loose.chunks(8) {
            let word = group.iter().rev().fold(0, |word, &v| word << self.width | u64::from(v));
            self.out.extend(&word.to_le_bytes()[..self.width]);
        }
        self.loose.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(bytes: &[u8], max: u8, count: usize) -> Result<Vec<u8>> {
        let (mut levels, mut all) = (Levels::new(bytes, max), Vec::new());
        while all.len() < count {
            let (value, times) = levels.next(count - all.len())?;
            all.resize(all.len() + times, value);
        }
        Ok(all)
    }

    #[test]
    fn reads_the_example_of_the_specification() {
        let bytes = [3, 0b1000_1000, 0b1100_0110, 0b1111_1010, 3 << 1, 5];
        assert_eq!(expand(&bytes, 7, 11).unwrap(), [0, 1, 2, 3, 4, 5, 6, 7, 5, 5, 5]);
        assert!(expand(&bytes, 7, 12).is_err());
    }

    #[test]
    fn runs_of_every_length_survive_at_every_width() {
        for max in [1_u8, 2, 5, 9, 31, 33, 100, 200] {
            let (mut writer, mut expected) = (LevelWriter::new(max), Vec::new());
            for step in 0..300_usize {
                let (value, count) = ((step * 7 % (usize::from(max) + 1)) as u8, step * step % 71);
                writer.push(value, count);
                expected.resize(expected.len() + count, value);
            }
            let mut page = Vec::new();
            writer.finish(&mut page);
            assert_eq!(expand(&page[4..], max, expected.len()).unwrap(), expected);
        }
    }
}
