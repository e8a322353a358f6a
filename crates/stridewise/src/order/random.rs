//! Seeded shuffles. A saved state holds a place in a shuffled order and not the order itself, so a
//! change here needs a new version of states, and a migration.

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::try_vec;

use super::CHECKPOINT_ROWS;

/// What a sequence of draws is for. No two purposes share their draws.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The parts of a source, or the rows of one in memory, as they are dealt to lanes.
    Parts = 3,
    /// The rows of one buffer.
    Buffer = 4,
    /// The batches or packs of one pool.
    Pool = 5,
    /// A row's random steps.
    Steps = 7,
    /// The segments of a share.
    Segments = 8,
    /// A batch's `transform`.
    Transform = 9,
}

/// SplitMix64.
#[derive(Clone, Debug)]
pub(crate) struct Random(pub u64);

/// What each draw adds to the state.
const GAMMA: u64 = 0x9E37_79B9_7F4A_7C15;

impl Random {
    pub fn new(seed: u64, epoch: u64) -> Self {
        Self(Self(Self(seed).next() ^ epoch).next())
    }

    /// The draws for one `purpose`, at coordinates that tell its uses apart.
    pub fn at(seed: u64, epoch: u64, purpose: Purpose, coordinates: &[u64]) -> Self {
        Self(hash(hash(Self::new(seed, epoch).0, &[purpose as u64]), coordinates))
    }

    /// The draws that follow a shuffle of `items`.
    pub fn after_shuffle(self, items: usize) -> Self {
        Self(self.0.wrapping_add(GAMMA.wrapping_mul(items.saturating_sub(1) as u64)))
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GAMMA);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    /// A draw scaled to `0..end` by multiplication, whose bias is below one part in 2^64.
    pub fn below(&mut self, end: usize) -> usize {
        ((u128::from(self.next()) * end as u128) >> 64) as usize
    }

    /// The numbers below `count`, shuffled.
    pub fn permutation(mut self, count: usize) -> Result<Vec<usize>> {
        let mut numbers = try_vec(count)?;
        numbers.extend(0..count);
        self.shuffle(&mut numbers)?;
        Ok(numbers)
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
