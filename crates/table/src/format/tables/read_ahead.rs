//! How far a reader fetches before it is asked.

use std::sync::Arc;

use stridewise_store::budget::{Claim, granted};

/// A reader of pieces asks for no more than this on opening, since it cannot tell yet how many
/// others will be opened with it.
pub(super) const FIRST_BYTES: usize = 2 << 20;

/// It decides when bytes are fetched, and never which rows come together.
#[derive(Clone)]
pub(super) enum ReadAhead {
    /// Everything is fetched at once.
    Whole,
    /// About this many stored bytes are fetched or on their way.
    Scan(usize),
    /// One of many readers, which is asked for this many rows at a time. Whoever asks keeps the
    /// claim up to date.
    Pieces(usize, Arc<Claim>),
}

impl ReadAhead {
    /// For a look at a few rows, which fetches only the pages that it comes to.
    pub fn none(rows: usize) -> Self {
        Self::Pieces(rows, Arc::default())
    }

    /// The rows of a piece, if it reads pieces.
    pub fn piece_rows(&self) -> Option<usize> {
        if let Self::Pieces(rows, _) = self { Some(*rows) } else { None }
    }

    /// The most stored bytes to ask for on opening.
    pub fn first_bytes(&self) -> usize {
        if let Self::Pieces(..) = self { FIRST_BYTES } else { self.bytes() }
    }

    /// The stored bytes to have fetched or on their way, as things are now.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Whole => usize::MAX,
            Self::Scan(nbytes) => granted(*nbytes),
            Self::Pieces(_, claim) => claim.granted(),
        }
    }
}
