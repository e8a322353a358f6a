//! Reads a table whole, or scans it in bounded memory.

use std::fmt;
use std::path::{Path, PathBuf};

use super::listing::files_of;
use super::parallel::nested_map;
use super::shard::Shard;
use crate::format::Format;
use crate::internal::ErrorMethods;
use crate::{Result, Table, bail};

const DEFAULT_BATCH_BYTES: usize = 32 << 20;

/// Reads an Arrow IPC or Parquet table from a file, a folder of shards or a glob.
///
/// Uncompressed IPC is mapped, so do not truncate or rewrite the file in place while the table is
/// in use. [`TableReader`] has the options.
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
#[derive(Clone, Debug)]
pub struct TableReader {
    sources: Vec<PathBuf>,
    columns: Option<Vec<String>>,
    batch_bytes: usize,
    batch_rows: Option<usize>,
}

/// What a file's metadata says.
#[derive(Clone, Debug)]
pub struct ShardInfo {
    /// The file.
    pub path: PathBuf,
    /// What its contents show it to be.
    pub format: Format,
    /// The rows that it claims.
    pub rows: usize,
}

impl TableReader {
    /// Reads the rows of each source in turn. A source is a file, a folder or a glob, whose files
    /// come in natural order.
    pub fn new(sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let sources = sources.into_iter().map(|source| source.as_ref().to_owned()).collect();
        Self { sources, columns: None, batch_bytes: DEFAULT_BATCH_BYTES, batch_rows: None }
    }

    /// Reads only these columns, in this order.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// About the most bytes that a scan decodes at a time: 32 MiB by default.
    pub fn batch_bytes(mut self, nbytes: usize) -> Self {
        self.batch_bytes = nbytes;
        self
    }

    /// Gives every table of a scan but the last exactly this many rows, whatever their bytes.
    pub fn batch_rows(mut self, rows: usize) -> Self {
        self.batch_rows = Some(rows);
        self
    }

    /// The whole table.
    pub fn read(&self) -> Result<Table> {
        let files = self.files()?;
        let tables = nested_map(files.iter(), |path| self.open(path)?.read())?;
        for (table, path) in tables.iter().zip(&files).skip(1) {
            check_match((&tables[0], &files[0]), (table, path))?;
        }
        Table::concat(&tables)
    }

    /// The rows in order, a table at a time. A source without rows gives one empty table.
    pub fn scan(&self) -> Result<TableScan> {
        if self.batch_bytes == 0 || self.batch_rows == Some(0) {
            bail!(Value, "batch_bytes and batch_rows must be at least 1, not 0");
        }
        let files = self.files()?;
        let shard = self.open(&files[0])?;
        Ok(TableScan {
            reader: self.clone(),
            first: (shard.table(Vec::new())?, files[0].clone()),
            files: files.into_iter().skip(1),
            has_yielded: false,
            shard: Some(shard),
            held: Vec::new(),
        })
    }

    /// The files that the sources name: one at least.
    pub(crate) fn files(&self) -> Result<Vec<PathBuf>> {
        if self.sources.is_empty() {
            bail!(Value, "the list of files to read is empty");
        }
        let files = self.sources.iter().map(|source| files_of(source));
        Ok(files.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Each file's format and rows, found without reading a value.
    pub(crate) fn describe(&self) -> Result<Vec<ShardInfo>> {
        nested_map(self.files()?.into_iter(), |path| {
            let Shard { format, rows, .. } = self.open(&path)?;
            Ok(ShardInfo { path, format, rows })
        })
    }

    fn open(&self, path: &Path) -> Result<Shard> {
        Shard::open(path, self.columns.as_deref())
    }
}

/// The tables of [`scan_table`]. It ends at its first error.
pub struct TableScan {
    reader: TableReader,
    files: std::iter::Skip<std::vec::IntoIter<PathBuf>>,
    shard: Option<Shard>,
    /// Rows decoded but not yet yielded.
    held: Vec<Table>,
    /// The first file, and its columns without their rows.
    first: (Table, PathBuf),
    has_yielded: bool,
}

impl TableScan {
    /// The columns and the metadata, without any row.
    pub(crate) fn model(&self) -> Table {
        self.first.0.clone()
    }

    fn next_shard(&mut self) -> Result<Option<Shard>> {
        let Some(path) = self.files.next() else { return Ok(None) };
        let shard = self.reader.open(&path)?;
        check_match((&self.first.0, &self.first.1), (&shard.table(Vec::new())?, &path))?;
        Ok(Some(shard))
    }

    fn advance(&mut self) -> Result<Option<Table>> {
        let wanted = self.reader.batch_rows;
        let mut rows: usize = self.held.iter().map(Table::len).sum();
        while rows < wanted.unwrap_or(1)
            && let Some(shard) = &mut self.shard
        {
            let enough = wanted.map_or(usize::MAX, |n| n.saturating_mul(shard.stored_row_bytes()));
            match shard.next(self.reader.batch_bytes.min(enough.max(1 << 20)))? {
                Some(table) => {
                    rows += table.len();
                    self.held.push(table);
                }
                None => self.shard = self.next_shard()?,
            }
        }
        let is_first = !std::mem::replace(&mut self.has_yielded, true);
        let Some(last) = self.held.pop() else { return Ok(is_first.then(|| self.first.0.clone())) };
        let end = last.len() - rows.saturating_sub(wanted.unwrap_or(rows));
        self.held.push(last.slice(0..end)?);
        let table = Table::concat(&std::mem::take(&mut self.held))?;
        if end < last.len() {
            self.held.push(last.slice(end..last.len())?);
        }
        Ok(Some(table))
    }
}

impl Iterator for TableScan {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        let table = self.advance();
        if table.is_err() {
            (self.shard, self.has_yielded, self.held) = (None, true, Vec::new());
        }
        table.transpose()
    }
}

impl fmt::Debug for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableScan").field("reader", &self.reader).finish_non_exhaustive()
    }
}

/// Refuses a shard whose columns are not those of the first.
fn check_match((first, first_path): (&Table, &Path), (table, path): (&Table, &Path)) -> Result<()> {
    Table::concat(&[first.slice(..0)?, table.slice(..0)?]).map(drop).map_err(|failure| {
        let place = format!("{} does not match {}", path.display(), first_path.display());
        failure.into_format().within(place)
    })
}
