//! The parquet crate's reader, for columns that are not all numbers, fed with checked pages.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{self, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::delta;
use super::footer::Footer;
use super::pages::{Kind, Page, take_length};
use crate::Result;
use crate::column::arrow::arrow_buffer_of;
use crate::format::tables::guard::{guarded, require_memory};
use crate::format::tables::measure::split_front;
use crate::format::tables::parquet::hybrid::bit_width;
use crate::format::tables::parquet::thrift::take;
use crate::internal::lock;

/// Its memory cannot fail to be allocated, so it is asked for little at a time.
const MAX_BATCH_BYTES: usize = 64 << 20;

/// Some leaves of one row group.
pub(super) struct General {
    /// The pages of each leaf, by its index in the file.
    leaves: HashMap<usize, Vec<Page>>,
    /// The bytes that a row takes even if it is null.
    null_bytes: usize,
    /// The reader, and the most that a batch of it should take. The mutex only makes it `Sync`.
    reader: Option<(Mutex<ParquetRecordBatchReader>, usize)>,
    rest: Option<RecordBatch>,
}

impl General {
    pub fn new() -> Self {
        Self { leaves: HashMap::new(), null_bytes: 0, reader: None, rest: None }
    }

    pub fn add(&mut self, leaves: impl Iterator<Item = (usize, Vec<Page>)>, null_bytes: usize) {
        self.leaves.extend(leaves);
        self.null_bytes = self.null_bytes.saturating_add(null_bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.leaves.is_empty()
    }

    /// About the bytes that it decodes to.
    pub fn nbytes(&self) -> usize {
        self.leaves.values().flatten().map(|page| page.len + 4 * page.count).sum()
    }

    /// How many rows can be taken now. If none, it first decodes about `nbytes` more. 0 is the end.
    pub fn ready(&mut self, footer: &Footer, group: usize, nbytes: usize) -> Result<usize> {
        if self.reader.is_none() {
            self.reader = Some(self.start(footer, group, nbytes.min(MAX_BATCH_BYTES))?);
        }
        let rows = |rest: &Option<RecordBatch>| rest.as_ref().map_or(0, RecordBatch::num_rows);
        if let (0, Some((reader, nbytes))) = (rows(&self.rest), &self.reader) {
            self.rest = None;
            // Its vectors double as they grow.
            require_memory(nbytes.saturating_mul(2))?;
            self.rest = guarded(|| lock(reader).next().transpose())?;
        }
        Ok(rows(&self.rest))
    }

    /// The next `rows`, which must be ready, of each column.
    pub fn take(&mut self, rows: usize) -> Option<RecordBatch> {
        self.rest.as_mut().map(|rest| split_front(rest, rows))
    }

    fn start(
        &self,
        footer: &Footer,
        group: usize,
        nbytes: usize,
    ) -> Result<(Mutex<ParquetRecordBatchReader>, usize)> {
        let source = Source { metadata: &footer.metadata, group, leaves: &self.leaves };
        let schema = footer.metadata.file_metadata().schema_descr();
        let mut row_bytes = self.null_bytes.max(1);
        for (&leaf, pages) in &self.leaves {
            let own = worst_bytes(&schema.column(leaf), pages)?.div_ceil(source.num_rows());
            row_bytes = row_bytes.saturating_add(own);
        }
        let rows = (nbytes / row_bytes).clamp(1, source.num_rows());
        require_memory(rows * row_bytes)?;
        let reader = guarded(|| {
            let mask = ProjectionMask::leaves(schema, self.leaves.keys().copied());
            let levels =
                parquet_to_arrow_field_levels(schema, mask, footer.stored_fields.as_ref())?;
            ParquetRecordBatchReader::try_new_with_row_groups(&levels, &source, rows, None)
        })?;
        Ok((Mutex::new(reader), rows * row_bytes))
    }
}

/// What a leaf would decode to if all its entries were as large as those of its heaviest page.
fn worst_bytes(leaf: &ColumnDescriptor, pages: &[Page]) -> Result<usize> {
    let (mut longest_entry, mut heaviest, mut count) = (0, 0, 0);
    for page in pages {
        if page.kind != Kind::Dictionary {
            let own = if page.uses_dictionary() { longest_entry } else { page.len / page.count };
            (heaviest, count) = (heaviest.max(own), count + page.count);
        } else if leaf.physical_type() == Type::BYTE_ARRAY {
            let bytes = page.decompress()?;
            let mut rest = bytes.as_slice();
            for _ in 0..page.count {
                let len = take_length(&mut rest)?;
                longest_entry = longest_entry.max(take(&mut rest, len)?.len());
            }
        }
    }
    // Two levels, and a value or an offset.
    Ok((heaviest.max(leaf.type_length().max(0) as usize) + 16).saturating_mul(count))
}

struct Source<'a> {
    metadata: &'a ParquetMetaData,
    group: usize,
    leaves: &'a HashMap<usize, Vec<Page>>,
}

impl RowGroups for Source<'_> {
    fn num_rows(&self) -> usize {
        self.metadata.row_group(self.group).num_rows() as usize
    }

    fn column_chunks(&self, index: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let pages = self.leaves.get(&index).cloned().unwrap_or_default().into();
        let leaf = self.metadata.file_metadata().schema_descr().column(index);
        Ok(Box::new(OneChunk(Some(Pages { pages, leaf }))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata.row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OneChunk(Option<Pages>);

impl PageIterator for OneChunk {}

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

struct Pages {
    pages: VecDeque<Page>,
    leaf: ColumnDescPtr,
}

impl Pages {
    fn convert(&self, page: &Page) -> Result<page::Page> {
        let bytes = page.decompress()?;
        self.check_string_counts(page, bytes.as_slice())?;
        let buf = bytes::Bytes::from(arrow_buffer_of(&bytes));
        let (num_values, encoding) = (page.count as u32, page.encoding);
        Ok(match page.kind {
            Kind::Dictionary => {
                page::Page::DictionaryPage { buf, num_values, encoding, is_sorted: false }
            }
            Kind::V1([rep_level_encoding, def_level_encoding]) => page::Page::DataPage {
                buf,
                num_values,
                encoding,
                def_level_encoding,
                rep_level_encoding,
                statistics: None,
            },
            Kind::V2 { level_bytes, rows, nulls } => page::Page::DataPageV2 {
                buf,
                num_values,
                encoding,
                num_nulls: nulls as u32,
                num_rows: rows as u32,
                rep_levels_byte_len: level_bytes[0] as u32,
                def_levels_byte_len: level_bytes[1] as u32,
                is_compressed: false,
                statistics: None,
            },
        })
    }

    /// Delta-encoded strings begin with lists of lengths, each of which states its own count. The
    /// parquet crate allocates for that count unchecked.
    fn check_string_counts(&self, page: &Page, bytes: &[u8]) -> Result<()> {
        let lists = match page.encoding {
            Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
            Encoding::DELTA_BYTE_ARRAY => 2,
            _ => return Ok(()),
        };
        require_memory(page.count * lists * 4)?;
        let maxima = [self.leaf.max_rep_level(), self.leaf.max_def_level()];
        let [_, _, mut values] = page.sections(bytes, maxima.map(|max| bit_width(max as u8)))?;
        if values.is_empty() {
            return Ok(());
        }
        (0..lists).try_for_each(|_| delta::decode(&mut values, page.count, drop).map(drop))
    }
}

impl Iterator for Pages {
    type Item = ParquetResult<page::Page>;

    fn next(&mut self) -> Option<Self::Item> {
        let page = self.pages.pop_front()?;
        Some(self.convert(&page).map_err(|failure| ParquetError::External(failure.into())))
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<page::Page>> {
        self.next().transpose()
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        Ok(self.pages.front().map(|page| PageMetadata {
            num_rows: if let Kind::V2 { rows, .. } = page.kind { Some(rows) } else { None },
            num_levels: Some(page.count),
            is_dict: page.kind == Kind::Dictionary,
        }))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.pages.pop_front();
        Ok(())
    }

    /// The default takes a page for the start of a row only if it is of version 2, whose writers
    /// have not all kept to that.
    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        Ok(self.pages.is_empty())
    }
}
