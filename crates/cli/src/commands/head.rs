//! `stridewise head`

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use stridewise::{ErrorKind, Result, Table};
use stridewise_core::error::bail;
use stridewise_table::format::bundle::StoredType;
use stridewise_table::table::Value as Cell;

use crate::input::{Access, ArrayTable, Arrays, Input, Named, RowsAre, Selection, Tables};
use crate::terminal::Report;
use crate::terminal::numbers::{counted, grouped};
use crate::terminal::preview::{self, Extent};

/// Counting the rows of this much JSON, CSV or tar takes no time that anyone would notice.
const MOST_COUNTED_BYTES: usize = 16 << 20;

/// Print the first rows of a table, or the first values of tensors
#[derive(clap::Args)]
#[command(after_help = "\
Long values are cut, and a tensor is then followed by its shape. With --json they are whole.

Examples:
  stridewise head tokens.parquet
  stridewise head s3://bucket/photos --split train -n 3 --only label --json")]
pub(crate) struct Head {
    /// A file, a folder, a quoted glob or a URL
    path: PathBuf,

    /// How many rows or tensors to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    count: usize,

    #[command(flatten)]
    selection: Selection,

    /// If the input is arrays: a row is each array, each file, or each index of their first axis
    /// [default: what suits them]
    #[arg(long, value_name = "WHAT")]
    rows: Option<RowsAre>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    access: Access,
}

/// The first rows of a table.
struct FirstRows {
    table: Table,
    /// The rows of the whole table, if they are counted.
    total: Option<usize>,
}

impl Head {
    pub fn run(self) -> Result<()> {
        let input = Input::open_one(
            &self.path,
            &self.selection,
            &self.access.for_a_look(Some(MOST_COUNTED_BYTES)),
        )?;
        let first = match &input {
            Input::Tables(tables) if self.rows.is_some() => {
                bail!(Value, "{}: --rows is for arrays, and this is a table", tables.label)
            }
            Input::Tables(tables) => self.of_tables(tables)?,
            Input::Arrays(arrays) => match self.of_samples(arrays) {
                Ok(first) => first,
                Err(error) if self.rows.is_some() => return Err(error),
                // Such as a checkpoint, whose arrays make no table.
                Err(_) => return self.of_tensors(arrays)?.print(),
            },
        };
        if self.json { first.json()?.print() } else { first.text(input.label())?.print() }
    }

    fn of_tables(&self, tables: &Tables) -> Result<FirstRows> {
        let names = tables.schema.column_names();
        let table = tables.read_rows(0..self.count, &names)?;
        for name in tables.tensor_names() {
            // This refuses a column that breaks the promise of its type.
            tables.tensors(&table, name)?;
        }
        Ok(FirstRows { table, total: tables.counted_rows() })
    }

    fn of_samples(&self, arrays: &Arc<Arrays>) -> Result<FirstRows> {
        let all = ArrayTable::new(arrays, arrays.dtypes()?, self.rows)?;
        all.require_whole_rows()?;
        let table = all.slice(0..self.count.min(all.rows))?;
        Ok(FirstRows { table, total: Some(all.rows) })
    }

    fn of_tensors(&self, arrays: &Arrays) -> Result<Report> {
        let (entries, mut lines, mut tensors) = (arrays.entries(), Vec::new(), Vec::new());
        for (index, entry) in entries.iter().enumerate().take(self.count) {
            let is_ours = matches!(entry.stored, StoredType::Known(_));
            let tensor = if is_ours { Cell::Tensor(arrays.get(index)?) } else { Cell::Null };
            let (name, dtype, shape) = (&entry.name, entry.stored.to_string(), &entry.shape);
            if self.json {
                let values = preview::json(&tensor, Extent::Whole)?;
                tensors.push(
                    json!({ "name": name, "dtype": dtype, "shape": shape, "values": values }),
                );
            } else {
                let values = if is_ours { preview::start(&tensor)? } else { String::new() };
                lines.push(vec![name.clone(), dtype, values]);
            }
        }
        if self.json {
            return Ok(Report::json(&json!({ "kind": "tensors", "tensors": tensors })));
        }
        let (some, total) = (grouped(lines.len()), counted(entries.len(), "tensor"));
        let mut report = Report::new(format!("{}: {some} of {total}", arrays.label));
        report.grid(&["tensor", "dtype", "values"], lines);
        Ok(report)
    }
}

impl FirstRows {
    /// What `show` makes of each column's value in a row.
    fn row<T>(&self, row: usize, show: impl Fn(&Cell<'_>) -> Result<T>) -> Result<Vec<T>> {
        let cell = |name: &str| match self.table.cells(name)?.value(row) {
            // A type that we cannot spell out, such as a union, is only named.
            Err(error) if error.kind() == ErrorKind::Type => {
                let stored = self.table.stored_type(name)?.unwrap_or_default();
                show(&Cell::Text(&format!("<{stored}>")))
            }
            value => show(&value?),
        };
        self.table.column_names().into_iter().map(cell).collect()
    }

    fn text(&self, label: &str) -> Result<Report> {
        let mut lines = Vec::new();
        for row in 0..self.table.len() {
            lines.push([vec![row.to_string()], self.row(row, preview::start)?].concat());
        }
        let mut report = Report::new(match self.total {
            Some(total) => {
                format!("{label}: {} of {}", grouped(lines.len()), counted(total, "row"))
            }
            None => format!("{label}: the first {}", counted(lines.len(), "row")),
        });
        let names = self.table.column_names();
        let titles: Vec<_> = names.iter().map(|name| format!("<{name}")).collect();
        let headings: Vec<_> =
            [">row"].into_iter().chain(titles.iter().map(String::as_str)).collect();
        report.grid(&headings, lines);
        Ok(report)
    }

    fn json(&self) -> Result<Report> {
        let mut rows: Vec<Value> = Vec::new();
        for row in 0..self.table.len() {
            let values = self.row(row, |cell| preview::json(cell, Extent::Whole))?;
            rows.push(self.table.column_names().into_iter().zip(values).collect());
        }
        Ok(Report::json(&json!({ "kind": "table", "rows": self.total, "head": rows })))
    }
}
