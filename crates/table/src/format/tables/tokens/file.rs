//! A file of tokens as a table's shard, whatever marks out its rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::guard::guarded;
use stridewise_core::memory::Buffer;
use stridewise_store::file::StoredFile;

use crate::column::arrow::{arrow_buffer_of, native_type};
use crate::format::tables::file::{
    BatchReader, ColumnSize, Cost, PIECE_BYTES, Part, Request, TableFile,
};
use crate::format::tables::measure::share;
use crate::format::tables::read_ahead::ReadAhead;
use crate::format::tables::steps::{StepReader, Steps};

const COLUMN: &str = "input_ids";
/// A part has about this many bytes at least. A smaller one would cost more to open than to read.
/// Orders depend on it.
const LEAST_PART_BYTES: usize = 1 << 20;
/// A reader has no more steps under way than this, each of which takes a thread.
const MOST_STEPS_AHEAD: usize = 16;

/// What marks out the rows of a file.
pub(super) trait Rows: Send + Sync + 'static {
    /// Some rows, one at least, as an array. It may wait for the store.
    fn read(&self, rows: Range<usize>, data: &ReadData<'_>) -> Result<ArrayRef>;
}

/// Gives some bytes of the file that holds the tokens: a view, if that is local and the range is not
/// short.
pub(super) type ReadData<'a> = dyn Fn(Range<usize>) -> Result<Buffer> + 'a;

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

    fn open(self: Arc<Self>, request: Request) -> Result<Box<dyn BatchReader>> {
        // A table that is read whole would otherwise need more mappings than a process may have.
        let mapping = match request.read_ahead {
            ReadAhead::Whole => request.selection.mapping_of(&self.file)?,
            _ => None,
        };
        let steps = Arc::new(TokenSteps { file: self.clone(), mapping });
        Ok(Box::new(StepReader::open(&self.file, request, steps)))
    }
}

/// Steps of a piece at most, unless the table is read whole.
struct TokenSteps<R> {
    file: Arc<TokenFile<R>>,
    /// All of the file, if it is mapped.
    mapping: Option<Buffer>,
}

impl<R: Rows> Steps for TokenSteps<R> {
    fn plan(&self, read_ahead: &ReadAhead, _: usize, bytes_ahead: usize) -> (usize, usize) {
        let TokenFile { outline, part_rows, piece_rows, .. } = &*self.file;
        let step_rows = match read_ahead {
            ReadAhead::Whole => *part_rows,
            _ => read_ahead.piece_rows().unwrap_or(usize::MAX).min(*piece_rows),
        };
        let step_bytes = share(outline.stored_bytes, step_rows, outline.rows).max(1);
        (step_rows, bytes_ahead.div_ceil(step_bytes).min(MOST_STEPS_AHEAD))
    }

    fn read(&self, request: &Request, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let data = |bytes| match &self.mapping {
            Some(mapping) => mapping.slice(bytes),
            None => Ok(self.file.file.fetch([bytes]).wait()?.remove(0)),
        };
        let first = request.part * self.file.part_rows;
        let read = |_| self.file.rows.read(first + rows.start..first + rows.end, &data);
        request.selection.columns.iter().map(read).collect()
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
