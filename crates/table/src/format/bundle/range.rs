//! Bytes of a file that are at hand, or that are fetched when they are wanted.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use stridewise_core::error::{Error, Result, bail};
use stridewise_core::memory::Buffer;
use stridewise_store::fetch::Fetch;
use stridewise_store::file::StoredFile;

use crate::format::bytes::joined;

/// What is read of a file on opening it, which for most files is the whole header.
const HEAD_BYTES: usize = 16 << 10;
/// What is read where a reader is expected: room for a ZIP member's header and its npy header.
const GLIMPSE_BYTES: usize = 2 << 10;
/// The most that a reader fetches at a time.
const LARGEST_BLOCK_BYTES: usize = 32 << 20;
/// NumPy's arrays up to this size are copied out of their mappings.
const COPIED_ARRAY_BYTES: usize = 64 << 20;

/// A range of a file.
#[derive(Clone, Debug)]
pub(super) enum FileRange {
    AtHand(Buffer),
    Mapped { file: StoredFile, bytes: Buffer, is_copied: bool },
    Remote { file: StoredFile, head: Buffer, range: Range<usize> },
}

impl FileRange {
    /// Starts to open a whole file. The result, when called, waits for it.
    pub fn start(file: &StoredFile) -> impl FnOnce() -> Result<Self> + use<> {
        let (file, size) = (file.clone(), file.size());
        let head = (!file.is_local()).then(|| file.fetch(std::iter::once(0..size.min(HEAD_BYTES))));
        move || match head.map(Fetch::wait).transpose()? {
            Some(mut head) => Ok(Self::Remote { file, head: head.remove(0), range: 0..size }),
            None if size <= HEAD_BYTES => file.read(0..size).map(Self::AtHand),
            None => Ok(Self::Mapped { bytes: file.whole()?, file, is_copied: false }),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::AtHand(bytes) | Self::Mapped { bytes, .. } => bytes.len(),
            Self::Remote { range, .. } => range.len(),
        }
    }

    /// A part of this, for which nothing is fetched.
    pub fn slice(&self, part: Range<usize>) -> Result<Self> {
        match self {
            Self::AtHand(bytes) => bytes.slice(part).map(Self::AtHand),
            Self::Mapped { file, bytes, is_copied } => {
                let bytes = bytes.slice(part)?;
                Ok(Self::Mapped { file: file.clone(), bytes, is_copied: *is_copied })
            }
            Self::Remote { range, .. } if part.start > part.end || part.end > range.len() => {
                bail!(Index, "bytes {part:?} are outside the {} that there are", range.len())
            }
            Self::Remote { file, head, range } => {
                let range = range.start + part.start..range.start + part.end;
                Ok(Self::Remote { file: file.clone(), head: head.clone(), range })
            }
        }
    }

    /// This as the bytes of a NumPy array of `nbytes`. NumPy saves by writing over the file, so a
    /// small array is copied when it is read: a view could not be saved back.
    pub fn of_array(mut self, nbytes: usize) -> Self {
        if let Self::Mapped { is_copied, .. } = &mut self {
            *is_copied = nbytes <= COPIED_ARRAY_BYTES;
        }
        self
    }

    /// Makes now the copy that each read would make.
    pub fn keep_copy(&mut self) -> Result<()> {
        if let Self::Mapped { is_copied: true, .. } = self {
            *self = Self::AtHand(self.bytes()?);
        }
        Ok(())
    }

    /// Runs `read`, which may touch these bytes, and fails if their file is no longer as it was.
    pub fn watching<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let Self::Mapped { file, .. } = self else { return read() };
        file.check()?;
        let result = read();
        file.check().and(result)
    }

    /// The bytes themselves.
    pub fn bytes(&self) -> Result<Buffer> {
        match self {
            Self::AtHand(bytes) => Ok(bytes.clone()),
            Self::Mapped { file, bytes, is_copied: false } => file.check().map(|()| bytes.clone()),
            Self::Mapped { bytes, .. } => self.watching(|| joined([bytes.as_slice()].into_iter())),
            Self::Remote { head, range, .. } if range.end <= head.len() => {
                head.slice(range.clone())
            }
            Self::Remote { file, range, .. } => file.read(range.clone()),
        }
    }

    /// The first `count` bytes, or all if there are fewer.
    pub fn first(&self, count: usize) -> Result<Buffer> {
        self.slice(0..count.min(self.len()))?.bytes()
    }

    /// A reader from the first byte.
    pub fn reader(&self) -> RangeReader {
        let block = match self {
            Self::AtHand(bytes) | Self::Mapped { bytes, .. } => Some((0, bytes.clone())),
            Self::Remote { .. } => None,
        };
        RangeReader { range: self.clone(), position: 0, block, glimpses: Arc::default() }
    }
}

/// Reads a [`FileRange`] in blocks, which grow for as long as it is read in order. An error of the
/// store is inside the `io::Error`.
#[derive(Clone, Debug)]
pub(super) struct RangeReader {
    range: FileRange,
    position: usize,
    /// The latest block and its start.
    block: Option<(usize, Buffer)>,
    /// Small blocks by their starts, which clones share.
    glimpses: Arc<OnceLock<BTreeMap<usize, Buffer>>>,
}

impl RangeReader {
    /// Fetches a little from each of these places, all at once.
    pub fn expect_reads_at(&self, starts: &[usize]) -> Result<()> {
        if let FileRange::Remote { file, range, .. } = &self.range {
            let starts = starts.iter().copied().filter(|&start| start < range.len());
            let glimpse = |start: usize| {
                range.start + start..range.end.min(range.start + start + GLIMPSE_BYTES)
            };
            let blocks = file.fetch(starts.clone().map(glimpse)).wait()?;
            _ = self.glimpses.set(starts.zip(blocks).collect());
        }
        Ok(())
    }

    /// A block that holds the byte at the position, and its start.
    fn next_block(&self) -> Result<(usize, Buffer)> {
        let glimpse = self.glimpses.get().and_then(|all| all.range(..=self.position).next_back());
        if let Some((&start, bytes)) = glimpse
            && self.position < start + bytes.len()
        {
            return Ok((start, bytes.clone()));
        }
        let count = match &self.block {
            Some((start, last)) if start + last.len() == self.position => 4 * last.len(),
            _ => 0,
        };
        let rest = self.range.slice(self.position..self.range.len())?;
        Ok((self.position, rest.first(count.clamp(HEAD_BYTES, LARGEST_BLOCK_BYTES))?))
    }
}

impl Read for RangeReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.range.len() {
            return Ok(0);
        }
        let (start, bytes) = match &self.block {
            Some(block) if (block.0..block.0 + block.1.len()).contains(&self.position) => block,
            _ => &*self.block.insert(self.next_block().map_err(io::Error::other)?),
        };
        let count = (&bytes.as_slice()[self.position - start..]).read(out)?;
        self.position += count;
        Ok(count)
    }
}

impl Seek for RangeReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => (self.position as u64).checked_add_signed(step),
            SeekFrom::End(step) => (self.range.len() as u64).checked_add_signed(step),
        };
        let position = position.ok_or(io::ErrorKind::InvalidInput)?;
        self.position = position as usize;
        Ok(position)
    }
}

/// The store's error inside `cause`. Any other is the file's fault, for `blame` to describe.
pub(super) fn stores_error_or(cause: io::Error, blame: impl FnOnce(io::Error) -> Error) -> Error {
    cause.downcast::<Error>().unwrap_or_else(blame)
}
