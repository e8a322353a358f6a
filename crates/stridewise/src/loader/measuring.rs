//! Finds what the order depends on: lengths of fields or a column of numbers, groups, and the lengths
//! that a mix goes by.

use std::sync::Arc;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::try_vec;
use stridewise_table::table::Table;

use super::held::Held;
use super::schema::Schema;
use crate::batch::Bound;
use crate::batch::collator::in_field;
use crate::batch::{Collator, Field};
use crate::expr::Value;
use crate::order::LoaderOptions;
use crate::order::{Cost, Measure};

/// Groups are found for this many rows at a time, each of which is a value of its own meanwhile.
const PROBED_AT_ONCE: usize = 4096;

/// What the order needs to know of some rows. A list that no option needs is empty.
#[derive(Default)]
pub(super) struct Sizes {
    /// The one that packs or buckets go by, or else those that `max_tokens` bounds.
    pub measures: Vec<Measure>,
    /// A hash of each row's `group_by`.
    pub groups: Vec<u64>,
    /// What each row counts for in a mix that goes by lengths.
    pub amounts: Vec<f64>,
}

impl Sizes {
    /// Those of the rows at `places`.
    pub fn select(&self, places: &[usize]) -> Self {
        fn pick<T: Copy>(items: &[T], places: &[usize]) -> Vec<T> {
            places.iter().filter_map(|&place| items.get(place).copied()).collect()
        }
        let measures = self.measures.iter().map(|measure| measure.select(places)).collect();
        Self { measures, groups: pick(&self.groups, places), amounts: pick(&self.amounts, places) }
    }

    /// Adds those of further rows, which were measured in the same way.
    pub fn append(&mut self, more: Self) {
        if self.measures.is_empty() {
            self.measures = more.measures;
        } else {
            self.measures
                .iter_mut()
                .zip(more.measures)
                .for_each(|(own, more)| own.sizes.extend(more.sizes));
        }
        self.groups.extend(more.groups);
        self.amounts.extend(more.amounts);
    }
}

/// The sizes that can be taken only of rows that have been made. Each names its expression's node.
#[derive(Clone, Default)]
pub(super) struct Pending {
    /// With the number of each field.
    lengths: Vec<(usize, usize)>,
    group: Option<usize>,
    amount: Option<usize>,
    /// Those nodes, but for the ones whose lengths the headers of files tell, and the others that are
    /// best made with them. They ascend.
    pub nodes: Arc<[usize]>,
    /// Whether a size depends on a random step.
    pub is_random: bool,
}

impl Pending {
    /// All the sizes of `samples`, given the values of [`Pending::nodes`] in each. A row that has no
    /// such size becomes an error.
    pub fn measure(
        &self,
        held: &Held,
        samples: &[usize],
        rows: &mut [Result<Arc<[Value]>>],
        schema: &Schema,
    ) -> Sizes {
        let mut rows = MadeRows { nodes: &self.nodes, held, samples, rows };
        let mut sizes = held.sizes.select(samples);
        for &(number, node) in &self.lengths {
            let (name, field) = &schema.collator.fields[number];
            let size = |row: &Value| match field.length_of(row).map_err(|e| in_field(e, name))? {
                Some(length) => Ok(length as f64),
                None if schema.options.bucket_by.is_some() => row.amount(),
                None if field.is_packed() => {
                    Err(in_field(error!(Value, "the rows have no axis to be packed along"), name))
                }
                None => Ok(0.0),
            };
            let measure = Measure::of_field(name, field, number, Vec::new());
            sizes.measures.push(Measure { sizes: rows.map(node, size), ..measure });
        }
        if let Some(node) = self.group {
            sizes.groups = rows.map(node, Value::group_key);
        }
        if let Some(node) = self.amount {
            sizes.amounts = rows.map(node, amount_in_mix);
        }
        sizes
    }
}

struct MadeRows<'a> {
    nodes: &'a [usize],
    held: &'a Held,
    samples: &'a [usize],
    rows: &'a mut [Result<Arc<[Value]>>],
}

impl MadeRows<'_> {
    fn map<T: Default>(&mut self, node: usize, size: impl Fn(&Value) -> Result<T>) -> Vec<T> {
        let numbers = || self.samples.iter().map(|&sample| self.held.row(sample));
        let values = match self.nodes.binary_search(&node) {
            Ok(place) => {
                let made = |row: &Result<Arc<[Value]>>| row.clone().map(|all| all[place].clone());
                self.rows.iter().map(made).collect()
            }
            Err(_) => self.held.bound.evaluator.stand_ins(node, numbers().collect()),
        };
        let of_row = |((row, value), number): ((&mut Result<_>, Result<Value>), usize)| {
            let found = value.and_then(|value| size(&value).map_err(|error| error.at_row(number)));
            found.unwrap_or_else(|error| {
                *row = row.clone().and(Err(error));
                T::default()
            })
        };
        self.rows.iter_mut().zip(values).zip(numbers()).map(of_row).collect()
    }
}

fn amount_in_mix(row: &Value) -> Result<f64> {
    match row.amount()? {
        amount if amount >= 0.0 && amount.is_finite() => Ok(amount),
        amount => bail!(Value, "a Mix's by must give lengths, or numbers from 0 up, not {amount}"),
    }
}

/// The listed rows, or all rows, of a table that a collator is bound to.
pub(super) struct Measuring<'a> {
    pub collator: &'a Collator,
    pub bound: &'a Bound,
    pub table: &'a Table,
    pub rows: Option<&'a [i64]>,
}

impl Measuring<'_> {
    /// What stored values tell of the sizes, and what is left to find.
    pub fn sizes(&self, schema: &Schema) -> Result<(Sizes, Option<Pending>)> {
        let program = self.collator.program();
        let mut pending = Pending::default();
        let measures = self.measures(&schema.options, &mut pending)?;
        let mut sizes = Sizes { measures, ..Sizes::default() };
        let must_be_made = |node| program.any_in(node, |step| step.is_costly || step.is_random);
        match schema.group {
            Some(node) if must_be_made(node) => pending.group = Some(node),
            Some(node) => sizes.groups = self.probe(node, Value::group_key)?,
            None => {}
        }
        if let Some(node) = schema.amount {
            match self.bound.stored_lengths(node, &self.row_numbers())? {
                Some(lengths) => sizes.amounts = lengths,
                None if must_be_made(node) => pending.amount = Some(node),
                None => sizes.amounts = self.probe(node, amount_in_mix)?,
            }
        }
        let lengths = pending.lengths.iter().map(|&(_, node)| node);
        let mut nodes: Vec<_> = lengths.chain(pending.amount).collect();
        let is_pending = !nodes.is_empty() || pending.group.is_some();
        nodes.retain(|&node| !self.bound.evaluator.has_shapes_in_headers(node));
        nodes.extend(pending.group);
        pending.is_random = nodes.iter().any(|&node| program.any_in(node, |step| step.is_random));
        pending.nodes = program.with_sharers(&nodes).into();
        Ok((sizes, is_pending.then_some(pending)))
    }

    fn row_numbers(&self) -> Vec<usize> {
        match self.rows {
            Some(rows) => rows.iter().map(|&row| row as usize).collect(),
            None => (0..self.table.len()).collect(),
        }
    }

    fn probe<T>(&self, node: usize, size: fn(&Value) -> Result<T>) -> Result<Vec<T>> {
        let rows = self.row_numbers();
        let mut sizes = try_vec(rows.len())?;
        for rows in rows.chunks(PROBED_AT_ONCE) {
            for (value, &row) in self.bound.values(&[node], rows, &[])?[0].iter().zip(rows) {
                sizes.push(size(value).map_err(|error| error.at_row(row))?);
            }
        }
        Ok(sizes)
    }

    fn measures(&self, options: &LoaderOptions, pending: &mut Pending) -> Result<Vec<Measure>> {
        let one = if options.pack_to.is_some() {
            self.collator.check_packable(self.bound)?;
            // Packed fields have equal lengths, so one that need not be made is enough.
            let packed =
                (0..self.collator.fields.len()).filter(|&n| self.collator.fields[n].1.is_packed());
            let Some(number) = packed.min_by_key(|&n| self.bound.computed_node(n).is_some()) else {
                bail!(Value, "pack_to needs a field with packed=True");
            };
            self.lengths(number, pending).map_err(|error| error.within("pack_to"))?
        } else if let Some(name) = &options.bucket_by {
            self.named(name, pending).map_err(|error| error.within("bucket_by"))?
        } else if options.max_tokens.is_some() {
            return self.bounded(pending);
        } else {
            None
        };
        Ok(one.into_iter().collect())
    }

    fn with_axis(&self) -> impl Iterator<Item = usize> {
        (0..self.collator.fields.len()).filter(|&number| self.bound.has_axis(number))
    }

    /// The fields that say that they hold tokens. Without any, each field whose lengths vary or may
    /// vary, or if none does, the first that has an axis.
    fn bounded(&self, pending: &mut Pending) -> Result<Vec<Measure>> {
        let fields = &self.collator.fields;
        if fields.iter().any(|(_, field)| field.holds_tokens) {
            let marked = (0..fields.len()).filter(|&number| fields[number].1.holds_tokens);
            return marked.filter_map(|number| self.lengths(number, pending).transpose()).collect();
        }
        if self.with_axis().next().is_none() {
            bail!(Value, "max_tokens needs a field whose rows have an axis, or bucket_by");
        }
        let all = self.with_axis().filter_map(|number| self.lengths(number, pending).transpose());
        let mut all = all.collect::<Result<Vec<_>>>()?;
        let varies = |measure: &Measure| measure.sizes.windows(2).any(|pair| pair[0] != pair[1]);
        if all.iter().any(varies) || !pending.lengths.is_empty() {
            all.retain(varies);
        } else {
            all.truncate(1);
        }
        Ok(all)
    }

    /// A field's lengths, unless they are added to what is `pending`.
    fn lengths(&self, number: usize, pending: &mut Pending) -> Result<Option<Measure>> {
        if let Some(node) = self.bound.computed_node(number) {
            pending.lengths.push((number, node));
            return Ok(None);
        }
        let (name, field) = &self.collator.fields[number];
        let lengths = self.bound.lengths(number, self.rows).map_err(|e| in_field(e, name))?;
        Ok(Some(Measure::of_field(name, field, number, lengths)))
    }

    /// The field called `name`, or else the column. A scalar field does not hide its own column,
    /// whose numbers it may have normalised.
    fn named(&self, name: &str, pending: &mut Pending) -> Result<Option<Measure>> {
        let number = self.collator.fields.iter().position(|(other, _)| other == name);
        let field = match number {
            Some(number) if self.bound.has_axis(number) => return self.lengths(number, pending),
            Some(_) if self.collator.columns().iter().any(|column| column == name) => Field::new(),
            Some(number) if self.bound.computed_node(number).is_some() => {
                return self.lengths(number, pending);
            }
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
            return alone.lengths(0, pending);
        }
        let is_packed = |number: usize| self.collator.fields[number].1.is_packed();
        let are_packed = self.with_axis().next().is_some() && self.with_axis().all(is_packed);
        let cost = if are_packed { Cost::Sum(1) } else { Cost::Largest };
        let sizes = alone.numbers(name)?;
        Ok(Some(Measure { label: format!("column {name:?}"), slot: 0, cost, sizes }))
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
