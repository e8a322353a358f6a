//! Stores.

pub use crate::store::atomic::AtomicFile;
pub use crate::store::order::natural_order;
