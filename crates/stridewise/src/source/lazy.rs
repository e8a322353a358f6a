//! A table whose rows stay in their files until they are used.

use std::ffi::OsString;
use std::fmt;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use stridewise_core::error::{Error, Result, bail};
use stridewise_core::memory::try_collect;
use stridewise_store::file::StoredFile;
use stridewise_store::storage::Storage;
use stridewise_store::walk::Listed;
use stridewise_table::column::parts::{position, resolve_range, running_ends, wrap_indices};
use stridewise_table::format::tables::{Spelling, TableReader};
use stridewise_table::table::Table;
use twox_hash::XxHash3_128;

use super::classes::check_one_split;
use super::deriving::Calls;
use super::excerpt::Excerpt;
use super::file_reader::FileReader;
use super::files::Files;
use super::operation::{Operation, blames_own_row, with_columns};
use super::origin::Origin;
use super::take::{LastPiece, Taker};
use crate::expr::Expr;

/// Opens files as one table, and reads only as much as tells their columns.
///
/// `source` is a file, a folder of shards or a glob, at a path or a URL. [`LazyTable::new`] takes
/// options.
pub fn open_table(source: impl AsRef<Path>) -> Result<LazyTable> {
    LazyTable::new(&TableReader::new([source]))
}

/// A table with a row for each file under a folder or glob, in natural order, hidden files aside.
///
/// Its columns are `path`, below the folder; `bytes`, which are read when they are used; and, if
/// every file is in a subfolder, `label`: the place of its top folder in [`LazyTable::classes`].
/// Using `label` is an error if the folders are splits, or differ from those of a sibling split.
/// [`FileReader`] takes several sources, and options.
pub fn open_files(source: impl AsRef<Path>) -> Result<LazyTable> {
    LazyTable::of_files(source, &Storage::default())
}

/// A table whose rows stay in their files until they are used. A [`Loader`](crate::Loader) streams
/// it in bounded memory.
///
/// Clones are cheap. Reading a file that has changed since it was opened is an error.
///
/// ```
/// # use stridewise::{Column, Table, Tensor, WriteOptions, open_table, write_table};
/// # let folder = tempfile::tempdir()?;
/// let labels = Column::from_tensor(Tensor::from_vec((0..10_i64).collect(), &[10])?)?;
/// let table = Table::from_columns([("label", labels)])?;
/// write_table(&table, folder.path().join("part-0.arrow"), &WriteOptions::new())?;
///
/// let lazy = open_table(folder.path())?;
/// assert_eq!((lazy.len()?, lazy.take(&[7, 2])?.len()), (10, 2));
///
/// let halves = lazy.map(|piece| piece.slice(..piece.len() / 2));
/// assert_eq!(halves.column_names()?, ["label"]);
/// assert!(halves.len().is_err());
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone)]
pub struct LazyTable {
    pub(super) origin: Origin,
    /// The row at which each of the origin's parts ends.
    pub(super) origin_ends: Arc<[usize]>,
    /// None if it has all of them.
    pub(super) excerpt: Option<Arc<Excerpt>>,
    /// The stored columns that are selected, without any row, and whether any call selected them.
    pub(super) stored: Table,
    pub(super) is_selected: bool,
    pub(super) operations: Arc<[Operation]>,
    /// The columns that come of those, once they are known.
    pub(super) schema: Arc<OnceLock<Table>>,
    pub(super) calls: Arc<Calls>,
    pub(super) last_piece: Arc<LastPiece>,
}

impl LazyTable {
    /// [`open_table`] with the sources and the options of `reader`.
    pub fn new(reader: &TableReader) -> Result<Self> {
        Self::of(Origin::Shards(reader.shards()?))
    }

    /// [`open_files`] through `storage`.
    pub fn of_files(source: impl AsRef<Path>, storage: &Storage) -> Result<Self> {
        FileReader::new([source]).storage(storage.clone()).open()
    }

    /// [`open_files`] of files that have been listed already.
    #[doc(hidden)]
    pub fn of_listed(
        listed: Vec<Listed>,
        classes: Option<&[OsString]>,
        spelling: Spelling,
    ) -> Result<Self> {
        Self::of(Origin::Files(Arc::new(Files::of_listed(listed, classes, spelling)?)))
    }

    /// Refuses listed files whose names show several splits.
    #[doc(hidden)]
    pub fn check_one_split(listed: &[Listed]) -> Result<()> {
        check_one_split(listed)
    }

    /// Its files, of which [`open_files`] has one for each row.
    #[doc(hidden)]
    pub fn row_files(&self) -> Vec<StoredFile> {
        self.files().into_iter().cloned().collect()
    }

    pub(super) fn of(origin: Origin) -> Result<Self> {
        let stored = origin.schema()?;
        Ok(Self {
            origin_ends: running_ends(origin.parts().iter().map(|part| part.rows)),
            origin,
            excerpt: None,
            schema: Arc::new(stored.clone().into()),
            stored,
            is_selected: false,
            operations: Arc::default(),
            calls: Arc::default(),
            last_piece: Arc::default(),
        })
    }

    /// The number of rows. It is unknown, which is an error, after [`map`](Self::map) or
    /// [`filter`](Self::filter), and for JSON Lines, CSV and tar files.
    pub fn len(&self) -> Result<usize> {
        if let Some(cause) = self.why_uncounted() {
            bail!(
                Type,
                "a LazyTable has no length or row numbers {cause}: collect() reads it as a Table, \
                 slice() takes some of its rows, and a Loader or write_table streams it"
            );
        }
        Ok(self.stored_rows())
    }

    /// Whether there are no rows. It fails where [`len`](Self::len) does.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The names of all columns. After [`map`](Self::map), the first call reads and maps a piece.
    pub fn column_names(&self) -> Result<Vec<String>> {
        Ok(owned(self.schema()?.column_names()))
    }

    /// The names of the columns whose type is that of tensors or of numbers.
    pub fn tensor_names(&self) -> Result<Vec<String>> {
        Ok(owned(self.schema()?.tensor_names()))
    }

    /// The names that the `label` column of [`open_files`] numbers: those that were given, or
    /// else every subfolder, sorted by code point.
    pub fn classes(&self) -> Option<&[String]> {
        match &self.origin {
            Origin::Files(files) => files.classes(),
            Origin::Shards(_) | Origin::Custom(_) => None,
        }
    }

    /// Reads a range of rows. [`lazy_slice`](Self::lazy_slice) leaves them in their files.
    pub fn slice(&self, rows: impl RangeBounds<usize>) -> Result<Table> {
        self.read(&try_collect(resolve_range(rows, self.len()?)?)?)
    }

    /// Reads the listed rows, from only the parts that hold them. Negative indices count from the
    /// end.
    pub fn take(&self, indices: &[i64]) -> Result<Table> {
        self.read(&wrap_indices(indices, self.len()?)?)
    }

    fn read(&self, rows: &[usize]) -> Result<Table> {
        if rows.is_empty() {
            return self.schema();
        }
        let scan = self.scan(None);
        let in_origin = |&row: &usize| {
            let (part, row) = position(self.ends(), row);
            self.origin_row(part, row)
        };
        let Self { origin, origin_ends: ends, last_piece, .. } = self;
        let taker = Taker { origin, ends, columns: &scan.stored_columns(), last_piece };
        let stored = taker.take(&try_collect(rows.iter().map(in_origin))?)?;
        scan.operations().iter().try_fold(stored, |table, operation| {
            let blame = |error: Error, expr: &Expr| match blames_own_row(&error, &table, expr) {
                true => error.rename_row(|row| self.place_of(rows[row], None)),
                false => error,
            };
            match operation {
                Operation::WithColumns(columns) => with_columns(&table, columns, &blame),
                Operation::Select(names) => table.select(names),
                _ => unreachable!("the other operations leave no row a number"),
            }
        })
    }

    pub(super) fn stored_names(&self) -> Vec<String> {
        owned(self.stored.column_names())
    }
}

/// What a Loader and the fronts use.
impl LazyTable {
    /// The rows that are read, or the blocks of bytes if the files do not count their rows.
    pub(crate) fn stored_rows(&self) -> usize {
        self.ends().last().copied().unwrap_or(0)
    }

    /// About what a stored row decodes to in these stored `columns`, wherever the files are.
    pub(super) fn row_bytes(&self, columns: &[String]) -> Result<f64> {
        match &self.origin {
            Origin::Shards(shards) => shards.row_bytes(columns),
            Origin::Files(files) => Ok(files.row_bytes(columns)),
            Origin::Custom(source) => source.row_bytes(columns),
        }
    }

    /// About what an open reader of these `columns` holds while it is idle, wherever the files are.
    pub(super) fn reader_bytes(&self, columns: &[String]) -> Result<usize> {
        match &self.origin {
            Origin::Shards(shards) => shards.reader_bytes(columns),
            Origin::Files(_) => Ok(0),
            Origin::Custom(source) => source.reader_bytes(columns),
        }
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.operations.iter().any(|operation| matches!(operation, Operation::Map(_)))
    }

    /// Whether its rows are just its stored rows.
    pub(crate) fn is_counted(&self) -> bool {
        self.why_uncounted().is_none()
    }

    /// Whether each of its rows is a stored row with a number, though some may have been dropped.
    pub(crate) fn has_stored_numbers(&self) -> bool {
        self.origin.is_counted() && !self.is_mapped()
    }

    /// The end of a sentence that begins "its rows are not counted".
    pub(crate) fn why_uncounted(&self) -> Option<&'static str> {
        if self.is_mapped() {
            Some("after map, whose function may give any number of rows")
        } else if !self.origin.is_counted() {
            Some("in JSON Lines, CSV or tar files, which are opened without counting")
        } else {
            self.operations.iter().any(Operation::changes_rows).then_some("after filter")
        }
    }

    pub(crate) fn has_a_file_for_each_row(&self) -> bool {
        matches!(self.origin, Origin::Files(_)) && !self.is_mapped()
    }

    /// Whether a part can be entered only by reading all that comes before.
    pub(crate) fn is_sequential(&self, part: usize) -> bool {
        self.origin.is_sequential(self.in_origin(part, 0).0)
    }

    /// The stored columns that are selected, without any row.
    pub(crate) fn stored(&self) -> &Table {
        &self.stored
    }

    /// The columns, without any row. Those that a function gives are the columns of the first result
    /// that has rows, which is worked out once.
    #[doc(hidden)]
    pub fn schema(&self) -> Result<Table> {
        if let Some(schema) = self.known_schema() {
            return Ok(schema);
        }
        let schema = self.find_schema()?;
        Ok(self.schema.get_or_init(|| schema).clone())
    }

    /// The columns, if they are known without reading.
    #[doc(hidden)]
    pub fn known_schema(&self) -> Option<Table> {
        self.schema.get().cloned()
    }

    /// The file and the stored row in it, for messages.
    pub(crate) fn place(&self, part: usize, row_in_part: usize) -> String {
        let (part, row) = self.in_origin(part, row_in_part);
        self.origin.place(part, row)
    }

    /// Where a user would find a stored `row`, or one that was `made` of the piece that begins there.
    pub(crate) fn place_of(&self, row: usize, made: Option<usize>) -> String {
        let (part, row) = position(self.ends(), row);
        match made {
            Some(made) => self.place_of_result(part, row, made, self.is_mapped()),
            None => self.place(part, row),
        }
    }

    /// Where a user would find a `row` of the piece at `start`, or of what a map gave for it.
    pub(super) fn place_of_result(
        &self,
        part: usize,
        start: usize,
        row: usize,
        is_mapped: bool,
    ) -> String {
        if is_mapped {
            format!("row {row} of what map gave for the piece at {}", self.place(part, start))
        } else if self.origin.is_counted() {
            self.place(part, start + row)
        } else {
            let (part, start) = self.in_origin(part, start);
            self.origin.place_in_piece(part, start, row)
        }
    }

    /// Tells its rows from others, wherever its files are and whichever columns are selected.
    pub(crate) fn fingerprint(&self) -> String {
        let files = self.origin.fingerprint() + if self.is_mapped() { "-mapped" } else { "" };
        match self.calls.choosing_rows.as_bytes() {
            [] => files,
            calls => format!("{files}-{:032x}", XxHash3_128::oneshot(calls)),
        }
    }

    /// The files' names, sizes and versions: the table as it was opened, before any other call.
    #[doc(hidden)]
    pub fn saved(&self) -> Result<String> {
        self.origin.saved()
    }

    #[doc(hidden)]
    pub fn restore(saved: &str, storage: &Storage) -> Result<Self> {
        Self::of(Origin::restore(saved, storage)?)
    }
}

impl fmt::Debug for LazyTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = match self.origin.is_counted() {
            true => counted(self.origin_ends.last().copied().unwrap_or(0), "row"),
            false => "rows not counted".into(),
        };
        let first_file = match &self.origin {
            Origin::Shards(shards) => {
                let parts = counted(self.origin_ends.len(), "part");
                let files = counted(shards.files().len(), "file");
                write!(f, "LazyTable({rows} in {parts} of {files}")?;
                shards.files().first().map(|shard| &shard.file)
            }
            Origin::Files(files) => {
                write!(f, "LazyTable({}", counted(self.origin_ends.len(), "file"))?;
                if let Some(classes) = files.classes() {
                    write!(f, " in {}", counted(classes.len(), "class folder"))?;
                }
                (!self.origin_ends.is_empty()).then(|| files.file(0))
            }
            Origin::Custom(_) => write!(f, "LazyTable({rows}").map(|()| None)?,
        };
        write!(f, ", columns={:?}", self.stored.column_names())?;
        if let Some(file) = first_file {
            write!(f, ", first_file={:?}", file.to_string())?;
        }
        write!(f, "){}", self.calls.all)
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn owned(names: Vec<&str>) -> Vec<String> {
    names.into_iter().map(String::from).collect()
}
