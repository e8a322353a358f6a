//! Conversions to and from the types of arrow-rs 60: the only public items that name them.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, FieldRef, SchemaRef};
use stridewise_core::error::{Result, bail};

use super::Table;
use crate::column::{ArrowData, Column, Dialect};

impl Column {
    /// Views `arrays`, whose tensor type is in the metadata of `field`.
    pub fn from_arrow60(field: &Field, arrays: &[ArrayRef]) -> Result<Self> {
        let expected = field.data_type();
        if let Some(array) = arrays.iter().find(|a| !a.data_type().equals_datatype(expected)) {
            bail!(
                Type,
                "an array of type {} does not match its field's {expected}",
                array.data_type()
            );
        }
        Self::from_arrow_data(&ArrowData::new(field.clone(), arrays.to_vec()))
    }

    /// The column as an unnamed field and at least one array, each of which fits 32-bit offsets.
    pub fn to_arrow60(&self, dialect: Dialect) -> Result<(FieldRef, Vec<ArrayRef>)> {
        self.to_arrow_data(dialect).map(|data| (data.field, data.arrays))
    }
}

impl Table {
    /// Views record batches of `schema`.
    pub fn from_arrow60(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Self> {
        Self::from_batches(schema, batches, super::Origin::default())
    }

    /// The table as record batches, with its tensors in `dialect`.
    pub fn to_arrow60(&self, dialect: Dialect) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        self.to_batches(dialect)
    }
}
