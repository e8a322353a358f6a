//! Reads through a setup header, by section 4.2.4 of the specification, and builds none of its tables.

use stridewise_core::error::Result;
use symphonia::core::io::{BitReaderRtl, ReadBitsRtl};

use crate::audio::codec::broken;

/// The decoder expands every codebook. Those of real encoders have under a million numbers in all.
const MAX_CODEBOOK_NUMBERS: u64 = 1 << 24;
/// The type of residue that codes all channels as one vector.
const INTERLEAVED: u32 = 2;

pub(super) struct Setup {
    /// For each mode, whether its blocks are long.
    pub modes: Vec<bool>,
    /// Whether every residue codes the channels together.
    pub is_interleaved: bool,
}

impl Setup {
    pub fn read(packet: &[u8], channels: u32) -> Result<Self> {
        let body = packet.strip_prefix(b"\x05vorbis").ok_or_else(|| broken("it has no setup"))?;
        let mut bits = Bits(BitReaderRtl::new(body));
        let numbers: u64 = bits.list(8, Bits::codebook)?.iter().sum();
        if numbers > MAX_CODEBOOK_NUMBERS {
            return Err(broken("its codebooks are too large"));
        }
        // Transforms of time, which are unused.
        bits.list(6, |bits| bits.skip(16))?;
        bits.list(6, Bits::floor)?;
        let residues = bits.list(6, Bits::residue)?;
        bits.list(6, |bits| bits.mapping(channels))?;
        let modes = bits.list(6, |bits| {
            let is_long = bits.flag()?;
            bits.skip(16 + 16 + 8).map(|()| is_long)
        })?;
        Ok(Self { modes, is_interleaved: residues.iter().all(|&kind| kind == INTERLEAVED) })
    }
}

struct Bits<'a>(BitReaderRtl<'a>);

impl Bits<'_> {
    #[inline]
    fn take(&mut self, width: u32) -> Result<u32> {
        self.0.read_bits_leq32(width).map_err(|_| broken("its setup ends early"))
    }

    #[inline]
    fn flag(&mut self) -> Result<bool> {
        Ok(self.take(1)? == 1)
    }

    fn skip(&mut self, count: u32) -> Result<()> {
        self.0.ignore_bits(count).map_err(|_| broken("its setup ends early"))
    }

    /// A count, less one, of `width` bits, and so many items.
    fn list<T>(&mut self, width: u32, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..=self.take(width)?).map(|_| item(self)).collect()
    }

    /// Gives the count of the numbers in its vectors.
    fn codebook(&mut self) -> Result<u64> {
        self.skip(24)?;
        let dimensions = self.take(16)?;
        let entries = self.take(24)?;
        let is_ordered = self.flag()?;
        if is_ordered {
            self.skip(5)?;
            let mut left = entries;
            while left > 0 {
                left = left.saturating_sub(self.take(width_of(left))?);
            }
        } else if self.flag()? {
            // Only the entries that are used have a length.
            for _ in 0..entries {
                if self.flag()? {
                    self.skip(5)?;
                }
            }
        } else {
            self.skip(entries * 5)?;
        }
        let values = match self.take(4)? {
            0 => None,
            // The vectors are all combinations of a few values.
            1 => Some((f64::from(entries) + 0.5).powf(1.0 / f64::from(dimensions)) as u32),
            _ => Some(entries.saturating_mul(dimensions)),
        };
        if let Some(values) = values {
            self.skip(32 + 32)?;
            let width = self.take(4)? + 1;
            self.skip(1)?;
            self.skip(values.saturating_mul(width))?;
        }
        Ok(u64::from(entries) * u64::from(dimensions.max(1)))
    }

    fn floor(&mut self) -> Result<()> {
        if self.take(16)? == 0 {
            self.skip(8 + 16 + 16 + 6 + 8)?;
            return self.list(4, |bits| bits.skip(8)).map(drop);
        }
        let classes = (0..self.take(5)?).map(|_| self.take(4)).collect::<Result<Vec<_>>>()?;
        let mut dimensions = Vec::new();
        for _ in 0..classes.iter().max().map_or(0, |last| last + 1) {
            dimensions.push(self.take(3)? + 1);
            let subclasses = self.take(2)?;
            self.skip(8 * (u32::from(subclasses > 0) + (1 << subclasses)))?;
        }
        self.skip(2)?;
        let width = self.take(4)?;
        self.skip(classes.iter().map(|&class| dimensions[class as usize] * width).sum())
    }

    /// Gives its type.
    fn residue(&mut self) -> Result<u32> {
        let kind = self.take(16)?;
        self.skip(24 + 24 + 24)?;
        let classes = self.take(6)? + 1;
        self.skip(8)?;
        let mut books = 0;
        for _ in 0..classes {
            books += self.take(3)?.count_ones();
            if self.flag()? {
                books += self.take(5)?.count_ones();
            }
        }
        self.skip(8 * books).map(|()| kind)
    }

    fn mapping(&mut self, channels: u32) -> Result<()> {
        self.skip(16)?;
        let submaps = if self.flag()? { self.take(4)? + 1 } else { 1 };
        let couplings = if self.flag()? { self.take(8)? + 1 } else { 0 };
        self.skip(couplings * 2 * width_of(channels.saturating_sub(1)) + 2)?;
        self.skip(if submaps > 1 { channels * 4 } else { 0 } + submaps * 24)
    }
}

/// The bits that `number` needs.
fn width_of(number: u32) -> u32 {
    u32::BITS - number.leading_zeros()
}
