//! Finds the schema and the messages of an IPC file or stream, and checks that they lie within it.

use std::ops::Range;

use arrow_schema::Schema;
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::Buffer;
use stridewise_core::warnings::warn;
use stridewise_store::file::StoredFile;
use twox_hash::XxHash3_128;

use super::message::{Frame, FrameKind};
use crate::format::tables::schema::{self, check_metadata_len, invalid};
use crate::format::tables::tail::Tail;

/// How an IPC file begins and ends.
pub(in crate::format::tables) const MAGIC: &[u8] = b"ARROW1";
/// What stands before a message's length, from Arrow 0.15 on.
const CONTINUATION: [u8; 4] = [0xff; 4];

/// Enough for the schema of most streams.
const FIRST_READ_BYTES: usize = 4 << 10;
/// Reading through a body of this size costs no more than a request's own headers.
const TINY_BODY_BYTES: usize = 2 << 10;
/// Only a stream's last header tells where the next one is, so each costs a round trip. After this
/// many, bodies that take less time than one are read through.
const PATIENCE: usize = 256;
const QUICK_BODY_BYTES: usize = 512 << 10;
const MOST_READ_BYTES: usize = 4 << 20;

/// The metadata of an IPC file or stream.
pub(in crate::format::tables) struct Contents {
    schema: StoredSchema,
    /// In a file the dictionaries come first; in a stream they lie among the record batches.
    pub(super) frames: Vec<Frame>,
    pub(super) digest: u128,
}

/// The flatbuffer that holds the schema.
enum StoredSchema {
    /// Verified.
    Footer(Vec<u8>),
    Message(Vec<u8>),
}

impl Contents {
    pub fn of_file(tail: &Tail) -> Result<Self> {
        let raw = tail.footer(MAGIC, "Arrow")?;
        let mut bytes = raw.bytes.as_slice().to_vec();
        schema::repair(&mut bytes, |limits, b| {
            arrow_ipc::root_as_footer_with_opts(limits, b).err()
        })?;
        let footer = arrow_ipc::root_as_footer(&bytes).map_err(invalid)?;
        let blocks =
            [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten();
        let places = blocks.map(|block| (block.offset() as usize, block.metaDataLength() as usize));
        let places: Vec<_> = places.collect();

        let mut reader = MessageReader::new(&tail.file, raw.start)?;
        let mut headers = reader.fetch_headers(&places)?.into_iter();
        let (mut frames, mut total) = (Vec::new(), 0);
        for (at, _) in places {
            if let Some(header) = headers.next() {
                (reader.start, reader.held) = (at, header);
            }
            let header = reader.header_at(at)?;
            let frame = reader.frame_at(header)?;
            total += frame.header.len() + frame.body.len();
            if total > raw.start {
                bail!(Format, "the footer lists batches that overlap");
            }
            frames.push(frame);
        }
        Ok(Self::new(StoredSchema::Footer(bytes), frames, raw.digest))
    }

    pub fn of_stream(tail: &Tail) -> Result<Self> {
        let size = tail.file.size();
        let mut reader = MessageReader::new(&tail.file, size)?;
        let first = reader.header_at(0)?;
        let schema = reader.bytes(first.start, first.len())?.to_vec();
        let (mut frames, mut at) = (Vec::new(), first.end);
        loop {
            if at == size {
                warn(format!(
                    "{}: the stream stops without its end marker. Arrow allows that, but if its \
                     writer was cut short then rows are missing",
                    tail.file
                ));
                break;
            }
            let header = reader.header_at(at)?;
            if header.is_empty() {
                let is_unmarked = header.end - at == size_of::<u32>();
                if is_unmarked && header.end < size {
                    bail!(Format, "damaged file: zeros at byte {at}, where a message should begin");
                }
                break;
            }
            let frame = reader.frame_at(header)?;
            reader.expect_more_like(&frame, frames.len());
            at = frame.body.end;
            frames.push(frame);
        }
        let digest = tail.digest() ^ XxHash3_128::oneshot(&schema);
        Ok(Self::new(StoredSchema::Message(schema), frames, digest))
    }

    /// `first` is a digest of all but the frames.
    fn new(schema: StoredSchema, frames: Vec<Frame>, first: u128) -> Self {
        let digest = frames.iter().fold(first, |digest, frame| {
            XxHash3_128::oneshot_with_seed(digest as u64, &frame.header) ^ digest
        });
        Self { schema, frames, digest }
    }

    /// The bytes of the footer, which a stream lacks.
    pub fn footer_len(&self) -> usize {
        if let StoredSchema::Footer(bytes) = &self.schema { bytes.len() } else { 0 }
    }

    pub(super) fn schema(&self) -> Result<Schema> {
        match &self.schema {
            StoredSchema::Footer(bytes) => {
                schema::convert(arrow_ipc::root_as_footer(bytes).map_err(invalid)?.schema())
            }
            StoredSchema::Message(bytes) => schema::from_message(bytes),
        }
    }
}

/// The bytes of a file that are at hand: all of a local one, or else those last read.
struct MessageReader<'a> {
    file: &'a StoredFile,
    /// Where the messages end.
    end: usize,
    start: usize,
    held: Buffer,
    /// The least to read when something else is needed.
    read_bytes: usize,
}

impl<'a> MessageReader<'a> {
    fn new(file: &'a StoredFile, end: usize) -> Result<Self> {
        let held =
            if file.is_local() { file.read(0..end)? } else { Buffer::from_vec(Vec::<u8>::new()) };
        Ok(Self { file, end, start: 0, held, read_bytes: FIRST_READ_BYTES })
    }

    /// The headers at these offsets and of these lengths, all at once, if they are not at hand.
    fn fetch_headers(&self, places: &[(usize, usize)]) -> Result<Vec<Buffer>> {
        if self.file.is_local() {
            return Ok(Vec::new());
        }
        let ranges = places.iter().map(|&(at, len)| self.within(at, len));
        let ranges = ranges.collect::<Result<Vec<_>>>()?;
        if ranges.iter().map(Range::len).sum::<usize>() > self.end {
            bail!(Format, "the footer lists batches that overlap");
        }
        self.file.fetch(ranges).wait()
    }

    /// Sizes the next read for a stream that has had `count` messages, and then `frame`.
    fn expect_more_like(&mut self, frame: &Frame, count: usize) {
        let worth_skipping = if count < PATIENCE { TINY_BODY_BYTES } else { QUICK_BODY_BYTES };
        self.read_bytes = match frame.kind {
            FrameKind::Dictionary { .. } => FIRST_READ_BYTES,
            _ if frame.body.len() > worth_skipping => 2 * frame.header.len(),
            _ => (self.read_bytes + frame.header.len() + frame.body.len()).min(MOST_READ_BYTES),
        };
    }

    /// The flatbuffer of the message at `at`.
    fn header_at(&mut self, at: usize) -> Result<Range<usize>> {
        let is_marked = self.word_at(at)? == CONTINUATION;
        let length_at = if is_marked { at + CONTINUATION.len() } else { at };
        let len = u32::from_le_bytes(self.word_at(length_at)?) as usize;
        let header = self.within(length_at + size_of::<u32>(), len)?;
        check_metadata_len(len)?;
        Ok(header)
    }

    fn frame_at(&mut self, header: Range<usize>) -> Result<Frame> {
        checkpoint()?;
        let bytes = self.bytes(header.start, header.len())?.into();
        Frame::new(bytes, |body_len| self.within(header.end, body_len))
    }

    fn word_at(&mut self, at: usize) -> Result<[u8; 4]> {
        let bytes = self.bytes(at, 4)?;
        Ok(std::array::from_fn(|index| bytes[index]))
    }

    fn bytes(&mut self, start: usize, len: usize) -> Result<&[u8]> {
        let wanted = self.within(start, len)?;
        if wanted.start < self.start || wanted.end > self.start + self.held.len() {
            self.held = self.file.read(start..self.end.min(start + len.max(self.read_bytes)))?;
            self.start = start;
        }
        Ok(&self.held.as_slice()[start - self.start..][..len])
    }

    fn within(&self, start: usize, len: usize) -> Result<Range<usize>> {
        match start.checked_add(len).filter(|&end| end <= self.end) {
            Some(end) => Ok(start..end),
            None => bail!(
                Format,
                "truncated file: a message needs {len} bytes at byte {start}, but the data ends at {}",
                self.end
            ),
        }
    }
}
