//! Bytes at a path or a URL: list them, read ranges of them, write them whole or not at all.
//!
//! A [`Storage`] turns a name into a `Location`, which is local or belongs to a `FileSystem`.
//! Opening one gives a `StoredFile`, which is one version of a file.
//!
//! Unless it says otherwise, the plumbing here leaves it to its callers to name the file in an
//! error, once.

pub(crate) mod atomic;
#[cfg(feature = "cloud")]
mod cloud;
pub(crate) mod fetch;
pub(crate) mod file;
pub(crate) mod foreign;
mod glob;
mod local;
pub(crate) mod location;
mod map;
mod mappings;
pub(crate) mod order;
pub(crate) mod pending;
mod read_ahead;
pub(crate) mod retry;
pub(crate) mod storage;
pub(crate) mod system;
pub(crate) mod traffic;
pub(crate) mod url;
pub(crate) mod walk;
mod watch;

pub(crate) use atomic::{AtomicFile, ParkedFile};
pub(crate) use fetch::Fetch;
pub(crate) use file::{SavedFile, StoredFile};
pub(crate) use location::Location;
pub(crate) use mappings::files_holding;
pub(crate) use order::natural_order;
pub(crate) use read_ahead::ReadAhead;
pub use storage::Storage;
pub(crate) use url::shown;
pub(crate) use walk::{Found, Listed};
pub(crate) use watch::Watch;
