//! Our pages, in the form that the parquet crate's reader takes.

use parquet::basic::{ConvertedType, Encoding, Type};
use parquet::column::page::{Page as CratePage, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::schema::types::ColumnDescPtr;

use super::delta;
use super::footer::FileSchema;
use super::header::{PageHeader, PageKind, PerLevel};
use super::pages::{Page, PageStream};
use crate::column::arrow::arrow_buffer_of;
use crate::format::tables::guard::require_memory;
use crate::format::tables::parquet::hybrid::bit_width;
use crate::internal::{try_vec, warn};
use crate::{Buffer, Error, Result};

pub(super) struct PageFeed {
    pages: PageStream,
    leaf: ColumnDescPtr,
    /// The rows before the first page. The reader is shown them as one page, which it skips.
    rows_before: usize,
    /// Whether it is an INTERVAL of which the crate gives only the days and milliseconds.
    loses_months: bool,
}

impl PageFeed {
    pub fn new(pages: PageStream, schema: &FileSchema, leaf: usize, rows_before: usize) -> Self {
        let leaf = schema.leaf(leaf);
        // Only Arrow's writers store a schema, and theirs have either months or the rest.
        let loses_months =
            leaf.converted_type() == ConvertedType::INTERVAL && schema.stored_fields.is_none();
        Self { pages, leaf, rows_before, loses_months }
    }

    fn convert(&self, page: &Page) -> Result<CratePage> {
        let (header, mut bytes) = (&page.header, page.decompress()?);
        let mut encoding = header.encoding;
        match encoding {
            Encoding::DELTA_LENGTH_BYTE_ARRAY => self.check_length_lists(header, &bytes, 1)?,
            Encoding::DELTA_BYTE_ARRAY => self.check_length_lists(header, &bytes, 2)?,
            Encoding::DELTA_BINARY_PACKED if self.leaf.physical_type() == Type::INT32 => {
                bytes = self.without_deltas(header, &bytes)?;
                encoding = Encoding::PLAIN;
            }
            _ => {}
        }
        if self.loses_months {
            self.warn_of_months(header, &bytes)?;
        }
        let (buf, num_values) =
            (bytes::Bytes::from(arrow_buffer_of(&bytes)), header.entries as u32);
        Ok(match header.kind {
            PageKind::V1 { encodings } => CratePage::DataPage {
                buf,
                num_values,
                encoding,
                def_level_encoding: encodings.definition,
                rep_level_encoding: encodings.repetition,
                statistics: None,
            },
            PageKind::V2 { level_bytes, rows, nulls } => CratePage::DataPageV2 {
                buf,
                num_values,
                encoding,
                num_nulls: nulls as u32,
                num_rows: rows as u32,
                rep_levels_byte_len: level_bytes.repetition as u32,
                def_levels_byte_len: level_bytes.definition as u32,
                is_compressed: false,
                statistics: None,
            },
            // A stream gives no page of any other kind.
            _ => CratePage::DictionaryPage { buf, num_values, encoding, is_sorted: false },
        })
    }

    /// What follows the levels in a decompressed page.
    fn values_of<'a>(&self, header: &PageHeader, bytes: &'a Buffer) -> Result<&'a [u8]> {
        let bits = PerLevel {
            repetition: bit_width(self.leaf.max_rep_level() as u8),
            definition: bit_width(self.leaf.max_def_level() as u8),
        };
        Ok(header.sections(bytes.as_slice(), bits)?.values)
    }

    /// An INTERVAL is three 32-bit numbers, of which the months come first.
    fn warn_of_months(&self, header: &PageHeader, bytes: &Buffer) -> Result<()> {
        let plain = match header.kind {
            PageKind::Dictionary => bytes.as_slice(),
            _ if header.encoding == Encoding::PLAIN => self.values_of(header, bytes)?,
            _ => return Ok(()),
        };
        if plain.as_chunks::<4>().0.iter().step_by(3).any(|months| *months != [0; 4]) {
            warn(format!(
                "the intervals of column {} lose their months, since only days and milliseconds \
                 are read. Have their writer store the months as a number",
                self.leaf.path()
            ));
        }
        Ok(())
    }

    /// Delta-encoded strings begin with lists of lengths, each of which states its own count. The
    /// crate allocates for that count unchecked.
    fn check_length_lists(&self, header: &PageHeader, bytes: &Buffer, lists: usize) -> Result<()> {
        require_memory(header.entries * lists * size_of::<i32>())?;
        let mut values = self.values_of(header, bytes)?;
        if values.is_empty() {
            return Ok(());
        }
        for _ in 0..lists {
            delta::decode(&mut values, header.entries, |_length| {})?;
        }
        Ok(())
    }

    /// The page with plain values. DuckDB gives 32-bit integers deltas of 33 bits, which the crate
    /// refuses.
    fn without_deltas(&self, header: &PageHeader, bytes: &Buffer) -> Result<Buffer> {
        let mut deltas = self.values_of(header, bytes)?;
        let levels = &bytes.as_slice()[..bytes.len() - deltas.len()];
        let mut plain = try_vec::<u8>(levels.len() + header.entries * size_of::<i32>())?;
        plain.extend(levels);
        if !deltas.is_empty() {
            delta::decode(&mut deltas, header.entries, |value| {
                plain.extend((value as u32).to_le_bytes())
            })?;
        }
        Ok(Buffer::from_vec(plain))
    }
}

fn external(failure: Error) -> ParquetError {
    ParquetError::External(failure.into())
}

impl Iterator for PageFeed {
    type Item = ParquetResult<CratePage>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for PageFeed {
    fn get_next_page(&mut self) -> ParquetResult<Option<CratePage>> {
        if self.rows_before > 0 {
            return Err(ParquetError::General("rows were read that have not been fetched".into()));
        }
        let page = self.pages.take().map_err(external)?;
        page.map(|page| self.convert(&page)).transpose().map_err(external)
    }

    /// A real page's rows are left for the reader to count, since one may go on in the next page.
    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        if self.rows_before > 0 {
            let num_rows = Some(self.rows_before);
            return Ok(Some(PageMetadata { num_rows, num_levels: None, is_dict: false }));
        }
        Ok(self.pages.peek().map_err(external)?.map(|header| PageMetadata {
            num_rows: None,
            num_levels: Some(header.entries),
            is_dict: header.kind == PageKind::Dictionary,
        }))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        if self.rows_before > 0 {
            self.rows_before = 0;
        } else {
            self.pages.take().map_err(external)?;
        }
        Ok(())
    }

    /// The default takes a page for the start of a row only if it is of version 2, whose writers
    /// have not all kept to that.
    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        Ok(self.pages.is_done())
    }
}
