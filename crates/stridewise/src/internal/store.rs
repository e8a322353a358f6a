//! Stores.

use std::path::Path;
use std::sync::Arc;

pub use crate::store::atomic::{AtomicFile, ParkedFile};
pub use crate::store::fetch::Fetch;
pub use crate::store::file::{SavedFile, StoredFile};
pub use crate::store::foreign::ForeignFileSystem;
pub use crate::store::location::Location;
pub use crate::store::order::natural_order;
pub use crate::store::retry::{RETRY_OPTIONS, busy, transient};
pub use crate::store::storage::set_fallback;
pub use crate::store::system::{Contents, Stat};
pub use crate::store::traffic::{Traffic, traffic};
pub use crate::store::url::shown;
pub use crate::store::walk::{Found, Listed};
use crate::{Result, Storage};

pub trait StorageMethods {
    fn with_foreign(
        options: Vec<(String, String)>,
        foreign: Option<Arc<dyn ForeignFileSystem>>,
        is_all_foreign: bool,
    ) -> Self;
    fn locate(&self, source: impl AsRef<Path>) -> Result<Location>;
    fn restore(&self, saved: &SavedFile) -> Result<StoredFile>;
}

impl StorageMethods for Storage {
    fn with_foreign(
        options: Vec<(String, String)>,
        foreign: Option<Arc<dyn ForeignFileSystem>>,
        is_all_foreign: bool,
    ) -> Self {
        Self::with_foreign(options, foreign, is_all_foreign)
    }
    fn locate(&self, source: impl AsRef<Path>) -> Result<Location> {
        Self::locate(self, source)
    }
    fn restore(&self, saved: &SavedFile) -> Result<StoredFile> {
        Self::restore(self, saved)
    }
}
