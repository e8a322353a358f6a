//! Writes record batches as a Parquet file, in row groups of a size in bytes.

mod blocks;
mod chunk;
mod general;
mod output;
mod page;
mod shred;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use parquet::arrow::arrow_writer::{
    ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, LogicalType, Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use stridewise_core::error::{Result, bail};
use stridewise_core::guard::{guarded, require_memory};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::nested_map;
use stridewise_core::warnings::warn;
use stridewise_store::atomic::AtomicFile;

use self::blocks::ClosedChunk;
use self::chunk::ChunkWriter;
use self::general::{GeneralWriter, Stores};
use self::output::Output;
use self::shred::LeafPath;
use super::CREATED_BY;
use super::intervals::{with_interval_annotations, with_intervals_as_bytes};
use super::nesting::{leaf_count, numeric_leaves};
use super::times::{in_parquet_units, retimed};
use crate::column::arrow::measure::{Starts, array_bytes};
use crate::format::tables::file::TableSink;
use crate::format::tables::measure::{batch_bytes, greatest, split_front};
use crate::format::tables::types::inner_types;

/// Readers that count in rows expect no more in a group.
const MAX_GROUP_ROWS: usize = 1 << 20;
/// The general writer makes a dozen bytes of levels and indices for each value that it is given.
const GENERAL_STEP_BYTES: usize = 2 << 20;
/// It aborts if it cannot allocate, so room for this many times a step is checked for first.
const GENERAL_GROWTH: usize = 4;
/// Numbers are stored plain once their dictionary has this size. A larger one saves little on so
/// small a value, and its misses of the cache would be most of the time to write.
const NUMBERS_DICTIONARY_BYTES: usize = 128 << 10;
/// Fewer bytes are encoded sooner than the threads could share them out.
const PARALLEL_FROM_BYTES: usize = 64 << 10;

pub(in crate::format::tables) struct ParquetWriter {
    file: SerializedFileWriter<Output>,
    factory: ArrowRowGroupWriterFactory,
    stores: Arc<Stores>,
    /// With dates and times in the units that are written.
    schema: SchemaRef,
    compression: Compression,
    group_bytes: usize,
    group: Option<Group>,
    has_warned: bool,
}

/// The row group being filled, encoded as far as it goes.
struct Group {
    columns: Vec<Leaves>,
    rows: usize,
    nbytes: usize,
}

enum Leaves {
    /// Our own writers, for lists of numbers.
    Numeric(Vec<ChunkWriter>),
    /// The parquet crate's, for all else. Numbers outside lists gain from its statistics and
    /// dictionaries.
    General(Vec<GeneralWriter>),
}

impl ParquetWriter {
    pub fn new(
        file: AtomicFile,
        schema: &SchemaRef,
        compression: Option<crate::format::tables::Compression>,
        group_bytes: usize,
    ) -> Result<Self> {
        let compression = match compression {
            None => Compression::UNCOMPRESSED,
            Some(crate::format::tables::Compression::Zstd) => Compression::ZSTD(Default::default()),
            Some(crate::format::tables::Compression::Lz4) => Compression::LZ4_RAW,
            Some(crate::format::tables::Compression::Snappy) => Compression::SNAPPY,
            Some(crate::format::tables::Compression::Gzip) => Compression::GZIP(Default::default()),
        };
        check_types(schema)?;
        let stored = Arc::new(with_intervals_as_bytes(&in_parquet_units(schema)));
        let stores = Arc::new(Stores::default());
        let (file, factory) = guarded(|| {
            let descriptor = ArrowSchemaConverter::new()
                .convert(&with_interval_annotations(&in_parquet_units(schema)))?;
            let mut properties = properties(&descriptor, compression);
            add_encoded_arrow_schema_to_metadata(&with_intervals_as_bytes(schema), &mut properties);
            let options = ArrowWriterOptions::new()
                .with_properties(properties)
                .with_parquet_schema(descriptor)
                .with_page_store_factory(stores.clone())
                .with_skip_arrow_metadata(true);
            ArrowWriter::try_new_with_options(Output::new(file), stored.clone(), options)?
                .into_serialized_writer()
        })?;
        Ok(Self {
            file,
            factory,
            stores,
            schema: stored,
            compression,
            group_bytes,
            group: None,
            has_warned: false,
        })
    }

    fn new_group(&self) -> Result<Group> {
        let index = self.file.flushed_row_groups().len();
        let general = self.stores.writers(&self.factory, index)?;
        let mut all = general.into_iter().zip(self.file.schema_descr().columns());
        let mut columns = Vec::new();
        for field in self.schema.fields() {
            let (general, stored): (Vec<_>, Vec<_>) = all.by_ref().take(leaf_count(field)).unzip();
            let leaves = numeric_leaves(field).unwrap_or_default();
            if !leaves.iter().any(|(_, nesting)| nesting.max_repetition() > 0) {
                columns.push(Leaves::General(general));
                continue;
            }
            let chunks = leaves.into_iter().zip(stored).map(|((number, nesting), stored)| {
                ChunkWriter::new(number, nesting, stored.clone(), self.compression)
            });
            columns.push(Leaves::Numeric(chunks.collect()));
        }
        Ok(Group { columns, rows: 0, nbytes: 0 })
    }

    fn flush(&mut self, group: Group) -> Result<()> {
        let closed = nested_map(group.columns.into_iter(), |leaves| leaves.close(group.rows))?;
        guarded(|| {
            let mut out = self.file.next_row_group()?;
            for chunk in closed.into_iter().flatten() {
                out.append_column(&chunk.blocks, chunk.summary)?;
            }
            out.close().map(drop)
        })
    }

    /// Warns once, of the first column that needs it.
    fn warn_of_null_tensors(&mut self, batch: &RecordBatch) {
        for (field, array) in self.schema.fields().iter().zip(batch.columns()) {
            if !self.has_warned && has_null_fixed_list(array, false) {
                self.has_warned = true;
                warn(format!(
                    "column {:?} has a null row, which pyarrow before 27 cannot read from Parquet \
                     in this type. If it must, write the \"list\" dialect, or Arrow IPC",
                    field.name()
                ));
            }
        }
    }

    /// Encodes `rows` into the group.
    fn add(&self, group: &mut Group, rows: &RecordBatch) -> Result<()> {
        let nbytes = batch_bytes(rows, rows.num_rows());
        group.rows += rows.num_rows();
        group.nbytes += nbytes;
        let columns = self.schema.fields().iter().zip(rows.columns()).zip(&mut group.columns);
        let write = |((field, array), leaves): ((&FieldRef, &ArrayRef), &mut Leaves)| {
            let written =
                retimed(array, field.data_type()).and_then(|array| leaves.write(field, &array));
            written.map_err(|e| e.within(format_args!("column {:?}", field.name())))
        };
        if nbytes < PARALLEL_FROM_BYTES {
            return columns.into_iter().try_for_each(write);
        }
        nested_map(columns, write).map(drop)
    }
}

/// Refuses the columns that Parquet cannot hold.
fn check_types(schema: &Schema) -> Result<()> {
    for field in schema.fields() {
        let mut unchecked = vec![field.data_type()];
        while let Some(data_type) = unchecked.pop() {
            let lacking = match data_type {
                DataType::Union(..) => "unions",
                DataType::Struct(fields) if fields.is_empty() => "empty structs",
                other => {
                    unchecked.extend(inner_types(other));
                    continue;
                }
            };
            let name = field.name();
            bail!(
                Value,
                "column {name:?}: Parquet has no {lacking}; write Arrow IPC, or leave the column out"
            );
        }
    }
    Ok(())
}

/// Whether a list of fixed size is null, or lies directly in a struct that is. Both of Arrow's
/// tensor types have such lists.
fn has_null_fixed_list(array: &ArrayRef, is_in_null_struct: bool) -> bool {
    let has_nulls = is_in_null_struct || array.null_count() > 0;
    if let Some(record) = array.as_struct_opt() {
        return record.columns().iter().any(|child| has_null_fixed_list(child, has_nulls));
    }
    let Some((_, items)) = Starts::of_lists(array) else { return false };
    (has_nulls && array.as_fixed_size_list_opt().is_some()) || has_null_fixed_list(items, false)
}

/// The settings of the general writer.
fn properties(schema: &SchemaDescriptor, compression: Compression) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_created_by(format!("{CREATED_BY} version {}", env!("CARGO_PKG_VERSION")));
    for leaf in schema.columns() {
        if matches!(leaf.physical_type(), Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE) {
            properties = properties.set_column_dictionary_page_size_limit(
                leaf.path().clone(),
                NUMBERS_DICTIONARY_BYTES,
            );
        }
        let is_half = leaf.logical_type_ref() == Some(&LogicalType::Float16);
        // In the column order that `output` puts in the footer, a page of nothing but NaN has no
        // least or greatest value. An index of each page's statistics would have to give them.
        if is_half || matches!(leaf.physical_type(), Type::FLOAT | Type::DOUBLE) {
            properties = properties
                .set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::Chunk);
        }
    }
    properties.build()
}

impl TableSink for ParquetWriter {
    fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        self.warn_of_null_tensors(&batch);
        while batch.num_rows() > 0 && batch.num_columns() > 0 {
            let mut group = self.group.take().map_or_else(|| self.new_group(), Ok)?;
            let fits = |rows| group.nbytes + batch_bytes(&batch, rows) <= self.group_bytes;
            let most = batch.num_rows().min(MAX_GROUP_ROWS - group.rows);
            let rows = if group.rows == 0 || fits(1) { greatest(most, fits) } else { 0 };
            if rows > 0 {
                self.add(&mut group, &split_front(&mut batch, rows))?;
            }
            if batch.num_rows() > 0 || group.nbytes >= self.group_bytes {
                self.flush(group)?;
            } else {
                self.group = Some(group);
            }
        }
        Ok(())
    }

    fn detach(&mut self) -> Result<()> {
        let Some(group) = &mut self.group else { return Ok(()) };
        for leaves in &mut group.columns {
            // The general writer has copied what it was given.
            if let Leaves::Numeric(chunks) = leaves {
                chunks.iter_mut().try_for_each(ChunkWriter::detach)?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<AtomicFile> {
        if let Some(group) = self.group.take() {
            self.flush(group)?;
        }
        guarded(|| self.file.flush())?;
        self.file.inner_mut().hold_back();
        let leaves = self.file.schema_descr().num_columns();
        guarded(|| self.file.into_inner())?.finish(leaves)
    }
}

impl Leaves {
    /// Encodes what is left of a group of so many `rows`.
    fn close(self, rows: usize) -> Result<Vec<ClosedChunk>> {
        match self {
            Self::Numeric(chunks) => chunks.into_iter().map(|chunk| chunk.close(rows)).collect(),
            Self::General(writers) => writers.into_iter().map(GeneralWriter::close).collect(),
        }
    }

    fn write(&mut self, field: &Field, array: &ArrayRef) -> Result<()> {
        let writers = match self {
            Self::General(writers) => writers,
            Self::Numeric(chunks) => {
                let mut leaves = chunks.iter_mut().zip(LeafPath::all(field, array));
                return leaves.try_for_each(|(chunk, path)| chunk.write(&path));
            }
        };
        let mut start = 0;
        while start < array.len() {
            checkpoint()?;
            let fits = |rows| array_bytes(array, start..start + rows) <= GENERAL_STEP_BYTES;
            let step = array.slice(start, greatest(array.len() - start, fits));
            start += step.len();
            require_memory(GENERAL_GROWTH * array_bytes(&step, 0..step.len()))?;
            guarded::<_, ParquetError>(|| {
                let leaves = compute_leaves(field, &step)?;
                writers.iter_mut().zip(leaves).try_for_each(|(own, leaf)| own.writer.write(&leaf))
            })?;
        }
        Ok(())
    }
}
