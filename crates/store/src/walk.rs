//! Finds the files in a folder, or those that match a glob.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_core::interrupt::checkpoint;

use crate::file::StoredFile;
use crate::location::{Location, Target};
use crate::order::natural_order;
use crate::retry::is_transient;
use crate::system::{Contents, FileSystem, Stat, is_absent};
use crate::{local, url};

/// What a source names.
#[derive(Debug)]
pub enum Found {
    /// One file.
    File(StoredFile),
    /// A folder.
    Folder,
    /// The files that match a glob, in natural order, or those that braces name, in their order. A
    /// glob may have none.
    Matches(Vec<Listed>),
}

/// A file that was found in a folder or by a glob.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Its path below the folder, or below the part of the glob that has no wildcard.
    pub relative: PathBuf,
    /// The file.
    pub file: StoredFile,
}

impl Listed {
    /// The folder that its relative path starts from.
    pub fn base(&self) -> Location {
        self.relative.iter().fold(self.file.location().clone(), |place, _| place.parent())
    }
}

/// Which folders to enter and which files to keep, by their relative paths.
pub(super) struct Filter<'a> {
    pub enters: &'a dyn Fn(&Path) -> bool,
    pub keeps: &'a dyn Fn(&Path) -> bool,
}

impl Location {
    /// What is here. A name that exists is never taken for a glob or for braces.
    pub fn find(&self) -> Result<Found> {
        self.find_unless(self.open())
    }

    /// What is at each place, with the files asked for all at once. An error names its place.
    pub fn find_all(locations: &[Self]) -> Result<Vec<Found>> {
        let opened = locations.iter().zip(Self::open_each(locations));
        let find = |(location, file): (&Self, Result<StoredFile>)| {
            location.find_unless(file).map_err(|error| error.within(location))
        };
        opened.map(find).collect()
    }

    /// [`Location::find`] for a place that is likely to be a folder. A bucket is listed while it is
    /// asked for a file of this name, which saves two waits. If that shows a folder, this also gives
    /// what [`Location::files_in`] would.
    pub fn find_likely_folder(
        &self,
        enters: &dyn Fn(&Path) -> bool,
    ) -> Result<(Found, Option<Vec<Listed>>)> {
        let listing = match &self.target {
            Target::Remote { system, url } if !self.is_pattern() => system.list_on_a_guess(url),
            _ => None,
        };
        let opened = self.open();
        if let Some(listing) = listing.filter(|_| opened.as_ref().is_err_and(is_absent)) {
            match listing.wait() {
                Ok(top) if !top.files.is_empty() || !top.folders.is_empty() => {
                    let files = self.walk_from(Some(top), &Filter { enters, keeps: &|_| true })?;
                    return Ok((Found::Folder, Some(files)));
                }
                Err(stopped) if stopped.kind() == ErrorKind::Interrupted => return Err(stopped),
                // A guess that failed proves nothing, so the search below gives the error, if any.
                _ => {}
            }
        }
        Ok((self.find_unless(opened)?, None))
    }

    /// Looks for a folder or a glob's matches, unless a file was `opened` here.
    fn find_unless(&self, opened: Result<StoredFile>) -> Result<Found> {
        let is_glob = self.is_pattern();
        match opened {
            Err(error) if is_absent(&error) || is_glob && is_too_long(&error) => {
                if error.raw_os_error() == Some(libc::EISDIR) || self.is_folder()? {
                    Ok(Found::Folder)
                } else if is_glob {
                    self.matches().map(Found::Matches)
                } else {
                    Err(error)
                }
            }
            // The right to a folder's files need not cover the folder's own name.
            Err(error)
                if error.raw_os_error() == Some(libc::EACCES) && self.local_path().is_none() =>
            {
                match self.is_folder() {
                    Ok(true) => Ok(Found::Folder),
                    _ if is_glob => self.matches().map(Found::Matches),
                    Err(stopped) if stopped.kind() == ErrorKind::Interrupted => Err(stopped),
                    _ => Err(error),
                }
            }
            // A web server may answer anything to braces, which no URL should have.
            Err(error) if is_refusal(&error) && self.stands_for_list() => {
                self.matches().map(Found::Matches)
            }
            // Some tools make a folder in a bucket by writing an empty object of its name.
            Ok(file) if file.size() == 0 && !file.is_local() && self.is_literal_folder()? => {
                Ok(Found::Folder)
            }
            opened => opened.map(Found::File),
        }
    }

    /// The files directly in this folder, hidden ones too, in natural order.
    pub fn children(&self) -> Result<Vec<Listed>> {
        self.files_in(&|_| false)
    }

    /// The files in this folder and in the folders that `enters` accepts, in natural order.
    pub fn files_in(&self, enters: &dyn Fn(&Path) -> bool) -> Result<Vec<Listed>> {
        self.walk(&Filter { enters, keeps: &|_| true })
    }

    /// Every file below this folder, the matches of this glob, or this one file, in natural order
    /// and without those that are hidden. An error names the place.
    pub fn files_under(&self) -> Result<Vec<Listed>> {
        self.find().and_then(|found| self.files_of(found)).map_err(|error| error.within(self))
    }

    /// [`files_under`](Self::files_under), for what has been `found` here.
    pub fn files_of(&self, found: Found) -> Result<Vec<Listed>> {
        let is_shown = |path: &Path| !begins_with(path, b".");
        match found {
            Found::File(file) => {
                let relative = self.path().file_name().unwrap_or_default().into();
                Ok(vec![Listed { relative, file }])
            }
            Found::Folder => self.walk(&Filter { enters: &is_shown, keeps: &is_shown }),
            Found::Matches(files) => Ok(files),
        }
    }

    /// Whether a folder has this very name, wildcards and all. A store may refuse to say.
    pub(super) fn is_literal_folder(&self) -> Result<bool> {
        self.is_folder().or_else(|error| if is_refusal(&error) { Ok(false) } else { Err(error) })
    }

    pub(super) fn walk(&self, filter: &Filter<'_>) -> Result<Vec<Listed>> {
        self.walk_from(None, filter)
    }

    /// `top` is what is directly in this folder, if it is remote and has been listed already.
    fn walk_from(&self, top: Option<Contents>, filter: &Filter<'_>) -> Result<Vec<Listed>> {
        let mut found = match &self.target {
            Target::Local(path) => walk_disk(path, filter)?,
            Target::Remote { system, url } => {
                let top = top.map_or_else(|| system.list(url, false).wait(), Ok)?;
                walk_remote(system.as_ref(), url, top, filter)?
            }
        };
        found.sort_unstable_by(|(a, _), (b, _)| natural_order(a, b));
        let listed = |(relative, stat): (PathBuf, Stat)| {
            let file = StoredFile::new(self.join(&relative), stat);
            Listed { relative, file }
        };
        Ok(found.into_iter().map(listed).collect())
    }
}

/// Whether the last name of `path` begins with one of these bytes.
pub fn begins_with(path: &Path, marks: &[u8]) -> bool {
    let first = path.file_name().and_then(|name| name.as_encoded_bytes().first());
    first.is_some_and(|byte| marks.contains(byte))
}

/// Whether asking again would give the same error.
pub(super) fn is_refusal(error: &Error) -> bool {
    error.kind() != ErrorKind::Interrupted && !is_transient(error)
}

fn is_too_long(error: &Error) -> bool {
    error.raw_os_error() == Some(libc::ENAMETOOLONG)
}

/// Follows symbolic links, except those to a folder that is being walked.
fn walk_disk(root: &Path, filter: &Filter<'_>) -> Result<Vec<(PathBuf, Stat)>> {
    let mut found = Vec::new();
    let mut waiting = vec![(PathBuf::new(), Vec::new())];
    while let Some((folder, mut ancestors)) = waiting.pop() {
        let name_folder = |error: std::io::Error| match folder.as_os_str().is_empty() {
            true => Error::from(error),
            false => Error::from(error).within(folder.display()),
        };
        let absolute = root.join(&folder);
        let metadata = fs::metadata(&absolute).map_err(name_folder)?;
        if ancestors.contains(&(metadata.dev(), metadata.ino())) {
            continue;
        }
        ancestors.push((metadata.dev(), metadata.ino()));
        for entry in fs::read_dir(absolute).map_err(name_folder)? {
            checkpoint()?;
            let entry = entry?;
            let (relative, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            if kind.is_dir() || kind.is_symlink() && entry.path().is_dir() {
                if (filter.enters)(&relative) {
                    waiting.push((relative, ancestors.clone()));
                }
            } else if (filter.keeps)(&relative) {
                let metadata =
                    if kind.is_symlink() { fs::metadata(entry.path()) } else { entry.metadata() };
                // A dangling link is kept, so that reading it fails and no rows go missing unseen.
                found.push((relative, metadata.as_ref().map(local::stat_of).unwrap_or_default()));
            }
        }
    }
    Ok(found)
}

/// Lists, all at once, everything below each folder of `top` that is entered.
fn walk_remote(
    system: &dyn FileSystem,
    root: &str,
    top: Contents,
    filter: &Filter<'_>,
) -> Result<Vec<(PathBuf, Stat)>> {
    let entered = top.folders.iter().filter(|folder| (filter.enters)(folder.as_ref()));
    let listings: Vec<_> =
        entered.map(|folder| (folder, system.list(&url::join(root, folder), true))).collect();
    let mut found: Vec<_> = top.files.into_iter().map(|(name, stat)| (name.into(), stat)).collect();
    for (folder, listing) in listings {
        for (name, stat) in listing.wait()?.files {
            let relative = PathBuf::from(format!("{folder}/{name}"));
            let mut above = relative.ancestors().skip(1).filter(|path| *path != Path::new(""));
            if above.all(filter.enters) {
                found.push((relative, stat));
            }
        }
    }
    found.retain(|(relative, _)| (filter.keeps)(relative));
    Ok(found)
}
