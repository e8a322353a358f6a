//! Stores.

use std::path::Path;

pub use crate::store::atomic::{AtomicFile, ParkedFile};
pub use crate::store::fetch::Fetch;
pub use crate::store::file::{SavedFile, StoredFile};
pub use crate::store::location::Location;
pub use crate::store::order::natural_order;
pub use crate::store::traffic::{Traffic, traffic};
pub use crate::store::url::shown;
pub use crate::store::walk::{Found, Listed};
use crate::{Result, Storage};

pub trait StorageMethods {
    fn locate(&self, source: impl AsRef<Path>) -> Result<Location>;
    fn restore(&self, saved: &SavedFile) -> Result<StoredFile>;
}

impl StorageMethods for Storage {
    fn locate(&self, source: impl AsRef<Path>) -> Result<Location> {
        Self::locate(self, source)
    }
    fn restore(&self, saved: &SavedFile) -> Result<StoredFile> {
        Self::restore(self, saved)
    }
}
