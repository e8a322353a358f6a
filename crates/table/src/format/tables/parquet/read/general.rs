//! The parquet crate's reader, for columns that are not all numbers, given checked pages.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Fields};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelector};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Type;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::ColumnDescriptor;
use stridewise_core::error::Result;
use stridewise_core::guard::{guarded, require_memory};
use stridewise_core::threads::lock;

use super::checked::{CheckedPages, FirstFailure, SharedPages};
use super::footer::{Chunk, RowGroup, wrong_row_count};
use super::header::{PageKind, take_length};
use super::pages::{Page, PageStream};
use super::schema::FileSchema;
use crate::format::tables::file::batch_of;
use crate::format::tables::measure::{share, take_front};
use crate::format::tables::parquet::thrift::take;

/// The crate aborts if it cannot allocate, so it is asked for little at a time.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// About what the crate holds for any entry: two levels, and a value or an offset.
const ENTRY_BYTES: usize = 16;
/// The crate decodes and then filters rows, rather than skipping them, unless the runs that it
/// skips and takes are long. So it is told of this many more rows before the first.
const IMAGINED_ROWS: usize = 1 << 20;

/// Some leaves of one row group, before the size of their batches is known.
#[derive(Default)]
pub(super) struct GeneralLeaves {
    /// By each leaf's number in the file.
    pub pages: HashMap<usize, PageStream>,
    /// The bytes that a row takes even if it is null.
    pub null_bytes: usize,
    /// The columns of strings that are read as dictionaries, by their numbers in the file.
    pub dictionaries: Vec<usize>,
}

pub(super) struct GeneralReader {
    /// The mutex only makes it `Sync`.
    reader: Mutex<ParquetRecordBatchReader>,
    pages: Vec<SharedPages>,
    failure: FirstFailure,
    /// The most that a batch should take.
    batch_bytes: usize,
    /// The rows that it has yet to decode, and all those of the row group.
    rows_left: usize,
    all_rows: usize,
    rest: Option<RecordBatch>,
}

impl GeneralLeaves {
    /// A reader of `rows`, in batches of `most_rows` and `most_bytes` at most.
    pub fn start(
        self,
        schema: &FileSchema,
        group: &RowGroup,
        rows: Range<usize>,
        most_rows: usize,
        most_bytes: usize,
    ) -> Result<GeneralReader> {
        let is_all = rows.len() == group.rows;
        let imagined = if is_all { 0 } else { IMAGINED_ROWS };
        let (mut row_bytes, mut checked) = (self.null_bytes.max(1), HashMap::new());
        let failure = FirstFailure::default();
        let mut all_pages = Vec::new();
        for (number, mut pages) in self.pages {
            let leaf = schema.leaf(number);
            let worst = worst_bytes(&leaf, &group.chunks[number], &mut pages)?;
            row_bytes = row_bytes.saturating_add(worst.div_ceil(group.rows));
            let rows_before = imagined + pages.range.rows.start;
            let pages = Arc::new(Mutex::new(pages));
            all_pages.push(pages.clone());
            checked.insert(
                number,
                CheckedPages::new(pages, schema, number, rows_before, failure.clone()),
            );
        }
        let batch_rows =
            (most_bytes.min(MAX_BATCH_BYTES) / row_bytes).clamp(1, most_rows.min(rows.len()));
        require_memory(batch_rows * row_bytes)?;

        let runs = vec![RowSelector::skip(imagined + rows.start), RowSelector::select(rows.len())];
        let descriptor = &*schema.descriptor;
        let hints = hints_with_dictionaries(schema, &self.dictionaries);
        let reader = guarded(|| {
            let mask = ProjectionMask::leaves(descriptor, checked.keys().copied());
            let levels = parquet_to_arrow_field_levels(descriptor, mask, hints.as_ref())?;
            let chunks =
                Chunks { metadata: &schema.metadata, rows: group.rows, checked: checked.into() };
            let selection = (!is_all).then(|| runs.into());
            ParquetRecordBatchReader::try_new_with_row_groups(
                &levels, &chunks, batch_rows, selection,
            )
        })?;
        Ok(GeneralReader {
            reader: Mutex::new(reader),
            pages: all_pages,
            failure,
            batch_bytes: batch_rows * row_bytes,
            rows_left: rows.len(),
            all_rows: group.rows,
            rest: None,
        })
    }
}

impl GeneralReader {
    pub fn fetch_ahead(&self) {
        self.pages.iter().for_each(|pages| lock(pages).fetch_ahead());
    }

    /// How many rows can be taken now. If none, it first decodes a batch.
    pub fn ready(&mut self) -> Result<usize> {
        if let Some(rest) = &self.rest {
            return Ok(rest.num_rows());
        }
        // The crate's vectors double as they grow, so it may take twice what the batch needs.
        require_memory(self.batch_bytes.saturating_mul(2))?;
        let decode = || {
            let batch = guarded(|| lock(&self.reader).next().transpose());
            batch.map_err(|as_text| self.failure.get().cloned().unwrap_or(as_text))
        };
        self.rest = decode()?.map(without_spare_room).transpose()?;
        let rows = self.rest.as_ref().map_or(0, RecordBatch::num_rows);
        let has_too_many = rows > self.rows_left || (rows == self.rows_left && decode()?.is_some());
        if rows == 0 || has_too_many {
            return Err(wrong_row_count(self.all_rows));
        }
        self.rows_left -= rows;
        Ok(rows)
    }

    /// The next `rows`, which must be ready, of each column.
    pub fn take(&mut self, rows: usize) -> Option<RecordBatch> {
        take_front(&mut self.rest, rows, None)
    }
}

/// The crate's vectors keep the room that they doubled to. In a heap that is used again, that room is
/// real memory, and a quarter of what a buffer of text takes.
fn without_spare_room(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, mut columns, rows) = batch.into_parts();
    columns.iter_mut().for_each(Array::shrink_to_fit);
    batch_of(&schema, columns, rows)
}

/// Whether `rows` of a chunk of strings are best left as keys into its dictionary, which they then
/// keep in memory. The crate would make a dictionary anew for a page that has none.
pub(super) fn is_worth_a_dictionary(
    chunk: &Chunk,
    pages: &mut PageStream,
    rows: usize,
) -> Result<bool> {
    let plain_bytes = share(chunk.decoded_bytes, rows, chunk.entries);
    let suits = |page: &Page| match page.header.kind {
        PageKind::Dictionary => page.header.entries <= rows && page.header.len <= plain_bytes,
        _ => page.header.uses_dictionary(),
    };
    Ok(chunk.has_plain_pages != Some(true) && pages.at_hand()?.iter().all(suits))
}

/// The types that the crate is asked for, with these `columns` as dictionaries.
fn hints_with_dictionaries(schema: &FileSchema, columns: &[usize]) -> Option<Fields> {
    if columns.is_empty() {
        return schema.hints.clone();
    }
    let mut fields = schema.hints.as_ref().unwrap_or(schema.arrow.fields()).to_vec();
    for &column in columns {
        let plain = schema.arrow.field(column);
        let keyed = DataType::Dictionary(DataType::Int32.into(), plain.data_type().clone().into());
        fields[column] = Arc::new(plain.clone().with_data_type(keyed));
    }
    Some(fields.into())
}

/// What a chunk would decode to if all its entries were as large as those of the heaviest page at
/// hand, and at least what the footer suggests.
fn worst_bytes(leaf: &ColumnDescriptor, chunk: &Chunk, pages: &mut PageStream) -> Result<usize> {
    let (mut longest_in_dictionary, mut heaviest) = (0, chunk.decoded_bytes / chunk.entries);
    for page in pages.at_hand()? {
        let header = &page.header;
        if header.kind != PageKind::Dictionary {
            let own = if header.uses_dictionary() {
                longest_in_dictionary
            } else {
                header.len / header.entries
            };
            heaviest = heaviest.max(own);
        } else if leaf.physical_type() == Type::BYTE_ARRAY {
            let bytes = page.decompress()?;
            let mut rest = bytes.as_slice();
            for _ in 0..header.entries {
                let len = take_length(&mut rest)?;
                longest_in_dictionary = longest_in_dictionary.max(take(&mut rest, len)?.len());
            }
        }
    }
    Ok(heaviest.saturating_add(ENTRY_BYTES).saturating_mul(chunk.entries))
}

/// One row group, as the crate's reader asks for it.
struct Chunks<'a> {
    metadata: &'a ParquetMetaData,
    rows: usize,
    checked: RefCell<HashMap<usize, CheckedPages>>,
}

impl RowGroups for Chunks<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        match self.checked.borrow_mut().remove(&leaf) {
            Some(pages) => Ok(Box::new(OneChunk(Some(pages)))),
            None => Err(ParquetError::General(format!("leaf {leaf} is not among the columns"))),
        }
    }

    /// Only columns of row numbers need these, and we ask for none.
    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OneChunk(Option<CheckedPages>);

impl PageIterator for OneChunk {}

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}
