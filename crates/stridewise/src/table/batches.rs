//! Tables from and to record batches.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use stridewise_core::internal::checkpoint;
use stridewise_core::{Result, bail};

use super::entry::Entry;
use super::stored::struct_child;
use super::{Table, carried, in_column};
use crate::column::arrow::{Encoding, FixedShapes, arrow_error};
use crate::column::parts::{position, running_ends};
use crate::{ArrowData, Column, Dialect};

impl Table {
    /// Views batches of `schema`. If `file` names their origin, bad rows are format errors.
    pub(crate) fn from_batches(
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        file: Option<&str>,
    ) -> Result<Self> {
        let file = file.map(Arc::from);
        let mut len = 0usize;
        for batch in &batches {
            let types = batch.columns().iter().map(|array| array.data_type());
            let same = types.len() == schema.fields().len()
                && types
                    .zip(schema.fields())
                    .all(|(found, f)| found.equals_datatype(f.data_type()));
            len = len.saturating_add(batch.num_rows());
            if !same || len > isize::MAX as usize {
                bail!(Value, "a record batch does not match its schema");
            }
        }
        let entry = |(at, field): (usize, &Arc<Field>)| {
            let arrays = batches.iter().map(|batch| batch.column(at).clone()).collect();
            let entry = Entry::from_arrays(&ArrowData::new(field.clone(), arrays), file.as_ref());
            (field.name().clone(), Arc::new(entry))
        };
        let entries = schema.fields().iter().enumerate().map(entry).collect();
        Ok(Self { len, entries, metadata: schema.metadata.clone() })
    }

    /// The whole table, with its tensors in `dialect`. There is no batch if there are no rows.
    pub(crate) fn to_batches(&self, dialect: Dialect) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let encoder = TableEncoder::new(self, dialect, FixedShapes::IfEqual)?;
        Ok((encoder.schema().clone(), encoder.encode(self)?))
    }

    /// Views arrays of structs, which is how tables cross Arrow's C interfaces.
    pub(crate) fn from_arrow_data(data: &ArrowData) -> Result<Self> {
        let (DataType::Struct(fields), None) =
            (data.field.data_type(), data.field.extension_type_name())
        else {
            bail!(Type, "Arrow data of type {} is a column, not a table", data.field.data_type());
        };
        let entry = |(at, field): (usize, &Arc<Field>)| {
            let arrays = data.arrays.iter().map(|rows| struct_child(rows, at).1).collect();
            let entry = Entry::from_arrays(&ArrowData::new(field.clone(), arrays), None);
            (field.name().clone(), Arc::new(entry))
        };
        Ok(Self {
            len: data.arrays.iter().map(|rows| rows.len()).sum(),
            entries: fields.iter().enumerate().map(entry).collect(),
            metadata: data.field.metadata().clone(),
        })
    }

    /// The table as arrays of structs, with its tensors in `dialect`.
    pub(crate) fn to_arrow_data(&self, dialect: Dialect) -> Result<ArrowData> {
        let (schema, batches) = self.to_batches(dialect)?;
        let field = Field::new("", DataType::Struct(schema.fields().clone()), false);
        let rows = batches.into_iter().map(|batch| Arc::new(StructArray::from(batch)) as ArrayRef);
        Ok(ArrowData::new(field.with_metadata(schema.metadata.clone()), rows.collect()))
    }
}

/// Gives one table, or many with the same columns, as batches of one schema.
pub(crate) struct TableEncoder {
    schema: SchemaRef,
    /// For each field that holds tensors.
    encodings: Vec<Option<Encoding>>,
}

/// One column, ready to be cut into arrays.
enum Source<'a> {
    Tensors(Column, &'a Encoding),
    Carried(Vec<ArrayRef>, Arc<[usize]>),
}

impl TableEncoder {
    /// Takes the schema from `table`, which may be the first of many.
    pub(crate) fn new(table: &Table, dialect: Dialect, fixed: FixedShapes) -> Result<Self> {
        let (mut fields, mut encodings) = (Vec::new(), Vec::new());
        for (name, entry) in &table.entries {
            if !entry.holds_tensors() {
                fields.push(entry.carried_field(name));
                encodings.push(None);
                continue;
            }
            let encoding = Encoding::new(&entry.column(name)?, dialect, fixed);
            let encoding = encoding.map_err(|error| in_column(error, name))?;
            let mut field = encoding.field(name).map_err(|error| in_column(error, name))?;
            let kept = entry.fields().take(1).flat_map(|stored| stored.metadata().clone());
            let extension = [EXTENSION_TYPE_NAME_KEY, EXTENSION_TYPE_METADATA_KEY];
            field.metadata_mut().extend(kept.filter(|(key, _)| !extension.contains(&key.as_str())));
            fields.push(field);
            encodings.push(Some(encoding));
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, table.metadata.clone()));
        Ok(Self { schema, encodings })
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Batches that end wherever a column's memory breaks, so values that lie in order are not
    /// copied. Rows that do not suit the schema are an error.
    pub(crate) fn encode(&self, table: &Table) -> Result<Vec<RecordBatch>> {
        let names: Vec<_> =
            self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let found = table.column_names();
        if found.len() != names.len() || names.iter().any(|name| !found.contains(name)) {
            bail!(Value, "columns {found:?} differ from columns {names:?}");
        }
        let (mut sources, mut cuts) = (Vec::new(), vec![0, table.len]);
        for (field, encoding) in self.schema.fields().iter().zip(&self.encodings) {
            let (name, entry) = (field.name(), table.entry(field.name())?);
            let named = |error| in_column(error, name);
            sources.push(if let Some(encoding) = encoding {
                let column = entry.column(name)?;
                cuts.extend(encoding.cuts(&column).map_err(named)?);
                Source::Tensors(column, encoding)
            } else {
                let arrays = entry.carried(name)?.arrays;
                let arrays = arrays.iter().map(|array| carried::conform(array, field.data_type()));
                let arrays = arrays.collect::<Result<Vec<_>>>().map_err(named)?;
                let ends = running_ends(arrays.iter().map(|array| array.len()));
                cuts.extend(ends.iter());
                Source::Carried(arrays, ends)
            });
        }
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).map(|cut| self.batch(&sources, cut[0], cut[1])).collect()
    }

    fn batch(&self, sources: &[Source<'_>], start: usize, end: usize) -> Result<RecordBatch> {
        checkpoint()?;
        let array = |(source, field): (&Source<'_>, &Arc<Field>)| match source {
            Source::Tensors(column, encoding) => {
                encoding.encode(&column.slice(start..end)?).map_err(|e| in_column(e, field.name()))
            }
            Source::Carried(arrays, ends) => {
                let (at, row) = position(ends, start);
                Ok(arrays[at].slice(row, end - start))
            }
        };
        let arrays = sources.iter().zip(self.schema.fields()).map(array).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new()
            .with_row_count(Some(end - start))
            .with_match_field_names(false);
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
            .map_err(arrow_error)
    }
}
