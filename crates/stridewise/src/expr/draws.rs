//! Random numbers without a generator: each is a hash of its coordinates, so it does not depend
//! on which thread asks first. Resumed runs rely on them, so nothing here may ever change.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use twox_hash::XxHash3_128;

/// The numbers that one step may draw for one row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Draws(u64);

impl Draws {
    /// Those of a row whose own hash is `row`, for the step that has this [`Draws::salt`].
    pub fn new(row: u64, salt: u64) -> Self {
        Self(hash(&[row, salt]))
    }

    /// What tells a step from others: its name, how many of that name precede it, and its key.
    pub fn salt(name: &str, earlier: u64, key: u64) -> u64 {
        hash(&[XxHash3_128::oneshot(name.as_bytes()) as u64, earlier, key])
    }

    /// A hash for each of `count` rows, from `seed`. Without one they differ at each call, and
    /// between a process and its forked children.
    pub fn for_rows(count: usize, seed: Option<u64>) -> Vec<u64> {
        let fresh = || RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        let seed = seed.unwrap_or_else(fresh);
        (0..count as u64).map(|row| hash(&[seed, row])).collect()
    }

    /// Draw number `index`.
    pub fn bits(self, index: u64) -> u64 {
        hash(&[self.0, index])
    }

    /// Draw number `index`, from 0 up to but not including 1.
    pub fn uniform(self, index: u64) -> f64 {
        const SPARE_BITS: u32 = u64::BITS - f64::MANTISSA_DIGITS;
        (self.bits(index) >> SPARE_BITS) as f64 / (1u64 << f64::MANTISSA_DIGITS) as f64
    }

    /// Draw number `index`, from 0 up to but not including `bound`.
    pub fn below(self, index: u64, bound: usize) -> usize {
        ((u128::from(self.bits(index)) * bound as u128) >> u64::BITS) as usize
    }
}

/// The low half of the XXH3 hash of up to three little-endian words.
fn hash(words: &[u64]) -> u64 {
    let mut bytes = [[0; 8]; 3];
    bytes.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word.to_le_bytes());
    XxHash3_128::oneshot(bytes[..words.len()].as_flattened()) as u64
}
