//! Field and Collator.

pub(crate) mod collator;
mod columns;
pub(crate) mod field;
pub(crate) mod format;
mod listed;
