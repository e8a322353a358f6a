//! A file's footer, looked over before the parquet crate decodes it.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{Fields, Schema, SchemaRef};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader};

use crate::format::tables::guard::{guarded, require_memory};
use crate::format::tables::parquet::nesting::{MAX_DEPTH, leaf_count};
use crate::format::tables::parquet::thrift::{BINARY, LIST, Reader};
use crate::format::tables::schema::{self, MAX_METADATA_BYTES};
use crate::internal::ErrorMethods;
use crate::{Buffer, Result, bail, error};

const MAGIC: &[u8] = b"PAR1";
/// More than the parquet crate makes of any one struct in a footer.
const STRUCT_BYTES: usize = 512;

pub(super) struct Footer {
    /// The file up to its footer.
    pub data: Buffer,
    pub metadata: Arc<ParquetMetaData>,
    pub schema: SchemaRef,
    /// The Arrow fields that the writer recorded, if it did.
    pub stored_fields: Option<Fields>,
    /// Each column's leaves.
    pub leaves: Vec<Range<usize>>,
    pub rows: usize,
}

impl Footer {
    pub fn read(file: Buffer) -> Result<Self> {
        let size = file.len();
        let tail = file.as_slice().strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk);
        let Some((rest, len)) = tail else {
            bail!(Format, "truncated file: its {size} bytes do not end in Parquet's footer");
        };
        let len = u32::from_le_bytes(*len) as usize;
        let Some(start) = rest.len().checked_sub(len) else {
            bail!(Format, "the footer claims {len} bytes, but the file has {size}");
        };
        if len > MAX_METADATA_BYTES {
            bail!(Format, "a footer of {len} bytes is over the limit of {MAX_METADATA_BYTES}");
        }
        let metadata = look_over(&rest[start..])
            .and_then(|()| guarded(|| ParquetMetaDataReader::decode_metadata(&rest[start..])))
            .map_err(|failure| failure.within("footer"))?;

        let descriptor = metadata.file_metadata().schema_descr();
        let mut pairs = metadata.file_metadata().key_value_metadata().cloned().unwrap_or_default();
        let stored =
            repair_stored_schema(&mut pairs).map_err(|e| e.within(ARROW_SCHEMA_META_KEY))?;
        let schema = Arc::new(guarded(|| parquet_to_arrow_schema(descriptor, Some(&pairs)))?);
        let mut end = 0;
        let counts = schema.fields().iter().map(|field| leaf_count(field));
        let leaves = counts.map(|count| (end..end + count, end += count).0).collect();
        if end != descriptor.num_columns() {
            bail!(Format, "the schema describes {end} of {} leaves", descriptor.num_columns());
        }
        Ok(Self {
            data: file.slice(0..start)?,
            rows: count_rows(&metadata, start)?,
            metadata: Arc::new(metadata),
            schema,
            stored_fields: stored.map(|schema| schema.fields),
            leaves,
        })
    }
}

/// Refuses a footer for which the parquet crate would overflow the stack or run out of memory.
fn look_over(footer: &[u8]) -> Result<()> {
    let mut reader = Reader::new(footer);
    reader.fields(&mut |reader, id, kind| match (id, kind) {
        (2, LIST) => look_over_schema(reader),
        _ => reader.skip(kind),
    })?;
    require_memory(reader.structs * STRUCT_BYTES)
}

/// The schema is a tree, listed depth first with the number of each node's children.
fn look_over_schema(reader: &mut Reader<'_>) -> Result<()> {
    // For each open group, the children still to come and the bytes of its path.
    let mut open: Vec<(i64, usize)> = Vec::new();
    let mut all_paths = 0;
    for _ in 0..reader.list()?.0 {
        while open.pop_if(|(children, _)| *children == 0).is_some() {}
        let mut path = open.last_mut().map_or(0, |(children, path)| {
            *children -= 1;
            *path
        });
        let element = reader.fields(&mut |reader, id, kind| match (id, kind) {
            (4, BINARY) => reader.binary().map(|name| path += size_of::<String>() + name.len()),
            _ => reader.skip(kind),
        })?;
        open.push((element[5].map_or(0, |children| (children as i32).max(0).into()), path));
        all_paths += path;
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
        let bytes = BASE64_STANDARD.decode(&text).map_err(|e| error!(Format, "damaged: {e}"))?;
        let message = bytes.strip_prefix(&[0xff; 4]).unwrap_or(&bytes).get(4..).unwrap_or_default();
        // Early writers put no length before the message.
        let schema = schema::from_message(message)
            .or_else(|failure| schema::from_message(&bytes).map_err(|_| failure))?;
        *text = guarded(|| Result::<_>::Ok(encode_arrow_schema(&schema)))?;
        stored = Some(schema);
    }
    Ok(stored)
}

/// Also sees that the chunks, which could otherwise all be the same bytes, fit in the file.
fn count_rows(metadata: &ParquetMetaData, data_len: usize) -> Result<usize> {
    let (mut rows, mut stored) = (0_i64, 0_usize);
    for (index, group) in metadata.row_groups().iter().enumerate() {
        let claim = group.num_rows();
        let most = group.columns().iter().map(|chunk| chunk.num_values()).min().unwrap_or(0);
        let Some(sum) = rows.checked_add(claim).filter(|_| (0..=most).contains(&claim)) else {
            bail!(Format, "row group {index} claims {claim} rows, but has {most} values");
        };
        rows = sum;
        let sizes = group.columns().iter().map(|chunk| chunk.compressed_size() as usize);
        stored = sizes.fold(stored, usize::saturating_add);
    }
    if stored > data_len {
        bail!(Format, "truncated file: the columns claim {stored} bytes, but have {data_len}");
    }
    // Some writers leave the total at 0.
    let total = metadata.file_metadata().num_rows();
    if total != rows && total != 0 {
        bail!(Format, "the footer claims {total} rows, but its row groups have {rows}");
    }
    Ok(rows as usize)
}
