//! The one limit on the bytes that a process has fetched ahead of their use.
//!
//! Each reader claims what it would like. While the claims fit they are granted in full, and beyond
//! that all shrink by the same factor. Nobody waits for the budget, and bytes that are needed now
//! are fetched whatever it says, so it can slow a reader down but never stop one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const BUDGET_BYTES: usize = 192 << 20;
/// At most this much of it is for bytes that may be wanted only much later.
const SPARE_BYTES: usize = BUDGET_BYTES / 4;
/// A larger claim counts as this much. A scan whose user asked for huge batches, or the read of one
/// huge part, would otherwise leave nothing for the others.
const MOST_COUNTED_BYTES: usize = BUDGET_BYTES / 3;

static CLAIMED_BYTES: AtomicUsize = AtomicUsize::new(0);
static CLAIMED_SPARE_BYTES: AtomicUsize = AtomicUsize::new(0);
static CLAIMS: AtomicUsize = AtomicUsize::new(0);

/// How much of `nbytes` is granted, as things are now.
pub fn granted(nbytes: usize) -> usize {
    match CLAIMED_BYTES.load(Relaxed) {
        0..=BUDGET_BYTES => nbytes,
        claimed => (nbytes as u128 * BUDGET_BYTES as u128 / claimed as u128) as usize,
    }
}

/// What a reader has been allowed to add to its claim, for later.
#[derive(Default)]
pub struct Spare(usize);

impl Spare {
    /// Up to `wanted`: an even share, if the others have left that much.
    pub fn take(wanted: usize) -> Self {
        let left = SPARE_BYTES.saturating_sub(CLAIMED_SPARE_BYTES.load(Relaxed));
        let room = BUDGET_BYTES.saturating_sub(CLAIMED_BYTES.load(Relaxed));
        let nbytes = wanted.min(left).min(room).min(SPARE_BYTES / CLAIMS.load(Relaxed).max(1));
        CLAIMED_SPARE_BYTES.fetch_add(nbytes, Relaxed);
        Self(nbytes)
    }

    /// How much it is.
    pub fn nbytes(&self) -> usize {
        self.0
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        CLAIMED_SPARE_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// The bytes that one reader would like to have fetched ahead. It starts at none.
pub struct Claim(AtomicUsize);

impl Default for Claim {
    fn default() -> Self {
        CLAIMS.fetch_add(1, Relaxed);
        Self(0.into())
    }
}

impl Claim {
    /// Claims `nbytes` in place of what it claimed before.
    pub fn set(&self, nbytes: usize) {
        CLAIMED_BYTES.fetch_add(nbytes.min(MOST_COUNTED_BYTES), Relaxed);
        CLAIMED_BYTES.fetch_sub(self.0.swap(nbytes, Relaxed).min(MOST_COUNTED_BYTES), Relaxed);
    }

    /// How much of it is granted, as things are now.
    pub fn granted(&self) -> usize {
        granted(self.0.load(Relaxed))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.set(0);
        CLAIMS.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_claims_share_one_budget() {
        let claims: Vec<Claim> = std::iter::repeat_with(Claim::default).take(1000).collect();
        claims[0].set(1 << 30);
        assert_eq!(claims[0].granted(), 1 << 30);
        claims.iter().for_each(|claim| claim.set(2 << 20));
        let together: usize = claims.iter().map(Claim::granted).sum();
        assert!((BUDGET_BYTES - claims.len()..=BUDGET_BYTES).contains(&together));
        assert_eq!(Spare::take(1).nbytes(), 0);
        drop(claims);
        let all = Spare::take(usize::MAX);
        assert_eq!((all.nbytes(), Spare::take(1).nbytes()), (SPARE_BYTES, 0));
    }
}
