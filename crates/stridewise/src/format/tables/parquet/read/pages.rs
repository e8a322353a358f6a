//! The pages of a column chunk: found and checked at once, decompressed on demand.

use parquet::basic::{CompressionCodec, Encoding};
use parquet::file::metadata::ColumnChunkMetaData;

use crate::format::tables::block::Block;
use crate::format::tables::codec::Codec;
use crate::format::tables::parquet::thrift::{Integers, Reader, STRUCT, take};
use crate::internal::{ErrorMethods, checkpoint, try_reserve};
use crate::{Buffer, Result, bail, error};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Dictionary,
    /// With the encodings of its repetition and definition levels.
    V1([Encoding; 2]),
    /// With the bytes of its repetition and definition levels, which are never compressed.
    V2 {
        level_bytes: [usize; 2],
        rows: usize,
        nulls: usize,
    },
}

#[derive(Clone)]
pub(super) struct Page {
    pub kind: Kind,
    pub encoding: Encoding,
    /// Its entries: values, nulls and empty lists.
    pub count: usize,
    /// Its bytes once decompressed.
    pub len: usize,
    stored: Buffer,
    codec: Option<Codec>,
    checksum: Option<u32>,
}

/// The dictionary first, if there is one, then the data pages that have entries.
pub(super) fn pages_of(data: &Buffer, chunk: &ColumnChunkMetaData) -> Result<Vec<Page>> {
    if let Some(other) = chunk.file_path().filter(|path| !path.is_empty()) {
        bail!(Format, "its data is in another file, {other:?}");
    }
    let codec = match chunk.compression_codec() {
        CompressionCodec::UNCOMPRESSED => None,
        CompressionCodec::SNAPPY => Some(Codec::Snappy),
        CompressionCodec::GZIP => Some(Codec::Gzip),
        CompressionCodec::ZSTD => Some(Codec::Zstd),
        CompressionCodec::LZ4 => Some(Codec::Lz4Hadoop),
        CompressionCodec::LZ4_RAW => Some(Codec::Lz4Block),
        other => bail!(Format, "{other:?} is not supported; snappy, zstd, gzip and lz4 are"),
    };
    // Some writers put 0 for "no dictionary".
    let start = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    let start = start.unwrap_or(chunk.data_page_offset()) as usize;
    let end = start.saturating_add(chunk.compressed_size() as usize);
    let bytes = data.slice(start..end).map_err(|failure| failure.within("truncated file"))?;

    let (mut pages, mut at) = (Vec::new(), 0);
    let (mut count, claimed) = (0, chunk.num_values() as usize);
    while count < claimed && at < bytes.len() {
        checkpoint()?;
        let place = start + at;
        let page = Page::next(&bytes, &mut at, codec);
        match page.map_err(|failure| failure.within(format_args!("page at byte {place}")))? {
            Some(page) if page.kind == Kind::Dictionary && pages.is_empty() => pages.push(page),
            Some(page) if page.kind == Kind::Dictionary => {
                bail!(Format, "the dictionary at byte {place} is not the first page")
            }
            Some(page) if page.count > 0 => {
                count += page.count;
                try_reserve(&mut pages, 1)?;
                pages.push(page);
            }
            _ => {}
        }
    }
    if count != claimed {
        bail!(Format, "the footer claims {claimed} values, but the pages hold {count}");
    }
    Ok(pages)
}

impl Page {
    /// The page at `at`, which moves past it, unless it is of a kind that holds no data.
    fn next(chunk: &Buffer, at: &mut usize, codec: Option<Codec>) -> Result<Option<Self>> {
        let mut reader = Reader::new(&chunk.as_slice()[*at..]);
        let mut details = [Integers::default(); 9];
        let header = reader.fields(&mut |reader, id, kind| match details.get_mut(id) {
            Some(slot) if kind == STRUCT => reader.integers().map(|integers| *slot = integers),
            _ => reader.skip(kind),
        })?;
        let start = chunk.len() - reader.rest.len();
        *at = start + take(&mut reader.rest, size(header[3])?)?.len();

        let (kind, own, encoding) = match (size(header[1])?, &details) {
            (0, [.., v1, _, _, _]) => (Kind::V1([encoding(v1[4])?, encoding(v1[3])?]), v1, v1[2]),
            (1, _) => return Ok(None),
            (2, [.., entries, _]) => (Kind::Dictionary, entries, entries[2]),
            (3, [.., v2]) => {
                let level_bytes = [size(v2[6])?, size(v2[5])?];
                (Kind::V2 { level_bytes, rows: size(v2[3])?, nulls: size(v2[2])? }, v2, v2[4])
            }
            (other, _) => bail!(Format, "unknown page type {other}"),
        };
        let codec = codec.filter(|_| !matches!(kind, Kind::V2 { .. }) || own[7] != Some(0));
        let page = Self {
            kind,
            encoding: self::encoding(encoding)?,
            count: size(own[1])?,
            len: if codec.is_some() { size(header[2])? } else { *at - start },
            stored: chunk.slice(start..*at)?,
            codec,
            checksum: header[4].map(|checksum| checksum as u32),
        };
        page.check_claims().map(|()| Some(page))
    }

    fn check_claims(&self) -> Result<()> {
        let (plain, stored, len) = (self.plain_prefix(), self.stored.len(), self.len);
        if plain > stored.min(len) {
            bail!(Format, "its levels claim {plain} bytes of {}", stored.min(len));
        }
        if self.kind == Kind::Dictionary && self.count > len * 8 {
            bail!(Format, "a dictionary of {len} bytes claims {} entries", self.count);
        }
        self.codec.map_or(Ok(()), |codec| codec.check_claim(stored - plain, len - plain))
    }

    fn plain_prefix(&self) -> usize {
        if let Kind::V2 { level_bytes, .. } = self.kind { level_bytes.iter().sum() } else { 0 }
    }

    pub fn uses_dictionary(&self) -> bool {
        matches!(self.encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
    }

    pub fn decompress(&self) -> Result<Buffer> {
        let stored = self.stored.as_slice();
        if self.checksum.is_some_and(|checksum| checksum != crc32fast::hash(stored)) {
            bail!(Format, "damaged page: bad CRC");
        }
        let Some(codec) = self.codec else { return Ok(self.stored.clone()) };
        let mut block = Block::new(self.len)?;
        let (levels, values) = block.split_at_mut(self.plain_prefix());
        levels.copy_from_slice(&stored[..levels.len()]);
        codec.decompress(&stored[levels.len()..], values)?;
        block.freeze(0..self.len)
    }

    /// The repetition levels, definition levels and values in a decompressed data page, given the
    /// bits of a level of each kind.
    pub fn sections<'a>(&self, mut bytes: &'a [u8], widths: [usize; 2]) -> Result<[&'a [u8]; 3]> {
        let mut levels = |which: usize| {
            let len = match self.kind {
                Kind::V2 { level_bytes, .. } => level_bytes[which],
                _ if widths[which] == 0 => 0,
                Kind::V1(encodings) if encodings[which] != Encoding::RLE => {
                    (self.count * widths[which]).div_ceil(8)
                }
                _ => take_length(&mut bytes)?,
            };
            take(&mut bytes, len)
        };
        Ok([levels(0)?, levels(1)?, bytes])
    }
}

/// Takes a 32-bit length from the front.
pub(super) fn take_length(bytes: &mut &[u8]) -> Result<usize> {
    Ok(take(bytes, 4)?.iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte)))
}

fn size(field: Option<i64>) -> Result<usize> {
    match field {
        Some(value @ 0..=0x7fff_ffff) => Ok(value as usize),
        Some(value) => bail!(Format, "damaged header: {value} is not a size"),
        None => bail!(Format, "damaged header: a field is missing"),
    }
}

fn encoding(field: Option<i64>) -> Result<Encoding> {
    let code = size(field)?;
    let known = Encoding::VARIANTS.iter().find(|&&encoding| encoding as usize == code);
    known.copied().ok_or_else(|| error!(Format, "unknown encoding {code}"))
}
