//! A folder that keeps what was fetched, for every process of one user that names it.
//!
//! A remote file is kept in *entries*, each for an aligned stretch of it, and those are filled a
//! *page* at a time. A page is served only if it matches a checksum that is seeded with the file's
//! name, size and version, and the page's place. So a write that was cut short, a damaged disk and
//! an older version all look like a page that is missing, and reading needs no lock. Whatever else
//! goes wrong here also ends in a fetch, and never in an error.

mod entry;
mod read;
mod space;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use stridewise_core::error::{Error, Result, bail, error};
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::system::Stat;
use crate::url;
use entry::Entries;
pub(crate) use read::CachedRead;
use space::Space;

/// The storage option that names the folder.
pub const CACHE: &str = "cache";
/// The storage option that limits its size.
pub const CACHE_BYTES: &str = "cache_bytes";

/// The cache that a storage's options ask for.
pub(crate) struct Cache {
    /// As the user named it.
    folder: PathBuf,
    /// Our own folder in it. Nothing outside this one is ever written or removed.
    space: Space,
    is_ready: OnceLock<Result<()>>,
}

impl Cache {
    /// It touches no file yet.
    pub fn from_options(options: &[(String, String)]) -> Result<Option<Self>> {
        let last = |wanted| options.iter().rfind(|(name, _)| name == wanted).map(|pair| &pair.1);
        let parse = |text: &String| {
            let wrong = |_| error!(Value, "cache_bytes must be a number of bytes, not {text:?}");
            text.parse().map_err(wrong)
        };
        let limit = last(CACHE_BYTES).map(parse).transpose()?;
        let folder = match last(CACHE) {
            None if limit.is_some() => {
                bail!(Value, "cache_bytes needs cache, which names a folder")
            }
            None => return Ok(None),
            Some(name) if name.is_empty() || url::scheme_of(name).is_some() => {
                bail!(Value, "cache must name a folder on the local disk")
            }
            Some(name) if name.starts_with('~') => {
                bail!(Value, "cache: only a shell expands ~, so give the folder's whole path")
            }
            Some(name) => std::path::absolute(name)?,
        };
        let space = Space::new(folder.join(format!("stridewise-{}", space::user())), limit);
        Ok(Some(Self { folder, space, is_ready: OnceLock::new() }))
    }

    /// Makes the folder, and refuses one that can never serve.
    pub fn prepare(&self) -> Result<()> {
        // Not `get_or_init`, whose lock a fork could catch held.
        if let Some(outcome) = self.is_ready.get() {
            return outcome.clone();
        }
        let folder = &self.folder;
        let outcome = self.make_folder().map_err(|e| e.within(format_args!("cache {folder:?}")));
        _ = self.is_ready.set(outcome.clone());
        outcome
    }

    fn make_folder(&self) -> Result<()> {
        let own = self.space.folder();
        match fs::create_dir_all(&self.folder).and_then(|()| create_private_folder(own)) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT)) => {
                return Ok(());
            }
            made => made?,
        }
        // Whoever can write here decides what is read.
        if fs::symlink_metadata(own)?.uid() != space::user() {
            let message = format!("{own:?} belongs to another user: name another folder");
            return Err(Error::os(libc::EACCES, message));
        }
        Ok(())
    }

    /// Tells that this process has opened the file at `url`, whose neighbours are then never evicted.
    pub fn note_opened(&self, url: &str) {
        space::keep_group(group_of(url));
    }

    /// Where one version of the file at `url` of a `store` is kept. There is no place for a file
    /// that could change without getting another version.
    fn entries(&self, store: &str, url: &str, stat: &Stat) -> Option<Entries> {
        if !shows_changes(&stat.version) {
            return None;
        }
        let name = XxHash3_128::oneshot(format!("{store}\0{url}").as_bytes());
        let version = format!("{name:x}\0{}\0{}", stat.size, stat.version);
        let folder = self.space.folder_of_group(group_of(url));
        Some(Entries::new(folder, name, XxHash3_64::oneshot(version.as_bytes())))
    }
}

/// The files of one remote folder are a *group*, and share a folder here.
fn group_of(url: &str) -> u64 {
    let place = url::split_query(url).0;
    XxHash3_64::oneshot(place.rsplit_once('/').map_or("", |(folder, _)| folder).as_bytes())
}

/// Whether a file with this version gets another when it changes. A time in whole seconds does so
/// only once that second is over, and 0 stands for no time at all.
fn shows_changes(version: &str) -> bool {
    let time =
        version.split_once([' ', '=']).filter(|(kind, _)| !kind.eq_ignore_ascii_case("etag"));
    let seconds = time.and_then(|(_, seconds)| seconds.parse::<f64>().ok());
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    match seconds {
        Some(seconds) if seconds.fract() == 0.0 => seconds > 0.0 && seconds + 2.0 <= now,
        _ => !version.is_empty(),
    }
}

/// What is kept may have taken credentials to fetch, so other users cannot read it.
fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
