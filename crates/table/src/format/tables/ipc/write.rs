//! Writes record batches as an IPC file or stream.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array, make_array};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use arrow_schema::{ArrowError, DataType, Schema, SchemaRef};
use arrow_select::take::take;
use stridewise_core::error::Result;
use stridewise_core::guard::guarded;
use stridewise_store::atomic::AtomicFile;

use crate::format::Format;
use crate::format::tables::file::{TableSink, batch_of};
use crate::format::tables::measure::take_front;
use crate::format::tables::types::{children, inner_types, without_dictionaries};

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
        let is_file = format == Format::ArrowFile;
        let schema = if is_file { file_schema(schema) } else { schema.clone() };
        let writer = guarded(|| {
            let options = IpcWriteOptions::default().try_with_compression(compression)?;
            if is_file {
                FileWriter::try_new_with_options(file, &schema, options).map(Writer::File)
            } else {
                StreamWriter::try_new_with_options(file, &schema, options).map(Writer::Stream)
            }
        })?;
        Ok(Self { writer, schema, batch_bytes })
    }
}

impl TableSink for IpcWriter {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let mut rest = Some(batch).filter(|batch| batch.num_rows() > 0);
        while let Some(front) = take_front(&mut rest, usize::MAX, Some(self.batch_bytes)) {
            let columns = self.schema.fields().iter().zip(front.columns());
            let columns =
                columns.map(|(field, array)| guarded(|| stored(field.data_type(), array)));
            let batch = batch_of(&self.schema, columns.collect::<Result<_>>()?, front.num_rows())?;
            guarded(|| match &mut self.writer {
                Writer::File(writer) => writer.write(&batch),
                Writer::Stream(writer) => writer.write(&batch),
            })?;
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

/// An IPC file has one dictionary for a field, but each batch that comes may bring another. So
/// it holds their values, which may be null even where the keys are not.
fn file_schema(schema: &Schema) -> SchemaRef {
    let plain = without_dictionaries(schema, |_| true);
    let fields = schema.fields().iter().zip(plain.fields()).map(|(given, plain)| {
        let was_dictionary = matches!(given.data_type(), DataType::Dictionary(..));
        plain.as_ref().clone().with_nullable(given.is_nullable() || was_dictionary)
    });
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

/// `array` as the type `wanted`, which is its own but for dictionaries. Views keep only their own
/// bytes, since a slice of them would be written with those of all the other slices.
fn stored(wanted: &DataType, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let own = array.data_type();
    if own == wanted && !has_views(own) {
        return Ok(array.clone());
    }
    let compact = match own {
        DataType::Dictionary(..) => {
            let coded = array.as_any_dictionary();
            return stored(wanted, &take(coded.values(), coded.keys(), None)?);
        }
        DataType::Utf8View => return Ok(Arc::new(array.as_string_view().gc())),
        DataType::BinaryView => return Ok(Arc::new(array.as_binary_view().gc())),
        DataType::Struct(_) => array.to_data(),
        // A slice of lists still has the items of all the others.
        _ => take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?.to_data(),
    };
    let mut children = Vec::new();
    for (child, wanted) in compact.child_data().iter().zip(inner_types(wanted)) {
        children.push(stored(wanted, &make_array(child.clone()))?.to_data());
    }
    compact.into_builder().data_type(wanted.clone()).child_data(children).build().map(make_array)
}

fn has_views(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8View | DataType::BinaryView)
        || children(data_type).iter().any(|child| has_views(child.data_type()))
}
