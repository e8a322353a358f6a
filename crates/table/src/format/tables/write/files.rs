//! The file that a table is written to, or its numbered shards. They all appear at the end.

use stridewise_core::error::{Error, Result, bail};
use stridewise_store::atomic::{AtomicFile, ParkedFile};
use stridewise_store::location::Location;

use super::earlier::{Earlier, check_not_sharded};
use super::pattern::{Pattern, has_braces};

pub(super) struct Files {
    /// The one file, or the pattern of the shards' names.
    pub(super) location: Location,
    pattern: Option<Pattern>,
    pub(super) earlier: Earlier,
    /// Whether a file may have to be read back before it is complete.
    is_revisable: bool,
    complete: Vec<ParkedFile>,
    nbytes: u64,
}

/// What a writer has written.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    /// How many files.
    pub files: usize,
    /// Their bytes together.
    pub nbytes: u64,
}

impl Files {
    pub(super) fn new(location: Location, is_sharded: bool, is_revisable: bool) -> Result<Self> {
        let pattern = is_sharded.then(|| Pattern::of(location.path())).transpose()?;
        let earlier = match &pattern {
            Some(pattern) => {
                location.parent().create_folder()?;
                Earlier::find(&location, pattern)?
            }
            None if has_braces(location.path()) => bail!(
                Value,
                "braces in a name are for the numbers of shards: give their size as shard_bytes, \
                 or take the braces out"
            ),
            None => check_not_sharded(&location).map(|()| Earlier::default())?,
        };
        Ok(Self { location, pattern, earlier, is_revisable, complete: Vec::new(), nbytes: 0 })
    }

    /// Starts the file after the complete ones.
    pub(super) fn start(&self) -> Result<AtomicFile> {
        let location = match &self.pattern {
            Some(pattern) => self.location.with_file_name(pattern.name(self.complete.len())),
            None => self.location.clone(),
        };
        if self.is_revisable { location.create_revisable() } else { location.create() }
    }

    /// Takes a complete file.
    pub(super) fn add(&mut self, file: AtomicFile) -> Result<()> {
        self.nbytes += file.written();
        self.complete.push(file.park()?);
        Ok(())
    }

    /// Puts the complete files in their places.
    pub(super) fn commit(&mut self) -> Result<Written> {
        let written = Written { files: self.complete.len(), nbytes: self.nbytes };
        // The rest of a longer table of the same name would be read as rows of this one.
        let stale = self.earlier.shards.get(written.files..).unwrap_or_default();
        ParkedFile::commit_all(std::mem::take(&mut self.complete), stale)?;
        Ok(written)
    }
}

/// Makes a folder for the shards of several writers, or makes sure that it holds no file.
pub fn prepare_shard_folder(folder: &Location) -> Result<()> {
    let exists = folder.create_folder().and_then(|()| folder.exists());
    if exists.map_err(|failure| failure.within(folder))? && !folder.files_under()?.is_empty() {
        let remedy = "its files would be read with the new shards; remove them, or name another";
        return Err(Error::os(libc::EEXIST, format!("{folder} is not empty: {remedy}")));
    }
    Ok(())
}
