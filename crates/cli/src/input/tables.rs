//! A table in one file or in many.

use std::cell::{OnceCell, Ref, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;

use stridewise::{
    Column, Compression, Error, ErrorKind, LazyTable, Result, Table, TableReader, TableWriter,
    WriteOptions, open_table,
};
use stridewise_core::error::bail;
use stridewise_store::file::StoredFile;
use stridewise_store::walk::Listed;
use stridewise_table::format::Format;
use stridewise_table::format::tables::Shards;
use tempfile::TempDir;

use super::pictures;
use super::{Access, Metadata, Selection, blame, stored};
use crate::terminal::Progress;

/// The most bytes at a URL that a mere look fetches to count their rows.
const MOST_COUNTED_REMOTE_BYTES: usize = 256 << 10;

/// Rows in order, a few at a time: one table at least.
pub(crate) type Scan = Box<dyn Iterator<Item = Result<Table>>>;

pub(crate) struct Tables {
    pub label: String,
    pub files: Vec<StoredFile>,
    /// It is 0 after a look that has not [counted](Tables::counted_rows) them.
    pub rows: usize,
    /// Those of each file, if they are counted.
    counts: Option<Vec<usize>>,
    pub metadata: Metadata,
    /// The chosen columns, without rows.
    pub schema: Table,
    origin: Origin,
    /// The columns that `--only` spells out in full.
    asked_for: HashSet<String>,
    /// The lists of numbers that have turned out to be no tensors, with the row that showed it.
    irregular: RefCell<BTreeMap<String, Error>>,
    /// Where the rows lie as Arrow, if they were rewritten, or are of JSON, CSV or tar and a Loader
    /// needs them by their numbers.
    spilled: OnceCell<TempDir>,
}

enum Origin {
    Shards(Shards),
    Pictures(LazyTable),
}

impl Tables {
    /// The inner error is that of a source without any table.
    pub(super) fn open(
        label: String,
        reader: TableReader,
        selection: &Selection,
        access: &Access,
    ) -> Result<Result<Self>> {
        // The command takes no schema, so whatever goes through all rows learns their types first.
        let reader =
            if access.most_counted.is_none() { reader.learning_from_all() } else { reader };
        let choose = |all: &Table| choose(all, selection).map_err(|error| error.within(&label));
        let may_be_mismatch =
            |error: &Error| matches!(error.kind(), ErrorKind::Format | ErrorKind::Value);
        let (mut shards, mut names) = match reader.shards_if_any() {
            Ok(Ok(shards)) => (shards.clone(), choose(shards.schema())?),
            Ok(Err(no_table)) => return Ok(Err(no_table)),
            // Shards need agree only in the chosen columns, so the first can give the names.
            Err(error) if may_be_mismatch(&error) && !selection.is_everything() => {
                let names = choose(&reader.scan()?.schema())?;
                (reader.clone().columns(&names).shards()?, names)
            }
            Err(error) => return Err(error),
        };
        if access.classes.is_some() && !selection.lenient {
            bail!(Value, "{label}: --classes is for folders of images, and this is a table");
        }
        let files: Vec<_> = shards.files().iter().map(|shard| shard.file.clone()).collect();
        let stored: usize = files.iter().map(StoredFile::size).sum();
        let is_quick = |most: usize| match files.iter().all(StoredFile::is_local) {
            true => stored <= most,
            false => stored <= MOST_COUNTED_REMOTE_BYTES,
        };
        if !shards.is_counted() && access.most_counted.is_some_and(is_quick) {
            shards = reader.learning_from_all().shards()?;
            names = choose(shards.schema())?;
        }
        let is_counted = shards.is_counted() || access.most_counted.is_none_or(is_quick);
        let counts = is_counted.then(|| shards.count_rows()).transpose()?;
        let schema = shards.schema().select(names)?;
        Ok(Ok(Self::new(label, files, counts, schema, Origin::Shards(shards), selection)))
    }

    /// A table with a row for each file of an image.
    pub(super) fn of_pictures(
        label: String,
        listed: Vec<Listed>,
        selection: &Selection,
        access: &Access,
    ) -> Result<Self> {
        let (rows, schema) =
            pictures::open(listed, selection, access).map_err(|e| e.within(&label))?;
        let files = rows.row_files();
        let counts = Some(vec![1; files.len()]);
        Ok(Self::new(label, files, counts, schema, Origin::Pictures(rows), selection))
    }

    fn new(
        label: String,
        files: Vec<StoredFile>,
        counts: Option<Vec<usize>>,
        schema: Table,
        origin: Origin,
        selection: &Selection,
    ) -> Self {
        let metadata = schema.metadata().map(|(key, value)| (key.into(), value.into())).collect();
        let asked_for = selection.only.iter().map(|pattern| pattern.text.clone()).collect();
        Self {
            label,
            files,
            rows: counts.iter().flatten().sum(),
            counts,
            metadata,
            schema,
            origin,
            asked_for,
            irregular: RefCell::default(),
            spilled: OnceCell::new(),
        }
    }

    /// The number of rows, unless only a look was taken at files that do not count them.
    pub fn counted_rows(&self) -> Option<usize> {
        self.counts.as_ref().map(|_| self.rows)
    }

    /// The format of the first file; `None` if the files are images.
    pub fn format(&self) -> Option<Format> {
        match &self.origin {
            Origin::Shards(shards) => Some(shards.files()[0].format),
            Origin::Pictures(_) => None,
        }
    }

    /// Whether each row is a file of an image.
    pub fn are_image_files(&self) -> bool {
        matches!(self.origin, Origin::Pictures(_))
    }

    /// How an error refers to a row: by its number in the whole table, and by its file if there is
    /// any doubt.
    pub fn name_of_row(&self, row: usize) -> String {
        self.file_of(row).map_or(format!("row {row}"), |file| format!("row {row} (in {file})"))
    }

    fn file_of(&self, row: usize) -> Option<&StoredFile> {
        let mut end = 0;
        let holder = self.counts.as_ref()?.iter().position(|rows| {
            end += rows;
            row < end
        });
        self.files.get(holder?).filter(|_| self.files.len() > 1 || self.are_image_files())
    }

    /// The codec of the largest Parquet file.
    pub fn parquet_compression(&self) -> Option<Compression> {
        let Origin::Shards(shards) = &self.origin else { return None };
        let parquet = shards.files().iter().filter(|shard| shard.format == Format::Parquet);
        parquet.max_by_key(|shard| shard.file.size())?.compression
    }

    /// All the rows at once, if their files can be mapped so that this takes no memory.
    pub fn mapped(&self) -> Result<Option<Table>> {
        let Origin::Shards(shards) = &self.origin else { return Ok(None) };
        let can_be_mapped = shards.files().iter().all(|shard| {
            shard.file.is_local()
                && shard.format.is_counted()
                && shard.format != Format::Parquet
                && shard.compression.is_none()
        });
        can_be_mapped.then(|| shards.read()).transpose()
    }

    /// The table for a Loader to stream. Its columns go by [`Tables::lazy_name`].
    pub fn lazy(&self) -> Result<LazyTable> {
        match &self.origin {
            Origin::Shards(shards) if shards.is_counted() => LazyTable::of_shards(shards.clone()),
            Origin::Shards(_) => open_table(self.spill("parsing", |rows, _| Ok(rows))?),
            Origin::Pictures(files) => Ok(files.clone()),
        }
    }

    /// Writes what `edit` makes of the rows into a temporary file, and gives its path.
    fn spill(
        &self,
        verb: &'static str,
        edit: impl Fn(Table, usize) -> Result<Table>,
    ) -> Result<PathBuf> {
        let folder = tempfile::tempdir()?;
        let path = self.spilled.get_or_init(|| folder).path().join("rows.arrow");
        let mut writer = TableWriter::create(&path, &WriteOptions::new().keeping_types())?;
        let mut done = 0;
        self.for_each(verb, &self.schema.column_names(), |rows| {
            let first = done;
            done += rows.len();
            writer.write(&edit(rows, first)?)
        })?;
        writer.finish().map(|_| path)
    }

    /// The same rows with the columns that `edit` makes, once, of each few of them and the number of
    /// the first. Errors still name the files that they came from.
    pub fn rewritten(
        self,
        verb: &'static str,
        edit: impl Fn(&Self, Table, usize) -> Result<Table>,
    ) -> Result<Self> {
        let path = self.spill(verb, |rows, first| edit(&self, rows, first))?;
        let shards = TableReader::new([path]).shards()?;
        Ok(Self { schema: shards.schema().clone(), origin: Origin::Shards(shards), ..self })
    }

    pub fn lazy_name<'a>(&self, column: &'a str) -> &'a str {
        if self.are_image_files() { pictures::library_name(column) } else { column }
    }

    /// The rows of some columns, a few at a time.
    pub fn scan(&self, columns: &[impl AsRef<str>]) -> Result<Scan> {
        self.scan_rows(0..usize::MAX, columns)
    }

    /// As [`Tables::scan`], reading little but these rows. Those past the end are left out.
    pub fn scan_rows(&self, rows: Range<usize>, columns: &[impl AsRef<str>]) -> Result<Scan> {
        let end = self.counted_rows().unwrap_or(usize::MAX);
        let rows = rows.start.min(end)..rows.end.min(end);
        let columns: Vec<_> = columns.iter().map(|name| name.as_ref().to_owned()).collect();
        match &self.origin {
            Origin::Shards(shards) => Ok(Box::new(shards.scan(rows, &columns)?)),
            Origin::Pictures(files) => Ok(pictures::scan(files.clone(), rows, columns)),
        }
    }

    /// Some rows of some columns, as one table.
    pub fn read_rows(&self, rows: Range<usize>, columns: &[&str]) -> Result<Table> {
        Table::concat(&self.scan_rows(rows, columns)?.collect::<Result<Vec<_>>>()?)
    }

    /// Passes all the rows of some columns to `each`, a few at a time, under a progress bar.
    pub fn for_each(
        &self,
        verb: &'static str,
        columns: &[impl AsRef<str>],
        mut each: impl FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        let progress = Progress::of_rows(verb, self.rows);
        self.scan(columns)?.try_for_each(|table| {
            let table = table?;
            let rows = table.len();
            each(table).and_then(|()| progress.advance(rows))
        })
    }

    /// The tensors that some rows of this table have in a column of [`Tables::tensor_names`], or in
    /// a struct's child.
    ///
    /// Plain lists may be jagged, or hold nulls, and then they are just not tensors: this gives
    /// `None`, from then on. A column whose type promises tensors is broken if it has none.
    pub fn tensors(&self, rows: &Table, name: &str) -> Result<Option<Column>> {
        if self.irregular().contains_key(name) {
            return Ok(None);
        }
        let error = match rows.column(name) {
            Ok(column) => return Ok(Some(column)),
            Err(error) => blame(error, &self.label),
        };
        if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Memory | ErrorKind::Io) {
            return Err(error);
        }
        let is_chosen = self.schema.column_names().contains(&name);
        if is_chosen && !stored::is_plain(&self.schema, name) {
            let remedy = format!("{error}; --skip leaves the column out");
            return Err(Error::new(error.kind(), remedy));
        }
        self.irregular.borrow_mut().insert(name.to_owned(), error);
        Ok(None)
    }

    /// The columns that [`Tables::tensors`] has found to hold none, each with the reason.
    pub fn irregular(&self) -> Ref<'_, BTreeMap<String, Error>> {
        self.irregular.borrow()
    }

    /// For work that needs tensors: fails if a column that the user named has turned out to hold
    /// none, or if such columns were all that there was to work on.
    pub fn require_tensors(&self, has_others: bool) -> Result<()> {
        match self
            .irregular()
            .iter()
            .find(|(name, _)| !has_others || self.asked_for.contains(*name))
        {
            Some((_, why)) => Err(why.clone()),
            None => Ok(()),
        }
    }

    /// For an output that holds only tensors: also fails if any other column of numbers has turned
    /// out to hold none, as when a row is jagged. Text is never expected there, but such a column
    /// would be missed.
    pub fn require_regular(&self, has_others: bool) -> Result<()> {
        self.require_tensors(has_others)?;
        let irregular = self.irregular();
        let Some((name, why)) = irregular.first_key_value() else { return Ok(()) };
        Err(Error::new(why.kind(), format!("{why}; --skip {name:?} leaves the column out")))
    }

    /// The chosen columns that hold tensors, for all that is known so far.
    pub fn tensor_names(&self) -> Vec<&str> {
        let mut names = self.schema.tensor_names();
        names.retain(|&name| !self.irregular().contains_key(name));
        names
    }

    /// The other chosen columns.
    pub fn other_names(&self) -> Vec<&str> {
        let tensors: HashSet<_> = self.tensor_names().into_iter().collect();
        let mut names = self.schema.column_names();
        names.retain(|name| !tensors.contains(name));
        names
    }

    /// The columns and structs' children that may hold encoded images, going by their types.
    pub fn binary_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for name in self.other_names() {
            names.push(name.to_owned());
            names.extend(stored::children(&self.schema, name));
        }
        names.retain(|name| stored::may_hold_images(&self.schema, name));
        names
    }

    /// The structs' children whose type is that of tensors.
    pub fn tensor_children(&self) -> Vec<String> {
        let parents = self.other_names().into_iter();
        let mut names: Vec<_> =
            parents.flat_map(|name| stored::children(&self.schema, name)).collect();
        names.retain(|name| stored::holds_tensors(&self.schema, name));
        names
    }
}

/// The columns of `all` that are chosen, and then the structs' children that `--only` names.
fn choose(all: &Table, selection: &Selection) -> Result<Vec<String>> {
    let mut names = all.column_names();
    for pattern in &selection.only {
        let name = pattern.text.as_str();
        if !names.contains(&name) && all.select([name]).is_ok() {
            names.push(name);
        }
    }
    selection.chosen(&names)
}
