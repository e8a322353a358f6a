//! Gives one table, or many with the same columns, as record batches of one schema.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema, SchemaRef};
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;

use super::entry::Entry;
use super::names::Names;
use super::plan::{Plan, Style};
use super::{Table, in_column};
use crate::column::arrow::{Encoding, FixedShapes, arrow_error};
use crate::column::parts::{position, running_ends};
use crate::column::{Column, Dialect};

/// The schema that suits the tables so far, and how their columns become its arrays.
pub(crate) struct TableEncoder {
    style: Style,
    names: Arc<Names>,
    plans: Vec<Plan>,
    schema: SchemaRef,
}

/// One column, ready to be cut into arrays.
enum Source<'a> {
    Tensors(Column, &'a Encoding),
    Arrays(Vec<ArrayRef>, Arc<[usize]>),
}

impl TableEncoder {
    /// Takes the schema from `table`, which may be the first of many.
    pub(crate) fn new(table: &Table, dialect: Dialect, fixed: FixedShapes) -> Result<Self> {
        Self::of_style(table, Style { dialect, fixed, is_default: false, is_for_parquet: false })
    }

    /// For a file whose writer was asked for no dialect. It has `dialect`, except where plain lists
    /// say the same to more readers: for rows of rank 1, and for null rows in Parquet.
    pub(crate) fn by_default(
        table: &Table,
        dialect: Dialect,
        fixed: FixedShapes,
        is_for_parquet: bool,
    ) -> Result<Self> {
        Self::of_style(table, Style { dialect, fixed, is_default: true, is_for_parquet })
    }

    fn of_style(table: &Table, style: Style) -> Result<Self> {
        table.names.check_distinct()?;
        let plans = table.columns().map(|(name, entry)| Plan::new(name, entry, None, style));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        let schema = schema_of(&plans).with_metadata(table.metadata.clone());
        Ok(Self { style, names: table.names.clone(), plans, schema: Arc::new(schema) })
    }

    /// The encoder that suits `table` as well as the tables so far. Its schema may be a wider one.
    pub(crate) fn admitting(&self, table: &Table) -> Result<Self> {
        let entries = self.entries_of(table)?;
        let columns = self.names.list().iter().zip(&entries).zip(&self.plans);
        let plans =
            columns.map(|((name, entry), plan)| Plan::new(name, entry, Some(plan), self.style));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(schema_of(&plans).with_metadata(self.schema.metadata.clone()));
        Ok(Self { style: self.style, names: self.names.clone(), plans, schema })
    }

    /// Fails unless `table` has the same columns, in any order.
    pub(crate) fn check_names(&self, table: &Table) -> Result<()> {
        self.names.check_same(&table.names)
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Batches of rows that were admitted. They end wherever a column's memory breaks, so values
    /// that lie in order are not copied.
    pub(crate) fn encode(&self, table: &Table) -> Result<Vec<RecordBatch>> {
        let (mut sources, mut cuts) = (Vec::new(), vec![0, table.len]);
        for (plan, entry) in self.plans.iter().zip(self.entries_of(table)?) {
            let name = plan.field.name();
            let named = |error| in_column(error, name);
            // Rows that are stored in the very lists that the plan asks for are passed on as they
            // are. Decoding them to tensors and encoding them again would visit each row, and
            // change nothing.
            let encoding =
                plan.encoding.as_ref().filter(|_| !entry.is_stored_as_lists(&plan.field));
            sources.push(if let Some(encoding) = encoding {
                let column = plan.fit(&entry.column(name)?).map_err(named)?;
                cuts.extend(encoding.cuts(&column).map_err(named)?);
                Source::Tensors(column, encoding)
            } else {
                let arrays = entry.arrays(name, &plan.field)?;
                let ends = running_ends(arrays.iter().map(|array| array.len()));
                cuts.extend(ends.iter());
                Source::Arrays(arrays, ends)
            });
        }
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).map(|cut| self.batch(&sources, cut[0], cut[1])).collect()
    }

    /// The columns of `table`, in the order of the plans.
    fn entries_of(&self, table: &Table) -> Result<Vec<Arc<Entry>>> {
        let entries = table.entries_named(&self.names)?.into_iter().zip(&self.plans);
        Ok(entries.map(|(entry, plan)| entry.giving_way_to(&plan.row_type)).collect())
    }

    fn batch(&self, sources: &[Source<'_>], start: usize, end: usize) -> Result<RecordBatch> {
        checkpoint()?;
        let array = |(source, field): (&Source<'_>, &Arc<Field>)| match source {
            Source::Tensors(column, encoding) => {
                encoding.encode(&column.slice(start..end)?).map_err(|e| in_column(e, field.name()))
            }
            Source::Arrays(arrays, ends) => {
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

fn schema_of(plans: &[Plan]) -> Schema {
    Schema::new(plans.iter().map(|plan| plan.field.clone()).collect::<Vec<_>>())
}
