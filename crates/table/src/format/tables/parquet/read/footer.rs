//! A file's footer: looked over, decoded by the parquet crate, and kept in a few bytes a chunk.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{CompressionCodec, ConvertedType, Encoding, EncodingMask, PageType, Type};
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::guard::{guarded, require_memory};
use stridewise_store::file::StoredFile;

use super::ParquetFile;
use super::schema::FileSchema;
use crate::format::tables::codec::Codec;
use crate::format::tables::measure::saturating_sum;
use crate::format::tables::parquet::ids::{file_meta_data, schema_element};
use crate::format::tables::parquet::nesting::MAX_DEPTH;
use crate::format::tables::parquet::thrift::{ThriftReader, kind};
use crate::format::tables::schema::MAX_METADATA_BYTES;
use crate::format::tables::tail::RawFooter;

/// More than the parquet crate makes of any one struct in a footer.
const STRUCT_BYTES: usize = 512;
/// About what an offset index takes for each page: a place, a size and a first row.
const INDEXED_PAGE_BYTES: usize = 14;
/// These store once what several strings have in common.
const SHARING_ENCODINGS: [Encoding; 3] =
    [Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY, Encoding::DELTA_BYTE_ARRAY];

pub(super) struct RowGroup {
    pub rows: usize,
    /// One for each leaf.
    pub chunks: Vec<Chunk>,
}

/// The pages of one leaf in one row group.
pub(super) struct Chunk {
    /// In the file.
    pub bytes: Range<usize>,
    /// The list of its pages in the file. Empty if there is none.
    pub offset_index: Range<usize>,
    /// Its values, nulls and empty lists.
    pub entries: usize,
    /// About what it decodes to.
    pub decoded_bytes: usize,
    /// Whether that is only the size of encoded strings, each of which may stand for many rows.
    pub is_size_a_guess: bool,
    /// About what one data page takes in the file.
    pub page_bytes: usize,
    /// About what a reader holds between two pieces.
    pub held_bytes: usize,
    pub encodings: EncodingMask,
    /// Whether some page spells its values out, and does not refer to a dictionary, if the footer says.
    pub has_plain_pages: Option<bool>,
    compression: CompressionCodec,
}

impl ParquetFile {
    /// It shares the `previous` file's schema if that is the same, and leaves its own there.
    pub fn new(
        file: &StoredFile,
        raw: &RawFooter,
        previous: &mut Option<Arc<FileSchema>>,
    ) -> Result<Self> {
        let bytes = raw.bytes.as_slice();
        let options = ParquetMetaDataOptions::new()
            .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
            .with_encoding_stats_as_mask(false);
        let decode = || ParquetMetaDataReader::decode_metadata_with_options(bytes, Some(&options));
        let metadata =
            look_over(bytes).and_then(|()| guarded(decode)).map_err(|e| e.within("footer"))?;

        let schema = match previous.take().filter(|known| known.fits(metadata.file_metadata())) {
            Some(known) => known,
            None => Arc::new(FileSchema::new(metadata.file_metadata())?),
        };
        check_totals(&metadata, raw.start)?;
        let mut groups = Vec::with_capacity(metadata.num_row_groups());
        for group in metadata.row_groups() {
            let chunks = group.columns().iter().map(|chunk| Chunk::new(chunk, raw.start));
            let chunks = chunks.collect::<Result<_>>()?;
            groups.push(RowGroup { rows: group.num_rows() as usize, chunks });
        }
        *previous = Some(schema.clone());
        let seek_points = Default::default();
        Ok(Self { file: file.clone(), schema, groups, digest: raw.digest, seek_points })
    }
}

impl Chunk {
    fn new(chunk: &ColumnChunkMetaData, data_end: usize) -> Result<Self> {
        if let Some(other) = chunk.file_path().filter(|path| !path.is_empty()) {
            bail!(Format, "its data is in another file, {other:?}");
        }
        let in_data = |start: i64, len: i64| {
            let end = (start as usize).checked_add(len as usize).filter(|&end| end <= data_end)?;
            Some(start as usize..end)
        };
        // Some writers put 0 for "no dictionary".
        let start = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
        let (start, len) = (start.unwrap_or(chunk.data_page_offset()), chunk.compressed_size());
        let bytes = match in_data(start, len) {
            Some(bytes) => bytes,
            // Writers put anything in the offsets of a chunk without values.
            None if chunk.num_values() == 0 => 0..0,
            None => bail!(
                Format,
                "truncated file: a column claims {len} bytes at {start}, of {data_end}"
            ),
        };
        let index = chunk.offset_index_offset().zip(chunk.offset_index_length());
        let pages = count_data_pages(chunk);
        let dictionary_bytes = (chunk.data_page_offset() as usize).saturating_sub(bytes.start);
        let dictionary_bytes = dictionary_bytes.min(bytes.len());
        let page_bytes = (bytes.len() - dictionary_bytes) / pages;
        // A page of numbers is decoded whole, but one of strings only decompressed.
        let open_bytes = match chunk.column_type() {
            Type::BYTE_ARRAY => chunk.uncompressed_size().max(0) as usize,
            _ => decoded_bytes(chunk),
        };
        Ok(Self {
            bytes,
            page_bytes,
            held_bytes: saturating_sum([dictionary_bytes, open_bytes / pages, page_bytes]),
            offset_index: index
                .and_then(|(start, len)| in_data(start, len.into()))
                .unwrap_or_default(),
            entries: chunk.num_values() as usize,
            decoded_bytes: decoded_bytes(chunk),
            is_size_a_guess: chunk.column_type() == Type::BYTE_ARRAY
                && chunk.unencoded_byte_array_data_bytes().is_none()
                && chunk.encodings().any(|encoding| SHARING_ENCODINGS.contains(&encoding)),
            encodings: *chunk.encodings_mask(),
            has_plain_pages: chunk.page_encoding_stats().map(|kinds| {
                kinds.iter().any(|kind| {
                    kind.page_type != PageType::DICTIONARY_PAGE
                        && !matches!(
                            kind.encoding,
                            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY
                        )
                })
            }),
            compression: chunk.compression_codec(),
        })
    }

    pub fn codec(&self) -> Result<Option<Codec>> {
        Ok(Some(match self.compression {
            CompressionCodec::UNCOMPRESSED => return Ok(None),
            CompressionCodec::SNAPPY => Codec::Snappy,
            CompressionCodec::GZIP => Codec::Gzip,
            CompressionCodec::BROTLI => Codec::Brotli,
            CompressionCodec::ZSTD => Codec::Zstd,
            CompressionCodec::LZ4 => Codec::Lz4Hadoop,
            CompressionCodec::LZ4_RAW => Codec::Lz4Block,
            other => {
                bail!(Format, "{other:?} is not supported; snappy, zstd, gzip, brotli and lz4 are")
            }
        }))
    }
}

/// The error for pages that contradict the footer, which gives their row group `claimed` rows.
pub(super) fn wrong_row_count(claimed: usize) -> Error {
    error!(Format, "its pages do not hold the {claimed} rows that the footer claims")
}

/// One at least. A writer that neither counts nor lists its pages is taken to make them huge, as
/// DuckDB does.
fn count_data_pages(chunk: &ColumnChunkMetaData) -> usize {
    let counted = chunk.page_encoding_stats().map(|kinds| {
        let data = kinds.iter().filter(|kind| kind.page_type != PageType::DICTIONARY_PAGE);
        saturating_sum(data.map(|kind| kind.count.max(0) as usize))
    });
    let listed = chunk.offset_index_length().map(|len| len.max(0) as usize / INDEXED_PAGE_BYTES);
    counted.or(listed).unwrap_or(1).max(1)
}

/// A chunk's own "uncompressed" size is of its encoded pages, which a dictionary makes far smaller.
/// Pieces and the default size of a shuffle come from this, so it never changes.
fn decoded_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let leaf = chunk.column_descr();
    let entries = |width: usize| (chunk.num_values() as usize).saturating_mul(width);
    match (leaf.physical_type(), leaf.converted_type()) {
        (Type::BOOLEAN, _) | (_, ConvertedType::INT_8 | ConvertedType::UINT_8) => entries(1),
        (_, ConvertedType::INT_16 | ConvertedType::UINT_16) => entries(2),
        (Type::INT32 | Type::FLOAT, _) => entries(4),
        (Type::INT64 | Type::INT96 | Type::DOUBLE, _) => entries(8),
        (Type::FIXED_LEN_BYTE_ARRAY, _) => entries(leaf.type_length().max(0) as usize),
        (Type::BYTE_ARRAY, _) => {
            let strings =
                chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size());
            entries(size_of::<i32>()).saturating_add(strings.max(0) as usize)
        }
    }
}

/// Refuses a footer for which the parquet crate would overflow the stack or run out of memory.
fn look_over(footer: &[u8]) -> Result<()> {
    let mut reader = ThriftReader::new(footer);
    reader.fields(&mut |reader, id, kind| match (id, kind) {
        (file_meta_data::SCHEMA, kind::LIST) => look_over_schema(reader),
        _ => reader.skip(kind),
    })?;
    require_memory(reader.structs * STRUCT_BYTES)
}

/// A group of the schema, of whose children some are still to come.
struct OpenGroup {
    children_left: i32,
    path_bytes: usize,
}

/// The schema is a tree, listed depth first with the number of each node's children. The crate
/// recurses through it, and gives each leaf its own copy of the names on the way there.
fn look_over_schema(reader: &mut ThriftReader<'_>) -> Result<()> {
    let (mut open, mut all_paths) = (Vec::<OpenGroup>::new(), 0);
    let (elements, _) = reader.list()?;
    for _ in 0..elements {
        while open.last().is_some_and(|group| group.children_left <= 0) {
            open.pop();
        }
        let mut path_bytes = 0;
        if let Some(parent) = open.last_mut() {
            parent.children_left -= 1;
            path_bytes = parent.path_bytes;
        }
        let element = reader.fields(&mut |reader, id, kind| match (id, kind) {
            (schema_element::NAME, kind::BINARY) => {
                path_bytes += size_of::<String>() + reader.binary()?.len();
                Ok(())
            }
            _ => reader.skip(kind),
        })?;
        let children_left = element[schema_element::NUM_CHILDREN].unwrap_or(0) as i32;
        open.push(OpenGroup { children_left, path_bytes });
        all_paths += path_bytes;
        if open.len() > MAX_DEPTH {
            bail!(Format, "the schema nests deeper than the limit of {MAX_DEPTH} levels");
        }
        if all_paths > MAX_METADATA_BYTES {
            bail!(Format, "the columns' paths are over the limit of {MAX_METADATA_BYTES} bytes");
        }
    }
    Ok(())
}

/// Sees that the rows add up, and that the chunks, which could otherwise all be the same bytes, fit
/// in the file together.
fn check_totals(metadata: &ParquetMetaData, data_len: usize) -> Result<()> {
    let mut rows = 0_i64;
    for (index, group) in metadata.row_groups().iter().enumerate() {
        let claim = group.num_rows();
        let most = group.columns().iter().map(|chunk| chunk.num_values()).min().unwrap_or(0);
        match rows.checked_add(claim) {
            Some(sum) if (0..=most).contains(&claim) => rows = sum,
            _ => bail!(Format, "row group {index} claims {claim} rows, but has {most} values"),
        }
    }
    let chunks = metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
    let stored = saturating_sum(chunks.map(|chunk| chunk.compressed_size() as usize));
    if stored > data_len {
        bail!(Format, "truncated file: the columns claim {stored} bytes, but have {data_len}");
    }
    // Some writers leave the total at 0.
    let total = metadata.file_metadata().num_rows();
    if total != rows && total != 0 {
        bail!(Format, "the footer claims {total} rows, but its row groups have {rows}");
    }
    Ok(())
}
