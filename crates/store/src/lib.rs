//! Bytes at a path or a URL: list them, read ranges of them, write them whole or not at all.
//!
//! A `Storage` turns a name into a `Location`, which is local or belongs to a `FileSystem`.
//! Opening one gives a `StoredFile`, which is one version of a file.
//!
//! Unless it says otherwise, the plumbing here leaves it to its callers to name the file in an
//! error, once.
//!
//! Depend on `stridewise` instead. Only what it re-exports is part of the interface: the rest is
//! public for the other stridewise crates, and changes without notice.

pub mod atomic;
pub mod braces;
pub mod budget;
pub mod cache;
#[cfg(feature = "cloud")]
mod cloud;
pub mod early_read;
pub mod fetch;
pub mod file;
pub mod foreign;
mod glob;
pub mod in_flight;
mod local;
pub mod location;
mod map;
pub mod mappings;
#[cfg_attr(doc, doc(hidden))]
pub mod named;
mod order;
mod pattern;
pub mod read_ahead;
pub mod retry;
pub mod storage;
pub mod system;
pub mod traffic;
pub mod url;
pub mod walk;
pub mod watch;
