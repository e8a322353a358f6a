//! The files in which pages are kept.
//!
//! An entry begins with a *record* for each of its pages: a tag of the version, and the page's
//! checksum, both of 8 bytes. The pages follow, each in its own place, with holes for those that are
//! missing. Processes that write the same page write the same bytes, so they need not take turns.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use twox_hash::XxHash3_64;

use super::{create_private_folder, space};
use crate::map::will_need;

/// Fetches are widened to whole pages. Small ones waste little beside a narrow column.
pub(super) const PAGE_BYTES: usize = 16 << 10;
/// The most bytes of pages in one entry.
const ENTRY_BYTES: usize = 16 << 20;
const RECORD_BYTES: usize = 16;
const HEADER_BYTES: usize = ENTRY_BYTES / PAGE_BYTES * RECORD_BYTES;
/// What a disk usually allots at a time.
const DISK_BLOCK_BYTES: usize = 4 << 10;
/// Pages are read and checked this many bytes at a time, while they are in the processor's cache.
const STEP_BYTES: usize = 256 << 10;

/// The entries of one version of a file. A later version takes over the same ones.
///
/// Every range here is of the remote file. It begins with a page, and ends with one or with the file.
pub(super) struct Entries {
    folder: PathBuf,
    name: u128,
    version: u64,
}

impl Entries {
    pub fn new(folder: PathBuf, name: u128, version: u64) -> Self {
        // A hole in the records reads as zero, which must be no version's tag.
        Self { folder, name, version: version | 1 }
    }

    /// From the first page of `range` that has no record to the last. The disk starts on the others.
    pub fn missing(&self, range: Range<usize>) -> Option<Range<usize>> {
        let mut missing: Option<Range<usize>> = None;
        for stretch in by_entry(range) {
            let records = self.open(&stretch).and_then(|file| {
                will_need(&file, place_of(&stretch)..place_of(&stretch) + stretch.len());
                read_records(&file, &stretch)
            });
            let records = records.unwrap_or_default();
            for (number, start) in stretch.clone().step_by(PAGE_BYTES).enumerate() {
                let tag = records.get(number * RECORD_BYTES..).and_then(<[u8]>::first_chunk);
                if tag != Some(&self.version.to_le_bytes()) {
                    missing.get_or_insert(start..start).end = stretch.end.min(start + PAGE_BYTES);
                }
            }
        }
        missing
    }

    /// Fills `out` with the pages from `start` on, and fails unless all are sound.
    pub fn read(&self, start: usize, out: &mut [u8]) -> io::Result<()> {
        for stretch in by_entry(start..start + out.len()) {
            let file = self.open(&stretch)?;
            let records = read_records(&file, &stretch)?;
            let mut records = records.chunks(RECORD_BYTES);
            let steps = out[stretch.start - start..stretch.end - start].chunks_mut(STEP_BYTES);
            for (at, step) in stretch.clone().step_by(STEP_BYTES).zip(steps) {
                file.read_exact_at(step, (place_of(&stretch) + at - stretch.start) as u64)?;
                if !self.records_of(at, step).all(|record| records.next() == Some(&record)) {
                    return Err(io::ErrorKind::InvalidData.into());
                }
            }
            space::note_use(&file);
        }
        Ok(())
    }

    /// The most room on the disk that writing `range` can take.
    pub fn room_for(range: Range<usize>) -> usize {
        let blocks = |nbytes: usize| nbytes.next_multiple_of(DISK_BLOCK_BYTES);
        let records = |len: usize| len.div_ceil(PAGE_BYTES) * RECORD_BYTES;
        let room = |len: usize| blocks(len) + blocks(records(len)) + DISK_BLOCK_BYTES;
        by_entry(range).map(|stretch| room(stretch.len())).sum()
    }

    /// Keeps the pages from `start` on.
    pub fn write(&self, start: usize, pages: &[u8]) -> io::Result<()> {
        create_private_folder(&self.folder)?;
        for stretch in by_entry(start..start + pages.len()) {
            let pages = &pages[stretch.start - start..stretch.end - start];
            let records: Vec<_> = self.records_of(stretch.start, pages).flatten().collect();
            let file = open_options().write(true).create(true).open(self.path_of(&stretch))?;
            // Pages first, so that one with a record is seldom found wanting.
            file.write_all_at(pages, place_of(&stretch) as u64)?;
            file.write_all_at(&records, place_of_records(&stretch))?;
        }
        Ok(())
    }

    fn records_of(&self, start: usize, pages: &[u8]) -> impl Iterator<Item = [u8; RECORD_BYTES]> {
        (start..).step_by(PAGE_BYTES).zip(pages.chunks(PAGE_BYTES)).map(|(at, page)| {
            let checksum = XxHash3_64::oneshot_with_seed(self.version ^ at as u64, page);
            (u128::from(checksum) << 64 | u128::from(self.version)).to_le_bytes()
        })
    }

    fn open(&self, stretch: &Range<usize>) -> io::Result<File> {
        open_options().read(true).open(self.path_of(stretch))
    }

    fn path_of(&self, stretch: &Range<usize>) -> PathBuf {
        self.folder.join(format!("{:032x}-{}", self.name, stretch.start / ENTRY_BYTES))
    }
}

/// For any file of the cache. Opening neither follows a link nor waits for a pipe's other end.
pub(super) fn open_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// `range`, cut where one entry ends and the next begins.
fn by_entry(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let entries = range.start / ENTRY_BYTES..range.end.div_ceil(ENTRY_BYTES);
    let stretch = move |entry: usize| {
        range.start.max(entry * ENTRY_BYTES)..range.end.min((entry + 1) * ENTRY_BYTES)
    };
    entries.map(stretch).filter(|stretch| !stretch.is_empty())
}

/// Where in its entry a stretch begins.
fn place_of(stretch: &Range<usize>) -> usize {
    HEADER_BYTES + stretch.start % ENTRY_BYTES
}

fn place_of_records(stretch: &Range<usize>) -> u64 {
    (stretch.start % ENTRY_BYTES / PAGE_BYTES * RECORD_BYTES) as u64
}

fn read_records(file: &File, stretch: &Range<usize>) -> io::Result<Vec<u8>> {
    let mut records = vec![0; stretch.len().div_ceil(PAGE_BYTES) * RECORD_BYTES];
    file.read_exact_at(&mut records, place_of_records(stretch))?;
    Ok(records)
}
