//! A table's *home*: the file that it was read from. It decides with which credentials the files
//! that the rows name are read, and whether those may be local. Views and copies keep it.

use std::sync::Arc;

use stridewise_store::location::Location;

use super::Table;

impl Table {
    /// The file that it was read from, or one of them.
    #[doc(hidden)]
    pub fn home(&self) -> Option<&Arc<Location>> {
        self.home.as_ref()
    }

    /// The same rows, as those of the file at `home`.
    #[doc(hidden)]
    pub fn with_home(self, home: Option<Arc<Location>>) -> Self {
        Self { home, ..self }
    }

    /// The home of `tables` joined: one that is not local if there is any, since that is trusted less.
    pub(super) fn common_home(tables: &[Self]) -> Option<Arc<Location>> {
        tables.iter().filter_map(Self::home).min_by_key(|home| home.local_path().is_some()).cloned()
    }
}
