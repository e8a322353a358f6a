//! Ranges of a file that are on their way.

use std::ops::Range;
use std::time::Instant;

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::{ALIGNMENT, Buffer, PooledBytes};
use stridewise_core::process::process_id;
use stridewise_core::threads::Task;

use crate::cache::CachedRead;
use crate::file::StoredFile;
use crate::local;
use crate::location::Target;
use crate::retry::gave_up_before;
use crate::traffic::{count_bytes, count_wait};

/// A gap of this many bytes costs less than the headers of another request.
const FREE_GAP_BYTES: usize = 1 << 10;
/// A wider gap is fetched too, if the bytes around it are this many times as many.
const WANTED_PER_WASTED: usize = 16;

/// Ranges of one file, which arrive in the background. Dropping it cancels them.
pub struct Fetch {
    file: StoredFile,
    ranges: Vec<Range<usize>>,
    /// What is fetched: ascending blocks that cover the ranges, none of which touch.
    blocks: Vec<Range<usize>>,
    /// One for each block, once they have been made.
    requests: Vec<Request>,
    /// The process that made them. A forked child lacks the threads that would answer.
    requested_by: Option<u32>,
}

enum Request {
    Remote(Task<Buffer>),
    Cached(CachedRead),
}

impl Fetch {
    /// A fetch that does nothing until it is waited for.
    pub(super) fn on_demand(file: &StoredFile, ranges: Vec<Range<usize>>) -> Self {
        let blocks = merged(&ranges);
        Self { file: file.clone(), ranges, blocks, requests: Vec::new(), requested_by: None }
    }

    pub(super) fn start(file: &StoredFile, ranges: Vec<Range<usize>>) -> Self {
        let mut fetch = Self::on_demand(file, ranges);
        if fetch.check_bounds().is_ok() {
            match file.location().local_path() {
                Some(path) => local::read_ahead(path, &fetch.blocks),
                None => fetch.request(),
            }
        }
        fetch
    }

    /// The bytes of each range, in the order in which they were asked for.
    pub fn wait(mut self) -> Result<Vec<Buffer>> {
        self.check_bounds()?;
        let due = Instant::now();
        let file = self.file.clone();
        let buffers = match &file.location().target {
            Target::Local(path) => local::read_ranges(&file, path, &self.blocks)?,
            Target::Remote { system, url } => {
                self.receive(due, &|range| system.read(url, file.stat(), range))?
            }
        };
        count_wait(due.elapsed());
        let bytes_of = |range: &Range<usize>| {
            if range.is_empty() {
                return AlignedBlock::new(range.clone())?.finish();
            }
            let index = self.blocks.partition_point(|block| block.end < range.end);
            let start = range.start - self.blocks[index].start;
            buffers[index].slice(start..start + range.len())
        };
        self.ranges.iter().map(bytes_of).collect()
    }

    /// The bytes of each block. What was given up before it was `due` is asked for again.
    fn receive(
        &mut self,
        due: Instant,
        fetch: &dyn Fn(Range<usize>) -> Task<Buffer>,
    ) -> Result<Vec<Buffer>> {
        if self.requested_by != Some(process_id()) {
            self.request();
        }
        let wait = |request| match request {
            Request::Remote(task) => task.wait().inspect(|bytes| count_bytes(bytes.len(), 0)),
            Request::Cached(read) => read.wait(fetch),
        };
        loop {
            match self.requests.drain(..).map(wait).collect() {
                Err(error) if gave_up_before(&error, due) => self.request(),
                result => return result,
            }
        }
    }

    fn request(&mut self) {
        let Target::Remote { system, url } = &self.file.location().target else { return };
        let stat = self.file.stat();
        let cache = self.file.location().cache();
        let request = |block: &Range<usize>| {
            let cached = |cache| CachedRead::start(cache, &**system, url, stat, block.clone());
            match cache.and_then(cached) {
                Some(read) => Request::Cached(read),
                None => Request::Remote(system.read(url, stat, block.clone())),
            }
        };
        self.requests = self.blocks.iter().map(request).collect();
        self.requested_by = Some(process_id());
    }

    fn check_bounds(&self) -> Result<()> {
        let size = self.file.size();
        match self.ranges.iter().find(|range| range.start > range.end || range.end > size) {
            Some(range) => {
                bail!(Format, "truncated file: bytes {range:?} are not among its {size}")
            }
            None => Ok(()),
        }
    }
}

/// Joins the ranges that overlap or lie close together.
fn merged(ranges: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut sorted: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
    sorted.sort_unstable_by_key(|range| range.start);
    let mut blocks: Vec<Range<usize>> = Vec::new();
    let mut previous_len = 0_usize;
    for range in sorted {
        let widest_gap = previous_len.saturating_add(range.len()) / WANTED_PER_WASTED;
        previous_len = range.len();
        match blocks.last_mut() {
            Some(block)
                if range.start.saturating_sub(block.end) <= widest_gap.max(FREE_GAP_BYTES) =>
            {
                block.end = block.end.max(range.end);
            }
            _ => blocks.push(range),
        }
    }
    blocks
}

/// Memory for a range of a file, aligned as it would be in a mapping, so that values which a format
/// aligns in its files can be used where they land.
pub(super) struct AlignedBlock {
    bytes: PooledBytes,
    used: Range<usize>,
}

impl AlignedBlock {
    pub fn new(range: Range<usize>) -> Result<Self> {
        let skipped = range.start % ALIGNMENT;
        let used = skipped..skipped.saturating_add(range.len());
        Ok(Self { bytes: PooledBytes::new(used.end)?, used })
    }

    /// The room for the range, all of which must be filled.
    pub fn room(&mut self) -> &mut [u8] {
        &mut self.bytes[self.used.clone()]
    }

    pub fn finish(self) -> Result<Buffer> {
        self.bytes.freeze(self.used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_ranges_are_joined_and_far_ones_are_not() {
        assert_eq!(merged(&[9000..9100, 0..10, 5..8, 7..7, 500..600]), [0..600, 9000..9100]);
        let (first, second) = (0..1 << 20, 1_100_000..2_000_000);
        assert_eq!(merged(&[first, second, 3_000_000..3_000_001]).len(), 2);
    }
}
