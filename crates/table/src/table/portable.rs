//! A table as columns and plain bytes, which is what its pickle holds.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema};
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::Buffer;

use super::entry::{Entry, is_fault_of_rows};
use super::{Origin, Table, arrays};
use crate::column::arrow::measure::array_bytes;
use crate::column::arrow::{arrow_buffer_of, arrow_error};
use crate::column::{ArrowData, Column};

/// One column of a table.
pub enum PortableEntry {
    /// Sound tensors.
    Tensors(Column),
    /// Anything else, as an Arrow IPC stream of one column.
    Stream(Buffer),
}

impl Table {
    /// Each column's own rows.
    #[doc(hidden)]
    pub fn to_portable(&self) -> Result<Vec<(String, PortableEntry)>> {
        self.columns().map(|(name, entry)| Ok((name.into(), entry.to_portable(name)?))).collect()
    }

    /// The table of `len` rows that [`Table::to_portable`] took apart.
    #[doc(hidden)]
    pub fn from_portable(len: usize, columns: Vec<(String, PortableEntry)>) -> Result<Self> {
        let mut table = Self { len, ..Self::default() };
        for (name, portable) in columns {
            let entry = Entry::from_portable(portable)?;
            if entry.len() != len {
                bail!(Value, "column {name:?} of a pickled table lacks its {len} rows");
            }
            table.push(&name, Arc::new(entry));
        }
        Ok(table)
    }
}

impl Entry {
    pub(super) fn to_portable(&self, name: &str) -> Result<PortableEntry> {
        match self.row_type.holds_tensors.then(|| self.column(name)) {
            Some(Ok(column)) => Ok(PortableEntry::Tensors(column)),
            Some(Err(error)) if !is_fault_of_rows(&error) => Err(error),
            // A broken column travels as it is, and fails where it is used.
            _ => write_stream(&self.to_arrays(name)?).map(PortableEntry::Stream),
        }
    }

    pub(super) fn from_portable(portable: PortableEntry) -> Result<Self> {
        Ok(match portable {
            PortableEntry::Tensors(column) => Self::from_column(column),
            PortableEntry::Stream(bytes) => {
                Self::from_arrays(&read_stream(&bytes).map_err(arrow_error)?, &Origin::default())
            }
        })
    }
}

/// Bytes that fail to grow where a `Vec` would abort.
struct Bytes(Vec<u8>);

impl Write for Bytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_stream(data: &ArrowData) -> Result<Buffer> {
    let schema = Arc::new(Schema::new(vec![data.field.clone()]));
    let mut writer = StreamWriter::try_new(Bytes(Vec::new()), &schema).map_err(arrow_error)?;
    let options = RecordBatchOptions::new().with_match_field_names(false);
    for array in data.arrays.iter().flat_map(arrays::slices_to_copy) {
        checkpoint()?;
        arrays::require_room(array_bytes(&array, 0..array.len()))?;
        let columns = vec![arrays::without_unused(&array)?];
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options);
        batch.and_then(|batch| writer.write(&batch)).map_err(arrow_error)?;
    }
    Ok(Buffer::from_vec(writer.into_inner().map_err(arrow_error)?.0))
}

fn read_stream(bytes: &Buffer) -> Result<ArrowData, ArrowError> {
    let (mut decoder, mut rest, mut arrays) =
        (StreamDecoder::new(), arrow_buffer_of(bytes), Vec::new());
    while let Some(batch) = decoder.decode(&mut rest)? {
        arrays.extend(batch.columns().first().cloned());
    }
    decoder.finish()?;
    let field = decoder.schema().and_then(|schema| schema.fields().first().cloned());
    let field = field.ok_or_else(|| ArrowError::IpcError("the stream has no column".into()))?;
    Ok(ArrowData::new(field, arrays))
}
