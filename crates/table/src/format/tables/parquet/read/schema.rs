//! The Arrow types that a file's columns are read as.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData};
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr, SchemaDescriptor, Type as Node};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::guard::guarded;

use crate::format::tables::parquet::CREATED_BY;
use crate::format::tables::parquet::intervals::{self, with_intervals_as_bytes};
use crate::format::tables::parquet::nesting::leaf_count;
use crate::format::tables::parquet::times::in_original_units;
use crate::format::tables::schema;
use crate::format::tables::types::{with_leaf_types, without_dictionaries};

/// What begins an Arrow IPC message.
const MESSAGE_MARKER: [u8; 4] = [0xff; 4];
/// Spark puts its own schema under this key.
const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

/// What a footer says apart from its row groups. The files of a table mostly share one.
pub(in crate::format::tables) struct FileSchema {
    /// Without any row group.
    pub(super) metadata: ParquetMetaData,
    pub(super) arrow: SchemaRef,
    /// The schema that the parquet crate decodes by, and the Arrow types that it is asked for.
    pub(super) descriptor: SchemaDescPtr,
    pub(super) hints: Option<Fields>,
    /// The numbers of each column's leaves.
    pub(super) leaves: Vec<Range<usize>>,
    /// What each leaf is read as.
    pub(super) leaf_types: Vec<DataType>,
}

impl FileSchema {
    pub(super) fn new(metadata: &FileMetaData) -> Result<Self> {
        let mut descriptor = metadata.schema_descr_ptr();
        let mut pairs = metadata.key_value_metadata().cloned().unwrap_or_default();
        let stored = take_stored_schema(&mut pairs).map_err(|e| e.within(ARROW_SCHEMA_META_KEY))?;
        let convert = |hints: Option<&Schema>| converted(&descriptor, &pairs, hints);
        let mut hints = stored;
        let mut arrow = match (convert(hints.as_ref()), &hints) {
            (Err(_), Some(stale)) => {
                hints = Some(still_fitting(stale, &convert(None)?, &descriptor)?);
                convert(hints.as_ref())?
            }
            (arrow, _) => arrow?,
        };
        let mut leaves = Vec::new();
        let mut end = 0;
        for field in arrow.fields() {
            let start = end;
            end += leaf_count(field);
            leaves.push(start..end);
        }
        if end != descriptor.num_columns() {
            bail!(Format, "the schema describes {end} of {} leaves", descriptor.num_columns());
        }

        let is_sparks = pairs.iter().any(|pair| pair.key == SPARK_SCHEMA_KEY);
        let exact = exact_types(&arrow, hints.as_ref(), &descriptor, is_sparks);
        let mut asked = None;
        if exact != arrow {
            asked = Some(with_intervals_as_bytes(&exact).fields);
            let mut is_whole = leaf_types(&exact).into_iter().map(|leaf| leaf == intervals::WHOLE);
            let root = descriptor.root_schema_ptr();
            let as_bytes = &mut || is_whole.next().unwrap_or(false);
            let root = guarded(|| intervals::without_annotations(&root, as_bytes))?;
            descriptor = Arc::new(SchemaDescriptor::new(root));
            arrow = exact;
        }
        let is_ours = metadata.created_by().is_some_and(|writer| writer.starts_with(CREATED_BY));
        if is_ours && let Some(original) = &hints {
            arrow = in_original_units(&arrow, original);
        }
        Ok(Self {
            metadata: ParquetMetaData::new(metadata.clone(), Vec::new()),
            leaf_types: leaf_types(&arrow),
            arrow: Arc::new(arrow),
            descriptor,
            hints: asked.or(hints.map(|schema| schema.fields)),
            leaves,
        })
    }

    /// Whether the `other` file would give this very schema.
    pub(super) fn fits(&self, other: &FileMetaData) -> bool {
        let own = self.metadata.file_metadata();
        own.created_by() == other.created_by()
            && own.key_value_metadata() == other.key_value_metadata()
            && own.schema() == other.schema()
    }

    /// How the leaf of this number is stored.
    pub(super) fn leaf(&self, number: usize) -> ColumnDescPtr {
        self.descriptor.column(number)
    }
}

/// The parquet crate's Arrow schema for a file with these `pairs`, if it had stored `hints`.
fn converted(
    descriptor: &SchemaDescriptor,
    pairs: &[KeyValue],
    hints: Option<&Schema>,
) -> Result<Schema> {
    guarded(|| {
        let pair = |hints| KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(hints));
        let pairs = pairs.iter().cloned().chain(hints.map(pair)).collect();
        parquet_to_arrow_schema(descriptor, Some(&pairs))
    })
}

/// The `plain` schema, with each field of the `stale` one that still fits the column of its name.
///
/// A program that copies a file's metadata while it drops or adds columns leaves such a schema.
/// Passing over all of it would flatten the tensors of the columns that it has not touched.
fn still_fitting(stale: &Schema, plain: &Schema, descriptor: &SchemaDescriptor) -> Result<Schema> {
    let mut fields = Vec::new();
    for field in plain.fields() {
        let mut nodes = descriptor.root_schema().get_fields().iter();
        let node = nodes.find(|node| node.name() == field.name()).cloned();
        let root = Node::group_type_builder("").with_fields(node.into_iter().collect());
        let alone = SchemaDescriptor::new(Arc::new(guarded(|| root.build())?));
        let fits = |hint: &&FieldRef| {
            converted(&alone, &[], Some(&Schema::new([FieldRef::clone(hint)]))).is_ok()
        };
        let namesake = stale.fields().find(field.name()).map(|(_, hint)| hint);
        fields.push(namesake.filter(fits).unwrap_or(field).clone());
    }
    Ok(Schema::new_with_metadata(fields, stale.metadata().clone()))
}

/// The crate's `arrow` schema, with other types where its own would lose a part of the values.
fn exact_types(
    arrow: &Schema,
    hints: Option<&Schema>,
    descriptor: &SchemaDescriptor,
    is_sparks: bool,
) -> Schema {
    let mut hinted = hints.map(leaf_types).unwrap_or_default().into_iter();
    let mut leaves = descriptor.columns().iter();
    with_leaf_types(arrow, &mut |own| {
        let is_hinted = hinted.next().as_ref() == Some(own);
        let leaf = leaves.next().filter(|_| !is_hinted)?;
        match (leaf.physical_type(), leaf.converted_type()) {
            (_, ConvertedType::INTERVAL) => Some(intervals::WHOLE),
            // Spark's times have whole microseconds, and reach the year 9999, as nanoseconds cannot.
            (Type::INT96, _) if is_sparks => Some(DataType::Timestamp(TimeUnit::Microsecond, None)),
            _ => None,
        }
    })
}

fn leaf_types(schema: &Schema) -> Vec<DataType> {
    let mut types = Vec::new();
    with_leaf_types(schema, &mut |leaf| {
        types.push(leaf.clone());
        None
    });
    types
}

/// Takes the Arrow schema out of a footer's pairs, in a form that arrow-rs accepts.
fn take_stored_schema(pairs: &mut Vec<KeyValue>) -> Result<Option<Schema>> {
    let mut stored = None;
    for pair in pairs.extract_if(.., |pair| pair.key == ARROW_SCHEMA_META_KEY) {
        let Some(text) = pair.value else { continue };
        let bytes = BASE64_STANDARD
            .decode(text)
            .map_err(|e| error!(Format, "damaged: {e}").caused_by(e))?;
        // A marker and a length come before the message. Early writers left out the first, or both.
        let unmarked = bytes.strip_prefix(&MESSAGE_MARKER).unwrap_or(&bytes);
        let message = unmarked.get(size_of::<u32>()..).unwrap_or_default();
        let schema = schema::from_message(message)
            .or_else(|failure| schema::from_message(&bytes).map_err(|_| failure))?;
        stored = Some(without_dictionaries(&schema, is_read_only_plain));
    }
    Ok(stored)
}

/// Whether the parquet crate fails when it is asked for a dictionary of such values.
fn is_read_only_plain(values: &DataType) -> bool {
    use DataType::*;
    values.is_decimal() || matches!(values, Null | Boolean | Float16 | Interval(_))
}
