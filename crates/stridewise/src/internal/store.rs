//! Stores.

pub use crate::store::{AtomicFile, natural_order};
