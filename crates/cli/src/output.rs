//! Where the command may write.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stridewise::internal::{ErrorMethods, bail, checkpoint};
use stridewise::{Error, Result};
use tempfile::TempDir;

/// The files that a run reads, by identity, since links give a file many names.
pub(crate) struct Protected(HashSet<(u64, u64)>);

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl Protected {
    pub fn new(inputs: &[PathBuf]) -> Self {
        Self(inputs.iter().filter_map(|path| identity(path)).collect())
    }

    pub fn check(&self, output: &Path) -> Result<()> {
        if identity(output).is_some_and(|file| self.0.contains(&file)) {
            bail!(Value, "{}: this is an input, and is never overwritten", output.display());
        }
        Ok(())
    }
}

/// Files that enter a folder together, once all of them are whole.
pub(crate) struct Folder {
    path: PathBuf,
    stage: TempDir,
    names: HashSet<String>,
    /// Dropped after the stage.
    made: RemovedIfEmpty,
}

/// A folder that a failed run would otherwise leave behind.
struct RemovedIfEmpty(Option<PathBuf>);

impl Drop for RemovedIfEmpty {
    fn drop(&mut self) {
        _ = self.0.as_ref().map(fs::remove_dir);
    }
}

impl Folder {
    pub fn create(path: &Path) -> Result<Self> {
        if path.exists() && !path.is_dir() {
            bail!(Value, "{}: this is a file, and a folder is needed", path.display());
        }
        let made = RemovedIfEmpty((!path.exists()).then(|| path.to_owned()));
        let stage = fs::create_dir_all(path)
            .and_then(|()| tempfile::Builder::new().prefix(".stridewise-").tempdir_in(path))
            .map_err(|error| Error::from(error).within(path.display()))?;
        Ok(Self { path: path.to_owned(), stage, names: HashSet::new(), made })
    }

    /// Has `write` make a file, and gives its size. Whatever `stem` holds, the file is a visible
    /// one directly in the folder: what would say otherwise is spelled as in a URL.
    pub fn add(
        &mut self,
        stem: &str,
        extension: &str,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<usize> {
        let mut name = String::from(if stem.is_empty() { "%" } else { "" });
        for c in stem.chars() {
            match c.is_control() || matches!(c, '/' | '\\' | '%') || (c == '.' && name.is_empty()) {
                true => name += &format!("%{:02X}", c as u32),
                false => name.push(c),
            }
        }
        name = format!("{name}.{extension}");
        let (staged, destination) = (self.stage.path().join(&name), self.path.join(&name));
        if staged.exists() {
            bail!(Value, "{}: two arrays would share this file", destination.display());
        }
        write(&staged).map_err(|error| {
            let [staged, destination] = [&staged, &destination].map(|p| p.display().to_string());
            Error::new(error.kind(), error.to_string().replace(&staged, &destination))
        })?;
        self.names.insert(name);
        Ok(fs::metadata(staged)?.len() as usize)
    }

    /// Moves the files in, and removes any other whose name shows it to be `stale`.
    pub fn commit(mut self, inputs: &Protected, stale: impl Fn(&str) -> bool) -> Result<()> {
        let at_folder = |error| Error::from(error).within(self.path.display());
        let present = fs::read_dir(&self.path).map_err(at_folder)?.flatten();
        let mut old: Vec<_> =
            present.filter_map(|file| file.file_name().into_string().ok()).collect();
        old.retain(|name| stale(name) && !self.names.contains(name));
        self.names.iter().chain(&old).try_for_each(|name| inputs.check(&self.path.join(name)))?;
        checkpoint()?;
        for name in &self.names {
            fs::rename(self.stage.path().join(name), self.path.join(name)).map_err(at_folder)?;
        }
        self.made.0 = None;
        old.iter().try_for_each(|name| fs::remove_file(self.path.join(name)).map_err(at_folder))
    }
}
