//! Lazy tables that are made from others, without reading them.

use std::fmt::Write;
use std::ops::{Range, RangeBounds};
use std::sync::{Arc, OnceLock};

use stridewise_core::error::{ErrorKind, Result, bail};
use stridewise_table::column::parts::bounded;
use stridewise_table::table::Table;

use super::LazyTable;
use super::cut::Cut;
use super::files::LABEL;
use super::lazy::owned;
use super::operation::{Operation, true_rows};
use super::origin::Origin;
use crate::expr::Expr;

/// The calls that made a table from the one that was opened, as Python would write them.
#[derive(Clone, Default)]
pub(super) struct Calls {
    pub all: String,
    /// Those up to the last filter or slice, which decide the table's rows.
    pub choosing_rows: String,
}

impl LazyTable {
    /// The table of the listed columns or children of structs, in the listed order. Before any
    /// [`map`](Self::map), the others are then never read.
    pub fn select<N: AsRef<str>>(&self, names: impl IntoIterator<Item = N>) -> Result<Self> {
        let selected = self.schema()?.select(names)?;
        let names = owned(selected.column_names());
        if !self.operations.is_empty() {
            return Ok(self.then(Operation::Select(names), Some(selected)));
        }
        let schema = Arc::new(selected.clone().into());
        let last_piece = Arc::default();
        Ok(Self { stored: selected, is_selected: true, schema, last_piece, ..self.clone() })
    }

    /// The table whose pieces pass through `function` as they are read, with every selected column.
    ///
    /// `function` may give any number of rows. It must give the same for the same piece each time,
    /// and the same columns for every piece. It is called on several threads at once.
    pub fn map(&self, function: impl Fn(Table) -> Result<Table> + Send + Sync + 'static) -> Self {
        self.then(Operation::Map(Arc::new(function)), None).noting(".map(...)")
    }

    /// The table of the rows where `condition` is true, and neither false nor null.
    ///
    /// The condition's columns are read first, and the others only where it keeps a row. Partitions
    /// and files that it rules out by their names are not read at all. If those alone decide it,
    /// [`len`](Self::len) stays known.
    ///
    /// ```
    /// # use stridewise::{Column, Table, Tensor, WriteOptions, col, open_table, write_table};
    /// # let folder = tempfile::tempdir()?;
    /// # let scores = Column::from_tensor(Tensor::from_vec((0..10_i64).collect(), &[10])?)?;
    /// # let table = Table::from_columns([("score", scores)])?;
    /// # write_table(&table, folder.path().join("part-0.arrow"), &WriteOptions::new())?;
    /// let good = open_table(folder.path())?.filter(&col("score").ge(3))?;
    /// let (validation, train) = (good.lazy_slice(..2), good.lazy_slice(2..));
    /// assert_eq!((validation.collect()?.len(), train.collect()?.len()), (2, 5));
    /// # Ok::<(), stridewise::Error>(())
    /// ```
    pub fn filter(&self, condition: &Expr) -> Result<Self> {
        check_row_by_row(condition, "filter")?;
        let operation = Operation::Filter(condition.clone());
        let schema = self.known_schema().map(|s| operation.apply_to_schema(s)).transpose()?;
        let (table, is_decided) = self.without_ruled_out_parts(condition)?;
        let table = if is_decided { table } else { table.then(operation, schema) };
        Ok(table.noting(&format!(".filter({condition})")).choosing_rows())
    }

    /// The table with more columns, or with others in the place of those of the same names. Each is
    /// made from this table's columns, and only if it is used. No step may be random.
    pub fn with_columns<N: Into<String>>(
        &self,
        columns: impl IntoIterator<Item = (N, Expr)>,
    ) -> Result<Self> {
        let columns = distinct_columns(columns)?;
        let mut call = String::new();
        for (name, expr) in &columns {
            check_row_by_row(expr, "with_columns")?;
            _ = write!(call, "{}{name}={expr}", if call.is_empty() { "" } else { ", " });
        }
        // What a function gives is known only from a row.
        let calls_back = columns.iter().any(|(_, expr)| expr.has_step(|step| step.calls_back));
        let operation = Operation::WithColumns(columns);
        let schema = self.known_schema().map(|s| operation.apply_to_schema(s)).transpose()?;
        let table = self.then(operation, schema.filter(|_| !calls_back));
        Ok(table.noting(&format!(".with_columns({call})")))
    }

    /// The table of a range of rows, or of as many of them as there are. Unlike
    /// [`slice`](Self::slice), it reads none.
    ///
    /// If the rows are not counted, its first use counts them up to the range's end, or to its start
    /// if the end is open.
    pub fn lazy_slice(&self, rows: impl RangeBounds<usize>) -> Self {
        let Range { start, end } = bounded(rows, usize::MAX);
        let table = match self.is_counted() {
            true => self.keeping(|part| {
                let first = self.start_of(part);
                start.saturating_sub(first)..end.saturating_sub(first)
            }),
            false => {
                let cut = Cut::new(self.clone(), start..end);
                self.then(Operation::Slice(cut.into()), self.known_schema())
            }
        };
        let stop = if end == usize::MAX { String::new() } else { format!(", {end}") };
        table.noting(&format!(".slice({start}{stop})")).choosing_rows()
    }

    /// This table and one more operation, whose columns are `schema` if they are known.
    pub(super) fn then(&self, operation: Operation, schema: Option<Table>) -> Self {
        Self {
            operations: self.operations.iter().cloned().chain([operation]).collect(),
            schema: Arc::new(schema.map_or_else(OnceLock::new, OnceLock::from)),
            last_piece: Arc::default(),
            ..self.clone()
        }
    }

    pub(super) fn noting(mut self, call: &str) -> Self {
        Arc::make_mut(&mut self.calls).all.push_str(call);
        self
    }

    fn choosing_rows(mut self) -> Self {
        let calls = Arc::make_mut(&mut self.calls);
        calls.choosing_rows = calls.all.clone();
        self
    }

    /// The table of the parts in which `condition` may be true, and whether it then is in every row.
    fn without_ruled_out_parts(&self, condition: &Expr) -> Result<(Self, bool)> {
        let mut table = self.clone();
        let mut is_decided = true;
        for term in condition.conjuncts() {
            let Some(parts) = self.parts_where(&term)? else {
                is_decided = false;
                continue;
            };
            let is_kept = |part| parts.binary_search(&(table.in_origin(part, 0).0 as i64)).is_ok();
            table = table.keeping_parts(is_kept);
        }
        Ok((table, is_decided))
    }

    /// The origin's parts in which `term` is true, if their names tell.
    fn parts_where(&self, term: &Expr) -> Result<Option<Vec<i64>>> {
        let columns = term.columns();
        if columns.iter().any(|name| self.operations.iter().any(|one| one.changes(name))) {
            return Ok(None);
        }
        let named = match &self.origin {
            Origin::Files(files) if columns.iter().all(|name| name == "path" || name == LABEL) => {
                files.read(&(0..files.parts().len()).collect::<Vec<_>>(), &columns)?
            }
            origin => origin.partitions()?,
        };
        if named.select(&columns).is_err() {
            return Ok(None);
        }
        match true_rows(&named, term) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            // A part on which it fails may never be read. If it is, the error names its row.
            parts => Ok(parts.ok()),
        }
    }
}

/// Refuses an expression that cannot be made of each piece alone.
fn check_row_by_row(expr: &Expr, call: &str) -> Result<()> {
    check_not_random(expr, call)?;
    if expr.has_step(|step| step.reads_neighbours) {
        bail!(
            Value,
            "{call}: a LazyTable makes it of each piece alone, where a window lacks a row's \
             neighbours: give the window to a Field, or collect() the table first"
        );
    }
    Ok(())
}

fn check_not_random(expr: &Expr, call: &str) -> Result<()> {
    expr.check().map_err(|error| error.within(call))?;
    if expr.has_step(|step| step.is_random) {
        bail!(Value, "{call}: a table is the same each time, so a random step belongs in a Field");
    }
    Ok(())
}

pub(super) fn distinct_columns<N: Into<String>>(
    columns: impl IntoIterator<Item = (N, Expr)>,
) -> Result<Vec<(String, Expr)>> {
    let mut distinct: Vec<(String, Expr)> = Vec::new();
    for (name, expr) in columns {
        let name = name.into();
        if distinct.iter().any(|(other, _)| *other == name) {
            bail!(Value, "with_columns: two columns are named {name:?}");
        }
        distinct.push((name, expr));
    }
    Ok(distinct)
}
