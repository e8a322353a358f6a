//! Record batches from an IPC file or stream: views of a local one, or fetched by column and row.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::read_record_batch;
use arrow_schema::SchemaRef;
use stridewise_core::error::Result;
use stridewise_core::guard::guarded;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::Buffer;
use stridewise_store::fetch::Fetch;
use stridewise_store::file::StoredFile;

use super::dictionaries::{Dictionaries, Values};
use super::frames::Contents;
use super::inflate::{Inflated, inflate};
use super::message::{Frame, FrameKind, Node, parse};
use super::slice::{can_slice, read_rows};
use crate::column::arrow::arrow_buffer_of;
use crate::format::tables::Compression;
use crate::format::tables::codec::Codec;
use crate::format::tables::file::{
    BatchReader, ColumnSize, Cost, Part, Request, Selection, TableFile,
};
use crate::format::tables::measure::{saturating_sum, share, take_front};
use crate::format::tables::read_ahead::{FIRST_BYTES, ReadAhead};
use crate::format::tables::steps::{StepReader, Steps};

/// A scan unpacks a compressed batch in memory up to this size, or up to its budget.
const SPILL_FROM: usize = 128 << 20;
/// A step for less than this would be mostly waiting for its round trips.
const LEAST_STEP_BYTES: usize = 128 << 10;

pub(in crate::format::tables) struct IpcFile {
    file: StoredFile,
    schema: SchemaRef,
    batches: Vec<StoredBatch>,
    dictionaries: Dictionaries,
    digest: u128,
}

struct StoredBatch {
    /// Its place among all the messages.
    position: usize,
    frame: Frame,
    part: Part,
}

impl IpcFile {
    /// It shares the `previous` file's schema if that is the same, and leaves its own there.
    pub fn new(
        file: &StoredFile,
        contents: Contents,
        previous: &mut Option<SchemaRef>,
    ) -> Result<Self> {
        let schema = contents.schema()?;
        // Equal fields may still give their dictionaries other ids.
        let has_dictionaries =
            contents.frames.iter().any(|frame| matches!(frame.kind, FrameKind::Dictionary { .. }));
        let same = previous.take().filter(|other| !has_dictionaries && **other == schema);
        let schema = previous.insert(same.unwrap_or_else(|| Arc::new(schema))).clone();

        let (mut batches, mut dictionaries) = (Vec::new(), Dictionaries::new(file, &schema));
        for (position, frame) in contents.frames.into_iter().enumerate() {
            let part = match frame.kind {
                FrameKind::Dictionary { id, is_delta } => {
                    dictionaries.add(id, is_delta, position, frame);
                    continue;
                }
                FrameKind::Rows(rows) if frame.codec.is_none() => {
                    Part::in_pieces(rows, frame.body.len(), true)
                }
                FrameKind::Rows(rows) => {
                    let columns = frame.columns(schema.fields())?;
                    let nbytes = saturating_sum(columns.iter().map(Node::inflated_bytes));
                    Part { rows, bytes: nbytes as u64, piece_rows: rows.max(1), is_seekable: false }
                }
            };
            batches.push(StoredBatch { position, frame, part });
        }
        Ok(Self { file: file.clone(), schema, batches, dictionaries, digest: contents.digest })
    }

    /// The arrays of these `columns` in a batch.
    fn nodes(&self, part: usize, columns: &[usize]) -> Result<Vec<Node>> {
        let all = self.batches[part].frame.columns(self.schema.fields())?.into_iter().enumerate();
        let wanted = all.filter(|(index, _)| columns.binary_search(index).is_ok());
        Ok(wanted.map(|(_, node)| node).collect())
    }

    fn dictionaries(&self, request: &Request) -> Result<Values> {
        let fields = request.selection.schema.fields().iter().map(AsRef::as_ref);
        self.dictionaries.at(self.batches[request.part].position, fields)
    }

    /// All of the file, if it is local.
    fn mapping(&self, request: &Request) -> Result<Option<Buffer>> {
        match request.read_ahead {
            // A stream over very many small files would run out of mappings, so it copies those.
            ReadAhead::Pieces(..) if self.file.is_local() => {
                self.file.read(0..self.file.size()).map(Some)
            }
            _ => request.selection.mapping_of(&self.file),
        }
    }
}

impl TableFile for IpcFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn parts(&self) -> Vec<Part> {
        self.batches.iter().map(|batch| batch.part).collect()
    }

    fn compression(&self) -> Option<Compression> {
        self.batches.first()?.frame.codec.map(Codec::for_writing)
    }

    fn is_mappable(&self) -> bool {
        self.batches.iter().all(|batch| batch.frame.codec.is_none())
    }

    fn digest(&self) -> u128 {
        self.digest
    }

    fn cost(&self, part: usize, columns: &[usize]) -> Result<Cost> {
        let frame = &self.batches[part].frame;
        // A reader of some rows holds one step, and the next is on its way.
        let held = frame.body.len().min(FIRST_BYTES);
        if self.file.is_local() && frame.codec.is_none() {
            return Ok(Cost { fetched: frame.body.len(), allocated: 0, held });
        }
        let nodes = self.nodes(part, columns)?;
        let fetched = nodes.iter().map(Node::stored_bytes).sum();
        if frame.codec.is_none() {
            return Ok(Cost { fetched, allocated: fetched, held });
        }
        let allocated = saturating_sum(nodes.iter().map(Node::inflated_bytes));
        Ok(Cost { fetched, allocated, held: allocated })
    }

    fn sizes(&self, part: usize, columns: &[usize]) -> Result<Vec<ColumnSize>> {
        let size = |node: &Node| match self.batches[part].frame.codec {
            None => ColumnSize { bytes: node.stored_bytes(), is_guess: false },
            Some(_) => ColumnSize { bytes: node.inflated_bytes(), is_guess: node.has_strings() },
        };
        Ok(self.nodes(part, columns)?.iter().map(size).collect())
    }

    /// A compressed buffer begins with the length that it inflates to, or with -1 if the rest of it
    /// is stored as it is. Only those lengths are read.
    fn sampled_size(self: Arc<Self>, part: usize, selection: Arc<Selection>) -> Result<usize> {
        let all = self.batches[part].frame.buffers()?;
        let nodes = self.nodes(part, &selection.columns)?;
        let buffers = nodes.iter().flat_map(|node| &all[node.buffer_numbers()]);
        let buffers: Vec<_> = buffers.filter(|buffer| buffer.len() >= size_of::<i64>()).collect();
        let fronts = buffers.iter().map(|buffer| buffer.start..buffer.start + size_of::<i64>());
        let inflated = |(front, buffer): (Buffer, &&Range<usize>)| {
            let claim = front.as_slice().first_chunk().map_or(-1, |&b| i64::from_le_bytes(b));
            usize::try_from(claim).unwrap_or(buffer.len())
        };
        Ok(saturating_sum(self.file.fetch(fronts).wait()?.into_iter().zip(&buffers).map(inflated)))
    }

    fn open(self: Arc<Self>, request: Request) -> Result<Box<dyn BatchReader>> {
        let StoredBatch { frame, part, .. } = &self.batches[request.part];
        let (mapping, is_all) = (self.mapping(&request)?, request.rows.len() == part.rows);
        let is_plain = frame.codec.is_none();
        if let Some(mapping) = mapping.as_ref().filter(|_| is_plain && is_all) {
            frame.buffers()?;
            let body = Body::Mapped(mapping.slice(frame.body.clone())?);
            return Ok(Box::new(IpcReader::new(self, request, body)));
        }

        let nodes = self.nodes(request.part, &request.selection.columns)?;
        let nbytes: usize = nodes.iter().map(Node::stored_bytes).sum();
        let is_too_much = !is_all || nbytes > request.read_ahead.first_bytes();
        if is_plain && is_too_much && nodes.iter().all(can_slice) {
            let all_bytes = nbytes.max(1);
            let slices =
                Slices { file: self.clone(), nodes, mapping, all_rows: part.rows, all_bytes };
            return Ok(Box::new(StepReader::open(&self.file, request, Arc::new(slices))));
        }

        let all = frame.buffers()?;
        let mut wanted = vec![0..0; all.len()];
        for numbers in nodes.iter().map(Node::buffer_numbers) {
            wanted[numbers.clone()].clone_from_slice(&all[numbers]);
        }
        let body = match mapping {
            Some(mapping) if is_plain => Body::Mapped(mapping.slice(frame.body.clone())?),
            Some(mapping) => Body::Buffers(
                wanted.into_iter().map(|place| mapping.slice(place)).collect::<Result<_>>()?,
            ),
            None => Body::Fetching(self.file.fetch(wanted)),
        };
        Ok(Box::new(IpcReader::new(self, request, body)))
    }
}

/// What a batch that is decoded at once is made from.
enum Body {
    /// All of it, uncompressed.
    Mapped(Buffer),
    /// Each of the batch's buffers, of which those that are not wanted are empty.
    Buffers(Vec<Buffer>),
    /// The same, on their way.
    Fetching(Fetch),
}

/// An uncompressed batch, read some rows at a time.
struct Slices {
    file: Arc<IpcFile>,
    nodes: Vec<Node>,
    mapping: Option<Buffer>,
    /// Of the whole batch, in the wanted columns.
    all_rows: usize,
    all_bytes: usize,
}

impl Steps for Slices {
    fn plan(&self, read_ahead: &ReadAhead, rows_left: usize, bytes_ahead: usize) -> (usize, usize) {
        let rows_in = |nbytes| share(self.all_rows, nbytes, self.all_bytes).clamp(1, self.all_rows);
        let bytes_of = |rows| share(self.all_bytes, rows, self.all_rows).max(1);
        let Some(piece_rows) = read_ahead.piece_rows() else {
            return (rows_in(bytes_ahead / 2), 2);
        };
        let mut rows = rows_in(bytes_ahead.clamp(LEAST_STEP_BYTES, FIRST_BYTES / 2));
        // Whole pieces need no joining, but would be too much for a reader that gives a few rows.
        if self.mapping.is_some() || bytes_of(piece_rows.min(rows_left)) <= bytes_ahead {
            rows = (rows / piece_rows).max(1) * piece_rows;
        }
        (rows, bytes_ahead.div_ceil(bytes_of(rows)))
    }

    fn read(&self, request: &Request, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let dictionaries = self.file.dictionaries(request)?;
        read_rows(&self.file.file, self.mapping.as_ref(), &self.nodes, &dictionaries, rows)
    }
}

/// A batch that is decoded at once.
struct IpcReader {
    file: Arc<IpcFile>,
    request: Request,
    /// Until it is decoded.
    body: Option<Body>,
    dictionaries: Option<Values>,
    /// Rows decoded but not yet given.
    rest: Option<RecordBatch>,
}

impl IpcReader {
    fn new(file: Arc<IpcFile>, request: Request, body: Body) -> Self {
        Self { file, request, body: Some(body), dictionaries: None, rest: None }
    }

    /// The wanted rows of a message in which nothing is compressed.
    fn decode(&self, header: &[u8], body: &Buffer) -> Result<RecordBatch> {
        let (message, batch) = parse(header)?;
        let (body, schema, version) = (arrow_buffer_of(body), &self.file.schema, message.version());
        // arrow-rs takes a time quadratic in the columns to project, so it does so only if needed.
        let columns = Some(&self.request.selection.columns[..]);
        let columns = columns.filter(|columns| columns.len() < schema.fields().len());
        let (no_dictionaries, rows) = (Values::new(), &self.request.rows);
        let dictionaries = self.dictionaries.as_ref().unwrap_or(&no_dictionaries);
        guarded(|| {
            read_record_batch(&body, batch, schema.clone(), dictionaries, columns, &version)
                .map(|all| all.slice(rows.start, rows.len()))
        })
    }
}

impl BatchReader for IpcReader {
    fn fetch_ahead(&mut self) {}

    fn arrive(&mut self) -> Result<()> {
        if self.dictionaries.is_none() {
            self.dictionaries = Some(self.file.dictionaries(&self.request)?);
        }
        self.body = match self.body.take() {
            Some(Body::Fetching(fetch)) => Some(Body::Buffers(fetch.wait()?)),
            other => other,
        };
        Ok(())
    }

    fn next(&mut self, rows: usize, nbytes: usize) -> Result<Option<RecordBatch>> {
        checkpoint()?;
        self.arrive()?;
        let frame = &self.file.batches[self.request.part].frame;
        match self.body.take() {
            Some(Body::Mapped(body)) => self.rest = Some(self.decode(&frame.header, &body)?),
            Some(Body::Buffers(stored)) => {
                let is_whole = matches!(self.request.read_ahead, ReadAhead::Whole);
                let spill_from = if is_whole { usize::MAX } else { nbytes.max(SPILL_FROM) };
                let Inflated { header, body } = inflate(frame, &stored, spill_from)?;
                self.rest = Some(self.decode(&header, &body)?);
            }
            Some(Body::Fetching(_)) | None => {}
        }
        // The rows are decoded already, so only a scan has a reason to mind their bytes.
        let is_scan = matches!(self.request.read_ahead, ReadAhead::Scan(_));
        Ok(take_front(&mut self.rest, rows, is_scan.then_some(nbytes)))
    }
}
