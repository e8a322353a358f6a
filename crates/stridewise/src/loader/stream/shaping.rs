//! Makes the rows of any source ready for the fields and the order.

use stridewise_core::error::{Error, Result, bail};
use stridewise_core::memory::try_vec;
use stridewise_core::tensor::Tensor;
use stridewise_table::column::{Column, wider_dtype};
use stridewise_table::table::Table;

use crate::batch::{Bound, Collator};
use crate::loader::measuring::{Measuring, check_column};
use crate::order::{LoaderOptions, Measure};
use crate::source::{Mix, MixSource};

/// What is done to the rows of every source.
pub(super) struct Shaping {
    collator: Collator,
    options: LoaderOptions,
    /// The stored columns that the fields and the order use.
    pub columns: Vec<String>,
    /// Their widest types, if there are several sources.
    model: Option<Table>,
    /// The column of source numbers, if it is used.
    number_column: Option<String>,
}

/// Rows in memory, ready for the fields and measured for the order.
pub(super) struct Held {
    pub table: Table,
    pub bound: Bound,
    pub measures: Vec<Measure>,
}

pub(super) fn in_source(error: Error, name: Option<&str>) -> Error {
    match name {
        Some(name) => error.within(format_args!("source {name:?}")),
        None => error,
    }
}

impl Shaping {
    pub fn new(mix: &Mix, collator: &Collator, options: &LoaderOptions) -> Result<Self> {
        let is_field = |name: &String| collator.fields.iter().any(|(field, _)| field == name);
        let sorted_by = options.bucket_by.as_ref().filter(|name| !is_field(name));
        let mut columns = collator.columns();
        columns.extend(sorted_by.filter(|name| !columns.contains(name)).cloned());
        let number_column = mix.column.clone().filter(|name| columns.contains(name));
        columns.retain(|name| Some(name) != number_column.as_ref());
        let (collator, options) = (collator.clone(), options.clone());
        let mut shaping = Self { collator, options, columns, model: None, number_column };

        mix.check_classes(&shaping.columns)?;
        let (mut names, mut models) = (Vec::new(), Vec::new());
        for (number, source) in mix.sources.iter().enumerate() {
            let name = mix.names.get(number).map(String::as_str);
            let model = match source {
                // A mapped source is tried on one piece, since its types have a say in the mix's.
                MixSource::Lazy(table) if mix.sources.len() > 1 => table.model().map(Some),
                _ => source.model(),
            };
            let Some(model) = model.map_err(|error| in_source(error, name))? else { continue };
            let check = || {
                if let Some(name) = sorted_by.filter(|name| shaping.columns.contains(name)) {
                    check_column(&model, &shaping.collator, name)
                        .map_err(|error| error.within("bucket_by"))?;
                }
                let model = model.select(&shaping.columns)?;
                shaping.hold(model.clone(), number).map(|_| model)
            };
            models.push(check().map_err(|error| in_source(error, name))?);
            names.push(name.unwrap_or_default());
        }
        if models.len() > 1 {
            let model = Table::common_model(&models)?;
            check_agreement(&names, &models, &model)?;
            shaping.model = Some(model);
        }
        Ok(shaping)
    }

    /// The columns that are used, in the mix's types.
    pub fn shape(&self, table: &Table) -> Result<Table> {
        let table = table.select(&self.columns)?;
        match &self.model {
            Some(model) => table.widened_to(model),
            None => Ok(table),
        }
    }

    pub fn hold(&self, table: Table, source: usize) -> Result<Held> {
        let (table, bound) = self.bind(table, source)?;
        self.measure(table, bound)
    }

    pub fn bind(&self, mut table: Table, source: usize) -> Result<(Table, Bound)> {
        if let Some(name) = &self.number_column {
            let mut numbers = try_vec(table.len())?;
            numbers.resize(table.len(), source as i64);
            let numbers = Column::from_tensor(Tensor::from_vec(numbers, &[table.len()])?)?;
            table = table.with_column(name, numbers)?;
        }
        let bound = self.collator.bind(&table)?;
        Ok((table, bound))
    }

    pub fn measure(&self, table: Table, bound: Bound) -> Result<Held> {
        let measuring =
            Measuring { collator: &self.collator, bound: &bound, table: &table, rows: None };
        let measures = measuring.for_options(&self.options)?;
        Ok(Held { table, bound, measures })
    }
}

/// Refuses sources whose columns differ in more than the width of their numbers.
fn check_agreement(names: &[&str], models: &[Table], widest: &Table) -> Result<()> {
    let kind = |model: &Table, column: &str| -> Result<String> {
        let own = model.stated_dtype(column)?;
        let model = model.widened_to(widest)?;
        Ok(match model.column(column).map(|tensors| tensors.dtype()) {
            _ if model.holds_strings(column)? => "text".into(),
            _ if model.holds_bytes(column)? => "bytes".into(),
            Ok(wide) => {
                own.filter(|&own| wider_dtype(own, wide).is_none()).unwrap_or(wide).to_string()
            }
            Err(_) => "values that are no tensors".into(),
        })
    };
    for column in widest.column_names() {
        let first = kind(&models[0], column)?;
        for (name, model) in names.iter().zip(models) {
            let other = kind(model, column)?;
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
