//! What a page's header says.

use parquet::basic::Encoding;
use stridewise_core::error::{Result, bail, error};

use crate::format::tables::codec::Codec;
use crate::format::tables::parquet::hybrid::little_endian;
use crate::format::tables::parquet::ids::{
    data_page_header as v1, data_page_header_v2 as v2, dictionary_page_header as dictionary,
    page_header, page_type,
};
use crate::format::tables::parquet::thrift::{Integers, ThriftReader, kind, take};

/// One thing for a leaf's repetition levels, and one for its definition levels.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct PerLevel<T> {
    pub repetition: T,
    pub definition: T,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PageKind {
    Dictionary,
    V1 {
        encodings: PerLevel<Encoding>,
    },
    /// Its levels are never compressed.
    V2 {
        level_bytes: PerLevel<usize>,
        rows: usize,
        nulls: usize,
    },
    /// Holds no data.
    Index,
}

/// A header whose claims are possible.
#[derive(Clone, Copy)]
pub(super) struct PageHeader {
    pub kind: PageKind,
    pub encoding: Encoding,
    /// Values, nulls and empty lists.
    pub entries: usize,
    /// The header's own bytes.
    pub own_len: usize,
    /// The bytes that follow it.
    pub stored_len: usize,
    /// What those come to once decompressed.
    pub len: usize,
    pub codec: Option<Codec>,
    pub checksum: Option<u32>,
}

/// The parts of a decompressed data page.
pub(super) struct Sections<'a> {
    pub levels: PerLevel<&'a [u8]>,
    pub values: &'a [u8],
}

impl PageHeader {
    /// The header at the front of `bytes`, in a chunk of `codec`.
    pub fn parse(bytes: &[u8], mut codec: Option<Codec>) -> Result<Self> {
        let mut reader = ThriftReader::new(bytes);
        // The integers of each struct in the header, by that struct's field id.
        let mut nested = [Integers::default(); page_header::DATA_PAGE_HEADER_V2 + 1];
        let header = reader.fields(&mut |reader, id, kind| match nested.get_mut(id) {
            Some(slot) if kind == kind::STRUCT => {
                *slot = reader.integers()?;
                Ok(())
            }
            _ => reader.skip(kind),
        })?;

        let (kind, code, entries) = match size(header[page_header::TYPE])? {
            page_type::DATA_PAGE => {
                let own = &nested[page_header::DATA_PAGE_HEADER];
                let encodings = PerLevel {
                    repetition: encoding(own[v1::REPETITION_LEVEL_ENCODING])?,
                    definition: encoding(own[v1::DEFINITION_LEVEL_ENCODING])?,
                };
                (PageKind::V1 { encodings }, own[v1::ENCODING], own[v1::NUM_VALUES])
            }
            page_type::DATA_PAGE_V2 => {
                let own = &nested[page_header::DATA_PAGE_HEADER_V2];
                if own[v2::IS_COMPRESSED] == Some(false.into()) {
                    codec = None;
                }
                let level_bytes = PerLevel {
                    repetition: size(own[v2::REPETITION_LEVELS_BYTE_LENGTH])?,
                    definition: size(own[v2::DEFINITION_LEVELS_BYTE_LENGTH])?,
                };
                let (rows, nulls) = (size(own[v2::NUM_ROWS])?, size(own[v2::NUM_NULLS])?);
                let kind = PageKind::V2 { level_bytes, rows, nulls };
                (kind, own[v2::ENCODING], own[v2::NUM_VALUES])
            }
            page_type::DICTIONARY_PAGE => {
                let own = &nested[page_header::DICTIONARY_PAGE_HEADER];
                (PageKind::Dictionary, own[dictionary::ENCODING], own[dictionary::NUM_VALUES])
            }
            page_type::INDEX_PAGE => (PageKind::Index, Some(Encoding::PLAIN as i64), Some(0)),
            other => bail!(Format, "unknown page type {other}"),
        };
        let encoding = encoding(code)?;
        let entries = size(entries)?;
        let stored_len = size(header[page_header::COMPRESSED_PAGE_SIZE])?;
        let len = match codec {
            Some(_) => size(header[page_header::UNCOMPRESSED_PAGE_SIZE])?,
            None => stored_len,
        };
        let parsed = Self {
            kind,
            encoding,
            entries,
            own_len: bytes.len() - reader.rest.len(),
            stored_len,
            len,
            codec,
            checksum: header[page_header::CRC].map(|checksum| checksum as u32),
        };
        parsed.check_claims()?;
        Ok(parsed)
    }

    fn check_claims(&self) -> Result<()> {
        let (plain, stored, len) = (self.uncompressed_prefix(), self.stored_len, self.len);
        if plain > stored.min(len) {
            bail!(Format, "its levels claim {plain} bytes of {}", stored.min(len));
        }
        // No value takes less than a bit.
        if self.kind == PageKind::Dictionary && self.entries > len * 8 {
            bail!(Format, "a dictionary of {len} bytes claims {} entries", self.entries);
        }
        self.codec.map_or(Ok(()), |codec| codec.check_claim(stored - plain, len - plain))
    }

    /// How many of the page's first bytes its codec does not apply to.
    pub fn uncompressed_prefix(&self) -> usize {
        match self.kind {
            PageKind::V2 { level_bytes, .. } => level_bytes.repetition + level_bytes.definition,
            _ => 0,
        }
    }

    /// Whether it is a data page that has entries.
    pub fn has_rows(&self) -> bool {
        self.kind != PageKind::Dictionary && self.entries > 0
    }

    /// Its bytes in the file, with the header's.
    pub fn len_in_file(&self) -> usize {
        self.own_len + self.stored_len
    }

    /// Its entries, unless it is no data page.
    pub fn data_entries(&self) -> usize {
        if self.has_rows() { self.entries } else { 0 }
    }

    pub fn uses_dictionary(&self) -> bool {
        matches!(self.encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
    }

    /// How its levels are encoded, if it has any.
    pub fn level_encodings(&self) -> PerLevel<Encoding> {
        match self.kind {
            PageKind::V1 { encodings } => encodings,
            _ => PerLevel { repetition: Encoding::RLE, definition: Encoding::RLE },
        }
    }

    /// Divides the decompressed `bytes` of a data page whose levels have this many `bits`.
    pub fn sections<'a>(&self, mut bytes: &'a [u8], bits: PerLevel<usize>) -> Result<Sections<'a>> {
        let levels = if let PageKind::V2 { level_bytes, .. } = self.kind {
            let repetition = take(&mut bytes, level_bytes.repetition)?;
            PerLevel { repetition, definition: take(&mut bytes, level_bytes.definition)? }
        } else {
            let mut take_levels = |bits: usize, encoding| {
                let len = match encoding {
                    _ if bits == 0 => 0,
                    Encoding::RLE => take_length(&mut bytes)?,
                    // The old BIT_PACKED encoding states no length.
                    _ => (self.entries * bits).div_ceil(8),
                };
                take(&mut bytes, len)
            };
            let encodings = self.level_encodings();
            let repetition = take_levels(bits.repetition, encodings.repetition)?;
            PerLevel { repetition, definition: take_levels(bits.definition, encodings.definition)? }
        };
        Ok(Sections { levels, values: bytes })
    }
}

/// Takes a 32-bit length from the front.
pub(super) fn take_length(bytes: &mut &[u8]) -> Result<usize> {
    let word = take(bytes, size_of::<u32>())?;
    Ok(little_endian(word) as usize)
}

fn size(field: Option<i64>) -> Result<usize> {
    match field {
        Some(value) if (0..=i32::MAX.into()).contains(&value) => Ok(value as usize),
        Some(value) => bail!(Format, "damaged header: {value} is not a size"),
        None => bail!(Format, "damaged header: a field is missing"),
    }
}

fn encoding(field: Option<i64>) -> Result<Encoding> {
    let code = size(field)?;
    let known = Encoding::VARIANTS.iter().find(|&&encoding| encoding as usize == code);
    known.copied().ok_or_else(|| error!(Format, "unknown encoding {code}"))
}
