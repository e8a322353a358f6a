//! Parquet's mix of run-length and bit-packed encoding, used for levels and dictionary indices.
//!
//! The bytes are a series of runs. Each begins with a varint, whose lowest bit says whether the run
//! is packed. Its other bits count the repeats of one value, or else the groups of packed values.

use stridewise_core::error::{Result, bail};

use super::thrift::{put_varint, take, varint};

/// Packed values come in groups of this many, so that each group fills whole bytes.
pub(super) const GROUP: usize = 8;
/// The bits that [`bits_at`] is sure to give: a word's, less a byte for a start in mid-byte.
pub(super) const WORD_BITS: usize = 56;
/// Fewer equal levels than this are packed, since a run of their own would save nothing. Some of a
/// run's levels may also be needed to fill the packed group before it.
const SHORTEST_REPEATED: usize = 16;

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

/// At least [`WORD_BITS`] bits from bit `at` on, with zeros past the end.
#[inline]
pub(super) fn bits_at(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at / 8..).unwrap_or_default();
    let word = match rest.first_chunk() {
        Some(whole) => u64::from_le_bytes(*whole),
        None => little_endian(rest),
    };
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
        return Ok(Run::Repeated { value: 0, count: count * GROUP });
    }
    let all = *bytes;
    if let Some(rest) = all.get(count * width..) {
        *bytes = rest;
        return Ok(Run::Packed { bytes: all, count: count * GROUP });
    }
    // Some writers leave out the padding of the last group.
    *bytes = &[];
    Ok(Run::Packed { bytes: all, count: all.len() * 8 / width })
}

/// Passes each run in `bytes` to `fill`, with its part of `out`.
pub(super) fn fill_runs<T>(
    mut bytes: &[u8],
    width: usize,
    mut out: &mut [T],
    fill: impl Fn(Run<'_>, &mut [T]) -> Result<()>,
) -> Result<()> {
    while !out.is_empty() {
        let run = next_run(&mut bytes, width)?;
        let (Run::Repeated { count, .. } | Run::Packed { count, .. }) = run;
        let (here, rest) = out.split_at_mut(count.min(out.len()));
        fill(run, here)?;
        out = rest;
    }
    Ok(())
}

/// Begins a run of `count` repeats of one value.
fn put_repeated_header(out: &mut Vec<u8>, count: usize) {
    put_varint(out, count << 1);
}

/// Begins a run of this many groups of packed values.
pub(super) fn put_packed_header(out: &mut Vec<u8>, groups: usize) {
    put_varint(out, groups << 1 | 1);
}

/// A word with a 1 in the lowest bit of each value of `width` bits. A level times this is a word
/// of nothing but that level.
fn lowest_bits(width: usize) -> u64 {
    (0..WORD_BITS / width).fold(0, |ones, _| ones << width | 1)
}

/// A word whose first `count` bits are set.
#[inline]
fn first_bits(count: usize) -> u64 {
    (1 << count) - 1
}

/// Reads levels a run of equal ones at a time, however they are stored.
pub(super) struct Levels<'a> {
    rest: &'a [u8],
    width: usize,
    /// The [`lowest_bits`] of that width, and the highest.
    lowest: u64,
    highest: u64,
    /// What is left of the current run, and the next bit in it if it is packed.
    run: Run<'a>,
    at: usize,
    /// How many whole values the low bits of a word hold, by the number of those bits. It spares
    /// a division.
    values_in: [u8; u64::BITS as usize + 1],
}

impl<'a> Levels<'a> {
    /// Levels up to `max`. If that is 0 none is stored, and all are 0.
    pub fn new(bytes: &'a [u8], max: u8) -> Self {
        let width = bit_width(max).max(1);
        let lowest = lowest_bits(width);
        Self {
            rest: bytes,
            width,
            lowest,
            highest: lowest << (width - 1),
            run: Run::Repeated { value: 0, count: if max == 0 { usize::MAX } else { 0 } },
            at: 0,
            values_in: std::array::from_fn(|bits| (bits.min(WORD_BITS) / width) as u8),
        }
    }

    /// A level, and how many times it comes in a row: from 1 to `most`.
    #[inline(always)]
    pub fn next(&mut self, most: usize) -> Result<(u8, usize)> {
        let (level, equal) = self.peek()?;
        let mut times = self.advance(equal.min(most));
        while times < most {
            let (following, equal) = self.peek()?;
            if following != level {
                break;
            }
            times += self.advance(equal.min(most - times));
        }
        Ok((level, times))
    }

    /// Passes `count` levels, and gives `visit` the place and level of each that is not `usual`.
    #[inline(always)]
    pub fn all_but(
        &mut self,
        usual: u8,
        count: usize,
        mut visit: impl FnMut(usize, u8) -> Result<()>,
    ) -> Result<()> {
        let (width, mut done) = (self.width, 0);
        while done < count {
            let taken = match self.current()? {
                Run::Repeated { value, count: left } => {
                    let taken = left.min(count - done);
                    if value != u32::from(usual) {
                        for at in done..done + taken {
                            visit(at, value as u8)?;
                        }
                    }
                    taken
                }
                Run::Packed { bytes, count: left } => {
                    let taken = left.min(count - done).min(self.values_in[WORD_BITS].into());
                    let word = bits_at(bytes, self.at);
                    let mut unusual = self.other_than(usual, word) & first_bits(taken * width);
                    while unusual != 0 {
                        let bit = unusual.trailing_zeros() as usize;
                        let level = word >> bit & first_bits(width);
                        visit(done + usize::from(self.values_in[bit]), level as u8)?;
                        // This clears the lowest bit that is set.
                        unusual &= unusual - 1;
                    }
                    taken
                }
            };
            done += self.advance(taken);
        }
        Ok(())
    }

    /// A 1 in the lowest bit of each value in `word` that is not `level`.
    #[inline(always)]
    fn other_than(&self, level: u8, word: u64) -> u64 {
        let differences = word ^ (u64::from(level) * self.lowest);
        // Adding all ones to a value's lower bits carries into its highest, unless they are zero.
        let lower = self.highest - self.lowest;
        let nonzero = ((differences & lower) + lower) | differences;
        (nonzero & self.highest) >> (self.width - 1)
    }

    /// The next level, and how many times it comes in a row within its run and its word.
    #[inline(always)]
    fn peek(&mut self) -> Result<(u8, usize)> {
        Ok(match self.current()? {
            Run::Repeated { value, count } => (value as u8, count),
            Run::Packed { bytes, count } => {
                let word = bits_at(bytes, self.at);
                let level = word & first_bits(self.width);
                // The word first differs from one of nothing but this level where the level changes.
                let same_bits = (word ^ (level * self.lowest)).trailing_zeros();
                (level as u8, count.min(self.values_in[same_bits as usize].into()))
            }
        })
    }

    /// What is left of the current run, or else the next that is not empty.
    #[inline(always)]
    fn current(&mut self) -> Result<Run<'a>> {
        while let Run::Repeated { count: 0, .. } | Run::Packed { count: 0, .. } = self.run {
            self.run = next_run(&mut self.rest, self.width)?;
            self.at = 0;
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
}

/// Writes levels given a run at a time.
pub(super) struct LevelWriter {
    width: usize,
    /// The [`lowest_bits`] of that width, and how many values they stand for.
    lowest: u64,
    per_word: usize,
    out: Vec<u8>,
    /// The levels of runs too short to be worth a header: how many, their whole bytes, and the bits
    /// after those.
    loose: usize,
    loose_bytes: Vec<u8>,
    loose_bits: u64,
    /// The latest run, which may yet grow.
    value: u8,
    count: usize,
}

impl LevelWriter {
    /// Levels up to `max`. If that is 0 none is stored.
    pub fn new(max: u8) -> Self {
        let width = bit_width(max);
        Self {
            width,
            lowest: lowest_bits(width.max(1)),
            per_word: WORD_BITS / width.max(1),
            out: Vec::new(),
            loose: 0,
            loose_bytes: Vec::new(),
            loose_bits: 0,
            value: 0,
            count: 0,
        }
    }

    #[inline(always)]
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
            self.end_loose();
            page.extend((self.out.len() as u32).to_le_bytes());
            page.extend(self.out);
        }
    }

    #[inline(always)]
    fn end_run(&mut self) {
        let count = std::mem::take(&mut self.count);
        if count < GROUP + SHORTEST_REPEATED {
            return self.add_loose(count);
        }
        let filling = self.end_loose();
        put_repeated_header(&mut self.out, count - filling);
        self.out.push(self.value);
    }

    /// Adds the latest run's value `count` times to the loose levels.
    #[inline(always)]
    fn add_loose(&mut self, mut count: usize) {
        while count > 0 {
            let here = count.min(self.per_word);
            let (held, added) = (self.loose * self.width % 8, here * self.width);
            let levels = (u64::from(self.value) * self.lowest) & first_bits(added);
            let (word, whole_bytes) = (self.loose_bits | levels << held, (held + added) / 8);
            // A copy of a fixed size is one instruction, so all of the word is added and then cut.
            let len = self.loose_bytes.len() + whole_bytes;
            self.loose_bytes.extend_from_slice(&word.to_le_bytes());
            self.loose_bytes.truncate(len);
            self.loose_bits = word >> (8 * whole_bytes);
            self.loose += here;
            count -= here;
        }
    }

    /// Writes the loose levels as a packed run. The latest run's value fills out their last group,
    /// as many times as is returned.
    fn end_loose(&mut self) -> usize {
        let filling = self.loose.next_multiple_of(GROUP) - self.loose;
        self.add_loose(filling);
        if self.loose > 0 {
            put_packed_header(&mut self.out, self.loose / GROUP);
            self.out.append(&mut self.loose_bytes);
            self.loose = 0;
        }
        filling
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

            let mut visited = vec![max; expected.len()];
            let visit = |at: usize, level: u8| {
                assert_ne!(level, max);
                visited[at] = level;
                Ok(())
            };
            Levels::new(&page[4..], max).all_but(max, expected.len(), visit).unwrap();
            assert_eq!(visited, expected);
        }
    }
}
