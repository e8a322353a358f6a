//! One version of a file.

use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;

use crate::fetch::Fetch;
use crate::location::{Location, Target};
use crate::system::Stat;
use crate::watch::Usage;
use crate::{local, url};

/// The parameters of links to public files, which are no secret. Any other may be.
const PLAIN_PARAMETERS: [&str; 4] = ["download", "dl", "raw", "versionId"];

/// A file as it was when it was opened or listed. Reading fails once it has changed.
///
/// It holds no descriptor and no connection, and clones share it. Every buffer that it gives is
/// read-only, and aligned as those bytes of a mapping would be.
#[derive(Clone)]
pub struct StoredFile(Arc<(Location, Stat, Usage)>);

impl StoredFile {
    pub(super) fn new(location: Location, stat: Stat) -> Self {
        if let Target::Remote { url, .. } = &location.target
            && let Some(cache) = location.cache()
        {
            cache.note_opened(url);
        }
        Self(Arc::new((location, stat, Usage::default())))
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.0.0
    }

    pub(super) fn stat(&self) -> &Stat {
        &self.0.1
    }

    pub(super) fn usage(&self) -> &Usage {
        &self.0.2
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.stat().size
    }

    /// Its ETag or its time of change.
    pub fn version(&self) -> &str {
        &self.stat().version
    }

    /// Whether it is on the local disk.
    pub fn is_local(&self) -> bool {
        self.location().local_path().is_some()
    }

    /// Some of its bytes. On the local disk, a long range is mapped and a short one is read.
    pub fn read(&self, range: Range<usize>) -> Result<Buffer> {
        Ok(Fetch::on_demand(self, vec![range]).wait()?.remove(0))
    }

    /// All its bytes. A local file is mapped, however small.
    pub fn whole(&self) -> Result<Buffer> {
        match &self.location().target {
            Target::Local(path) => local::map_whole(self, path),
            Target::Remote { .. } => self.read(0..self.size()),
        }
    }

    /// Starts to bring these ranges, and returns.
    pub fn fetch(&self, ranges: impl IntoIterator<Item = Range<usize>>) -> Fetch {
        Fetch::start(self, ranges.into_iter().collect())
    }

    /// What another process needs to read this version, besides the storage options.
    pub fn saved(&self) -> SavedFile {
        let name = self.location().absolute();
        let name = match name.to_str() {
            Some(text) => Name::Text(text.to_owned()),
            None => Name::Bytes(name.as_os_str().as_bytes().to_vec()),
        };
        SavedFile { name, stat: self.stat().clone() }
    }
}

impl fmt::Display for StoredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location().fmt(f)
    }
}

impl fmt::Debug for StoredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location().fmt(f)
    }
}

/// The stored form of a [`StoredFile`]. A signed URL keeps its signature here.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedFile {
    name: Name,
    pub(super) stat: Stat,
}

/// JSON has no form of text for a name that is not UTF-8.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

impl SavedFile {
    /// Whether its name has a password or a signature.
    pub fn has_secret(&self) -> bool {
        let Name::Text(name) = &self.name else { return false };
        let (place, query) = url::split_query(name);
        let is_plain = |pair: &str| {
            PLAIN_PARAMETERS.contains(&pair.split_once('=').map_or(pair, |(name, _)| name))
        };
        let is_signed = query.strip_prefix('?').is_none_or(|query| !query.split('&').all(is_plain));
        let shown = url::shown(self.name());
        shown != *name && (shown != place || is_signed)
    }

    /// The same, under a name that may be shown to anyone.
    pub fn without_secrets(self) -> Self {
        let name = if self.has_secret() { Name::Text(url::shown(self.name())) } else { self.name };
        Self { name, stat: self.stat }
    }

    pub(super) fn name(&self) -> &Path {
        match &self.name {
            Name::Text(text) => text.as_ref(),
            Name::Bytes(bytes) => OsStr::from_bytes(bytes).as_ref(),
        }
    }
}
