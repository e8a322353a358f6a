//! Files. The plumbing here leaves it to its callers to name the file in an error, once.

mod atomic;
mod bundle;
mod format;
mod map;
mod order;
mod tables;

#[doc(hidden)]
pub use atomic::AtomicFile;
pub use bundle::*;
#[doc(hidden)]
pub use format::Format;
pub(crate) use format::sniff;
pub(crate) use map::map;
#[doc(hidden)]
pub use order::natural_order;
pub use tables::*;
