//! Which table to read, and how.

use std::error::Error as _;
use std::fmt;
use std::path::{Path, PathBuf};

use stridewise_core::error::{Error, ErrorKind, Result, bail};
use stridewise_store::storage::Storage;
use stridewise_store::url::shown;

use super::Runs;
use super::blocks::Misfit;
use super::format_options::{FormatOptions, Quoting};
use super::listing::{Choice, Listing, Spelling, table_files};
use super::scan::{ScanSizes, TableScan};
use super::shards::Shards;
use crate::column::Dialect;
use crate::table::{Table, TableReference};

/// Reads a table from a file, a folder of shards or a glob, at a path or URL. The files are Arrow IPC,
/// Parquet, JSON Lines, JSON, CSV, TSV, WebDataset tar or Megatron datasets.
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
/// # use stridewise_table::column::Column;
/// # use stridewise_table::table::Table;
/// # use stridewise_table::format::tables::{TableReader, WriteOptions, write_table};
/// # use stridewise_core::tensor::Tensor;
/// # let folder = tempfile::tempdir()?;
/// let pixels = Column::from_tensor(Tensor::from_vec(vec![0_u8; 40], &[10, 2, 2])?)?;
/// let table = Table::from_columns([("pixels", pixels)])?;
/// write_table(&table, folder.path().join("part-0.arrow"), &WriteOptions::new())?;
///
/// let scan = TableReader::new([folder.path()]).columns(["pixels"]).batch_rows(4).scan()?;
/// let lengths = scan.map(|table| table.map(|table| table.len())).collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(lengths, [4, 4, 2]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone)]
pub struct TableReader {
    sources: Vec<PathBuf>,
    storage: Storage,
    choice: Choice,
    columns: Option<Vec<String>>,
    sizes: ScanSizes,
    options: FormatOptions,
    schema: Option<Table>,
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
            options: FormatOptions::default(),
            schema: None,
        }
    }

    /// How URLs are reached: credentials, an endpoint and the like.
    pub fn storage(mut self, storage: Storage) -> Self {
        self.storage = storage;
        self
    }

    /// Reads only the files of this split, such as `"train"`, by the dataset card or else by their
    /// names. A folder or glob that mixes splits needs it.
    pub fn split(mut self, name: impl Into<String>) -> Self {
        self.choice.split = Some(name.into());
        self
    }

    /// Reads this configuration of the dataset card, or without a card the subfolder of this name.
    pub fn config(mut self, name: impl Into<String>) -> Self {
        self.choice.config = Some(name.into());
        self
    }

    /// Reads the files of this format, also where they lack its extension: `"parquet"`, `"arrow"`,
    /// `"jsonl"`, `"json"`, `"csv"`, `"tsv"` or `"tar"`.
    pub fn format(mut self, name: impl Into<String>) -> Self {
        self.choice.format = Some(name.into());
        self
    }

    /// Gives JSON, CSV or tar the columns and types of this table, which needs no row. Other keys and
    /// fields are passed over. By default the types are learnt from the files.
    pub fn schema(mut self, schema: Table) -> Self {
        self.schema = Some(schema);
        self
    }

    /// What lies between the fields of CSV or TSV, if not a comma or a tab.
    pub fn separator(mut self, separator: char) -> Self {
        self.options.separator = Some(separator);
        self
    }

    /// What encloses fields of CSV or TSV, if not a double quote. With `None`, quotes are only text.
    pub fn quote_char(mut self, quote: Option<char>) -> Self {
        self.options.quoting = match quote {
            Some('"') => Quoting::Usual,
            Some(other) => Quoting::By(other),
            None => Quoting::None,
        };
        self
    }

    /// The names of the columns of CSV or TSV whose files have no header.
    pub fn names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.names = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Learns types from all rows, which takes a pass over the files.
    #[doc(hidden)]
    pub fn learning_from_all(mut self) -> Self {
        self.options.learns_from_all = true;
        self
    }

    /// Reads flat files of tokens, as these `runs`.
    #[doc(hidden)]
    pub fn tokens(mut self, runs: Runs) -> Self {
        self.choice.is_flat_tokens = true;
        self.options.runs = Some(runs);
        self
    }

    /// Passes over a folder's files of text and tar.
    #[doc(hidden)]
    pub fn only_columnar(mut self) -> Self {
        self.choice.is_only_columnar = true;
        self
    }

    /// Whether `key=value` folders below the source become columns, as they do by default. Asking
    /// for them also lets `split=train` and `split=test` folders be read together.
    pub fn hive(mut self, hive: bool) -> Self {
        self.choice.hive = Some(hive);
        self
    }

    /// Makes errors name the command's flags.
    #[doc(hidden)]
    pub fn naming_flags(mut self) -> Self {
        self.choice.spelling = Spelling::Flags;
        self
    }

    /// Whether several splits and configurations are read together, with a warning.
    #[doc(hidden)]
    pub fn allow_mixing(mut self, is_allowed: bool) -> Self {
        self.choice.allows_mixing = is_allowed;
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

    /// The whole table. Types that the files do not state are those that fit all rows.
    pub fn read(&self) -> Result<Table> {
        let mut listing = self.list_if_any()??;
        listing.options.may_learn_again = true;
        let read = |listing| Shards::new(listing, self.columns.as_deref())?.read();
        // The first rows mostly tell the types, and trying those saves a pass over the files.
        let may_fit_others = |error: &Error| {
            error.kind() == ErrorKind::Key
                || error.source().is_some_and(|cause| cause.is::<Misfit>())
        };
        match read(listing.clone()) {
            Err(error) if self.schema.is_none() && may_fit_others(&error) => {
                listing.options.learns_from_all = true;
                read(listing)
            }
            outcome => outcome,
        }
    }

    /// The rows in order, a table at a time. A source without rows gives one empty table.
    pub fn scan(&self) -> Result<TableScan> {
        if self.sizes.batch_bytes == 0 || self.sizes.batch_rows == Some(0) {
            bail!(Value, "batch_bytes and batch_rows must be at least 1, not 0");
        }
        TableScan::of_listing(self.list_if_any()??, self.columns.as_deref(), self.sizes)
    }

    /// The files, opened as far as their footers.
    #[doc(hidden)]
    pub fn shards(&self) -> Result<Shards> {
        self.shards_if_any()?
    }

    /// As [`shards`](Self::shards). The inner error is that of a source without any table, which
    /// may hold files of another kind.
    #[doc(hidden)]
    pub fn shards_if_any(&self) -> Result<Result<Shards>> {
        match self.list_if_any()? {
            Ok(listing) => Shards::new(listing, self.columns.as_deref()).map(Ok),
            Err(no_table) => Ok(Err(no_table)),
        }
    }

    fn list_if_any(&self) -> Result<Result<Listing>> {
        let schema = self.schema.as_ref().map(|table| table.slice(..0)?.to_batches(Dialect::Keep));
        let options = FormatOptions {
            format: self.choice.format.clone(),
            schema: schema.transpose()?.map(|(schema, _)| schema),
            spelling: self.choice.spelling,
            ..self.options.clone()
        };
        table_files(&self.sources, &self.storage, &self.choice, options)
    }

    /// The table that `Table::to_reference` took apart, with its files mapped again.
    #[doc(hidden)]
    pub fn reopen(reference: TableReference) -> Result<Table> {
        Table::from_reference(reference, |path, columns| {
            Self::new([path]).columns(columns.iter().copied()).read()
        })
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
