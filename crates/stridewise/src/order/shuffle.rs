//! The random order. Saved states rely on it, so nothing here may ever change.

use stridewise_core::Result;
use stridewise_core::internal::checkpoint;

use super::CHECKPOINT_ROWS;

/// SplitMix64.
pub(crate) struct Random(u64);

impl Random {
    pub fn new(seed: u64, epoch: u64) -> Self {
        Self(Self(Self(seed).next() ^ epoch).next())
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    /// Fisher and Yates's shuffle, from the end. A draw is scaled to its range by multiplication,
    /// whose bias is below one part in 2^64 per item.
    pub fn shuffle<T>(&mut self, items: &mut [T]) -> Result<()> {
        for last in (1..items.len()).rev() {
            if last.is_multiple_of(CHECKPOINT_ROWS) {
                checkpoint()?;
            }
            items.swap(last, ((u128::from(self.next()) * (last as u128 + 1)) >> 64) as usize);
        }
        Ok(())
    }
}

/// A short name for a sequence of numbers, to notice that it has changed.
pub(crate) fn fingerprint(values: impl Iterator<Item = usize>) -> String {
    format!("{:016x}", values.fold(0, |hash, value| Random(hash ^ value as u64).next()))
}
