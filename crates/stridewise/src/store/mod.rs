//! Bytes at a path. The plumbing here leaves it to its callers to name the file in an error, once.

pub(crate) mod atomic;
mod map;
pub(crate) mod order;

pub(crate) use atomic::AtomicFile;
pub(crate) use map::map;
pub(crate) use order::natural_order;
