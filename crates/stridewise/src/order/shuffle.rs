//! The random order. Saved states rely on it, so nothing here may ever change.

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;

use super::CHECKPOINT_ROWS;

/// What a sequence of draws is for. No two purposes share their draws.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The rows that were left when the ranks changed.
    Rest = 1,
    /// A rank's own share, gone through again.
    LaterSweep = 2,
    /// The parts of a lazy table.
    Parts = 3,
    /// The rows of one window.
    Window = 4,
    /// The batches or packs of one pool.
    Pool = 5,
    /// Where a mix's pattern begins.
    Pattern = 6,
    /// A row's random steps.
    Steps = 7,
}

/// SplitMix64.
#[derive(Clone, Debug)]
pub(crate) struct Random(u64);

impl Random {
    pub fn new(seed: u64, epoch: u64) -> Self {
        Self(Self(Self(seed).next() ^ epoch).next())
    }

    /// The draws for one `purpose`, at coordinates that tell its uses apart.
    pub fn at(seed: u64, epoch: u64, purpose: Purpose, coordinates: &[u64]) -> Self {
        Self(hash(hash(Self::new(seed, epoch).0, &[purpose as u64]), coordinates))
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    /// A draw scaled to `0..end` by multiplication, whose bias is below one part in 2^64.
    pub fn below(&mut self, end: usize) -> usize {
        ((u128::from(self.next()) * end as u128) >> 64) as usize
    }

    /// Fisher and Yates's shuffle, from the end.
    pub fn shuffle<T>(&mut self, items: &mut [T]) -> Result<()> {
        for last in (1..items.len()).rev() {
            if last.is_multiple_of(CHECKPOINT_ROWS) {
                checkpoint()?;
            }
            items.swap(last, self.below(last + 1));
        }
        Ok(())
    }
}

/// Mixes each of `values` into `start`.
pub(crate) fn hash(start: u64, values: &[u64]) -> u64 {
    values.iter().fold(start, |hash, value| Random(hash ^ value).next())
}

/// A short name for a sequence of numbers, to notice that it has changed.
pub(crate) fn fingerprint(values: impl Iterator<Item = usize>) -> String {
    format!("{:016x}", values.fold(0, |start, value| hash(start, &[value as u64])))
}
