//! Where the command may write.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use stridewise::{Error, Result};
use stridewise_core::error::{bail, error};
use stridewise_core::interrupt::{checkpoint, interruptible};
use stridewise_core::threads::{lock, map_on_threads};
use stridewise_store::atomic::ParkedFile;
use stridewise_store::location::Location;
use stridewise_store::walk::Listed;
use stridewise_table::format::bundle::{BundlePlan, Sink};
use tempfile::TempDir;

use crate::input::is_hidden;
use crate::overlap;

/// The files that a run reads.
pub(crate) struct Protected(HashSet<Identity>);

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// A device and an inode, since links give a local file many names.
    Local(u64, u64),
    /// A URL, less any slash at its end.
    Remote(PathBuf),
}

impl Identity {
    fn of(location: &Location) -> Option<Self> {
        match location.local_path() {
            Some(path) => fs::metadata(path).ok().map(|file| Self::Local(file.dev(), file.ino())),
            None => Some(Self::Remote(location.path().to_owned())),
        }
    }
}

impl Protected {
    pub fn new<'a>(inputs: impl IntoIterator<Item = &'a Location>) -> Self {
        Self(inputs.into_iter().filter_map(Identity::of).collect())
    }

    pub fn contains(&self, location: &Location) -> bool {
        Identity::of(location).is_some_and(|file| self.0.contains(&file))
    }

    pub fn check(&self, output: &Location) -> Result<()> {
        if self.contains(output) {
            bail!(
                Value,
                "{output}: this is an input, and is never overwritten; name another output"
            );
        }
        Ok(())
    }
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Replacing {
    /// Replace the output if it exists
    #[arg(long)]
    pub overwrite: bool,
}

impl Replacing {
    /// Fails if a file is at `output` and may not be replaced.
    pub fn check_file(self, output: &Location) -> Result<()> {
        if self.overwrite {
            return Ok(());
        }
        let found = match output.open() {
            Ok(_) => true,
            // Writing says what is wrong with a local path, such as a folder or a device.
            Err(_) if output.local_path().is_some() => false,
            Err(error)
                if let Some(libc::ENOENT | libc::ENOTDIR | libc::EISDIR) = error.raw_os_error() =>
            {
                false
            }
            Err(error) => {
                let doubt = "cannot tell whether this exists, which --overwrite does not ask";
                return Err(error.within(format_args!("{output}: {doubt}")));
            }
        };
        self.check(found.then_some(output))
    }

    /// Fails if there is an `existing` output and it may not be replaced.
    pub fn check(self, existing: Option<&Location>) -> Result<()> {
        match existing {
            Some(file) if !self.overwrite => {
                bail!(Value, "{file}: this exists; name another output, or give --overwrite")
            }
            _ => Ok(()),
        }
    }
}

/// Fails if the next run would take `output` for more of its input `source`, a folder or a glob.
/// `is_entered` says, from its name, whether a folder is read with a subfolder.
pub(crate) fn check_not_read_with(
    output: &Location,
    source: &Location,
    is_entered: impl Fn(&str) -> bool,
) -> Result<()> {
    let whole = |location: &Location| location.local_path().unwrap_or(location.path()).to_owned();
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    let glob = glob::Pattern::new(&whole(source).to_string_lossy());
    let mut is_read = glob.is_ok_and(|glob| glob.matches_path_with(&whole(output), options));
    let input = Protected::new([source]);
    let mut above = output.parent();
    while !is_read {
        is_read = input.contains(&above);
        match whole(&above).file_name() {
            Some(name) if is_entered(&name.to_string_lossy()) => above = above.parent(),
            _ => break,
        }
    }
    if is_read {
        bail!(Value, "{output}: this would be read as part of {source}; name an output outside it");
    }
    Ok(())
}

/// Files of arrays that enter a folder together, once all of them are whole.
pub(crate) struct Folder {
    location: Location,
    /// The files that it had before.
    pub earlier: Vec<Listed>,
    names: HashSet<String>,
    waiting: Waiting,
    /// Dropped after the files that wait.
    made: RemovedIfEmpty,
}

/// Where the new files are until then.
enum Waiting {
    /// In a hidden folder within the folder.
    Staged(TempDir),
    /// In a bucket, as uploads that are yet to be completed, by name.
    Parked(Mutex<HashMap<String, ParkedFile>>),
}

/// A folder that a failed run would otherwise leave behind.
struct RemovedIfEmpty(Option<PathBuf>);

impl Drop for RemovedIfEmpty {
    fn drop(&mut self) {
        _ = self.0.as_ref().map(fs::remove_dir);
    }
}

impl Folder {
    pub fn create(location: &Location) -> Result<Self> {
        if location.local_path().is_some_and(|path| path.exists() && !path.is_dir()) {
            bail!(Value, "{location}: this is a file, and a folder is needed");
        }
        let create = || -> Result<Self> {
            let is_new = !location.exists()?;
            let earlier = if is_new { Vec::new() } else { location.children()? };
            let made = RemovedIfEmpty(location.local_path().filter(|_| is_new).map(PathBuf::from));
            location.create_folder()?;
            let waiting = match location.local_path() {
                Some(path) => Waiting::Staged(TempDir::with_prefix_in(".stridewise-", path)?),
                None => Waiting::Parked(Mutex::default()),
            };
            Ok(Self { location: location.clone(), earlier, names: HashSet::new(), waiting, made })
        };
        create().map_err(|error| error.within(location))
    }

    /// Fails if the folder held anything that shows, and may not be written into.
    pub fn check_empty(&self, replacing: Replacing) -> Result<()> {
        let is_empty = || -> Result<bool> {
            Ok(match self.location.local_path() {
                Some(path) => fs::read_dir(path)?.flatten().all(|entry| is_hidden(&entry.path())),
                None => !self.location.exists()? || self.location.files_under()?.is_empty(),
            })
        };
        if !replacing.overwrite && !is_empty()? {
            let folder = &self.location;
            bail!(Value, "{folder}: this folder is not empty; name another, or give --overwrite");
        }
        Ok(())
    }

    /// Sets a file's name aside, and gives it. Whatever `stem` holds, the file is a visible one
    /// directly in the folder: what would say otherwise is spelled as in a URL.
    pub fn reserve(&mut self, stem: &str, extension: &str) -> Result<String> {
        let mut name = String::from(if stem.is_empty() { "%" } else { "" });
        for c in stem.chars() {
            match c.is_control() || matches!(c, '/' | '\\' | '%') || (c == '.' && name.is_empty()) {
                true => name += &format!("%{:02X}", c as u32),
                false => name.push(c),
            }
        }
        name = format!("{name}.{extension}");
        if !self.names.insert(name.clone()) {
            return Err(self.clash(&name));
        }
        Ok(name)
    }

    fn clash(&self, name: &str) -> Error {
        let file = self.location.join(name);
        error!(Value, "{file}: two arrays would share this file; --skip one of them")
    }

    /// Writes the file of a reserved name with the values that `fill` puts, and gives its size.
    pub fn write(
        &self,
        name: &str,
        plan: &BundlePlan<'_>,
        fill: &mut dyn FnMut(usize, &mut Sink<'_>) -> Result<()>,
    ) -> Result<usize> {
        let destination = self.location.join(name);
        match &self.waiting {
            Waiting::Staged(stage) => {
                let staged = stage.path().join(name);
                // A file system that ignores case takes names that differ for the same.
                if staged.exists() {
                    return Err(self.clash(name));
                }
                plan.write_to(&Location::local(&staged), fill).map_err(|error| {
                    let (staged, destination) =
                        (staged.display().to_string(), destination.to_string());
                    Error::new(error.kind(), error.to_string().replace(&staged, &destination))
                })?;
                Ok(fs::metadata(staged)?.len() as usize)
            }
            Waiting::Parked(parked) => {
                let file = plan.park_at(&destination, fill)?;
                let nbytes = file.size();
                lock(parked).insert(name.to_owned(), file);
                Ok(nbytes)
            }
        }
    }

    /// Whether this run has a file of the same name.
    pub fn replaces(&self, file: &Listed) -> bool {
        file.relative.to_str().is_some_and(|name| self.names.contains(name))
    }

    /// Moves the files in, and removes those of `stale` that they do not replace.
    pub fn commit(mut self, inputs: &Protected, stale: &[Listed]) -> Result<()> {
        let mut names: Vec<_> = self.names.iter().collect();
        names.sort_unstable();
        names.iter().try_for_each(|name| inputs.check(&self.location.join(name)))?;
        let stale = stale.iter().filter(|file| !self.replaces(file));
        let stale: Vec<_> = stale.map(|listed| listed.file.location()).collect();
        stale.iter().try_for_each(|file| inputs.check(file))?;
        checkpoint()?;
        let parked = match &self.waiting {
            Waiting::Staged(stage) => {
                let adopt = |name: &&String| {
                    let destination = self.location.join(name);
                    ParkedFile::adopt(stage.path().join(name), destination.path().to_owned())
                        .map_err(|error| error.within(destination))
                };
                let files = names.iter().map(adopt).collect::<Result<_>>()?;
                let stale: Vec<_> = stale.into_iter().cloned().collect();
                ParkedFile::commit_all(files, &stale).map_err(|e| e.within(&self.location))?;
                self.made.0 = None;
                return Ok(());
            }
            Waiting::Parked(parked) => parked,
        };
        // Stopping from here on would leave a mix of old and new files.
        let threads = overlap::at_once(&self.location);
        let done = AtomicUsize::new(0);
        let commit = |name: &&String| {
            let file = lock(parked).remove(*name);
            file.map_or(Ok(()), ParkedFile::commit)
                .map_err(|e| e.within(self.location.join(name)))?;
            Ok(done.fetch_add(1, Ordering::Relaxed))
        };
        let remove = |file: &&Location| {
            file.remove().map_err(|error| {
                error.within(format_args!("the old {file} would be read with the new files"))
            })
        };
        let halfway = |error| ParkedFile::halfway(error, done.load(Ordering::Relaxed), names.len());
        interruptible(|| false, || map_on_threads(threads, &names, commit)).map_err(halfway)?;
        interruptible(|| false, || map_on_threads(threads, &stale, remove)).map(drop)
    }
}

/// The error for a `file` that no new one replaces, and that nothing tells from the user's own.
pub(crate) fn in_the_way(file: &Listed) -> Error {
    let remedy = "remove it and any others like it, or write to another folder";
    error!(Value, "{}: this would be read along with the new files; {remedy}", file.file)
}
