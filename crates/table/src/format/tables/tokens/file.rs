//! A file of tokens as a table's shard, whatever marks out its rows.

use std::iter::once;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::guard::guarded;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::Buffer;
use stridewise_store::early_read::EarlyRead;
use stridewise_store::file::StoredFile;
use stridewise_store::in_flight::InFlight;

use crate::column::arrow::{arrow_buffer_of, native_type};
use crate::format::tables::Compression;
use crate::format::tables::file::{
    BatchReader, ColumnSize, Cost, PIECE_BYTES, Part, Request, Selection, TableFile,
};
use crate::format::tables::measure::{batch_bytes, greatest, share, split_front};
use crate::format::tables::read_ahead::ReadAhead;

const COLUMN: &str = "input_ids";
/// A part has about this many bytes at least. A smaller one would cost more to open than to read.
/// Orders depend on it.
const LEAST_PART_BYTES: usize = 1 << 20;
/// A reader has no more steps under way than this, each of which takes a thread.
const MOST_STEPS_AHEAD: usize = 16;

/// What marks out the rows of a file.
pub(super) trait Rows: Send + Sync + 'static {
    /// Some rows, one at least, as an array. It may wait for the store.
    fn read(&self, rows: Range<usize>, data: &Data) -> Result<ArrayRef>;
}

/// The file that holds the tokens.
#[derive(Clone)]
pub(super) struct Data {
    file: StoredFile,
    /// All of it, if that is mapped.
    mapping: Option<Buffer>,
}

impl Data {
    pub fn size(&self) -> usize {
        self.file.size()
    }

    /// A view, if the file is local and the range is not short.
    pub fn read(&self, bytes: Range<usize>) -> Result<Buffer> {
        match &self.mapping {
            Some(mapping) => mapping.slice(bytes),
            None => Ok(self.file.fetch(once(bytes)).wait()?.remove(0)),
        }
    }
}

/// What a file's header says of its rows.
pub(super) struct Outline {
    pub data_type: DataType,
    pub rows: usize,
    /// What all the rows take in the file, and as arrays. Runs may overlap or leave gaps.
    pub stored_bytes: usize,
    pub decoded_bytes: usize,
    /// Whether rows are copied out of the file, and not views of it.
    pub is_copied: bool,
    pub digest: u128,
}

pub(super) struct TokenFile<R> {
    file: StoredFile,
    rows: R,
    outline: Outline,
    schema: SchemaRef,
    part_rows: usize,
    piece_rows: usize,
}

impl<R: Rows> TokenFile<R> {
    /// It has no more than `most_parts`.
    pub fn new(file: &StoredFile, rows: R, outline: Outline, most_parts: usize) -> Self {
        let nbytes = outline.stored_bytes.max(outline.decoded_bytes);
        let parts = (nbytes / LEAST_PART_BYTES).clamp(1, most_parts.max(1));
        let part_rows = outline.rows.div_ceil(parts).max(1);
        let pieces = share(nbytes, part_rows, outline.rows).div_ceil(PIECE_BYTES).max(1);
        let schema =
            Arc::new(Schema::new([Field::new(COLUMN, outline.data_type.clone(), true)].to_vec()));
        let piece_rows = part_rows.div_ceil(pieces);
        Self { file: file.clone(), rows, outline, schema, part_rows, piece_rows }
    }

    fn rows_in(&self, part: usize) -> usize {
        self.part_rows.min(self.outline.rows - part * self.part_rows)
    }

    /// A part's share of `nbytes`, in these `columns`.
    fn bytes_in(&self, part: usize, columns: &[usize], nbytes: usize) -> usize {
        share(nbytes, self.rows_in(part) * columns.len(), self.outline.rows)
    }
}

impl<R: Rows> TableFile for TokenFile<R> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn parts(&self) -> Vec<Part> {
        let part = |part| Part {
            rows: self.rows_in(part),
            bytes: self.bytes_in(part, &[0], self.outline.decoded_bytes) as u64,
            piece_rows: self.piece_rows,
            is_seekable: true,
        };
        (0..self.outline.rows.div_ceil(self.part_rows)).map(part).collect()
    }

    fn compression(&self) -> Option<Compression> {
        None
    }

    /// Another process could not open it again by its name alone.
    fn is_mappable(&self) -> bool {
        false
    }

    fn digest(&self) -> u128 {
        self.outline.digest
    }

    fn cost(&self, part: usize, columns: &[usize]) -> Result<Cost> {
        let Outline { stored_bytes, decoded_bytes, is_copied, .. } = self.outline;
        let allocated = if is_copied || !self.file.is_local() { decoded_bytes } else { 0 };
        Ok(Cost {
            fetched: self.bytes_in(part, columns, stored_bytes),
            allocated: self.bytes_in(part, columns, allocated),
            held: 0,
        })
    }

    fn sizes(&self, part: usize, columns: &[usize]) -> Result<Vec<ColumnSize>> {
        let bytes = self.bytes_in(part, columns, self.outline.decoded_bytes);
        Ok(vec![ColumnSize { bytes, is_guess: false }; columns.len()])
    }

    fn sampled_size(self: Arc<Self>, part: usize, selection: Arc<Selection>) -> Result<usize> {
        Ok(self.bytes_in(part, &selection.columns, self.outline.decoded_bytes))
    }

    fn open(self: Arc<Self>, request: Request) -> Result<Box<dyn BatchReader>> {
        // A table that is read whole would otherwise need more mappings than a process may have.
        let mapping = match request.read_ahead {
            ReadAhead::Whole => request.selection.mapping_of(&self.file)?,
            _ => None,
        };
        let first_bytes = request.read_ahead.first_bytes().min(request.read_ahead.bytes());
        let mut reader = Reader {
            data: Data { file: self.file.clone(), mapping },
            unstarted: request.rows.clone(),
            file: self,
            request,
            started: InFlight::default(),
            rest: None,
        };
        reader.start_more(first_bytes);
        Ok(Box::new(reader))
    }
}

/// Reads rows in steps of a piece at most.
struct Reader<R> {
    file: Arc<TokenFile<R>>,
    data: Data,
    request: Request,
    unstarted: Range<usize>,
    started: InFlight<EarlyRead<RecordBatch>>,
    /// Rows that have been read but not yet given.
    rest: Option<RecordBatch>,
}

impl<R: Rows> Reader<R> {
    /// Starts as many steps as suit `bytes_ahead`.
    fn start_more(&mut self, bytes_ahead: usize) {
        let Self { file, data, request, unstarted, started, .. } = self;
        let step_rows = match request.read_ahead {
            ReadAhead::Whole => file.part_rows,
            _ => request.read_ahead.piece_rows().unwrap_or(usize::MAX).min(file.piece_rows),
        };
        let step_bytes = share(file.outline.stored_bytes, step_rows, file.outline.rows).max(1);
        started.fill_to(bytes_ahead.div_ceil(step_bytes).min(MOST_STEPS_AHEAD), || {
            let start = unstarted.clone().next()?;
            unstarted.start = (start + 1).next_multiple_of(step_rows).min(unstarted.end);
            let first = request.part * file.part_rows;
            let rows = first + start..first + unstarted.start;
            let (own, data, schema) =
                (file.clone(), data.clone(), request.selection.schema.clone());
            Some(EarlyRead::start(&file.file, move || {
                let arrays = schema.fields().iter().map(|_| own.rows.read(rows.clone(), &data));
                let arrays = arrays.collect::<Result<_>>()?;
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                guarded(|| RecordBatch::try_new_with_options(schema.clone(), arrays, &options))
            }))
        });
    }

    fn read_step(&mut self) -> Result<()> {
        if self.rest.is_none() {
            // The step that is needed now is read whatever the budget says.
            self.start_more(self.request.read_ahead.bytes().max(1));
            self.rest = self.started.pop().map(EarlyRead::wait).transpose()?;
            self.fetch_ahead();
        }
        Ok(())
    }
}

impl<R: Rows> BatchReader for Reader<R> {
    fn fetch_ahead(&mut self) {
        self.start_more(self.request.read_ahead.bytes());
    }

    fn arrive(&mut self) -> Result<()> {
        self.read_step()
    }

    fn next(&mut self, rows: usize, nbytes: usize) -> Result<Option<RecordBatch>> {
        checkpoint()?;
        self.read_step()?;
        let Some(mut rest) = self.rest.take() else { return Ok(None) };
        let most = rows.min(rest.num_rows());
        let count = greatest(most, |count| batch_bytes(&rest, count) <= nbytes);
        let front = split_front(&mut rest, count);
        self.rest = Some(rest).filter(|rest| rest.num_rows() > 0);
        Ok(Some(front))
    }
}

/// The field of the tokens in a row.
pub(super) fn item_of(dtype: DType) -> FieldRef {
    let data_type = native_type(dtype).expect("Arrow has every dtype that tokens may be of");
    Arc::new(Field::new_list_field(data_type, true))
}

/// These `bytes` as an array of `dtype`. They are copied only if they are misaligned.
pub(super) fn tokens_in(bytes: &Buffer, dtype: DType) -> Result<ArrayRef> {
    let data = ArrayData::builder(item_of(dtype).data_type().clone())
        .len(bytes.len() / dtype.size())
        .add_buffer(arrow_buffer_of(bytes))
        .align_buffers(true);
    guarded(|| data.build().map(make_array))
}
