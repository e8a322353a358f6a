//! A table as columns and plain bytes, which is what its pickle holds.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Schema};
use stridewise_core::{ErrorKind, Result, bail};

use super::Table;
use super::entry::Entry;
use crate::column::arrow::arrow_error;
use crate::{ArrowData, Column};

/// One column of a table.
pub enum PortableEntry {
    /// Sound tensors.
    Tensors(Column),
    /// Anything else, as an Arrow IPC stream of one column.
    Stream(Vec<u8>),
}

impl Table {
    /// Each column's own rows.
    pub(crate) fn to_portable(&self) -> Result<Vec<(String, PortableEntry)>> {
        let portable = |(name, entry): &(String, Arc<Entry>)| {
            let portable = match entry.holds_tensors().then(|| entry.column(name)) {
                Some(Ok(column)) => PortableEntry::Tensors(column),
                Some(Err(error)) if error.kind() == ErrorKind::Interrupted => return Err(error),
                // A broken column travels as it is, and fails where it is used.
                _ => {
                    PortableEntry::Stream(write_stream(&entry.carried(name)?).map_err(arrow_error)?)
                }
            };
            Ok((name.clone(), portable))
        };
        self.entries.iter().map(portable).collect()
    }

    /// The table of `len` rows that [`Table::to_portable`] took apart.
    pub(crate) fn from_portable(len: usize, columns: Vec<(String, PortableEntry)>) -> Result<Self> {
        let mut table = Self { len, ..Self::default() };
        for (name, portable) in columns {
            let entry = match portable {
                PortableEntry::Tensors(column) => Entry::from_column(column),
                PortableEntry::Stream(bytes) => {
                    Entry::from_arrays(&read_stream(&bytes).map_err(arrow_error)?, None)
                }
            };
            if entry.len() != len {
                bail!(Value, "column {name:?} of a pickled table lacks its {len} rows");
            }
            table.entries.push((name, Arc::new(entry)));
        }
        Ok(table)
    }
}

fn write_stream(data: &ArrowData) -> Result<Vec<u8>, ArrowError> {
    let schema = Arc::new(Schema::new(vec![data.field.clone()]));
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    let options = RecordBatchOptions::new().with_match_field_names(false);
    for array in &data.arrays {
        // A slice of views would take all of its parent's bytes along.
        let array: ArrayRef = match array.data_type() {
            DataType::Utf8View => Arc::new(array.as_string_view().gc()),
            DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
            _ => array.clone(),
        };
        writer.write(&RecordBatch::try_new_with_options(schema.clone(), vec![array], &options)?)?;
    }
    writer.into_inner()
}

fn read_stream(bytes: &[u8]) -> Result<ArrowData, ArrowError> {
    let reader = StreamReader::try_new(bytes, Some(vec![0]))?;
    let field = reader.schema().fields()[0].clone();
    let arrays = reader.map(|batch| Ok(batch?.column(0).clone()));
    Ok(ArrowData::new(field, arrays.collect::<Result<_, ArrowError>>()?))
}
