//! Finds the schema and the messages of an IPC file or stream, and checks that they lie within it.

use std::ops::Range;

use arrow_ipc::{Message, RecordBatch};
use arrow_schema::Schema;

use crate::format::tables::schema::{self, invalid, limits};
use crate::internal::checkpoint;
use crate::{Result, bail, error};

const MAGIC: &[u8] = b"ARROW1";

/// Where a record batch or a dictionary lies.
pub(super) struct Frame {
    pub header: Range<usize>,
    pub body: Range<usize>,
    /// The rows of a record batch; none for a dictionary.
    pub rows: Option<usize>,
}

pub(super) fn of_file(bytes: &[u8]) -> Result<(Schema, Vec<Frame>)> {
    let Some((rest, len)) = bytes.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk) else {
        bail!(Format, "truncated file: its {} bytes do not end in Arrow's footer", bytes.len());
    };
    let len = u32::from_le_bytes(*len) as usize;
    let Some((messages, footer)) = rest.len().checked_sub(len).map(|at| rest.split_at(at)) else {
        bail!(Format, "the footer claims {len} bytes, but the file has {}", bytes.len());
    };
    limits(footer)?;
    let mut footer = footer.to_vec();
    schema::repair(&mut footer, |limits, b| arrow_ipc::root_as_footer_with_opts(limits, b).err())?;
    let footer = arrow_ipc::root_as_footer(&footer).map_err(invalid)?;

    let (mut frames, mut total) = (Vec::new(), 0);
    for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
        let frame = frame_at(messages, header_at(messages, block.offset() as usize)?)?;
        total += frame.header.len() + frame.body.len();
        if total > messages.len() {
            bail!(Format, "the footer lists batches that overlap");
        }
        frames.push(frame);
    }
    Ok((schema::convert(footer.schema())?, frames))
}

/// The end marker is optional in Arrow's specification, but every writer adds it, and without it a
/// stream that was cut between two batches would pass for a whole one.
pub(super) fn of_stream(bytes: &[u8]) -> Result<(Schema, Vec<Frame>)> {
    let first = header_at(bytes, 0)?;
    limits(&bytes[first.clone()])?;
    let schema = schema::from_message(&bytes[first.clone()])?;
    let (mut frames, mut at) = (Vec::new(), first.end);
    loop {
        if at == bytes.len() {
            bail!(Format, "truncated file: the stream stops at byte {at} without its end marker");
        }
        let header = header_at(bytes, at)?;
        if header.is_empty() {
            if header.end < bytes.len() && bytes[at..header.end].iter().all(|&byte| byte == 0) {
                bail!(Format, "damaged file: zeros at byte {at}, where a message should begin");
            }
            return Ok((schema, frames));
        }
        let frame = frame_at(bytes, header)?;
        at = frame.body.end;
        frames.push(frame);
    }
}

/// A verified message, and the batch that it describes: its own or its dictionary's.
pub(super) fn parse(header: &[u8]) -> Result<(Message<'_>, RecordBatch<'_>)> {
    let message =
        arrow_ipc::root_as_message_with_opts(&limits(header)?, header).map_err(invalid)?;
    let dictionary = || message.header_as_dictionary_batch()?.data();
    match message.header_as_record_batch().or_else(dictionary) {
        Some(batch) => Ok((message, batch)),
        None => bail!(Format, "found a {:?} message in place of a batch", message.header_type()),
    }
}

/// The flatbuffer of the message at `at`. Arrow before 0.15 put no marker before its length.
fn header_at(bytes: &[u8], at: usize) -> Result<Range<usize>> {
    let marked = bytes[within(bytes, at, 4)?] == [0xff; 4];
    let length = within(bytes, if marked { at + 4 } else { at }, 4)?;
    let len = bytes[length.clone()].iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
    within(bytes, length.end, len)
}

fn frame_at(bytes: &[u8], header: Range<usize>) -> Result<Frame> {
    checkpoint()?;
    let (message, batch) = parse(&bytes[header.clone()])?;
    let body = within(bytes, header.end, message.bodyLength() as usize)?;
    let rows = usize::try_from(batch.length())
        .map_err(|_| error!(Format, "a batch claims {} rows", batch.length()))?;
    Ok(Frame { header, body, rows: message.header_as_record_batch().map(|_| rows) })
}

fn within(bytes: &[u8], start: usize, len: usize) -> Result<Range<usize>> {
    match start.checked_add(len).filter(|&end| end <= bytes.len()) {
        Some(end) => Ok(start..end),
        None => bail!(
            Format,
            "truncated file: a message needs {len} bytes at byte {start}, but the data ends at {}",
            bytes.len()
        ),
    }
}
