//! Which rows go together, and when.

mod options;
pub(crate) mod sampler;
mod shuffle;

pub use options::{LoaderOptions, Uneven};

/// Rows between two looks at whether the host wants to stop.
const CHECKPOINT_ROWS: usize = 1 << 16;
