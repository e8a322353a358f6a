//! A file's stored bytes, front to back, fetched ahead of their use.

use std::collections::VecDeque;
use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::Buffer;
use stridewise_store::fetch::Fetch;
use stridewise_store::file::StoredFile;
use stridewise_store::in_flight::{InFlight, Limit};

use crate::format::tables::file::PIECE_BYTES;

/// This much on its way keeps one reader as busy as it can parse.
const AHEAD: Limit = Limit { reads: 64, bytes: 24 << 20 };
/// The system reads ahead too.
const LOCAL_AHEAD: Limit = Limit { reads: 2, ..AHEAD };
/// What lies past the wanted bytes is only needed to finish a row. It is fetched in ranges that
/// start at this size, and double.
const FIRST_OVERRUN_BYTES: usize = 64 << 10;

pub(super) struct Stored {
    file: StoredFile,
    /// Where the bytes that are given next begin.
    position: usize,
    /// Those that have arrived, and then those on their way, which end at `requested`.
    arrived: VecDeque<Buffer>,
    fetches: InFlight<(Range<usize>, Fetch)>,
    requested: usize,
    wanted_end: usize,
    /// Nothing from here on is fetched before it is needed.
    due_end: usize,
}

impl Stored {
    pub fn new(file: StoredFile, wanted_end: usize) -> Self {
        Self {
            file,
            position: 0,
            arrived: VecDeque::new(),
            fetches: InFlight::default(),
            requested: 0,
            wanted_end,
            due_end: 0,
        }
    }

    pub fn size(&self) -> usize {
        self.file.size()
    }

    /// Allows the bytes before `end` to be fetched ahead.
    pub fn expect(&mut self, end: usize) {
        self.due_end = end.min(self.wanted_end.saturating_add(1)).min(self.size());
    }

    /// Starts to fetch what is due, and does not wait.
    pub fn fetch_ahead(&mut self) -> Result<()> {
        let mut fetches = std::mem::take(&mut self.fetches);
        let limit = if self.file.is_local() { LOCAL_AHEAD } else { AHEAD };
        let started = fetches.fill(limit, || {
            let (range, fetch) = (self.requested < self.due_end).then(|| self.request())?;
            Some(Ok(((range.clone(), fetch), range.len())))
        });
        self.fetches = fetches;
        started
    }

    /// Waits for the bytes before `end`, so that the pool's threads need not.
    pub fn arrive(&mut self, end: usize) -> Result<()> {
        let mut reached = self.position + self.arrived.iter().map(Buffer::len).sum::<usize>();
        while !self.file.is_local() && reached < end.min(self.size()) {
            let bytes = self.receive(reached)?;
            reached += bytes.len();
            self.arrived.push_back(bytes);
        }
        Ok(())
    }

    /// The next bytes, unless the file has ended.
    pub fn next(&mut self) -> Result<Option<Buffer>> {
        if self.position >= self.size() {
            return Ok(None);
        }
        let bytes = match self.arrived.pop_front() {
            Some(bytes) => bytes,
            None => self.receive(self.position)?,
        };
        self.position += bytes.len();
        Ok(Some(bytes))
    }

    /// Goes forward to `offset`.
    pub fn seek(&mut self, offset: usize) -> Result<()> {
        while self.position < offset
            && let Some(bytes) = self.arrived.pop_front()
        {
            let passed = bytes.len().min(offset - self.position);
            self.position += passed;
            if passed < bytes.len() {
                self.arrived.push_front(bytes.slice(passed..bytes.len())?);
            }
        }
        self.position = offset;
        if offset >= self.requested {
            self.fetches = InFlight::default();
            self.requested = offset;
        }
        Ok(())
    }

    /// Some bytes from `start` on, which is within the file and after all that have arrived.
    fn receive(&mut self, start: usize) -> Result<Buffer> {
        checkpoint()?;
        let next = std::iter::from_fn(|| self.fetches.pop()).find(|(range, _)| start < range.end);
        let (range, fetch) = next.unwrap_or_else(|| self.request());
        self.fetch_ahead()?;
        fetch.wait()?.remove(0).slice(start - range.start..range.len())
    }

    fn request(&mut self) -> (Range<usize>, Fetch) {
        let start = self.requested;
        let end = match start.checked_sub(self.wanted_end) {
            Some(overrun) => start + overrun.clamp(FIRST_OVERRUN_BYTES, PIECE_BYTES),
            None => {
                (start + FIRST_OVERRUN_BYTES).next_multiple_of(PIECE_BYTES).min(self.wanted_end)
            }
        };
        self.requested = end.min(self.size());
        let range = start..self.requested;
        (range.clone(), self.file.fetch([range]))
    }
}
