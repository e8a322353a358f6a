//! Record batches as views of a mapped file.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_schema::SchemaRef;

use super::frames::{self, Frame};
use super::inflate::Packed;
use crate::column::arrow::arrow_buffer_of;
use crate::format::Format;
use crate::format::tables::file::TableFile;
use crate::format::tables::guard::{guarded, require_memory_to_load};
use crate::format::tables::measure::split_bytes;
use crate::format::tables::parallel::nested_map;
use crate::internal::checkpoint;
use crate::{Buffer, Result};

/// A scan unpacks a compressed batch in memory up to this size, or up to its budget.
const SPILL_FROM: usize = 128 << 20;

pub(in crate::format::tables) struct IpcFile {
    bytes: Buffer,
    schema: SchemaRef,
    frames: VecDeque<Frame>,
    dictionaries: HashMap<i64, ArrayRef>,
    /// What a scan has yet to yield of the latest batch.
    rest: Option<RecordBatch>,
}

impl IpcFile {
    pub fn open(bytes: Buffer, format: Format) -> Result<Self> {
        let find = if format == Format::ArrowFile { frames::of_file } else { frames::of_stream };
        let (schema, frames) = find(bytes.as_slice())?;
        let (schema, frames) = (Arc::new(schema), frames.into());
        Ok(Self { bytes, schema, frames, dictionaries: HashMap::new(), rest: None })
    }

    fn packed(&self, frame: &Frame, columns: &[usize]) -> Result<Packed> {
        checkpoint()?;
        let header = self.bytes.slice(frame.header.clone())?;
        Packed::new(header, self.bytes.slice(frame.body.clone())?, self.schema.fields(), columns)
    }

    /// Gives a record batch, or takes in a dictionary.
    fn decode(
        &mut self,
        message: (Buffer, Buffer),
        columns: &[usize],
    ) -> Result<Option<RecordBatch>> {
        checkpoint()?;
        let body = arrow_buffer_of(&message.1);
        let (message, batch) = frames::parse(message.0.as_slice())?;
        let (schema, known, version) = (&self.schema, &mut self.dictionaries, &message.version());
        // arrow-rs takes a time quadratic in the columns to project, so it does so only if needed.
        let columns = Some(columns).filter(|columns| columns.len() < schema.fields().len());
        guarded(|| match message.header_as_dictionary_batch() {
            Some(entries) => read_dictionary(&body, entries, schema, known, version).map(|()| None),
            None => {
                read_record_batch(&body, batch, schema.clone(), known, columns, version).map(Some)
            }
        })
    }
}

impl TableFile for IpcFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn rows(&self) -> usize {
        self.frames.iter().filter_map(|frame| frame.rows).fold(0, usize::saturating_add)
    }

    fn read(&mut self, columns: &[usize]) -> Result<Vec<RecordBatch>> {
        let packed = self.frames.iter().map(|frame| self.packed(frame, columns));
        let packed = packed.collect::<Result<Vec<_>>>()?;
        require_memory_to_load(packed.iter().map(Packed::inflated_len).sum())?;
        let messages = nested_map(packed.into_iter(), |packed| packed.inflate(usize::MAX))?;
        messages
            .into_iter()
            .filter_map(|message| self.decode(message, columns).transpose())
            .collect()
    }

    fn next(&mut self, columns: &[usize], nbytes: usize) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(rest) = self.rest.as_mut().filter(|rest| rest.num_rows() > 0) {
                return Ok(Some(split_bytes(rest, nbytes)));
            }
            self.rest = None;
            let Some(frame) = self.frames.pop_front() else { return Ok(None) };
            let message = self.packed(&frame, columns)?.inflate(nbytes.max(SPILL_FROM))?;
            self.rest = self.decode(message, columns)?;
        }
    }
}
