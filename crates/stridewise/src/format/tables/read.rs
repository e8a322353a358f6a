//! Which table to read, and how.

use std::fmt;
use std::path::{Path, PathBuf};

use super::listing::{Choice, Listing, table_files};
use super::scan::{ScanSizes, TableScan};
use super::shards::Shards;
use crate::store::{Storage, shown};
use crate::{Result, Table, bail};

/// Reads an Arrow IPC or Parquet table from a file, a folder of shards or a glob, at a path or URL.
///
/// Local uncompressed IPC is mapped, so do not truncate or rewrite the file in place while the
/// table is in use. [`TableReader`] has the options.
pub fn read_table(source: impl AsRef<Path>) -> Result<Table> {
    TableReader::new([source]).read()
}

/// Yields the rows of [`read_table`] a few at a time, in bounded memory.
pub fn scan_table(source: impl AsRef<Path>) -> Result<TableScan> {
    TableReader::new([source]).scan()
}

/// What to read, and how.
///
/// ```
/// # use stridewise::{Column, Table, TableReader, Tensor, WriteOptions, write_table};
/// # let folder = tempfile::tempdir()?;
/// let pixels = Column::from_tensor(Tensor::from_vec(vec![0_u8; 40], &[10, 2, 2])?)?;
/// let table = Table::from_columns([("pixels", pixels)])?;
/// write_table(&table, folder.path().join("part-0.arrow"), &WriteOptions::new())?;
///
/// let scan = TableReader::new([folder.path()]).columns(["pixels"]).batch_rows(4).scan()?;
/// let lengths = scan.map(|table| Ok(table?.len())).collect::<stridewise::Result<Vec<_>>>()?;
/// assert_eq!(lengths, [4, 4, 2]);
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone)]
pub struct TableReader {
    sources: Vec<PathBuf>,
    storage: Storage,
    choice: Choice,
    columns: Option<Vec<String>>,
    sizes: ScanSizes,
}

impl TableReader {
    /// Reads the rows of each source in turn. A source is a file, a folder or a glob, at a path or
    /// URL. Its files come in natural order.
    pub fn new(sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self {
            sources: sources.into_iter().map(|source| source.as_ref().to_owned()).collect(),
            storage: Storage::default(),
            choice: Choice::default(),
            columns: None,
            sizes: ScanSizes::default(),
        }
    }

    /// How URLs are reached: credentials, an endpoint and the like.
    pub fn storage(mut self, storage: Storage) -> Self {
        self.storage = storage;
        self
    }

    /// Reads only the files of this split, such as `"train"`, by Hugging Face's conventions.
    pub fn split(mut self, name: impl Into<String>) -> Self {
        self.choice.split = Some(name.into());
        self
    }

    /// Whether `key=value` folders become columns: int64 if every value is an integer, else text.
    pub fn hive(mut self, hive: bool) -> Self {
        self.choice.hive = hive;
        self
    }

    /// Reads only these columns, in this order.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// About the most bytes that a scan decodes at a time: 32 MiB by default.
    pub fn batch_bytes(mut self, nbytes: usize) -> Self {
        self.sizes.batch_bytes = nbytes;
        self
    }

    /// Gives every table of a scan but the last exactly this many rows, whatever their bytes.
    pub fn batch_rows(mut self, rows: usize) -> Self {
        self.sizes.batch_rows = Some(rows);
        self
    }

    /// The whole table.
    pub fn read(&self) -> Result<Table> {
        self.all_shards()?.read()
    }

    /// The rows in order, a table at a time. A source without rows gives one empty table.
    pub fn scan(&self) -> Result<TableScan> {
        if self.sizes.batch_bytes == 0 || self.sizes.batch_rows == Some(0) {
            bail!(Value, "batch_bytes and batch_rows must be at least 1, not 0");
        }
        TableScan::of_listing(self.list(&self.choice)?, self.columns.as_deref(), self.sizes)
    }

    /// The files, opened as far as their footers. Sources that mix splits are refused.
    pub(crate) fn shards(&self) -> Result<Shards> {
        let choice = Choice { refuse_mixed_splits: true, ..self.choice.clone() };
        Shards::new(self.list(&choice)?, self.columns.as_deref())
    }

    /// As [`shards`](Self::shards), but mixed splits are only warned of.
    pub(crate) fn all_shards(&self) -> Result<Shards> {
        Shards::new(self.list(&self.choice)?, self.columns.as_deref())
    }

    /// The files that the sources name: one at least.
    pub(crate) fn files(&self) -> Result<Vec<PathBuf>> {
        Ok(self.list(&self.choice)?.files.iter().map(|file| file.location().given()).collect())
    }

    fn list(&self, choice: &Choice) -> Result<Listing> {
        if self.sources.is_empty() {
            bail!(Value, "the list of files to read is empty");
        }
        table_files(&self.sources, &self.storage, choice)
    }
}

impl fmt::Debug for TableReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A URL's query may be a signature.
        let sources: Vec<String> = self.sources.iter().map(|source| shown(source)).collect();
        let mut fields = f.debug_struct("TableReader");
        fields.field("sources", &sources).field("columns", &self.columns).finish_non_exhaustive()
    }
}
