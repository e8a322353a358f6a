//! A range of a file, read front to back with the next blocks already on their way.

use std::collections::VecDeque;
use std::ops::Range;

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::Buffer;
use stridewise_store::fetch::Fetch;
use stridewise_store::file::StoredFile;

use super::seek::PageRange;
use crate::format::bytes::joined;
use crate::format::tables::measure::share;
use crate::format::tables::read_ahead::ReadAhead;

/// A request for less than this would be mostly waiting.
const LEAST_BLOCK_BYTES: usize = 64 << 10;
/// What is added to a request past the likely end, so that it brings the next page's header too.
const HEADER_BYTES: usize = 1 << 10;
/// A footer may not say how many pages there are, so no more than this is fetched on its word.
const MOST_MARGIN_BYTES: usize = 2 << 20;

pub(super) struct ByteStream {
    file: StoredFile,
    /// The bytes that have yet to be taken.
    rest: Range<usize>,
    /// Those from here on are fetched only when they prove to be needed.
    likely_end: usize,
    /// Where the bytes that have been asked for end.
    requested: usize,
    read_ahead: ReadAhead,
    /// What is fetched beyond the read-ahead: a page, since the last row that is due is of no use
    /// without the rest of its page.
    margin_bytes: usize,
    /// The streams of a request divide its read-ahead by the bytes that each is likely to take.
    likely_bytes: usize,
    all_likely_bytes: usize,
    /// In the file's order: the bytes at hand, then blocks that have come, then those to come.
    front: Buffer,
    arrived: VecDeque<Buffer>,
    coming: VecDeque<Fetch>,
}

impl ByteStream {
    /// A stream of the pages of `page_range`, among streams of `all_bytes` likely bytes together, and its first
    /// block. The caller fetches that, along with the others', and gives it to [`begin`](Self::begin).
    pub fn new(
        file: &StoredFile,
        page_range: &PageRange,
        page_bytes: usize,
        read_ahead: ReadAhead,
        all_bytes: usize,
    ) -> (Self, Range<usize>) {
        let start = page_range.pages.start;
        let likely_bytes = page_range.likely_end - start;
        let most = share(read_ahead.first_bytes(), likely_bytes, all_bytes);
        let mut stream = Self {
            file: file.clone(),
            rest: page_range.pages.clone(),
            likely_end: page_range.likely_end,
            requested: start,
            margin_bytes: read_ahead.piece_rows().map_or(0, |_| page_bytes.min(MOST_MARGIN_BYTES)),
            read_ahead,
            likely_bytes,
            all_likely_bytes: all_bytes,
            front: Buffer::from_vec(Vec::<u8>::new()),
            arrived: VecDeque::new(),
            coming: VecDeque::new(),
        };
        let len = stream.bytes_ahead().min(most).max(LEAST_BLOCK_BYTES);
        stream.requested = block_end(start, len, page_range.likely_end);
        let first = start..stream.requested;
        (stream, first)
    }

    pub fn begin(&mut self, first_block: Buffer) {
        self.front = first_block;
    }

    /// The bytes of the file that have yet to be taken.
    pub fn rest(&self) -> Range<usize> {
        self.rest.clone()
    }

    /// The next bytes that are at hand.
    pub fn at_hand(&self) -> &[u8] {
        self.front.as_slice()
    }

    /// Takes the next `len` bytes, waiting for them if need be.
    pub fn take(&mut self, len: usize) -> Result<Buffer> {
        if len > self.rest.len() {
            let left = self.rest.len();
            bail!(Format, "damaged or truncated data: {len} bytes are needed, {left} are left");
        }
        self.have_at_hand(len)?;
        let taken = self.front.slice(0..len)?;
        self.front = self.front.slice(len..self.front.len())?;
        self.rest.start += len;
        if self.front.is_empty() {
            // An empty view would keep its whole block alive.
            self.front = self.arrived.pop_front().unwrap_or(Buffer::from_vec(Vec::<u8>::new()));
        }
        Ok(taken)
    }

    /// Waits until the next `len` bytes, or else all that are left, are at hand.
    pub fn have_at_hand(&mut self, len: usize) -> Result<()> {
        let len = len.min(self.rest.len());
        if self.front.len() >= len {
            return Ok(());
        }
        let wanted = self.rest.start..self.rest.start + len;
        if wanted.end > self.requested {
            // Asking for more the further the likely end has been missed keeps the requests few.
            let beyond = wanted.end.saturating_sub(self.likely_end) / 8;
            self.request((wanted.end + HEADER_BYTES + beyond).min(self.rest.end));
        }
        self.fetch_ahead();

        // The bytes may lie in several blocks. Then only those that are wanted are joined, and the
        // rest of the last block is put back.
        let (mut blocks, mut have) = (vec![self.front.clone()], self.front.len());
        while have < len {
            let block = self.next_block()?;
            let used = if have == 0 { block.len() } else { block.len().min(len - have) };
            if used < block.len() {
                self.arrived.push_front(block.slice(used..block.len())?);
            }
            blocks.push(block.slice(0..used)?);
            have += used;
        }
        blocks.retain(|block| !block.is_empty());
        self.front = match blocks.as_slice() {
            [only] => only.clone(),
            _ if self.file.is_local() => self.file.read(wanted)?,
            several => joined(several.iter().map(Buffer::as_slice))?,
        };
        Ok(())
    }

    fn bytes_ahead(&self) -> usize {
        let own = share(self.read_ahead.bytes(), self.likely_bytes, self.all_likely_bytes);
        own.saturating_add(self.margin_bytes)
    }

    /// Keeps its share of the read-ahead on its way, in blocks of half that.
    pub fn fetch_ahead(&mut self) {
        let block = (self.bytes_ahead() / 2).max(LEAST_BLOCK_BYTES);
        while self.requested < self.likely_end && self.requested - self.rest.start <= block {
            self.request(block_end(self.requested, block, self.likely_end));
        }
    }

    fn request(&mut self, end: usize) {
        self.coming.push_back(self.file.fetch(std::iter::once(self.requested..end)));
        self.requested = end;
    }

    fn next_block(&mut self) -> Result<Buffer> {
        if self.arrived.is_empty()
            && let Some(fetch) = self.coming.pop_front()
        {
            self.arrived.extend(fetch.wait()?);
        }
        Ok(self.arrived.pop_front().expect("the bytes have been asked for"))
    }
}

/// Where a block of about `len` bytes ends. A short remainder is not worth a request of its own.
fn block_end(start: usize, len: usize, likely_end: usize) -> usize {
    if likely_end - start <= len.saturating_add(len / 4) { likely_end } else { start + len }
}
