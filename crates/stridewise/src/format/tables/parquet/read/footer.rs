//! A file's footer: looked over, decoded by the parquet crate, and kept in a few bytes a chunk.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Fields, Schema, SchemaRef};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::basic::{CompressionCodec, ConvertedType, EncodingMask, Type};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader, ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::schema::types::ColumnDescPtr;

use crate::format::tables::codec::Codec;
use crate::format::tables::guard::{guarded, require_memory};
use crate::format::tables::measure::saturating_sum;
use crate::format::tables::parquet::CREATED_BY;
use crate::format::tables::parquet::ids::{file_meta_data, schema_element};
use crate::format::tables::parquet::nesting::{MAX_DEPTH, leaf_count};
use crate::format::tables::parquet::thrift::{ThriftReader, kind};
use crate::format::tables::parquet::times::in_original_units;
use crate::format::tables::schema::{self, MAX_METADATA_BYTES};
use crate::format::tables::tail::RawFooter;
use crate::format::tables::types::without_dictionaries;
use crate::internal::ErrorMethods;
use crate::{Error, Result, bail, error};

/// More than the parquet crate makes of any one struct in a footer.
const STRUCT_BYTES: usize = 512;
/// What begins an Arrow IPC message.
const MESSAGE_MARKER: [u8; 4] = [0xff; 4];

pub(super) struct Footer {
    pub schema: Arc<FileSchema>,
    pub groups: Vec<RowGroup>,
}

/// What a footer says apart from its row groups. The files of a table mostly share one.
pub(in crate::format::tables) struct FileSchema {
    /// Without any row group.
    pub(super) metadata: ParquetMetaData,
    pub(super) arrow: SchemaRef,
    /// The Arrow fields that the writer recorded, if it did.
    pub(super) stored_fields: Option<Fields>,
    /// The numbers of each column's leaves.
    pub(super) leaves: Vec<Range<usize>>,
}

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
    pub encodings: EncodingMask,
    compression: CompressionCodec,
}

impl Footer {
    /// If it has the schema `known`, it shares that rather than converting its own.
    pub fn parse(raw: &RawFooter, known: Option<Arc<FileSchema>>) -> Result<Self> {
        let bytes = raw.bytes.as_slice();
        let options = ParquetMetaDataOptions::new()
            .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
            .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let decode = || ParquetMetaDataReader::decode_metadata_with_options(bytes, Some(&options));
        let metadata =
            look_over(bytes).and_then(|()| guarded(decode)).map_err(|e| e.within("footer"))?;

        let schema = match known.filter(|known| known.fits(metadata.file_metadata())) {
            Some(known) => known,
            None => Arc::new(FileSchema::new(metadata.file_metadata())?),
        };
        check_totals(&metadata, raw.start)?;
        let groups = metadata.row_groups().iter().map(|group| RowGroup::new(group, raw.start));
        Ok(Self { schema, groups: groups.collect::<Result<_>>()? })
    }
}

impl FileSchema {
    fn new(metadata: &FileMetaData) -> Result<Self> {
        let descriptor = metadata.schema_descr();
        let mut pairs = metadata.key_value_metadata().cloned().unwrap_or_default();
        let stored =
            repair_stored_schema(&mut pairs).map_err(|e| e.within(ARROW_SCHEMA_META_KEY))?;
        let mut arrow = guarded(|| parquet_to_arrow_schema(descriptor, Some(&pairs)))?;
        let is_ours = metadata.created_by().is_some_and(|writer| writer.starts_with(CREATED_BY));
        if is_ours && let Some(original) = &stored {
            arrow = in_original_units(&arrow, original);
        }
        let (mut leaves, mut end) = (Vec::new(), 0);
        for field in arrow.fields() {
            let start = end;
            end += leaf_count(field);
            leaves.push(start..end);
        }
        if end != descriptor.num_columns() {
            bail!(Format, "the schema describes {end} of {} leaves", descriptor.num_columns());
        }
        Ok(Self {
            metadata: ParquetMetaData::new(metadata.clone(), Vec::new()),
            arrow: Arc::new(arrow),
            stored_fields: stored.map(|schema| schema.fields),
            leaves,
        })
    }

    /// Whether the `other` file would give this very schema.
    fn fits(&self, other: &FileMetaData) -> bool {
        let own = self.metadata.file_metadata();
        own.created_by() == other.created_by()
            && own.key_value_metadata() == other.key_value_metadata()
            && own.schema() == other.schema()
    }

    /// How the leaf of this number is stored.
    pub(super) fn leaf(&self, number: usize) -> ColumnDescPtr {
        self.metadata.file_metadata().schema_descr().column(number)
    }
}

impl RowGroup {
    fn new(group: &RowGroupMetaData, data_end: usize) -> Result<Self> {
        let chunks = group.columns().iter().map(|chunk| Chunk::new(chunk, data_end));
        Ok(Self { rows: group.num_rows() as usize, chunks: chunks.collect::<Result<_>>()? })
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
        Ok(Self {
            bytes,
            offset_index: index
                .and_then(|(start, len)| in_data(start, len.into()))
                .unwrap_or_default(),
            entries: chunk.num_values() as usize,
            decoded_bytes: decoded_bytes(chunk),
            encodings: *chunk.encodings_mask(),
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

/// The Arrow schema among a footer's pairs, which is left there in a form that arrow-rs accepts.
fn repair_stored_schema(pairs: &mut [KeyValue]) -> Result<Option<Schema>> {
    let mut stored = None;
    for pair in pairs.iter_mut().filter(|pair| pair.key == ARROW_SCHEMA_META_KEY) {
        let Some(text) = &mut pair.value else { continue };
        let bytes = BASE64_STANDARD
            .decode(&text)
            .map_err(|e| error!(Format, "damaged: {e}").caused_by(e))?;
        // A marker and a length come before the message. Early writers left out the first, or both.
        let unmarked = bytes.strip_prefix(&MESSAGE_MARKER).unwrap_or(&bytes);
        let message = unmarked.get(size_of::<u32>()..).unwrap_or_default();
        let schema = schema::from_message(message)
            .or_else(|failure| schema::from_message(&bytes).map_err(|_| failure))?;
        let schema = without_dictionaries(&schema, is_read_only_plain);
        *text = guarded(|| Result::<_>::Ok(encode_arrow_schema(&schema)))?;
        stored = Some(schema);
    }
    Ok(stored)
}

/// Whether the parquet crate fails when it is asked for a dictionary of such values.
fn is_read_only_plain(values: &DataType) -> bool {
    use DataType::*;
    values.is_decimal() || matches!(values, Null | Boolean | Float16 | Interval(_))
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
