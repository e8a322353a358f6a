//! Where a table's rows came from.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The file that rows were read from, if any, and their place in it or in their stream.
#[derive(Clone, Default)]
pub struct Origin {
    /// The file as messages call it.
    pub(super) file: Option<Arc<str>>,
    pub(super) first_row: usize,
    pub(super) mapped: Option<Arc<MappedFile>>,
}

impl Origin {
    /// The rows of `file` from `first_row` on. Bad ones among them are format errors.
    pub fn new(file: impl Into<Arc<str>>, first_row: usize) -> Self {
        Self { file: Some(file.into()), first_row, mapped: None }
    }

    /// Says that the rows are views of the local file `path`, which another process can map too.
    pub(crate) fn mapped_from(self, path: &Path) -> Self {
        Self { mapped: MappedFile::at(path).map(Arc::new), ..self }
    }
}

/// A local file as it was at one time.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct MappedFile {
    pub(super) path: PathBuf,
    /// Tells it from another file that takes its name.
    pub(super) inode: u64,
    size: u64,
    modified: SystemTime,
}

impl MappedFile {
    /// The file that is at `path` now. There is none to refer to unless its path is text.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok().filter(|path| path.to_str().is_some())?;
        let facts = path.metadata().ok()?;
        let modified = facts.modified().ok().filter(|time| *time >= SystemTime::UNIX_EPOCH)?;
        Some(Self { path, inode: facts.ino(), size: facts.len(), modified })
    }
}
