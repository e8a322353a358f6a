//! The Loader.

pub(crate) mod batches;
pub(crate) mod class;
pub(crate) mod mix;
pub(crate) mod report;
mod transform;
mod traps;
