//! How far a reader runs ahead of its caller.

use std::sync::atomic::{AtomicUsize, Ordering};

/// What the readers of pieces in a process have fetched or on its way, between them.
const SHARED_BYTES: usize = 48 << 20;
/// Each has this much however many there are, and no more until it is first used.
pub(super) const LEAST_AHEAD_BYTES: usize = 2 << 20;
const MOST_AHEAD_BYTES: usize = 24 << 20;

/// What the [`Allowance`]s that are alive add to [`SHARED_BYTES`].
static ALLOWED_BYTES: AtomicUsize = AtomicUsize::new(0);
static SHARERS: AtomicUsize = AtomicUsize::new(0);

/// It decides when bytes are fetched, and never which rows come together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Everything is fetched at once.
    Whole,
    /// About this many stored bytes are fetched or on their way.
    Ahead(usize),
    /// One of many readers that share a budget. It is asked for this many rows at a time.
    Pieces(usize),
}

impl Pace {
    /// The stored bytes to ask for on opening.
    pub fn first_bytes(self) -> usize {
        if let Self::Pieces(_) = self { LEAST_AHEAD_BYTES } else { self.bytes_ahead() }
    }

    /// The stored bytes to have fetched or on their way, as things are now.
    pub fn bytes_ahead(self) -> usize {
        match self {
            Self::Whole => usize::MAX,
            Self::Ahead(nbytes) => nbytes,
            Self::Pieces(_) => {
                let shared = SHARED_BYTES + ALLOWED_BYTES.load(Ordering::Relaxed);
                let even = shared / SHARERS.load(Ordering::Relaxed).max(1);
                even.clamp(LEAST_AHEAD_BYTES, MOST_AHEAD_BYTES)
            }
        }
    }
}

/// Lets the readers of pieces have so many more bytes on their way, while it lives.
pub struct Allowance(usize);

impl Allowance {
    /// Allows `nbytes` more.
    pub fn new(nbytes: usize) -> Self {
        ALLOWED_BYTES.fetch_add(nbytes, Ordering::Relaxed);
        Self(nbytes)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        ALLOWED_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// Counts a reader among those that share the budget of [`Pace::Pieces`], while it lives.
pub(super) struct Sharer(());

impl Sharer {
    pub fn new() -> Self {
        SHARERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Sharer {
    fn drop(&mut self) {
        SHARERS.fetch_sub(1, Ordering::Relaxed);
    }
}
