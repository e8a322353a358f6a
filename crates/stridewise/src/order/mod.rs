//! Which rows go together, and when: pure functions of counts, lengths, seed and epoch.
//!
//! Saved states rely on every result here, so none may change.

mod bookmark;
mod forming;
mod listing;
mod measure;
mod options;
mod packing;
mod pattern;
mod schedule;
mod shares;
mod shuffle;
mod windows;

pub(crate) use bookmark::{Bookmark, Place, Seen, Unseen};
pub(crate) use forming::{Units, form_pool};
pub use listing::plan_batches;
pub(crate) use measure::{Cost, Fill, Measure};
pub(crate) use options::Sizes;
pub use options::{LoaderOptions, PackMethod, Uneven};
pub(crate) use pattern::Pattern;
pub(crate) use schedule::{Chosen, Deal, Schedule};
pub(crate) use shares::{Allotment, Division, Share, SourceOrder};
pub(crate) use shuffle::{Purpose, Random, fingerprint, hash};
pub(crate) use windows::{Slice, Window};

/// Rows between two looks at whether the host wants to stop.
const CHECKPOINT_ROWS: usize = 1 << 16;

/// `whole * part / parts`, rounded down. Nothing divided in no parts is nothing.
pub(crate) fn portion(whole: usize, part: usize, parts: usize) -> usize {
    (whole as u128 * part as u128).checked_div(parts as u128).unwrap_or(0) as usize
}
