//! From a table to a training loop: named fields, and an epoch of their batches.

mod collator;
mod field;
mod loader;
mod options;
mod prefetch;
mod sampler;
mod shuffle;

pub use collator::{Batch, Collator, Output};
#[doc(hidden)]
pub use collator::{Input, Source};
pub use field::Field;
pub use loader::{Batches, Loader};
pub use options::{LoaderOptions, Uneven};

/// Rows between two looks at whether the host wants to stop.
const CHECKPOINT_ROWS: usize = 1 << 16;
