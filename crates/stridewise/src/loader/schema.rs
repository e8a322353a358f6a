//! The columns that a Loader reads of every source, and the types that they are given.

use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::try_vec;
use stridewise_core::tensor::Tensor;
use stridewise_table::column::Column;
use stridewise_table::table::Table;

use super::held::{Held, Ids};
use super::measuring::{Measuring, Pending, check_column};
use super::source::in_source;
use crate::batch::{Collator, ROW_NAMES};
use crate::expr::compute::AheadPlan;
use crate::order::LoaderOptions;
use crate::source::{LazyTable, Mix, MixSource};

/// The most memory that fields may take when they are made ahead for all the rows of tables.
const MOST_BYTES_MADE_AHEAD: usize = 1 << 30;

/// What is done to the rows of every source.
pub(super) struct Schema {
    /// The fields, and beside them the expressions that the next two name by their nodes.
    pub collator: Collator,
    pub group: Option<usize>,
    /// A mix's `by`.
    pub amount: Option<usize>,
    pub options: LoaderOptions,
    /// The stored columns that the fields and the order use.
    pub columns: Vec<String>,
    /// For each source whose columns are known, the sizes that its stored values do not tell.
    pub pending: Vec<Option<Pending>>,
    /// The fields that are made before the shuffle.
    pub ahead: Option<AheadPlan>,
    /// A table without rows that has the columns' widest types, if there are several sources.
    widest: Option<Table>,
    /// The column of source numbers, if it is used.
    number_column: Option<String>,
    /// If images are decoded, each source that is mapped. What a function makes has lost track of its
    /// files, so the warning for a broken image needs [`ROW_NAMES`].
    mapped: Vec<Option<LazyTable>>,
}

impl Schema {
    /// Checks the fields against all the columns that are known already.
    pub fn new(mix: &Mix, collator: &Collator, options: &LoaderOptions) -> Result<Self> {
        if collator.seed.is_some() {
            bail!(Value, "a Loader draws from the seed of its options: give the Collator none");
        }
        options.pack_to.map(|pack_to| collator.check_multiples(pack_to)).transpose()?;
        let collator = if options.is_wrapped() { &collator.for_wrapping()? } else { collator };
        let probes = [(options.group_by.as_ref(), "group_by"), (mix.by.as_ref(), "by")];
        let (collator, [group, amount]) = collator.with_probes(probes)?;
        let is_field = |name: &String| collator.fields.iter().any(|(field, _)| field == name);
        let sorted_by = options.bucket_by.as_ref().filter(|name| !is_field(name));
        let mut columns = collator.columns();
        columns.extend(sorted_by.filter(|name| !columns.contains(name)).cloned());
        let number_column = mix.column.clone().filter(|name| columns.contains(name));
        columns.retain(|name| Some(name) != number_column.as_ref());
        mix.check_classes(&columns)?;
        let mapped = mix.sources.iter().map(|source| match source {
            MixSource::Lazy(table) if table.is_mapped() && collator.uses_images() => {
                Some(table.clone())
            }
            _ => None,
        });
        let mut schema = Self {
            mapped: mapped.collect(),
            collator,
            group,
            amount,
            options: options.clone(),
            columns,
            pending: vec![None; mix.sources.len()],
            ahead: None,
            widest: None,
            number_column,
        };

        let mut names = Vec::new();
        let mut empties = Vec::new();
        for (number, source) in mix.sources.iter().enumerate() {
            let name = mix.names.get(number).map(String::as_str);
            let empty = match source {
                // A mapped source is tried on one piece, since its types have a say in the mix's.
                MixSource::Lazy(table) if mix.sources.len() > 1 => table.schema().map(Some),
                // A lone table is checked with its rows.
                MixSource::Table(_) if mix.sources.len() == 1 => Ok(None),
                _ => source.schema(),
            };
            let Some(empty) = empty.map_err(|error| in_source(error, name))? else { continue };
            let checked = schema.check_source(&empty, number, sorted_by);
            let (empty, pending) = checked.map_err(|error| in_source(error, name))?;
            schema.pending[number] = pending;
            empties.push(empty);
            names.push(name.unwrap_or_default());
        }
        if empties.len() > 1 {
            let widest = Table::common_schema(&empties)?;
            check_agreement(&names, &empties, &widest)?;
            schema.widest = Some(widest);
        }
        let types = schema.widest.clone().or_else(|| mix.sources[0].schema().ok()?);
        schema.ahead = types.and_then(|types| schema.plan_ahead(mix, &types));
        Ok(schema)
    }

    /// A batch may join the rows of any buffers, so all must have been read in the same way. The columns
    /// that are replaced are then gone, and can tell neither a row's length nor its neighbours.
    fn plan_ahead(&self, mix: &Mix, types: &Table) -> Option<AheadPlan> {
        let Self { collator, options, .. } = self;
        let is_measured = options.rows_per_batch().is_none() || options.sorts() || mix.by.is_some();
        if is_measured || options.indices.is_some() || collator.uses_windows() {
            return None;
        }
        let plain: Vec<_> = collator.sources().map(|(_, column)| column).collect();
        let plan = AheadPlan::new(collator.program(), &collator.batch_nodes(), types, &plain)?;
        // A table keeps its own columns too, so it is worth the memory only for rows picked at random.
        let tables = mix.sources.iter().filter(|source| matches!(source, MixSource::Table(_)));
        let nbytes = tables
            .clone()
            .map(MixSource::stored_rows)
            .sum::<usize>()
            .saturating_mul(plan.row_bytes);
        let suits_tables = options.shuffle && nbytes <= MOST_BYTES_MADE_AHEAD;
        (suits_tables || tables.count() == 0).then_some(plan)
    }

    /// The columns that are used of `empty`, which has a source's columns and no rows.
    fn check_source(
        &self,
        empty: &Table,
        number: usize,
        sorted_by: Option<&String>,
    ) -> Result<(Table, Option<Pending>)> {
        if let Some(name) = sorted_by.filter(|name| self.columns.contains(name)) {
            check_column(empty, &self.collator, name).map_err(|error| error.within("bucket_by"))?;
        }
        // Binding first lets the error for a missing column name its field.
        let pending = self.hold(empty.clone(), number, None, Ids::Listed(Vec::new()))?.pending;
        Ok((empty.select(&self.columns)?, pending))
    }

    /// The columns that are used, in the mix's types.
    pub fn conform(&self, table: &Table) -> Result<Table> {
        let table = table.select(&self.columns)?;
        match &self.widest {
            Some(widest) => table.widened_to(widest),
            None => Ok(table),
        }
    }

    /// Binds and measures the listed `rows` of a table of `source`, or all, but for those that a window
    /// drops. Errors name its rows.
    pub fn hold(
        &self,
        table: Table,
        source: usize,
        mut rows: Option<Arc<Vec<i64>>>,
        mut ids: Ids,
    ) -> Result<Held> {
        let table = self.named(self.numbered(table, source)?, source, &ids)?;
        // A buffer may have several files' rows, whose episodes are checked file by file.
        let bound = match ids {
            Ids::Source { .. } => self.collator.bind(&table)?,
            Ids::Runs(_) | Ids::Listed(_) => self.collator.bind_scattered(&table)?,
        };
        if self.collator.program().drops_edges() {
            let row = |sample: usize| rows.as_ref().map_or(sample, |rows| rows[sample] as usize);
            let samples = 0..rows.as_ref().map_or(table.len(), |rows| rows.len());
            let kept = bound.evaluator.places_of_whole_windows(samples.map(row))?;
            rows = Some(Arc::new(kept.iter().map(|&sample| row(sample) as i64).collect()));
            ids.keep(&kept);
        }
        let listed = rows.as_deref().map(Vec::as_slice);
        let measuring =
            Measuring { collator: &self.collator, bound: &bound, table: &table, rows: listed };
        let (sizes, pending) = measuring.sizes(self)?;
        Ok(Held { table, bound, rows, ids, sizes, pending })
    }

    /// Every source of a mix gets the column if one does, since a batch may join their rows.
    fn named(&self, table: Table, source: usize, ids: &Ids) -> Result<Table> {
        if self.mapped.iter().all(Option::is_none) {
            return Ok(table);
        }
        let name = |row| {
            let id = ids.get(row, row);
            Some(self.mapped[source].as_ref()?.place_of(id.row, id.made))
        };
        let names = (0..table.len()).map(name);
        table.with_strings(ROW_NAMES, names)
    }

    fn numbered(&self, table: Table, source: usize) -> Result<Table> {
        let Some(name) = &self.number_column else { return Ok(table) };
        let mut numbers = try_vec(table.len())?;
        numbers.resize(table.len(), source as i64);
        let numbers = Column::from_tensor(Tensor::from_vec(numbers, &[table.len()])?)?;
        table.with_column(name, numbers)
    }
}

/// Refuses sources whose columns differ in more than the width of their numbers.
fn check_agreement(names: &[&str], schemas: &[Table], widest: &Table) -> Result<()> {
    let widened = schemas.iter().map(|schema| schema.widened_to(widest));
    let widened = widened.collect::<Result<Vec<_>>>()?;
    let kind = |source: usize, column: &str| -> Result<String> {
        let own = schemas[source].stated_dtype(column)?;
        let schema = &widened[source];
        Ok(match schema.column(column).map(|tensors| tensors.dtype()) {
            _ if schema.holds_strings(column)? => "text".into(),
            _ if schema.holds_bytes(column)? => "bytes".into(),
            Ok(wide) => {
                own.filter(|&own| own.join_within_kind(wide).is_none()).unwrap_or(wide).to_string()
            }
            Err(_) => "values that are no tensors".into(),
        })
    };
    for column in widest.column_names() {
        let first = kind(0, column)?;
        for (source, name) in names.iter().enumerate().skip(1) {
            let other = kind(source, column)?;
            if other != first {
                bail!(
                    Type,
                    "column {column:?} holds {first} in source {:?}, but {other} in source {name:?}",
                    names[0]
                );
            }
        }
    }
    Ok(())
}
