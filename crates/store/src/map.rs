//! Files as memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::{MmapMut, MmapOptions};
use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;

use crate::file::StoredFile;
use crate::mappings::Listed;

/// Writable mappings count against a limit on data (`ulimit -d`), and get one part in this many.
const PARTS_OF_DATA_LIMIT: usize = 32;

/// The bytes of the writable mappings that are alive.
static WRITABLE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Maps a range of a file, flagged read-only.
///
/// The mapping is private and copy-on-write, so a consumer that ignores the flag can neither crash
/// nor change the file. It reserves no swap, so the file may be larger than memory. Where the system
/// would count it as memory all the same, it is truly read-only instead.
pub(super) fn map_range(file: &File, range: Range<usize>) -> Result<Buffer> {
    let mut options = MmapOptions::new();
    options.offset(range.start as u64).len(range.len()).no_reserve_swap();
    let writable_bytes = WRITABLE_BYTES.load(Ordering::Relaxed).saturating_add(range.len());
    if writable_bytes <= data_limit() / PARTS_OF_DATA_LIMIT
        // SAFETY: the docs make it the user's duty not to truncate or rewrite a mapped file.
        && let Ok(mut mapping) = unsafe { options.map_copy(file) }
    {
        let start = mapping.as_mut_ptr();
        // SAFETY: the mapping owns these bytes, and moving it leaves them where they are.
        return Ok(unsafe {
            Buffer::from_raw_parts(start, range.len(), false, Writable::new(mapping))
        });
    }
    // SAFETY: the user's duty, as above.
    let mapping = unsafe { options.map_copy_read_only(file)? };
    // SAFETY: the mapping owns these bytes, and the buffer does not write them.
    Ok(unsafe { Buffer::from_raw_parts(mapping.as_ptr().cast_mut(), range.len(), false, mapping) })
}

/// [`map_range`] of `file`, which is `stored` opened, so that a change of it can be noticed.
pub(super) fn map_stored(stored: &StoredFile, file: &File, range: Range<usize>) -> Result<Buffer> {
    let bytes = map_range(file, range)?;
    let start = bytes.as_ptr().cast_mut();
    let len = bytes.len();
    // A tuple is dropped from its first part on, so the pages leave the list before they go.
    let owner = (Listed::new(bytes.as_slice(), stored), bytes);
    // SAFETY: the owner keeps these bytes alive, and the buffer does not write them.
    Ok(unsafe { Buffer::from_raw_parts(start, len, false, owner) })
}

/// A mapping that counts among [`WRITABLE_BYTES`].
struct Writable(MmapMut);

impl Writable {
    fn new(mapping: MmapMut) -> Self {
        WRITABLE_BYTES.fetch_add(mapping.len(), Ordering::Relaxed);
        Self(mapping)
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        WRITABLE_BYTES.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

fn data_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call writes only to `limit`, which stays as it is if the call fails.
    unsafe { libc::getrlimit(libc::RLIMIT_DATA, &raw mut limit) };
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
}

/// Has the system start to read a range of a file into its cache.
#[cfg(target_os = "linux")]
pub(super) fn will_need(file: &File, range: Range<usize>) {
    use std::os::fd::AsRawFd;
    let (start, len) = (range.start as libc::off_t, range.len() as libc::off_t);
    // SAFETY: the descriptor is open, and advice touches no memory of ours.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), start, len, libc::POSIX_FADV_WILLNEED) };
}

#[cfg(not(target_os = "linux"))]
pub(super) fn will_need(_file: &File, _range: Range<usize>) {}
