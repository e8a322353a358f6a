//! The file that a table is written to, or its numbered shards. They all appear at the end.

use std::path::Path;

use crate::internal::{ErrorMethods, warn};
use crate::store::{AtomicFile, Location, ParkedFile};
use crate::{Error, Result, bail};

pub(super) struct Files {
    /// The one file, or the pattern of the shards' names.
    pub(super) location: Location,
    pattern: Option<Pattern>,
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
        if is_sharded {
            location.parent().create_folder()?;
        } else if Pattern::of(location.path()).is_ok() {
            let remedy = "for shards, give their size (shard_bytes, or --shard-size)";
            warn(format!("{location} is written as one file of that very name; {remedy}"));
        }
        Ok(Self { location, pattern, is_revisable, complete: Vec::new(), nbytes: 0 })
    }

    /// Starts the file after the complete ones.
    pub(super) fn start(&self) -> Result<AtomicFile> {
        let location = self.shard(self.complete.len()).unwrap_or_else(|| self.location.clone());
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
        ParkedFile::commit_all(std::mem::take(&mut self.complete))?;
        // The rest of a longer table of the same name would be read as rows of this one.
        let next = (written.files..).map_while(|number| self.shard(number));
        for stale in next.take_while(|shard| shard.open().is_ok()) {
            stale.remove().unwrap_or_else(|failure| {
                let failure = failure.within(&stale);
                warn(format!("{failure}: remove this old shard, or it is read with the new ones"));
            });
        }
        Ok(written)
    }

    fn shard(&self, number: usize) -> Option<Location> {
        let Pattern { before, digits, after } = self.pattern.as_ref()?;
        Some(self.location.with_file_name(format!("{before}{number:0digits$}{after}")))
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

/// A file's name with a place for a number.
struct Pattern {
    before: String,
    /// The least number of digits.
    digits: usize,
    after: String,
}

impl Pattern {
    fn of(path: &Path) -> Result<Self> {
        let Some(pattern) = path.file_name().and_then(|name| Self::parse(name.to_str()?)) else {
            bail!(
                Value,
                "shards need one place for their number in the file's name, as in \
                 part-{{:05}}.parquet"
            );
        };
        Ok(pattern)
    }

    /// Reads `{}`, `{:05}` or `{:05d}`, as Python's `format` would.
    fn parse(name: &str) -> Option<Self> {
        let (before, rest) = name.split_once('{')?;
        let (place, after) = rest.split_once('}').filter(|(_, after)| !after.contains('{'))?;
        let digits = match place {
            "" | ":d" => 0,
            _ => place.strip_suffix('d').unwrap_or(place).strip_prefix(":0")?.parse::<u8>().ok()?,
        };
        Some(Self { before: before.into(), digits: digits.into(), after: after.into() })
    }
}
