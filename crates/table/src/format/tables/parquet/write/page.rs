//! Compresses a page and puts its header on.

use std::io::Write;

use arrow_buffer::Buffer;
use parquet::basic::{Compression, Encoding};
use stridewise_core::error::{Result, bail};
use stridewise_core::guard::{foreign, require_memory};
use stridewise_core::memory::PooledBytes;

use crate::column::arrow::arrow_buffer_of;
use crate::format::tables::parquet::ids::{
    data_page_header, dictionary_page_header, page_header, page_type,
};
use crate::format::tables::parquet::thrift::{Value, put_struct};

/// A page as it lies in the file.
pub(super) struct EncodedPage {
    /// Its header, then its contents.
    pub blocks: Vec<Buffer>,
    /// Its bytes if it were not compressed, with the header's.
    pub plain_len: usize,
    /// Both are 0 for a dictionary.
    pub entries: usize,
    pub rows: usize,
}

impl EncodedPage {
    pub fn dictionary(count: usize, contents: Buffer, compression: Compression) -> Result<Self> {
        let fields = [
            (dictionary_page_header::NUM_VALUES, Value::I32(count)),
            (dictionary_page_header::ENCODING, Value::I32(Encoding::PLAIN as usize)),
        ];
        let details = (page_header::DICTIONARY_PAGE_HEADER, Value::Struct(&fields));
        Self::new(page_type::DICTIONARY_PAGE, details, vec![contents], compression)
    }

    /// A data page of version 1, which every reader knows.
    pub fn data(
        entries: usize,
        encoding: Encoding,
        contents: Vec<Buffer>,
        compression: Compression,
    ) -> Result<Self> {
        check_size(entries)?;
        let level_encoding = Value::I32(Encoding::RLE as usize);
        let fields = [
            (data_page_header::NUM_VALUES, Value::I32(entries)),
            (data_page_header::ENCODING, Value::I32(encoding as usize)),
            (data_page_header::DEFINITION_LEVEL_ENCODING, level_encoding),
            (data_page_header::REPETITION_LEVEL_ENCODING, level_encoding),
        ];
        let details = (page_header::DATA_PAGE_HEADER, Value::Struct(&fields));
        Ok(Self { entries, ..Self::new(page_type::DATA_PAGE, details, contents, compression)? })
    }

    /// `details` is the field of the header that belongs to this `page_type`.
    fn new(
        page_type: usize,
        details: (usize, Value<'_>),
        mut blocks: Vec<Buffer>,
        compression: Compression,
    ) -> Result<Self> {
        let plain = total(&blocks);
        if compression != Compression::UNCOMPRESSED {
            blocks = vec![compress(&joined(&blocks)?, compression)?];
        }
        let stored = total(&blocks);
        check_size(plain.max(stored))?;
        let fields = [
            (page_header::TYPE, Value::I32(page_type)),
            (page_header::UNCOMPRESSED_PAGE_SIZE, Value::I32(plain)),
            (page_header::COMPRESSED_PAGE_SIZE, Value::I32(stored)),
            (page_header::CRC, Value::I32(checksum(&blocks))),
            details,
        ];
        let mut header = Vec::new();
        put_struct(&mut header, &fields);
        let plain_len = header.len() + plain;
        blocks.insert(0, header.into());
        Ok(Self { blocks, plain_len, entries: 0, rows: 0 })
    }
}

/// A page holds whole rows, and counts its bytes in 32 bits.
pub(super) fn check_size(nbytes: usize) -> Result<()> {
    if i32::try_from(nbytes).is_err() {
        bail!(
            Overflow,
            "a row needs {nbytes} bytes, but Parquet's limit is 2 GiB: write Arrow IPC"
        );
    }
    Ok(())
}

/// Of a page's bytes as they are stored, without its header.
pub(super) fn checksum(blocks: &[Buffer]) -> usize {
    let mut hasher = crc32fast::Hasher::new();
    blocks.iter().for_each(|block| hasher.update(block));
    hasher.finalize() as usize
}

pub(super) fn total(blocks: &[Buffer]) -> usize {
    blocks.iter().map(Buffer::len).sum()
}

/// A copy of `blocks`, one after another.
pub(super) fn joined(blocks: &[Buffer]) -> Result<Buffer> {
    Ok(arrow_buffer_of(&crate::format::bytes::joined(blocks.iter().map(Buffer::as_slice))?))
}

fn compress(plain: &[u8], compression: Compression) -> Result<Buffer> {
    // The codecs allocate for the worst case, in which the bytes grow, and abort if they cannot.
    require_memory(plain.len() + plain.len() / 4)?;
    let mut stored = match compression {
        Compression::SNAPPY => return with_snappy(plain),
        Compression::LZ4_RAW => lz4_flex::compress(plain),
        Compression::ZSTD(level) => zstd::bulk::compress(plain, level.compression_level())?,
        Compression::GZIP(level) => {
            let level = flate2::Compression::new(level.compression_level());
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
            encoder.write_all(plain)?;
            encoder.finish()?
        }
        other => bail!(Value, "cannot write {other} pages"),
    };
    stored.shrink_to_fit();
    Ok(stored.into())
}

/// Snappy is so quick that touching fresh memory would take longer, so it writes into the pool's.
fn with_snappy(plain: &[u8]) -> Result<Buffer> {
    let mut room = PooledBytes::new(snap::raw::max_compress_len(plain.len()))?;
    let len = snap::raw::Encoder::new().compress(plain, &mut room).map_err(foreign)?;
    let is_mostly_spare = len < room.len() / 2;
    let stored = arrow_buffer_of(&room.freeze(0..len)?);
    if is_mostly_spare { joined(&[stored]) } else { Ok(stored) }
}
