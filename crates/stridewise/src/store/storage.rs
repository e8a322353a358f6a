//! Which file system a name belongs to.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::percent_decode_str;

use super::url::scheme_of;
use super::{Location, SavedFile, StoredFile, shown};
use crate::{Result, bail};

/// How to reach the files at URLs.
#[derive(Clone, Default)]
pub struct Storage {}

impl Storage {
    /// Takes the configuration keys of the object_store crate. An unknown key is an error.
    pub fn new(
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        if let Some((key, _)) = options.into_iter().next() {
            bail!(Value, "unknown storage option {:?}", key.into());
        }
        Ok(Self {})
    }

    /// The place that a path or a URL names. An error names it.
    pub(crate) fn locate(&self, source: impl AsRef<Path>) -> Result<Location> {
        let source = source.as_ref();
        let text = source.to_string_lossy();
        match scheme_of(&text).as_deref() {
            None => Ok(Location::local(source)),
            Some("file") => Ok(local_file(&text["file://".len()..])),
            Some(scheme) => bail!(Value, "{}: {scheme}:// is not supported", shown(source)),
        }
    }

    /// The file that was saved, without a look at it: reading it fails if it has changed.
    pub(crate) fn restore(&self, saved: &SavedFile) -> Result<StoredFile> {
        Ok(StoredFile::new(self.locate(saved.name())?, saved.stat.clone()))
    }
}

/// What follows `file://`. Some programs escape it and others do not.
fn local_file(path: &str) -> Location {
    let path = path.strip_prefix("localhost").filter(|rest| rest.starts_with('/')).unwrap_or(path);
    if Path::new(path).exists() {
        return Location::local(path);
    }
    Location::local(OsStr::from_bytes(&percent_decode_str(path).collect::<Vec<u8>>()))
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}
