//! Writes record batches as a Parquet file, in row groups of a size in bytes.

mod chunk;
mod page;
mod shred;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use self::chunk::ChunkWriter;
use self::shred::LeafPath;
use super::nesting::{leaf_count, numeric_leaves};
use crate::Result;
use crate::column::arrow::measure::array_bytes;
use crate::format::tables::file::TableSink;
use crate::format::tables::guard::guarded;
use crate::format::tables::measure::{batch_bytes, greatest, split_front};
use crate::internal::{ErrorMethods, checkpoint};
use crate::store::AtomicFile;

/// Readers that count in rows expect no more in a group.
const MAX_GROUP_ROWS: usize = 1 << 20;
/// The general writer makes a dozen bytes of levels and indices for each value that it is given.
const GENERAL_STEP_BYTES: usize = 2 << 20;

pub(in crate::format::tables) struct ParquetWriter {
    file: SerializedFileWriter<AtomicFile>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    compression: Compression,
    group_bytes: usize,
    group: Option<Group>,
}

/// The row group being filled, encoded as far as it goes.
struct Group {
    columns: Vec<Leaves>,
    rows: usize,
    nbytes: usize,
}

enum Leaves {
    /// Lists of numbers. Plain numbers gain from the general writer's statistics and dictionaries.
    Numeric(Vec<ChunkWriter>),
    General(Vec<ArrowColumnWriter>),
}

impl ParquetWriter {
    pub fn new(
        file: AtomicFile,
        schema: &SchemaRef,
        compression: Option<crate::Compression>,
        group_bytes: usize,
    ) -> Result<Self> {
        let compression = match compression {
            None => Compression::UNCOMPRESSED,
            Some(crate::Compression::Zstd) => Compression::ZSTD(Default::default()),
            Some(crate::Compression::Lz4) => Compression::LZ4_RAW,
            Some(crate::Compression::Snappy) => Compression::SNAPPY,
            Some(crate::Compression::Gzip) => Compression::GZIP(Default::default()),
        };
        let properties = WriterProperties::builder().set_compression(compression).build();
        let (file, factory) = guarded(|| {
            ArrowWriter::try_new(file, schema.clone(), Some(properties))?.into_serialized_writer()
        })?;
        Ok(Self {
            file,
            factory,
            schema: Arc::clone(schema),
            compression,
            group_bytes,
            group: None,
        })
    }

    fn new_group(&self) -> Result<Group> {
        let index = self.file.flushed_row_groups().len();
        let general = guarded(|| self.factory.create_column_writers(index))?;
        let mut all = general.into_iter().zip(self.file.schema_descr().columns());
        let columns = self.schema.fields().iter().map(|field| {
            let (general, stored): (Vec<_>, Vec<_>) = all.by_ref().take(leaf_count(field)).unzip();
            let lists = numeric_leaves(field)
                .filter(|leaves| leaves.iter().any(|(_, nesting)| nesting.max_repetition() > 0));
            let Some(leaves) = lists else { return Leaves::General(general) };
            let chunks = leaves.into_iter().zip(stored).map(|((number, nesting), stored)| {
                ChunkWriter::new(number, nesting, stored.clone(), self.compression)
            });
            Leaves::Numeric(chunks.collect())
        });
        Ok(Group { columns: columns.collect(), rows: 0, nbytes: 0 })
    }

    fn flush(&mut self, group: Group) -> Result<()> {
        guarded(|| {
            let mut out = self.file.next_row_group()?;
            for leaves in group.columns {
                match leaves {
                    Leaves::Numeric(chunks) => {
                        chunks.into_iter().try_for_each(|c| c.append_to(&mut out, group.rows))?;
                    }
                    Leaves::General(writers) => {
                        writers
                            .into_iter()
                            .try_for_each(|w| w.close()?.append_to_row_group(&mut out))?;
                    }
                }
            }
            out.close().map(drop)
        })
    }
}

impl TableSink for ParquetWriter {
    fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        while batch.num_rows() > 0 && batch.num_columns() > 0 {
            let mut group = self.group.take().map_or_else(|| self.new_group(), Ok)?;
            let fits = |rows| group.nbytes + batch_bytes(&batch, rows) <= self.group_bytes;
            let most = batch.num_rows().min(MAX_GROUP_ROWS - group.rows);
            let rows = if group.rows == 0 || fits(1) { greatest(most, fits) } else { 0 };
            let piece = split_front(&mut batch, rows);
            group.rows += rows;
            group.nbytes += batch_bytes(&piece, rows);
            let is_full = batch.num_rows() > 0 || group.nbytes >= self.group_bytes;
            let columns = self.schema.fields().iter().zip(piece.columns()).zip(&mut group.columns);
            for ((field, array), leaves) in columns.filter(|_| rows > 0) {
                let written = leaves.write(field, array);
                written.map_err(|e| e.within(format_args!("column {:?}", field.name())))?;
            }
            if is_full { self.flush(group)? } else { self.group = Some(group) }
        }
        Ok(())
    }

    fn detach(&mut self) -> Result<()> {
        self.group.iter_mut().flat_map(|group| &mut group.columns).try_for_each(|leaves| {
            match leaves {
                Leaves::Numeric(chunks) => chunks.iter_mut().try_for_each(ChunkWriter::detach),
                Leaves::General(_) => Ok(()),
            }
        })
    }

    fn finish(mut self: Box<Self>) -> Result<AtomicFile> {
        if let Some(group) = self.group.take() {
            self.flush(group)?;
        }
        guarded(|| self.file.flush())?;
        guarded(|| self.file.into_inner())
    }
}

impl Leaves {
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
            guarded::<_, ParquetError>(|| {
                let leaves = compute_leaves(field, &step)?;
                writers.iter_mut().zip(leaves).try_for_each(|(writer, leaf)| writer.write(&leaf))
            })?;
        }
        Ok(())
    }
}
