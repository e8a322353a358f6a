//! A table in one file or in many.

use std::path::PathBuf;

use stridewise::internal::{ErrorMethods, Format, TableReaderMethods, TableScanMethods, bail};
use stridewise::{DType, Result, Table, TableReader, TableScan};

use super::{Metadata, Selection, blame};
use crate::shapes::Shapes;
use crate::terminal::Progress;

pub(crate) struct Tables {
    pub label: String,
    pub files: Vec<PathBuf>,
    /// That of the first file.
    pub format: Format,
    pub rows: usize,
    pub metadata: Metadata,
    /// The chosen columns, without rows.
    pub model: Table,
    reader: TableReader,
}

/// A column of tensors, read through once.
pub(crate) struct Surveyed {
    pub name: String,
    pub dtype: DType,
    pub shapes: Shapes,
}

impl Tables {
    pub(super) fn open(label: String, sources: &[PathBuf], selection: &Selection) -> Result<Self> {
        let mut reader = TableReader::new(sources);
        let shards = reader.describe()?;
        let all = reader.scan()?.model();
        let mut names = all.column_names();
        let wanted = selection.only.iter().map(|pattern| pattern.text.as_str());
        let is_child = |name: &&str| !names.contains(name) && all.select([name]).is_ok();
        let children: Vec<_> = wanted.filter(is_child).collect();
        names.extend(children);
        let mut chosen = selection.choose(&names).map_err(|e| e.within(&label))?.into_iter();
        names.retain(|_| chosen.next() == Some(true));
        let model = all.select(&names).map_err(|error| error.within(&label))?;
        if names != all.column_names() {
            reader = reader.columns(names);
        }
        Ok(Self {
            label,
            format: shards[0].format,
            rows: shards.iter().fold(0, |rows, shard| rows.saturating_add(shard.rows)),
            files: shards.into_iter().map(|shard| shard.path).collect(),
            metadata: all.metadata().map(|(key, value)| (key.into(), value.into())).collect(),
            model,
            reader,
        })
    }

    /// All the rows at once: mapped if they can be, and otherwise in memory.
    pub fn read(&self) -> Result<Table> {
        self.reader.read()
    }

    /// The rows of some columns, a few at a time.
    pub fn scan(&self, columns: &[&str]) -> Result<TableScan> {
        self.reader.clone().columns(columns.iter().copied()).scan()
    }

    /// Passes all the rows to `each`, a few at a time, under a progress bar.
    pub fn for_each(
        &self,
        verb: &'static str,
        mut each: impl FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        let progress = Progress::of_rows(verb, self.rows);
        self.reader.scan()?.try_for_each(|table| {
            let table = table?;
            let rows = table.len();
            each(table).and_then(|()| progress.advance(rows))
        })
    }

    /// Checks every column of tensors and sums up its shapes. `also` sees the rows as they pass.
    pub fn survey(&self, mut also: impl FnMut(&Table) -> Result<()>) -> Result<Vec<Surveyed>> {
        let start = |name: &str| {
            let dtype = self.model.column(name)?.dtype();
            Ok(Surveyed { name: name.to_owned(), dtype, shapes: Shapes::default() })
        };
        let mut columns =
            self.model.tensor_names().into_iter().map(start).collect::<Result<Vec<_>>>()?;
        self.for_each("reading", |table| {
            for Surveyed { name, dtype, shapes } in &mut columns {
                let column = table.column(name).map_err(|error| blame(error, &self.label))?;
                if column.dtype() != *dtype {
                    let (label, other) = (&self.label, column.dtype());
                    bail!(Format, "{label}: column {name:?} holds {dtype}, and then {other}");
                }
                shapes.add_column(&column)?;
            }
            also(&table)
        })?;
        Ok(columns)
    }

    /// The chosen columns that hold no tensors.
    pub fn other_names(&self) -> Vec<&str> {
        let (mut names, tensors) = (self.model.column_names(), self.model.tensor_names());
        names.retain(|name| !tensors.contains(name));
        names
    }
}
