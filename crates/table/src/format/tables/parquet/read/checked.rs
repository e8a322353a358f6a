//! Our pages, in the form that the parquet crate's reader takes.

use std::sync::{Arc, Mutex, OnceLock};

use arrow_schema::{DataType, TimeUnit};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page as CratePage, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::schema::types::ColumnDescPtr;
use stridewise_core::error::{Error, Result, error};
use stridewise_core::guard::{OutOfRange, require_memory};
use stridewise_core::memory::{Buffer, try_vec};
use stridewise_core::threads::lock;

use super::delta;
use super::header::{PageHeader, PageKind, PerLevel};
use super::pages::{Page, PageStream};
use super::schema::FileSchema;
use crate::column::arrow::arrow_buffer_of;
use crate::format::tables::parquet::hybrid::bit_width;
use crate::format::tables::types::nanoseconds_in;

const NANOSECONDS_PER_DAY: i128 = 24 * 60 * 60 * 1_000_000_000;
/// The Julian day of 1 January 1970.
const EPOCH_DAY: i128 = 2_440_588;

pub(super) struct CheckedPages {
    pages: SharedPages,
    leaf: ColumnDescPtr,
    /// The rows before the first page. The reader is shown them as one page, which it skips.
    rows_before: usize,
    /// If it is an INT96, the unit that it is read in.
    int96_unit: Option<TimeUnit>,
    failure: FirstFailure,
}

/// The crate's reader takes the pages, and we keep a way to have more of them fetched.
pub(super) type SharedPages = Arc<Mutex<PageStream>>;

/// The error that stopped a reader's pages. The crate hands on only its text.
pub(super) type FirstFailure = Arc<OnceLock<Error>>;

impl CheckedPages {
    pub fn new(
        pages: SharedPages,
        schema: &FileSchema,
        leaf: usize,
        rows_before: usize,
        failure: FirstFailure,
    ) -> Self {
        let unit = match schema.leaf_types.get(leaf) {
            Some(DataType::Timestamp(unit, _)) => Some(*unit),
            _ => None,
        };
        let leaf = schema.leaf(leaf);
        let int96_unit = unit.filter(|_| leaf.physical_type() == Type::INT96);
        Self { pages, leaf, rows_before, int96_unit, failure }
    }

    fn fail(&self, failure: Error) -> ParquetError {
        ParquetError::External(self.failure.get_or_init(|| failure).clone().into())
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
        if let Some(unit) = self.int96_unit {
            self.check_range(header, &bytes, unit)?;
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

    /// An INT96 is the nanoseconds into a day, and then that day. The crate counts it in 64 bits of
    /// `unit`, and wraps around if those are too few.
    fn check_range(&self, header: &PageHeader, bytes: &Buffer, unit: TimeUnit) -> Result<()> {
        let plain = match header.kind {
            PageKind::Dictionary => bytes.as_slice(),
            _ if header.encoding == Encoding::PLAIN => self.values_of(header, bytes)?,
            _ => return Ok(()),
        };
        let step = nanoseconds_in(unit);
        let range = i128::from(i64::MIN) * step..=i128::from(i64::MAX) * step;
        for &[time @ .., a, b, c, d] in plain.as_chunks::<12>().0 {
            let days = i128::from(i32::from_le_bytes([a, b, c, d])) - EPOCH_DAY;
            if !range.contains(&(days * NANOSECONDS_PER_DAY + i128::from(i64::from_le_bytes(time))))
            {
                let overflow = error!(
                    Overflow,
                    "column {} has an INT96 time {days} days from 1970, which a 64-bit count of \
                     {unit:?}s cannot reach; leave the column out, or have its writer store a \
                     timestamp in microseconds",
                    self.leaf.path()
                );
                return Err(overflow.caused_by(OutOfRange));
            }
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

impl Iterator for CheckedPages {
    type Item = ParquetResult<CratePage>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for CheckedPages {
    fn get_next_page(&mut self) -> ParquetResult<Option<CratePage>> {
        if self.rows_before > 0 {
            return Err(ParquetError::General("rows were read that have not been fetched".into()));
        }
        let page = lock(&self.pages).take().map_err(|failure| self.fail(failure))?;
        page.map(|page| self.convert(&page)).transpose().map_err(|failure| self.fail(failure))
    }

    /// A real page's rows are left for the reader to count, since one may go on in the next page.
    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        if self.rows_before > 0 {
            let num_rows = Some(self.rows_before);
            return Ok(Some(PageMetadata { num_rows, num_levels: None, is_dict: false }));
        }
        let header = lock(&self.pages).peek().map(Option::<&PageHeader>::copied);
        Ok(header.map_err(|failure| self.fail(failure))?.map(|header| PageMetadata {
            num_rows: None,
            num_levels: Some(header.entries),
            is_dict: header.kind == PageKind::Dictionary,
        }))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        if self.rows_before > 0 {
            self.rows_before = 0;
        } else {
            lock(&self.pages).take().map_err(|failure| self.fail(failure))?;
        }
        Ok(())
    }

    /// The default takes a page for the start of a row only if it is of version 2, whose writers
    /// have not all kept to that.
    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        Ok(lock(&self.pages).is_done())
    }
}
