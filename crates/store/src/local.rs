//! Reading files on the local disk.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::Buffer;

use super::map;
use crate::fetch::AlignedBlock;
use crate::file::StoredFile;
use crate::map::map_stored;
use crate::system::{Stat, changed};

/// A shorter range is read, which is quicker, and a process may have only so many mappings.
const MAPPED_FROM: usize = 256 << 10;

/// The version of the file at `path`.
pub(super) fn stat(path: &Path) -> Result<Stat> {
    let metadata = fs::metadata(path)?;
    require_regular(&metadata)?;
    Ok(stat_of(&metadata))
}

pub(super) fn stat_of(metadata: &Metadata) -> Stat {
    let version = format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec());
    Stat { size: metadata.len() as usize, version }
}

/// Opens `stored`, which is at `path`, unless it has changed.
fn open(stored: &StoredFile, path: &Path) -> Result<File> {
    let file = open_at_once(path)?;
    let metadata = file.metadata()?;
    require_regular(&metadata)?;
    if stat_of(&metadata) != *stored.stat() {
        return Err(changed());
    }
    stored.usage().set_inode(metadata.ino());
    Ok(file)
}

/// A plain `open` of a pipe would wait for its writer.
fn open_at_once(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Maps all of `stored`, which is at `path`.
pub(super) fn map_whole(stored: &StoredFile, path: &Path) -> Result<Buffer> {
    map_stored(stored, &open(stored, path)?, 0..stored.size())
}

/// These ranges of `stored`, which is at `path`.
pub(super) fn read_ranges(
    stored: &StoredFile,
    path: &Path,
    ranges: &[Range<usize>],
) -> Result<Vec<Buffer>> {
    let file = open(stored, path)?;
    let bytes_of = |range: &Range<usize>| match range.len() >= MAPPED_FROM {
        true => map_stored(stored, &file, range.clone()),
        false => read(&file, range.clone()),
    };
    ranges.iter().map(bytes_of).collect()
}

fn read(file: &File, range: Range<usize>) -> Result<Buffer> {
    let mut block = AlignedBlock::new(range.clone())?;
    match file.read_exact_at(block.room(), range.start as u64) {
        Ok(()) => block.finish(),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(changed()),
        Err(error) => Err(error.into()),
    }
}

/// Asks the system to start reading these ranges. Reading them reports any error.
pub(super) fn read_ahead(path: &Path, ranges: &[Range<usize>]) {
    if let Ok(file) = open_at_once(path) {
        ranges.iter().for_each(|range| map::will_need(&file, range.clone()));
    }
}

/// Refuses folders, pipes and devices, which can be neither mapped nor replaced.
pub(super) fn require_regular(metadata: &Metadata) -> Result<()> {
    if metadata.is_dir() {
        return Err(io::Error::from_raw_os_error(libc::EISDIR).into());
    }
    if !metadata.is_file() {
        bail!(Io, "not a regular file, but a pipe, a socket or a device");
    }
    Ok(())
}
