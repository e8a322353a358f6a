//! Finds the sizes that the order depends on: lengths of fields, or a column of numbers.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::try_vec;
use stridewise_table::table::Table;

use crate::batch::collator::in_field;
use crate::batch::{Bound, Collator, Field};
use crate::order::{Cost, LoaderOptions, Measure};

/// The listed rows, or all rows, of a table that a collator is bound to.
pub(super) struct Measuring<'a> {
    pub collator: &'a Collator,
    pub bound: &'a Bound,
    pub table: &'a Table,
    pub rows: Option<&'a [i64]>,
}

impl Measuring<'_> {
    /// The one measure that packs or buckets go by, or else those that `max_tokens` bounds.
    pub fn for_options(&self, options: &LoaderOptions) -> Result<Vec<Measure>> {
        if options.pack_to.is_some() {
            self.collator.check_packable(self.bound)?;
            let Some(packed) = self.fields().position(|(_, field)| field.is_packed()) else {
                bail!(Value, "pack_to needs a field with packed=True");
            };
            return Ok(vec![self.lengths(packed).map_err(|error| error.within("pack_to"))?]);
        }
        if let Some(name) = &options.bucket_by {
            return Ok(vec![self.named(name).map_err(|error| error.within("bucket_by"))?]);
        }
        match options.max_tokens {
            Some(_) => self.bounded(),
            None => Ok(Vec::new()),
        }
    }

    fn fields(&self) -> impl Iterator<Item = &(String, Field)> {
        self.collator.fields.iter()
    }

    fn with_axis(&self) -> impl Iterator<Item = usize> {
        (0..self.collator.fields.len()).filter(|&number| self.bound.has_axis(number))
    }

    /// Each field whose lengths vary, or if none does, the first that has an axis.
    fn bounded(&self) -> Result<Vec<Measure>> {
        let mut all = self.with_axis().map(|n| self.lengths(n)).collect::<Result<Vec<_>>>()?;
        let varies = |measure: &Measure| measure.sizes.windows(2).any(|pair| pair[0] != pair[1]);
        if all.is_empty() {
            bail!(Value, "max_tokens needs a field whose rows have an axis, or bucket_by");
        }
        if all.iter().any(varies) {
            all.retain(varies);
        } else {
            all.truncate(1);
        }
        Ok(all)
    }

    fn lengths(&self, number: usize) -> Result<Measure> {
        let (name, field) = &self.collator.fields[number];
        let lengths = self.bound.lengths(number, self.rows).map_err(|e| in_field(e, name))?;
        Ok(Measure::of_field(name, field, number, lengths))
    }

    /// The field called `name`, or else the column. A scalar field does not hide its own column,
    /// whose numbers it may have normalised.
    fn named(&self, name: &str) -> Result<Measure> {
        let number = self.fields().position(|(other, _)| other == name);
        let field = match number {
            Some(number) if self.bound.has_axis(number) => return self.lengths(number),
            Some(_) if self.collator.columns().iter().any(|column| column == name) => Field::new(),
            Some(number) => self.collator.fields[number].1.clone(),
            None => {
                check_column(self.table, self.collator, name)?;
                Field::new()
            }
        };
        let collator = Collator::new([(name, field)])?;
        let bound = collator.bind(self.table)?;
        let alone = Measuring { collator: &collator, bound: &bound, ..*self };
        if bound.has_axis(0) {
            return alone.lengths(0);
        }
        let is_packed = |number: usize| self.collator.fields[number].1.is_packed();
        let are_packed = self.with_axis().next().is_some() && self.with_axis().all(is_packed);
        let cost = if are_packed { Cost::Sum } else { Cost::Largest };
        Ok(Measure {
            label: format!("column {name:?}"),
            slot: 0,
            cost,
            sizes: alone.numbers(name)?,
        })
    }

    /// The values of the only field, which is a scalar.
    fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let batch = self.collator.run(self.table, self.rows)?;
        let Ok(values) = batch.tensor(name) else {
            bail!(Type, "the rows of {name:?} are strings or bytes, not sequences or numbers");
        };
        let values = Convert::new().dtype(DType::Float64).run(values)?;
        let mut sizes = try_vec(values.shape()[0])?;
        sizes.extend_from_slice(values.as_slice::<f64>()?);
        if let Some(place) = sizes.iter().position(|size| size.is_nan()) {
            let row = self.rows.map_or(place, |rows| rows[place] as usize);
            return Err(error!(Value, "NaN has no place in an order").at_row(row).within(name));
        }
        Ok(sizes)
    }
}

/// Refuses a `bucket_by` that names no field of `collator`, unless `table` has such a column.
pub(super) fn check_column(table: &Table, collator: &Collator, name: &str) -> Result<()> {
    if table.select([name]).is_err() {
        let fields: Vec<_> = collator.fields.iter().map(|(name, _)| name).collect();
        let columns = table.column_names();
        bail!(
            Key,
            "no field or column {name:?}; the fields are {fields:?}, the columns {columns:?}"
        );
    }
    Ok(())
}
