//! Writes record batches as an IPC file or stream.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};

use crate::Result;
use crate::format::Format;
use crate::format::tables::file::TableSink;
use crate::format::tables::guard::guarded;
use crate::format::tables::measure::split_bytes;
use crate::format::tables::schema::check_depth;
use crate::store::AtomicFile;

pub(in crate::format::tables) struct IpcWriter {
    writer: Writer,
    schema: SchemaRef,
    batch_bytes: usize,
}

enum Writer {
    File(FileWriter<AtomicFile>),
    Stream(StreamWriter<AtomicFile>),
}

impl IpcWriter {
    pub fn new(
        file: AtomicFile,
        format: Format,
        schema: &SchemaRef,
        compression: Option<CompressionType>,
        batch_bytes: usize,
    ) -> Result<Self> {
        check_depth(schema)?;
        let is_file = format == Format::ArrowFile;
        let schema = if is_file { without_dictionaries(schema) } else { schema.clone() };
        let writer = guarded(|| {
            let options = IpcWriteOptions::default().try_with_compression(compression)?;
            match is_file {
                true => FileWriter::try_new_with_options(file, &schema, options).map(Writer::File),
                _ => StreamWriter::try_new_with_options(file, &schema, options).map(Writer::Stream),
            }
        })?;
        Ok(Self { writer, schema, batch_bytes })
    }

    fn write_piece(&mut self, piece: &RecordBatch) -> Result<(), ArrowError> {
        let columns = self.schema.fields().iter().zip(piece.columns());
        let columns =
            columns.map(|(field, column)| stored(field, column)).collect::<Result<_, _>>();
        let rows = RecordBatchOptions::new().with_row_count(Some(piece.num_rows()));
        let piece = RecordBatch::try_new_with_options(self.schema.clone(), columns?, &rows)?;
        match &mut self.writer {
            Writer::File(writer) => writer.write(&piece),
            Writer::Stream(writer) => writer.write(&piece),
        }
    }
}

impl TableSink for IpcWriter {
    fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        while batch.num_rows() > 0 {
            let piece = split_bytes(&mut batch, self.batch_bytes);
            guarded(|| self.write_piece(&piece))?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<AtomicFile> {
        guarded(|| match self.writer {
            Writer::File(writer) => writer.into_inner(),
            Writer::Stream(writer) => writer.into_inner(),
        })
    }
}

/// An IPC file has one dictionary a column, but each batch that comes may bring another.
fn without_dictionaries(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| match field.data_type() {
        DataType::Dictionary(_, values) => {
            let plain = Field::new(field.name(), values.as_ref().clone(), true);
            Arc::new(plain.with_metadata(field.metadata().clone()))
        }
        _ => field.clone(),
    });
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

fn stored(field: &Field, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match (column.data_type(), column.as_any_dictionary_opt()) {
        (own, Some(coded)) if own != field.data_type() => {
            stored(field, &arrow_select::take::take(coded.values(), coded.keys(), None)?)?
        }
        // A slice of views would be written with the strings of all the other slices.
        (DataType::Utf8View, _) => Arc::new(column.as_string_view().gc()),
        (DataType::BinaryView, _) => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    })
}
