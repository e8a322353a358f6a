//! Bytes at a path. The plumbing here leaves it to its callers to name the file in an error, once.

mod atomic;
mod map;
mod order;

pub use atomic::AtomicFile;
pub(crate) use map::map;
pub use order::natural_order;
