//! Bytes at a path or a URL: list them, read ranges of them, write them whole or not at all.
//!
//! A [`Storage`] turns a name into a `Location`, which is local or belongs to a `FileSystem`.
//! Opening one gives a `StoredFile`, which is one version of a file.
//!
//! Unless it says otherwise, the plumbing here leaves it to its callers to name the file in an
//! error, once.
#![allow(dead_code)]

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
pub(crate) mod order;
pub(crate) mod pending;
mod read_ahead;
pub(crate) mod storage;
pub(crate) mod system;
pub(crate) mod traffic;
pub(crate) mod url;
pub(crate) mod walk;

#[allow(unused_imports)]
pub(crate) use atomic::{AtomicFile, ParkedFile};
#[allow(unused_imports)]
pub(crate) use fetch::Fetch;
#[allow(unused_imports)]
pub(crate) use file::{SavedFile, StoredFile};
pub(crate) use location::Location;
pub(crate) use map::map;
pub(crate) use order::natural_order;
#[allow(unused_imports)]
pub(crate) use read_ahead::ReadAhead;
pub use storage::Storage;
#[allow(unused_imports)]
pub(crate) use url::shown;
#[allow(unused_imports)]
pub(crate) use walk::{Found, Listed};
