//! Where the command may write.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;

use stridewise::internal::{
    BundlePlan, ErrorMethods, Listed, Location, ParkedFile, Sink, bail, checkpoint, interruptible,
    lock, warn,
};
use stridewise::{Error, Result};
use tempfile::TempDir;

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

/// Warns if the next reader of the input `folder` would take `output` for more of its data.
/// `is_entered` says, from its name, whether that reader enters a subfolder.
pub(crate) fn warn_if_read_with(
    output: &Location,
    folder: &Location,
    is_entered: impl Fn(&str) -> bool,
) {
    let (input, mut above) = (Protected::new([folder]), output.parent());
    while !input.contains(&above) {
        match above.local_path().unwrap_or(above.path()).file_name() {
            Some(name) if is_entered(&name.to_string_lossy()) => above = above.parent(),
            _ => return,
        }
    }
    warn(format!("{output} is in {folder}, and will be read with it; move it away"));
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

    /// Where large temporary files may go: on the disk that is to hold the output, if it is local.
    pub fn scratch(&self) -> PathBuf {
        match &self.waiting {
            Waiting::Staged(stage) => stage.path().to_owned(),
            Waiting::Parked(_) => std::env::temp_dir(),
        }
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
        // A file system that ignores case takes names that differ for the same.
        let is_taken =
            matches!(&self.waiting, Waiting::Staged(stage) if stage.path().join(&name).exists());
        if is_taken || !self.names.insert(name.clone()) {
            let file = self.location.join(&name);
            bail!(Value, "{file}: two arrays would share this file; --skip one of them");
        }
        Ok(name)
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
        // Stopping from here on would leave a mix of old and new files.
        let threads = overlap::at_once(&self.location);
        overlap::map(&names, threads, |name| {
            interruptible(|| false, || self.move_in(name))
                .map_err(|error| error.within(self.location.join(name)))
        })?;
        self.made.0 = None;
        overlap::map(&stale, threads, |file| {
            interruptible(|| false, || file.remove()).map_err(|error| error.within(file))
        })
        .map(drop)
    }

    fn move_in(&self, name: &str) -> Result<()> {
        match &self.waiting {
            Waiting::Staged(stage) => {
                Ok(fs::rename(stage.path().join(name), self.location.path().join(name))?)
            }
            Waiting::Parked(parked) => {
                let file = lock(parked).remove(name);
                file.map_or(Ok(()), ParkedFile::commit)
            }
        }
    }
}
