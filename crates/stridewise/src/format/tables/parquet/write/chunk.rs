//! Encodes one leaf of numbers for a row group, its pages in parallel.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;

use arrow_array::Array;
use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_data::ArrayData;
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::ColumnDescPtr;

use super::page::{EncodedPage, check_size, joined, total};
use super::shred::LeafPath;
use crate::Result;
use crate::format::tables::measure::greatest;
use crate::format::tables::parallel::parallel_map;
use crate::format::tables::parquet::nesting::{Nesting, Number};
use crate::format::tables::parquet::thrift::put_varint;
use crate::internal::try_vec;
use crate::store::AtomicFile;

const PAGE_BYTES: usize = 1 << 20;
/// Values scattered among nulls are copied rather than listed.
const MAX_PIECES: usize = 64;

pub(super) struct ChunkWriter {
    number: Number,
    nesting: Nesting,
    descriptor: ColumnDescPtr,
    compression: Compression,
    /// Plain pages would store narrow integers in four bytes. But with a dictionary of every value
    /// that they can have, in order, they are their own indices, and are stored as they are.
    has_dictionary: bool,
    pages: Vec<EncodedPage>,
    /// How many of the first pages are known to own their memory.
    detached: usize,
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
            has_dictionary: false,
            pages: Vec::new(),
            detached: 0,
        }
    }

    /// Adds the rows of `path`. Plain pages refer to its memory.
    pub fn write(&mut self, path: &LeafPath<'_>) -> Result<()> {
        let width = self.number.width();
        if let (Number::Narrow { signed, .. }, true) = (self.number, self.pages.is_empty()) {
            let count = 1 << (8 * width);
            self.has_dictionary = width == 1 || path.widest(0..path.rows) > 2 * count;
            if self.has_dictionary {
                let entries = (0..count as u32).flat_map(|bits| widen(bits, width, signed));
                self.pages.push(EncodedPage::dictionary(
                    count,
                    entries.collect(),
                    self.compression,
                )?);
            }
        }
        let mut start = 0;
        let cuts = std::iter::from_fn(|| {
            let fits = |rows| path.widest(start..start + rows) <= PAGE_BYTES / width;
            let rows = start..start + greatest(path.rows - start, fits);
            start = rows.end;
            Some(rows).filter(|rows| !rows.is_empty())
        });
        let values = path.values.to_data();
        let pages = parallel_map(cuts, |rows| self.page(path, &values, rows))?;
        self.pages.extend(pages);
        Ok(())
    }

    /// Copies what pages refer to.
    pub fn detach(&mut self) -> Result<()> {
        if self.compression == Compression::UNCOMPRESSED {
            let pages = &mut self.pages[self.detached..];
            parallel_map(pages, |page| joined(&page.pieces).map(|copy| page.pieces = vec![copy]))?;
            self.detached = self.pages.len();
        }
        Ok(())
    }

    fn page(
        &self,
        path: &LeafPath<'_>,
        values: &ArrayData,
        rows: Range<usize>,
    ) -> Result<EncodedPage> {
        let (width, shreds) = (self.number.width(), path.shred(&self.nesting, rows));
        let count: usize = shreds.values.iter().map(Range::len).sum();
        check_size(count * width)?;
        let mut head = Vec::new();
        shreds.repetitions.finish(&mut head);
        shreds.definitions.finish(&mut head);

        let (stored, first) = (&values.buffers()[0], values.offset());
        let runs = shreds.values.iter().map(|run| first + run.start..first + run.end);
        let slice =
            |run: Range<usize>| stored.slice_with_length(run.start * width, run.len() * width);
        let mut body: Vec<Buffer> = match self.number {
            Number::Bool => {
                let mut bits = BooleanBufferBuilder::new(count);
                runs.for_each(|run| bits.append_packed_range(run, stored));
                vec![bits.finish().sliced()]
            }
            Number::Narrow { signed, .. } if !self.has_dictionary => {
                let mut wide = try_vec(count * 4)?;
                for value in joined(&runs.map(slice).collect::<Vec<_>>())?.chunks_exact(width) {
                    let bits =
                        value.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
                    wide.extend(widen(bits, width, signed));
                }
                vec![wide.into()]
            }
            _ => runs.map(slice).collect(),
        };
        if self.has_dictionary {
            // One bit-packed run, in whole groups of eight.
            head.push(8 * width as u8);
            if count > 0 {
                put_varint(&mut head, count.div_ceil(8) << 1 | 1);
                body.push(vec![0_u8; count.wrapping_neg() % 8 * width].into());
            }
        }
        if self.compression == Compression::UNCOMPRESSED && body.len() > MAX_PIECES {
            body = vec![joined(&body)?];
        }
        body.insert(0, head.into());
        EncodedPage::data(shreds.entries, self.encoding(), body, self.compression)
    }

    fn encoding(&self) -> Encoding {
        if self.has_dictionary { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN }
    }

    pub fn append_to(
        self,
        group: &mut SerializedRowGroupWriter<'_, AtomicFile>,
        rows: usize,
    ) -> ParquetResult<()> {
        let sum = |of: fn(&EncodedPage) -> usize| self.pages.iter().map(of).sum::<usize>() as i64;
        let stored = sum(|page| total(&page.pieces));
        let dictionary = self.has_dictionary.then(|| total(&self.pages[0].pieces) as i64);
        let metadata = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(self.compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, self.encoding()])
            .set_num_values(sum(|page| page.entries))
            .set_total_compressed_size(stored)
            .set_total_uncompressed_size(sum(|page| page.plain_len))
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(dictionary.unwrap_or(0))
            .build()?;
        let summary = ColumnCloseResult {
            bytes_written: stored as u64,
            rows_written: rows as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        let pieces = self.pages.into_iter().flat_map(|page| page.pieces);
        group.append_column(&Pieces(pieces.filter(|piece| !piece.is_empty()).collect()), summary)
    }
}

/// The INT32 of an integer of `width` bytes.
#[inline]
fn widen(bits: u32, width: usize, signed: bool) -> [u8; 4] {
    let spare = if signed { 32 - 8 * width } else { 0 };
    ((bits << spare) as i32 >> spare).to_le_bytes()
}

/// A chunk's bytes in the form that the parquet crate copies them from. No piece is empty.
#[derive(Clone)]
struct Pieces(VecDeque<Buffer>);

impl Read for Pieces {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(piece) = self.0.front_mut() else { return Ok(0) };
        let count = piece.as_slice().read(out)?;
        piece.advance(count);
        self.0.pop_front_if(|piece| piece.is_empty());
        Ok(count)
    }
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.0.iter().map(|piece| piece.len() as u64).sum()
    }
}

impl ChunkReader for Pieces {
    type T = Self;

    fn get_read(&self, start: u64) -> ParquetResult<Self> {
        let mut rest = self.clone();
        io::copy(&mut rest.by_ref().take(start), &mut io::sink())?;
        Ok(rest)
    }

    fn get_bytes(&self, start: u64, len: usize) -> ParquetResult<bytes::Bytes> {
        let mut bytes = vec![0; len];
        self.get_read(start)?.read_exact(&mut bytes).map_err(ParquetError::from)?;
        Ok(bytes.into())
    }
}
