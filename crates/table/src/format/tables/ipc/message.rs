//! What a message's header says: which arrays it holds, and where their buffers lie in the file.

use std::ops::Range;

use arrow_ipc::{CompressionType, Message, MetadataVersion, RecordBatch};
use arrow_schema::{DataType, FieldRef, Fields, UnionMode};
use stridewise_core::error::{Result, bail, error};

use crate::format::tables::codec::Codec;
use crate::format::tables::measure::saturating_sum;
use crate::format::tables::schema::{invalid, limits};
use crate::format::tables::types::children;

/// Some arrays need no bytes at all. This bounds the work that a few bytes can ask for.
const MAX_WEIGHTLESS_LENGTH: usize = 1 << 26;
/// A header does not say what compressed strings come to, so they are taken to double.
const ASSUMED_RATIO: usize = 2;

/// A record batch or a dictionary.
pub(super) struct Frame {
    pub header: Box<[u8]>,
    pub body: Range<usize>,
    pub kind: FrameKind,
    pub codec: Option<Codec>,
}

#[derive(Clone, Copy)]
pub(super) enum FrameKind {
    Rows(usize),
    Dictionary { id: i64, is_delta: bool },
}

/// One array in a record batch.
pub(super) struct Node {
    pub field: FieldRef,
    pub len: usize,
    pub has_nulls: bool,
    /// The number among the message's buffers of the first of `buffers`.
    first_buffer: usize,
    /// In the file.
    pub buffers: Vec<Range<usize>>,
    pub children: Vec<Node>,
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

/// Refuses a batch whose arrays are longer than `nbytes` could hold.
pub(super) fn check_lengths(batch: RecordBatch<'_>, nbytes: usize) -> Result<()> {
    let lengths = batch.nodes().into_iter().flatten().map(|node| node.length());
    let limit = nbytes.saturating_mul(8).max(MAX_WEIGHTLESS_LENGTH);
    if let Some(len) = lengths.chain([batch.length()]).find(|&len| len as usize > limit) {
        bail!(Format, "a batch of {nbytes} bytes claims an array of {len} items");
    }
    Ok(())
}

impl Frame {
    /// `place_body` gives the range of a body of the length that the header claims.
    pub fn new(
        header: Box<[u8]>,
        place_body: impl FnOnce(usize) -> Result<Range<usize>>,
    ) -> Result<Self> {
        let (message, batch) = parse(&header)?;
        let body = place_body(message.bodyLength() as usize)?;
        let rows = usize::try_from(batch.length())
            .map_err(|_| error!(Format, "a batch claims {} rows", batch.length()))?;
        let codec = match batch.compression().map(|compression| compression.codec()) {
            None => None,
            Some(CompressionType::ZSTD) => Some(Codec::Zstd),
            Some(CompressionType::LZ4_FRAME) => Some(Codec::Lz4Frame),
            Some(other) => bail!(Format, "unknown compression {}", other.0),
        };
        check_lengths(batch, codec.map_or(body.len(), |codec| codec.most_from(body.len())))?;
        let kind = match message.header_as_dictionary_batch() {
            Some(entries) => {
                FrameKind::Dictionary { id: entries.id(), is_delta: entries.isDelta() }
            }
            None => FrameKind::Rows(rows),
        };
        Ok(Self { header, body, kind, codec })
    }

    /// Where each of its buffers lies in the file.
    pub fn buffers(&self) -> Result<Vec<Range<usize>>> {
        self.buffers_of(parse(&self.header)?.1)
    }

    fn buffers_of(&self, batch: RecordBatch<'_>) -> Result<Vec<Range<usize>>> {
        let Some(listed) = batch.buffers() else { bail!(Format, "a batch lists no buffers") };
        let (mut buffers, mut total, have) = (Vec::new(), 0, self.body.len());
        for buffer in listed {
            let (start, len) = (buffer.offset() as usize, buffer.length() as usize);
            if start > have || len > have - start {
                let (start, len) = (buffer.offset(), buffer.length());
                bail!(
                    Format,
                    "a buffer of {len} bytes at {start} lies outside its batch of {have}"
                );
            }
            total += len;
            if total > have {
                bail!(Format, "the buffers of a batch overlap");
            }
            buffers.push(self.body.start + start..self.body.start + start + len);
        }
        Ok(buffers)
    }

    /// The array of each of `fields`, in a record batch.
    pub fn columns(&self, fields: &Fields) -> Result<Vec<Node>> {
        let (message, batch) = parse(&self.header)?;
        let mut lists = Lists {
            version: message.version(),
            nodes: &mut batch.nodes().into_iter().flatten().copied(),
            variadic_counts: &mut batch.variadicBufferCounts().into_iter().flatten(),
            buffers: self.buffers_of(batch)?,
            next_buffer: 0,
        };
        fields.iter().map(|field| lists.take_node(field)).collect()
    }
}

/// What is left of a header's lists, which give the arrays depth first.
struct Lists<'a> {
    version: MetadataVersion,
    nodes: &'a mut dyn Iterator<Item = arrow_ipc::FieldNode>,
    variadic_counts: &'a mut dyn Iterator<Item = i64>,
    buffers: Vec<Range<usize>>,
    next_buffer: usize,
}

impl Lists<'_> {
    fn take_node(&mut self, field: &FieldRef) -> Result<Node> {
        let (first_buffer, count) = (self.next_buffer, self.buffer_count(field.data_type()));
        self.next_buffer += count;
        let buffers = self.buffers.get(first_buffer..self.next_buffer).map(<[_]>::to_vec);
        let Some((node, buffers)) = self.nodes.next().zip(buffers) else {
            bail!(Format, "a batch has fewer arrays or buffers than its schema needs");
        };
        let nested = children(field.data_type()).into_iter().map(|child| self.take_node(child));
        Ok(Node {
            field: field.clone(),
            len: node.length() as usize,
            has_nulls: node.null_count() > 0,
            first_buffer,
            buffers,
            children: nested.collect::<Result<_>>()?,
        })
    }

    /// How many buffers an array of this type has, apart from its children's.
    fn buffer_count(&mut self, data_type: &DataType) -> usize {
        use DataType::*;
        match data_type {
            Null | RunEndEncoded(..) => 0,
            Struct(_) | FixedSizeList(..) => 1,
            Utf8 | LargeUtf8 | Binary | LargeBinary | ListView(_) | LargeListView(_) => 3,
            Utf8View | BinaryView => 2 + self.variadic_counts.next().unwrap_or(0) as u32 as usize,
            Union(_, mode) => {
                let has_validity = self.version < MetadataVersion::V5;
                1 + usize::from(*mode == UnionMode::Dense) + usize::from(has_validity)
            }
            _ => 2,
        }
    }
}

impl Node {
    /// The numbers of its own and its descendants' buffers among the message's.
    pub fn buffer_numbers(&self) -> Range<usize> {
        let own_end = self.first_buffer + self.buffers.len();
        self.first_buffer..self.children.last().map_or(own_end, |last| last.buffer_numbers().end)
    }

    /// Its bytes in the file, with its descendants'.
    pub fn stored_bytes(&self) -> usize {
        let own: usize = self.buffers.iter().map(Range::len).sum();
        own + self.children.iter().map(Self::stored_bytes).sum::<usize>()
    }

    /// Whether it or a descendant holds strings, whose bytes do not follow from their count.
    pub fn has_strings(&self) -> bool {
        use DataType::*;
        matches!(
            self.field.data_type(),
            Utf8 | Binary | LargeUtf8 | LargeBinary | Utf8View | BinaryView
        ) || self.children.iter().any(Self::has_strings)
    }

    /// About what a compressed array comes to, with its descendants.
    pub fn inflated_bytes(&self) -> usize {
        use DataType::*;
        let strings = || ASSUMED_RATIO * self.buffers.iter().skip(2).map(Range::len).sum::<usize>();
        let (item_bytes, other_bytes) = match self.field.data_type() {
            Boolean => (0, self.len / 8),
            Utf8 | Binary => (size_of::<i32>(), strings()),
            LargeUtf8 | LargeBinary => (size_of::<i64>(), strings()),
            Utf8View | BinaryView => (size_of::<u128>(), strings()),
            List(_) | Map(..) => (size_of::<i32>(), 0),
            LargeList(_) => (size_of::<i64>(), 0),
            FixedSizeBinary(width) => (*width as usize, 0),
            Dictionary(key, _) => (key.primitive_width().unwrap_or(0), 0),
            other => (other.primitive_width().unwrap_or(0), 0),
        };
        let own = [self.len.saturating_mul(item_bytes), other_bytes];
        saturating_sum(own.into_iter().chain(self.children.iter().map(Self::inflated_bytes)))
    }
}
