//! One range of a file, from the cache as far as that has it.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;
use stridewise_core::threads::Task;

use super::Cache;
use super::entry::{Entries, PAGE_BYTES};
use crate::fetch::AlignedBlock;
use crate::system::{FileSystem, Stat};
use crate::traffic::count_bytes;

/// It needs no thread. What is missing is asked for at the start, the disk is told of the rest, and
/// whoever waits for the bytes reads and writes the entries.
pub(crate) struct CachedRead {
    cache: Arc<Cache>,
    entries: Entries,
    wanted: Range<usize>,
    /// `wanted`, widened to whole pages.
    pages: Range<usize>,
    missing: Option<(Range<usize>, Task<Buffer>)>,
}

impl CachedRead {
    /// None if the file is not to be cached.
    pub fn start(
        cache: &Arc<Cache>,
        system: &dyn FileSystem,
        url: &str,
        stat: &Stat,
        wanted: Range<usize>,
    ) -> Option<Self> {
        let entries = cache.entries(&system.store_of(url)?, url, stat)?;
        let end = wanted.end.checked_next_multiple_of(PAGE_BYTES)?.min(stat.size);
        let pages = wanted.start / PAGE_BYTES * PAGE_BYTES..end;
        let missing = entries.missing(pages.clone());
        let missing = missing.map(|range| (range.clone(), system.read(url, stat, range)));
        Some(Self { cache: cache.clone(), entries, wanted, pages, missing })
    }

    /// The bytes. `fetch` asks for a range again, if the cache proves not to have it after all.
    pub fn wait(self, fetch: impl FnOnce(Range<usize>) -> Task<Buffer>) -> Result<Buffer> {
        let pages = match &self.missing {
            Some((range, request)) if *range == self.pages => Some(self.keep(range, request)?),
            _ => self.assemble()?,
        };
        let pages = match pages {
            Some(pages) => pages,
            None => self.keep(&self.pages, &fetch(self.pages.clone()))?,
        };
        pages.slice(self.wanted.start - self.pages.start..self.wanted.end - self.pages.start)
    }

    /// The pages that are kept around those that were missing, unless one is not sound.
    fn assemble(&self) -> Result<Option<Buffer>> {
        let Range { start, end } = self.pages;
        let missing = self.missing.as_ref().map_or(end..end, |(range, _)| range.clone());
        let fetched = self.missing.as_ref().map(|(range, request)| self.keep(range, request));
        let fetched = fetched.transpose()?;
        let mut block = AlignedBlock::new(start..end)?;
        let (before, rest) = block.room().split_at_mut(missing.start - start);
        let (between, after) = rest.split_at_mut(missing.len());
        if self.entries.read(start, before).and(self.entries.read(missing.end, after)).is_err() {
            return Ok(None);
        }
        between.copy_from_slice(fetched.as_ref().map_or(&[], Buffer::as_slice));
        count_bytes(0, before.len() + after.len());
        block.finish().map(Some)
    }

    /// Waits for the pages of `range`, and keeps them if there is room.
    fn keep(&self, range: &Range<usize>, request: &Task<Buffer>) -> Result<Buffer> {
        let pages = request.wait()?;
        count_bytes(pages.len(), 0);
        let write = || self.entries.write(range.start, pages.as_slice());
        self.cache.space.admit(Entries::room_for(range.clone()) as u64, write);
        Ok(pages)
    }
}
