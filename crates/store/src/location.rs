//! A place where a file or a folder is, or may come to be.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use stridewise_core::error::{Error, Result};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::Task;

use crate::atomic::AtomicFile;
use crate::cache::Cache;
use crate::file::StoredFile;
use crate::in_flight::InFlight;
use crate::storage::Storage;
use crate::system::{FileSystem, Stat, is_absent};
use crate::{local, url};

/// How many files are asked for before the first answer is looked at. A range that is mistyped then
/// fails at its first missing file, and not after a request for each.
const STATS_AHEAD: usize = 1024;

/// A path or a URL, with the means to reach it. It prints without secrets.
#[derive(Clone)]
pub struct Location {
    shown: PathBuf,
    pub(super) target: Target,
    /// The one that located it, or the place that it was found from.
    storage: Option<Storage>,
}

#[derive(Clone)]
pub(super) enum Target {
    /// An absolute path, so that a change of directory does no harm.
    Local(PathBuf),
    Remote {
        system: Arc<dyn FileSystem>,
        url: String,
    },
}

impl Location {
    /// A place on the local disk.
    pub fn local(path: impl AsRef<Path>) -> Self {
        let shown = path.as_ref().to_owned();
        let absolute = std::path::absolute(&shown).unwrap_or_else(|_| shown.clone());
        Self { shown, target: Target::Local(absolute), storage: None }
    }

    pub(super) fn remote(system: Arc<dyn FileSystem>, url: String) -> Self {
        let shown = url::without_secrets(&url).into();
        Self { shown, target: Target::Remote { system, url }, storage: None }
    }

    pub(super) fn storage(&self) -> Option<&Storage> {
        self.storage.as_ref()
    }

    /// Where what is fetched from here is kept.
    pub(super) fn cache(&self) -> Option<&Arc<Cache>> {
        self.storage()?.cache().ok()?
    }

    pub(super) fn reached_by(self, storage: Option<&Storage>) -> Self {
        Self { storage: storage.cloned(), ..self }
    }

    /// The absolute path, if this is on the local disk.
    pub fn local_path(&self) -> Option<&Path> {
        match &self.target {
            Target::Local(path) => Some(path),
            Target::Remote { .. } => None,
        }
    }

    /// The name as it is shown, from which to take an extension or an order.
    pub fn path(&self) -> &Path {
        &self.shown
    }

    /// The name to pass on as a source. It may hold secrets.
    pub fn given(&self) -> PathBuf {
        match &self.target {
            Target::Local(_) => self.shown.clone(),
            Target::Remote { url, .. } => url.into(),
        }
    }

    /// The name that means this place from any directory. It may hold secrets.
    pub(super) fn absolute(&self) -> &Path {
        match &self.target {
            Target::Local(path) => path,
            Target::Remote { url, .. } => url.as_ref(),
        }
    }

    /// Another place in the same store: what `of_path` makes of a local one, or `of_url` of a URL.
    fn moved(
        &self,
        of_path: impl Fn(&Path) -> PathBuf,
        of_url: impl FnOnce(&str) -> String,
    ) -> Self {
        let place = match &self.target {
            Target::Local(path) => Self {
                shown: of_path(&self.shown),
                target: Target::Local(of_path(path)),
                storage: None,
            },
            Target::Remote { system, url } => Self::remote(system.clone(), of_url(url)),
        };
        place.reached_by(self.storage())
    }

    /// The place of `name` in this folder.
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        let name = name.as_ref();
        self.moved(|path| path.join(name), |url| url::join(url, &name.to_string_lossy()))
    }

    /// As [`join`](Self::join), for a name that was written as part of this URL, with any escapes.
    pub(super) fn join_written(&self, name: &Path) -> Self {
        self.moved(|path| path.join(name), |url| url::join_written(url, name.display()))
    }

    /// The folder that holds this.
    pub fn parent(&self) -> Self {
        self.moved(|path| path.parent().unwrap_or(path).to_owned(), url::parent)
    }

    /// The place of `name` beside this.
    pub fn with_file_name(&self, name: impl AsRef<Path>) -> Self {
        self.parent().join(name)
    }

    /// The place whose name has another ending, which `rename` gives it. A URL keeps its query.
    /// One that ends with its host or bucket stays as it is, since that would be someone else's.
    pub fn renamed(&self, rename: impl Fn(&Path) -> PathBuf) -> Self {
        self.moved(&rename, |url| {
            if url::is_only_a_host(url) {
                return url.to_owned();
            }
            let (name, query) = url::split_query(url);
            format!("{}{query}", rename(name.as_ref()).display())
        })
    }

    /// The file that is here now.
    pub fn open(&self) -> Result<StoredFile> {
        Ok(StoredFile::new(self.clone(), self.stat().wait()?))
    }

    /// What [`open`](Self::open) gives for each place, asked for many at a time.
    pub fn open_each(locations: &[Self]) -> impl Iterator<Item = Result<StoredFile>> {
        let mut unasked = locations.iter();
        let mut stats = InFlight::default();
        locations.iter().map(move |location| {
            stats.fill_to(STATS_AHEAD, || unasked.next().map(Self::stat));
            let stat = stats.pop().expect("each place has been asked for");
            checkpoint()?;
            Ok(StoredFile::new(location.clone(), stat.wait()?))
        })
    }

    fn stat(&self) -> Task<Stat> {
        match &self.target {
            Target::Local(path) => Task::ready(local::stat(path).map_err(|e| self.hint(e))),
            Target::Remote { system, url } => system.stat(url),
        }
    }

    /// Names the likely cause of an absence, where the system's own words would mislead.
    fn hint(&self, error: Error) -> Error {
        if error.raw_os_error() == Some(libc::ENOENT) && self.shown.starts_with("~") {
            return Error::os(libc::ENOENT, "No such file or directory: only a shell expands ~");
        }
        error
    }

    /// Whether a file or a folder is here.
    pub fn exists(&self) -> Result<bool> {
        if let Target::Local(path) = &self.target {
            return Ok(path.exists());
        }
        match self.open() {
            Ok(_) => Ok(true),
            Err(error) if is_absent(&error) => self.is_folder(),
            Err(error) => Err(error),
        }
    }

    /// In a bucket, a folder is the start of some file's name.
    pub fn is_folder(&self) -> Result<bool> {
        match &self.target {
            Target::Local(path) => Ok(path.is_dir()),
            Target::Remote { system, url } => system.is_folder(url),
        }
    }

    /// Removes the file that is here.
    pub fn remove(&self) -> Result<()> {
        match &self.target {
            Target::Local(path) => Ok(fs::remove_file(path)?),
            Target::Remote { system, url } => system.remove(url),
        }
    }

    /// Makes this folder and those above it. Elsewhere than on disk, they come with their files.
    pub fn create_folder(&self) -> Result<()> {
        Ok(self.local_path().map_or(Ok(()), fs::create_dir_all)?)
    }

    /// Starts the file that is to be here. It is written from front to back.
    pub fn create(&self) -> Result<AtomicFile> {
        AtomicFile::start(self, false).map_err(|error| self.hint(error))
    }

    /// Starts a file that can also seek and be read back, for which a URL needs a local copy.
    pub fn create_revisable(&self) -> Result<AtomicFile> {
        AtomicFile::start(self, true).map_err(|error| self.hint(error))
    }

    /// The deepest folder that holds all these places, and the path of each below it. There is none
    /// if they are in different stores.
    pub fn below_common_folder(places: &[&Self]) -> Option<(Self, Vec<PathBuf>)> {
        let mut folder = (*places.first()?).clone();
        for place in places {
            while place.path_below(&folder).is_none_or(|path| path.as_os_str().is_empty()) {
                folder = folder.split_name()?.0;
            }
        }
        let paths = places.iter().map(|place| place.path_below(&folder).map(Path::to_owned));
        let paths = paths.collect::<Option<_>>()?;
        Some((folder, paths))
    }

    fn path_below(&self, folder: &Self) -> Option<&Path> {
        let own = self.local_path().unwrap_or(&self.shown);
        own.strip_prefix(folder.local_path().unwrap_or(&folder.shown)).ok()
    }

    /// The folder above this one, and this one's name in it. The top of a disk or bucket has none.
    pub fn split_name(&self) -> Option<(Self, PathBuf)> {
        let Some(path) = self.local_path() else {
            let name = self.path().file_name().filter(|_| self.path().iter().count() > 2)?;
            return Some((self.parent(), name.into()));
        };
        let path = if path.ends_with("..") { path.canonicalize().ok()? } else { path.to_owned() };
        Some((Self::local(path.parent()?), path.file_name()?.into()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.display().fmt(f)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.absolute() == other.absolute()
    }
}

impl Eq for Location {}

impl Hash for Location {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.absolute().hash(state);
    }
}
