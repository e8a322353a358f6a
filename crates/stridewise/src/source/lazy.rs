//! A table whose rows stay in their files until they are used.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::{Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::try_collect;
use stridewise_store::file::StoredFile;
use stridewise_store::storage::Storage;
use stridewise_store::walk::Listed;
use stridewise_table::column::parts::{resolve_range, running_ends, wrap_indices};
use stridewise_table::format::tables::{Demand, Part, Spelling, TableReader};
use stridewise_table::table::Table;

use super::classes::check_one_split;
use super::file_reader::FileReader;
use super::files::Files;
use super::maps::Maps;
use super::origin::{Origin, Pieces};
use super::take::{LastPiece, Taker};

/// Opens Arrow IPC or Parquet files as one table, and reads only their footers.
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
    /// The row at which each part ends.
    ends: Arc<[usize]>,
    /// The stored columns that are selected, without any row.
    stored: Table,
    pub(super) maps: Maps,
    last_piece: Arc<LastPiece>,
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

    /// [`open_files`] whose `label` is the place of a file's top folder in `classes`.
    pub fn of_classes(
        source: impl AsRef<Path>,
        classes: impl IntoIterator<Item = impl AsRef<OsStr>>,
        storage: &Storage,
    ) -> Result<Self> {
        FileReader::new([source]).classes(classes).storage(storage.clone()).open()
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
        let ends = running_ends(origin.parts().iter().map(|part| part.rows));
        let stored = origin.schema()?;
        Ok(Self { origin, ends, stored, maps: Maps::default(), last_piece: Arc::default() })
    }

    /// The number of rows. After [`map`](Self::map) it is unknown, which is an error.
    pub fn len(&self) -> Result<usize> {
        if self.is_mapped() {
            bail!(
                Type,
                "a LazyTable has no length or row numbers after map, whose function may give any \
                 number of rows: use the table from before map, or read this one with a Loader"
            );
        }
        Ok(self.stored_rows())
    }

    /// Whether there are no rows. After [`map`](Self::map) it is unknown, which is an error.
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

    /// The table of the listed columns or children of structs, in the listed order. Before any
    /// [`map`](Self::map), the others are then never read.
    pub fn select<N: AsRef<str>>(&self, names: impl IntoIterator<Item = N>) -> Result<Self> {
        let names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let selected = self.schema()?.select(&names)?;
        if !self.is_mapped() {
            return Ok(Self { stored: selected, last_piece: Arc::default(), ..self.clone() });
        }
        let names = owned(selected.column_names());
        let select = Arc::new(move |piece: Table| piece.select(&names));
        Ok(Self { maps: self.maps.then(select, Some(selected)), ..self.clone() })
    }

    /// The table whose pieces pass through `function` as they are read, with every selected column.
    ///
    /// `function` may give any number of rows. It must give the same for the same piece each time,
    /// and the same columns for every piece. It is called on several threads at once.
    pub fn map(&self, function: impl Fn(Table) -> Result<Table> + Send + Sync + 'static) -> Self {
        Self { maps: self.maps.then(Arc::new(function), None), ..self.clone() }
    }

    /// Reads a range of rows.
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
            return Ok(self.stored.clone());
        }
        let Self { origin, ends, last_piece, .. } = self;
        Taker { origin, ends, columns: &self.stored_names(), last_piece }.take(rows)
    }

    fn stored_rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn stored_names(&self) -> Vec<String> {
        owned(self.stored.column_names())
    }
}

/// What a Loader and the fronts use.
impl LazyTable {
    /// The parts in the table's order, empty ones too.
    pub(crate) fn parts(&self) -> &[Part] {
        self.origin.parts()
    }

    /// About what a stored row decodes to in these `columns`, wherever the files are. A mapped table
    /// counts every selected column, whatever `columns` says.
    pub(crate) fn row_bytes(&self, columns: &[String]) -> Result<f64> {
        let columns = &self.columns_to_read(columns);
        match &self.origin {
            Origin::Shards(shards) => shards.row_bytes(columns),
            Origin::Files(files) => Ok(files.row_bytes(columns)),
            Origin::Custom(source) => source.row_bytes(columns),
        }
    }

    /// About what an open reader of these `columns` holds while it is idle, wherever the files are.
    pub(crate) fn reader_bytes(&self, columns: &[String]) -> Result<usize> {
        match &self.origin {
            Origin::Shards(shards) => shards.reader_bytes(&self.columns_to_read(columns)),
            Origin::Files(_) => Ok(0),
            Origin::Custom(source) => source.reader_bytes(columns),
        }
    }

    /// The row at which each part ends.
    pub(crate) fn ends(&self) -> &[usize] {
        &self.ends
    }

    pub(crate) fn is_mapped(&self) -> bool {
        !self.maps.is_empty()
    }

    /// The stored columns that are selected, without any row.
    pub(crate) fn stored(&self) -> &Table {
        &self.stored
    }

    /// The columns, without any row. Those of a mapped table are the columns of the first result
    /// that has rows, which is worked out once.
    #[doc(hidden)]
    pub fn schema(&self) -> Result<Table> {
        if !self.is_mapped() {
            return Ok(self.stored.clone());
        }
        let results = self.parts().iter().enumerate().flat_map(|(part, own)| {
            let (pieces, failure) = match self.open(part, 0..own.rows, &[], Demand::all(own)) {
                Ok(pieces) => (Some(pieces), None),
                Err(failure) => (None, Some(Err(failure))),
            };
            let mut first_row = 0;
            pieces.into_iter().flatten().chain(failure).map(move |piece| {
                let (piece, place) = (piece?, self.place(part, first_row));
                first_row += piece.len();
                self.maps.apply(piece).map_err(|failure| failure.within(place))
            })
        });
        self.maps.schema(results, &self.stored)
    }

    /// Starts to fetch `rows` of a part, to give them as they are stored. A mapped table gives
    /// every selected column, whatever `columns` says.
    pub(crate) fn open(
        &self,
        part: usize,
        rows: Range<usize>,
        columns: &[String],
        demand: Demand,
    ) -> Result<Pieces> {
        self.origin.open(part, rows, &self.columns_to_read(columns), demand)
    }

    /// A function is given every selected column, whichever of its results are wanted.
    fn columns_to_read<'a>(&self, wanted: &'a [String]) -> Cow<'a, [String]> {
        if self.is_mapped() { self.stored_names().into() } else { wanted.into() }
    }

    /// What the maps make of a stored piece. If they leave no row, it has no columns either.
    pub(crate) fn apply_maps(&self, piece: Table) -> Result<Table> {
        Ok(self.maps.apply(piece)?.unwrap_or_default())
    }

    /// The file and the row in it, for messages.
    pub(crate) fn place(&self, part: usize, row_in_part: usize) -> String {
        self.origin.place(part, row_in_part)
    }

    /// Tells this table from others, wherever its files are and whichever columns are selected.
    pub(crate) fn fingerprint(&self) -> String {
        self.origin.fingerprint() + if self.is_mapped() { "-mapped" } else { "" }
    }

    /// The files' names, sizes and versions: the table as it was opened, before any `select` or `map`.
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
        let rows = counted(self.stored_rows(), "row");
        let first_file = match &self.origin {
            Origin::Shards(shards) => {
                let parts = counted(self.ends.len(), "part");
                let files = counted(shards.files().len(), "file");
                write!(f, "LazyTable({rows} in {parts} of {files}")?;
                shards.files().first().map(|shard| &shard.file)
            }
            Origin::Files(files) => {
                write!(f, "LazyTable({}", counted(self.ends.len(), "file"))?;
                if let Some(classes) = files.classes() {
                    write!(f, " in {}", counted(classes.len(), "class folder"))?;
                }
                (!self.ends.is_empty()).then(|| files.file(0))
            }
            Origin::Custom(_) => write!(f, "LazyTable({rows}").map(|()| None)?,
        };
        write!(f, ", columns={:?}", self.stored.column_names())?;
        if let Some(file) = first_file {
            write!(f, ", first_file={:?}", file.to_string())?;
        }
        f.write_str(if self.is_mapped() { ").map(...)" } else { ")" })
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn owned(names: Vec<&str>) -> Vec<String> {
    names.into_iter().map(String::from).collect()
}
