//! Which rows go together, and when. Everything here is a pure function of counts, lengths and the
//! seed: nothing reads a file, starts a thread or knows its rank.
//!
//! | Question | Module |
//! |---|---|
//! | How large are a lane's buffers and pools? | `division` |
//! | Which rows are a lane's, and how many batches do they make? | `plan` |
//! | In what order are a share's rows read? | `sequence` |
//! | What has a lane not given yet? | `cursor`, `due` |
//! | Where is it after so many batches? | `jumping` |
//! | Which source is next? | `mixer` |
//! | Which rows of a pool form a batch or a pack? | `forming`, `packing`, `measure` |
//! | How does an epoch end evenly? | `ending` |
//! | Who gets what is left when the lanes change? | `reshard` |

mod choices;
mod cursor;
mod division;
mod due;
mod ending;
mod forming;
mod jumping;
mod measure;
mod mixer;
mod options;
mod packing;
mod plan;
mod random;
mod reshard;
mod sequence;

pub use choices::{BadRows, PackMethod, TooLong, Uneven};
pub(crate) use cursor::{Bookmark, Cursor, Layout, Listed, Rows, Run, SourceCursor};
pub(crate) use division::{BufferSize, DEFAULT_RANK_BYTES, Division, Sources, Weights};
pub(crate) use due::{Due, Selected};
pub(crate) use ending::{Ending, Tail, Turns};
pub(crate) use forming::{Forming, Item, Units, shuffle_steps};
pub(crate) use measure::{Cost, Fill, Measure};
pub(crate) use mixer::{Mixer, Schedule};
pub use options::LoaderOptions;
pub(crate) use options::MAX_LANES;
pub(crate) use plan::{Plan, Stage};
pub(crate) use random::{Purpose, Random, fingerprint, hash};
pub(crate) use reshard::Unseen;
pub(crate) use sequence::{Extent, Kind, PartSize, Sequence, Slice};

/// Rows between two looks at whether the host wants to stop.
const CHECKPOINT_ROWS: usize = 1 << 16;

/// `whole * part / parts`, rounded down. Nothing divided in no parts is nothing.
pub(crate) fn portion(whole: usize, part: usize, parts: usize) -> usize {
    (whole as u128 * part as u128).checked_div(parts as u128).unwrap_or(0) as usize
}

/// How many of the first `count` items each queue gives, when queues of these `lengths` are merged
/// so that each is spread evenly. The answers add up to `count`, and none falls as `count` grows.
///
/// The first queue takes its portion of the count, and the others share what is left in the same way.
fn apportion(lengths: &[usize], mut count: usize) -> Vec<usize> {
    let mut total: usize = lengths.iter().sum();
    let take = |&length: &usize| {
        let taken = portion(count, length, total);
        count -= taken;
        total -= length;
        taken
    };
    lengths.iter().map(take).collect()
}
