//! Encodes one leaf of numbers for a row group, its pages in parallel.

use std::ops::Range;

use arrow_array::Array;
use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_data::ArrayData;
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::schema::types::ColumnDescPtr;
use stridewise_core::error::Result;
use stridewise_core::guard::guarded;
use stridewise_core::memory::try_vec;
use stridewise_core::threads::parallel_map;

use super::blocks::{Blocks, ClosedChunk};
use super::page::{EncodedPage, check_size, joined, total};
use super::shred::LeafPath;
use crate::format::tables::measure::greatest;
use crate::format::tables::parquet::hybrid::{little_endian, put_packed_header};
use crate::format::tables::parquet::nesting::{Nesting, Number};

const PAGE_BYTES: usize = 1 << 20;
/// A dictionary of all the 16-bit integers takes 4 bytes for each, and saves 2 on each value
/// written. So it pays from this many values.
const DICTIONARY_FROM: usize = 2 * (1 << 16);
/// A page's values are copied into one block if nulls scatter them over more than this many.
const MAX_BLOCKS: usize = 64;

pub(super) struct ChunkWriter {
    number: Number,
    nesting: Nesting,
    descriptor: ColumnDescPtr,
    compression: Compression,
    /// Not known for 16-bit integers until there are enough to pay for a dictionary, or no more.
    encoding: Option<Encoding>,
    /// The pages that wait for that.
    undecided: Vec<RawPage>,
    /// The dictionary first, if there is one.
    pages: Vec<EncodedPage>,
    /// How many of the first pages are known to own their memory.
    detached: usize,
}

/// A page's contents, with its values as they lie in memory.
struct RawPage {
    rows: usize,
    entries: usize,
    levels: Vec<u8>,
    /// How many values there are, and their bytes.
    count: usize,
    values: Vec<Buffer>,
}

impl ChunkWriter {
    pub fn new(
        number: Number,
        nesting: Nesting,
        descriptor: ColumnDescPtr,
        compression: Compression,
    ) -> Self {
        Self {
            number,
            nesting,
            descriptor,
            compression,
            encoding: (!matches!(number, Number::Narrow { .. })).then_some(Encoding::PLAIN),
            undecided: Vec::new(),
            pages: Vec::new(),
            detached: 0,
        }
    }

    /// Adds the rows of `path`. Plain pages refer to its memory.
    pub fn write(&mut self, path: &LeafPath<'_>) -> Result<()> {
        let width = self.number.width();
        let (mut cuts, mut start) = (Vec::new(), 0);
        while start < path.rows {
            let fits = |rows| path.widest(start..start + rows) <= PAGE_BYTES / width;
            let end = start + greatest(path.rows - start, fits);
            cuts.push(start..end);
            start = end;
        }
        let values = path.values.to_data();
        if self.encoding.is_none() {
            let waiting: usize = self.undecided.iter().map(|page| page.entries).sum();
            if width > 1 && waiting + path.widest(0..path.rows) <= DICTIONARY_FROM {
                for rows in cuts {
                    let page = self.shred(path, &values, rows)?;
                    self.undecided.push(RawPage { values: vec![joined(&page.values)?], ..page });
                }
                return Ok(());
            }
            self.decide(Encoding::RLE_DICTIONARY)?;
        }
        let pages = parallel_map(cuts, |rows| self.encode(self.shred(path, &values, rows)?))?;
        self.pages.extend(pages);
        Ok(())
    }

    /// Settles the encoding, and encodes the pages that waited for it.
    ///
    /// Plain pages store narrow integers in four bytes. But with a dictionary of every value that
    /// they can have, in order, they are their own indices, and are stored as they are.
    fn decide(&mut self, encoding: Encoding) -> Result<()> {
        self.encoding = Some(encoding);
        if self.has_dictionary()
            && let Number::Narrow { width, signed } = self.number
        {
            let count = 1 << (8 * width);
            let entries = (0..count as u32).flat_map(|bits| widen(bits, width, signed));
            self.pages.push(EncodedPage::dictionary(count, entries.collect(), self.compression)?);
        }
        for page in std::mem::take(&mut self.undecided) {
            self.pages.push(self.encode(page)?);
        }
        Ok(())
    }

    fn has_dictionary(&self) -> bool {
        self.encoding == Some(Encoding::RLE_DICTIONARY)
    }

    /// Copies the caller's memory that pages refer to. Compressed pages refer to none.
    pub fn detach(&mut self) -> Result<()> {
        if self.compression == Compression::UNCOMPRESSED {
            let pages = &mut self.pages[self.detached..];
            parallel_map(pages, |page| {
                page.blocks = vec![joined(&page.blocks)?];
                Ok(())
            })?;
            self.detached = self.pages.len();
        }
        Ok(())
    }

    /// The page of these `rows`. `values` is the array at the end of `path`.
    fn shred(
        &self,
        path: &LeafPath<'_>,
        values: &ArrayData,
        rows: Range<usize>,
    ) -> Result<RawPage> {
        let (width, shreds) = (self.number.width(), path.shred(&self.nesting, rows.clone()));
        let count: usize = shreds.values.iter().map(Range::len).sum();
        check_size(count * width)?;
        let mut levels = Vec::new();
        shreds.repetitions.finish(&mut levels);
        shreds.definitions.finish(&mut levels);

        let (stored, first) = (&values.buffers()[0], values.offset());
        let runs = shreds.values.iter().map(|run| first + run.start..first + run.end);
        let values = if self.number == Number::Bool {
            let mut bits = BooleanBufferBuilder::new(count);
            runs.for_each(|run| bits.append_packed_range(run, stored));
            vec![bits.finish().sliced()]
        } else {
            runs.map(|run| stored.slice_with_length(run.start * width, run.len() * width)).collect()
        };
        Ok(RawPage { rows: rows.len(), entries: shreds.entries, levels, count, values })
    }

    fn encode(&self, page: RawPage) -> Result<EncodedPage> {
        let RawPage { rows, entries, levels: mut head, count, values: mut body } = page;
        match self.number {
            Number::Narrow { width, .. } if self.has_dictionary() => {
                // The indices' width in bits, and then one bit-packed run, in whole groups of eight.
                head.push(8 * width as u8);
                if count > 0 {
                    put_packed_header(&mut head, count.div_ceil(8));
                    body.push(vec![0_u8; (count.next_multiple_of(8) - count) * width].into());
                }
            }
            Number::Narrow { width, signed } => {
                let mut wide = try_vec(count * size_of::<i32>())?;
                for value in joined(&body)?.chunks_exact(width) {
                    wide.extend(widen(little_endian(value) as u32, width, signed));
                }
                body = vec![wide.into()];
            }
            _ => {}
        }
        if self.compression == Compression::UNCOMPRESSED && body.len() > MAX_BLOCKS {
            body = vec![joined(&body)?];
        }
        body.insert(0, head.into());
        let encoding = self.encoding.unwrap_or(Encoding::PLAIN);
        Ok(EncodedPage { rows, ..EncodedPage::data(entries, encoding, body, self.compression)? })
    }

    /// Where each data page lies in the chunk, with its first row. It lets a reader of some rows
    /// fetch only their pages.
    fn offset_index(&self) -> OffsetIndexMetaData {
        let (mut index, mut at) = (OffsetIndexBuilder::new(), 0);
        for page in &self.pages {
            let len = total(&page.blocks);
            if page.rows > 0 {
                index.append_offset_and_size(at as i64, len as i32);
                index.append_row_count(page.rows as i64);
            }
            at += len;
        }
        index.build()
    }

    /// Encodes the pages that wait. The row group has so many `rows`.
    pub fn close(mut self, rows: usize) -> Result<ClosedChunk> {
        if self.encoding.is_none() {
            self.decide(Encoding::PLAIN)?;
        }
        let sum = |of: fn(&EncodedPage) -> usize| self.pages.iter().map(of).sum::<usize>() as i64;
        let stored = sum(|page| total(&page.blocks));
        let dictionary_len = self.has_dictionary().then(|| total(&self.pages[0].blocks) as i64);
        let metadata = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(self.compression)
            .set_encodings(vec![
                Encoding::PLAIN,
                Encoding::RLE,
                self.encoding.unwrap_or(Encoding::PLAIN),
            ])
            .set_num_values(sum(|page| page.entries))
            .set_total_compressed_size(stored)
            .set_total_uncompressed_size(sum(|page| page.plain_len))
            .set_dictionary_page_offset(self.has_dictionary().then_some(0))
            .set_data_page_offset(dictionary_len.unwrap_or(0));
        let summary = ColumnCloseResult {
            bytes_written: stored as u64,
            rows_written: rows as u64,
            metadata: guarded(|| metadata.build())?,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(self.offset_index()),
        };
        let blocks = self.pages.into_iter().flat_map(|page| page.blocks);
        Ok(ClosedChunk { blocks: Blocks::new(blocks), summary })
    }
}

/// The INT32 of an integer of `width` bytes.
#[inline]
fn widen(bits: u32, width: usize, signed: bool) -> [u8; 4] {
    // Shifting up and back down copies the sign into the bits that are added.
    let spare = if signed { 32 - 8 * width } else { 0 };
    ((bits << spare) as i32 >> spare).to_le_bytes()
}
