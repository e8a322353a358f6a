//! Turns the record batches of one file into tables of the columns that were asked for.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use stridewise_core::error::{Error, Result, bail};
use stridewise_core::guard::{guarded, require_memory};
use stridewise_store::file::StoredFile;

use super::file::{BatchReader, ColumnSize, Cost, Request, Selection, TableFile};
use super::listing::{HiveColumn, HiveValues};
use super::pruning::pruned;
use super::read_ahead::ReadAhead;
use crate::column::ArrowData;
use crate::table::{Origin, Table};

/// A file and the columns wanted of it. Its errors name the file.
pub(super) struct Projection {
    file: StoredFile,
    contents: Arc<dyn TableFile>,
    selection: Arc<Selection>,
    /// `None` stands for all the columns.
    names: Option<Vec<String>>,
    /// The wanted columns that come from the names of its folders, each with its one value.
    constants: Vec<HiveColumn>,
    /// What to widen its tables to, if other files have other types.
    pub widest: Option<Table>,
}

impl Projection {
    /// `number` is the file's place among the values of `hive`.
    pub fn new(
        file: &StoredFile,
        contents: &Arc<dyn TableFile>,
        names: Option<&[String]>,
        (hive, number): (&[HiveColumn], usize),
    ) -> Result<Self> {
        let schema = contents.schema();
        let is_constant = |HiveColumn { name, .. }: &&HiveColumn| {
            names.is_none_or(|names| names.contains(name))
                && schema.column_with_name(name).is_none()
        };
        let constants: Vec<_> =
            hive.iter().filter(is_constant).map(|column| column.of_file(number)).collect();
        let stored: Vec<&str> = match names {
            None => schema.fields().iter().map(|field| field.name().as_str()).collect(),
            Some(names) => {
                let is_stored = |name: &&str| constants.iter().all(|other| other.name != *name);
                names.iter().map(String::as_str).filter(is_stored).collect()
            }
        };
        let mut selection = select(schema, &stored).map_err(|e| e.within(file))?;
        if names.is_some() && contents.uncounted().is_ok() {
            let fields = pruned(selection.schema.fields(), &stored);
            selection.schema = Schema::new_with_metadata(fields, schema.metadata.clone()).into();
        }
        Ok(Self {
            selection: Arc::new(selection),
            file: file.clone(),
            contents: contents.clone(),
            names: names.map(<[_]>::to_vec),
            constants,
            widest: None,
        })
    }

    pub fn is_local(&self) -> bool {
        self.file.is_local()
    }

    /// The file's own columns that are wanted.
    pub fn stored_schema(&self) -> &SchemaRef {
        &self.selection.schema
    }

    /// Whether all of those are.
    pub fn is_whole(&self) -> bool {
        self.selection.schema.fields() == self.contents.schema().fields()
    }

    /// The columns, without any row.
    pub fn empty_table(&self) -> Result<Table> {
        // Not every type that a schema can state is one that an array can have.
        guarded(|| Result::<_>::Ok(RecordBatch::new_empty(self.selection.schema.clone())))
            .map_err(|failure| self.blame(failure.within("schema")))?;
        self.table(Vec::new(), 0)
    }

    /// What it takes to read all of the file's part `part`.
    pub fn cost(&self, part: usize) -> Result<Cost> {
        self.contents.cost(part, &self.selection.columns).map_err(|failure| self.blame(failure))
    }

    /// The name and the decoded size of each stored column, in the file's part `part`.
    pub fn sizes(&self, part: usize) -> Result<impl Iterator<Item = (&String, ColumnSize)>> {
        let sizes =
            self.contents.sizes(part, &self.selection.columns).map_err(|e| self.blame(e))?;
        Ok(self.selection.schema.fields().iter().map(|field| field.name()).zip(sizes))
    }

    /// See [`TableFile::sampled_size`].
    pub fn sampled_size(&self, part: usize) -> Result<usize> {
        self.contents.clone().sampled_size(part, self.selection.clone()).map_err(|e| self.blame(e))
    }

    /// What the columns that come from the names of its folders add to each row.
    pub fn constant_bytes(&self) -> usize {
        self.constants.iter().map(|constant| size_of::<i64>() + text_len(constant)).sum()
    }

    /// Starts fetching some `rows`, one at least, of the file's part `part`.
    pub fn open(
        &self,
        part: usize,
        rows: Range<usize>,
        read_ahead: ReadAhead,
        keeps_dictionaries: bool,
    ) -> Result<Box<dyn BatchReader>> {
        let selection = self.selection.clone();
        let request = Request { selection, part, rows, read_ahead, keeps_dictionaries };
        self.contents.clone().open(request).map_err(|failure| self.blame(failure))
    }

    /// The table of these batches, which begin at the file's row `first_row`.
    pub fn table(&self, batches: Vec<RecordBatch>, first_row: usize) -> Result<Table> {
        self.table_from(Origin::new(self.file.to_string(), first_row), batches)
    }

    /// The table of the rows from a stored `offset` on, whose numbers in the file are not known.
    pub fn piece_table(&self, batch: RecordBatch, offset: usize) -> Result<Table> {
        let name = match offset {
            0 => self.file.to_string(),
            _ => format!("{}: from byte {offset} on", self.file),
        };
        self.table_from(Origin::new(name, 0), vec![batch])
    }

    /// The table of all the file's batches. If they are views of it, other processes can map it too.
    pub fn whole_table(&self, batches: Vec<RecordBatch>) -> Result<Table> {
        let origin = Origin::new(self.file.to_string(), 0);
        match self.file.location().local_path().filter(|_| self.contents.is_mappable()) {
            Some(path) => self.table_from(origin.mapped_from(path), batches),
            None => self.table_from(origin, batches),
        }
    }

    fn table_from(&self, origin: Origin, batches: Vec<RecordBatch>) -> Result<Table> {
        let table = Table::from_batches(self.selection.schema.clone(), batches, origin)?;
        let table = if self.is_local() { table } else { table.with_remote_paths() };
        let table = table.with_home(Some(self.file.location().clone().into()));
        self.complete(table).map_err(|failure| failure.within(&self.file))
    }

    fn complete(&self, mut table: Table) -> Result<Table> {
        let rows = table.len();
        for constant in &self.constants {
            table = with_constant(table, constant, rows)?;
        }
        if let Some(names) = &self.names {
            table = table.select_in_shard(names)?;
        }
        match &self.widest {
            Some(widest) => table.widened_to(widest),
            None => Ok(table),
        }
    }

    /// Names the file in an error from reading it.
    pub fn blame(&self, failure: Error) -> Error {
        stridewise_core::guard::as_fault_of_file(failure).within(&self.file)
    }
}

fn text_len(constant: &HiveColumn) -> usize {
    let HiveValues::Texts(texts) = &constant.values else { return 0 };
    texts[0].as_ref().map_or(0, String::len)
}

/// `table` with the one value of `constant` in each of `rows`.
fn with_constant(table: Table, constant: &HiveColumn, rows: usize) -> Result<Table> {
    require_memory(rows.saturating_mul(size_of::<i64>() + 2 * text_len(constant)))?;
    let name = &constant.name;
    match &constant.values {
        HiveValues::Texts(texts) => table.with_strings(name, repeat_n(texts[0].as_deref(), rows)),
        HiveValues::Integers(values) => match values[0] {
            Some(value) => with_integers(table, name, Int64Array::from_value(value, rows)),
            None => with_integers(table, name, Int64Array::new_null(rows)),
        },
    }
}

pub(super) fn with_integers(table: Table, name: &str, values: Int64Array) -> Result<Table> {
    let field = Field::new(name, DataType::Int64, true);
    table.with_arrow(name, &ArrowData::new(field, vec![Arc::new(values)]))
}

/// The columns that are, or as structs contain, those named.
fn select(schema: &Schema, names: &[&str]) -> Result<Selection> {
    let known: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    // A name that two columns share has no place.
    let mut places = HashMap::new();
    for (index, &name) in known.iter().enumerate() {
        places.entry(name).and_modify(|place| *place = None).or_insert(Some(index));
    }
    let mut columns = Vec::new();
    for &name in names {
        let parents = name.rmatch_indices('.').map(|(dot, _)| &name[..dot]);
        match [name].into_iter().chain(parents).find_map(|wanted| places.get(wanted)) {
            Some(&Some(index)) => columns.push(index),
            Some(None) => bail!(Format, "two columns are named {name:?}"),
            None => bail!(Key, "no column {name:?} among {known:?}"),
        }
    }
    columns.sort_unstable();
    columns.dedup();
    let schema = Arc::new(guarded(|| schema.project(&columns))?);
    Ok(Selection { columns, schema, mapping: OnceLock::new() })
}
