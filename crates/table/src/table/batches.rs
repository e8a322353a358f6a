//! Tables from and to record batches.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, SchemaRef};
use stridewise_core::error::{Result, bail};

use super::entry::{Entry, is_dictionary_of};
use super::stored::struct_child;
use super::{Origin, Table, TableEncoder};
use crate::column::arrow::FixedShapes;
use crate::column::{ArrowData, Dialect};

impl Table {
    /// Views batches of `schema` that follow one another from `origin` on. An array may be a
    /// dictionary of its field's type, which the column does not show.
    pub(crate) fn from_batches(
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        origin: Origin,
    ) -> Result<Self> {
        let mut len = 0usize;
        for batch in &batches {
            let types = batch.columns().iter().map(|array| array.data_type());
            let same = types.len() == schema.fields().len()
                && types.zip(schema.fields()).all(|(found, f)| {
                    found.equals_datatype(f.data_type()) || is_dictionary_of(found, f.data_type())
                });
            len = len.saturating_add(batch.num_rows());
            if !same || len > isize::MAX as usize {
                bail!(Value, "a record batch does not match its schema");
            }
        }
        let entry = |(at, field): (usize, &Arc<Field>)| {
            let arrays = batches.iter().map(|batch| batch.column(at).clone()).collect();
            let entry = Entry::from_arrays(&ArrowData::new(field.clone(), arrays), &origin);
            (field.name().clone(), Arc::new(entry))
        };
        let entries = schema.fields().iter().enumerate().map(entry);
        Ok(Self::from_entries(len, entries, schema.metadata.clone()))
    }

    /// The whole table, with its tensors in `dialect`. There is no batch if there are no rows.
    pub(crate) fn to_batches(&self, dialect: Dialect) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let encoder = TableEncoder::new(self, dialect, FixedShapes::IfEqual)?;
        Ok((encoder.schema().clone(), encoder.encode(self)?))
    }

    /// Views arrays of structs, which is how tables cross Arrow's C interfaces.
    #[doc(hidden)]
    pub fn from_arrow_data(data: &ArrowData) -> Result<Self> {
        let (DataType::Struct(fields), None) =
            (data.field.data_type(), data.field.extension_type_name())
        else {
            let found = data.field.data_type();
            bail!(
                Type,
                "Arrow data of type {found} is a column, not a table: give it a name in one"
            );
        };
        let entry = |(at, field): (usize, &Arc<Field>)| {
            let arrays = data.arrays.iter().map(|rows| struct_child(rows, at).1).collect();
            let entry =
                Entry::from_arrays(&ArrowData::new(field.clone(), arrays), &Origin::default());
            (field.name().clone(), Arc::new(entry))
        };
        let len = data.arrays.iter().map(|rows| rows.len()).sum();
        let entries = fields.iter().enumerate().map(entry);
        Ok(Self::from_entries(len, entries, data.field.metadata().clone()))
    }

    /// The table as arrays of structs, with its tensors in `dialect`.
    #[doc(hidden)]
    pub fn to_arrow_data(&self, dialect: Dialect) -> Result<ArrowData> {
        let (schema, batches) = self.to_batches(dialect)?;
        let field = Field::new("", DataType::Struct(schema.fields().clone()), false);
        let rows = batches.into_iter().map(|batch| Arc::new(StructArray::from(batch)) as ArrayRef);
        Ok(ArrowData::new(field.with_metadata(schema.metadata.clone()), rows.collect()))
    }
}
