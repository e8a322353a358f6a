//! Files as memory.
#![allow(unsafe_code)]

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;

use memmap2::MmapOptions;

use crate::{Buffer, Result, bail};

/// Maps a whole file, flagged read-only.
///
/// The mapping is private and copy-on-write, so a consumer that ignores the flag can neither crash
/// nor change the file. It reserves no swap, so the file may be larger than memory.
pub(crate) fn map(path: &Path) -> Result<Buffer> {
    // Opening a pipe would wait for its writer.
    require_regular(&fs::metadata(path)?)?;
    let file = File::open(path)?;
    // SAFETY: the docs make it the user's duty not to truncate or rewrite a mapped file in place.
    let mut mapping = unsafe { MmapOptions::new().no_reserve_swap().map_copy(&file)? };
    let (start, len) = (mapping.as_mut_ptr(), mapping.len());
    // SAFETY: the mapping owns these bytes, and moving it leaves them where they are.
    Ok(unsafe { Buffer::from_raw_parts(start, len, false, mapping) })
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
