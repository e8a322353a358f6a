//! Writes a table whole, or as its parts come.

mod earlier;
mod files;
mod pattern;

use std::fmt;
use std::path::Path;

use arrow_array::RecordBatch;
use stridewise_core::error::{Error, ErrorKind, Result, bail, error};
use stridewise_core::process::process_id;
use stridewise_core::warnings::warn;
use stridewise_store::atomic::AtomicFile;
use stridewise_store::location::Location;

use super::TableReader;
use super::file::TableSink;
use super::measure::{batch_bytes, greatest, split_front};
use super::options::WriteOptions;
use crate::column::arrow::FixedShapes;
use crate::format::Format;
use crate::table::{Table, TableEncoder};
use files::Files;
pub use files::{Written, prepare_shard_folder};

/// Rows that do not lie in order are copied to be written, about this many bytes at a time.
const STEP_BYTES: usize = 128 << 20;

/// Writes `table` to a path or a URL, in the format that the extension names: `.arrow` or
/// `.feather` for an Arrow IPC file, `.arrows` for a stream, or `.parquet`. A failure leaves any
/// old file whole.
pub fn write_table(table: &Table, path: impl AsRef<Path>, options: &WriteOptions) -> Result<()> {
    let mut writer = TableWriter::start(path.as_ref(), options, Tables::One)?;
    writer.write(table)?;
    writer.finish()
}

/// Writes tables with the same columns to one file, or to shards, in bounded memory.
///
/// The file appears on [`finish`](Self::finish). Dropping the writer leaves any old file as it was,
/// and queues a [warning](stridewise_core::warnings::take_warnings) that its rows are lost.
///
/// ```
/// # use stridewise_table::column::Column;
/// # use stridewise_table::format::tables::{Compression, TableWriter, WriteOptions, read_table};
/// # use stridewise_core::dtype::DType;
/// # use stridewise_table::table::Table;
/// # use stridewise_core::tensor::Tensor;
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("frames.arrow");
/// let mut writer = TableWriter::create(&path, &WriteOptions::new().compression(Compression::Zstd))?;
/// for length in [3, 5] {
///     let frames = Column::from_tensor(Tensor::zeros(&[2, length, 12], DType::Float32)?)?;
///     writer.write(&Table::from_columns([("frames", frames)])?)?;
/// }
/// writer.finish()?;
/// assert_eq!(read_table(&path)?.column("frames")?.get(3)?.unwrap().shape(), [5, 12]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
pub struct TableWriter {
    files: Files,
    format: Format,
    options: WriteOptions,
    tables: Tables,
    /// The process that made it. A forked child must leave the files alone.
    process: u32,
    /// How the rows so far are encoded, once any have come.
    encoder: Option<TableEncoder>,
    /// The latest table without rows, which gives the columns only if no row ever comes.
    empty: Table,
    /// `None` once a failure has lost the file.
    draft: Option<Draft>,
    warns_if_dropped: bool,
}

/// How many tables a writer is given.
#[derive(Clone, Copy, PartialEq)]
enum Tables {
    /// One, which outlives the writer and settles the schema.
    One,
    Many,
}

/// The file in the making.
enum Draft {
    /// It has no row, and so no schema yet.
    Blank(AtomicFile),
    /// It has rows of so many bytes.
    Begun(Box<dyn TableSink>, usize),
}

impl TableWriter {
    /// Starts the file that [`write_table`] would write. For a URL it is made in the temporary
    /// folder, and uploaded when it is complete.
    pub fn create(path: impl AsRef<Path>, options: &WriteOptions) -> Result<Self> {
        Self::start(path.as_ref(), options, Tables::Many)
    }

    fn start(path: &Path, options: &WriteOptions, tables: Tables) -> Result<Self> {
        let location = options.storage.locate(path)?;
        let start = || -> Result<Self> {
            let format = options.check(location.path())?;
            let is_sharded = options.shard_bytes.is_some();
            let files = Files::new(location.clone(), is_sharded, tables == Tables::Many)?;
            Ok(Self {
                draft: Some(Draft::Blank(files.start()?)),
                files,
                format,
                options: options.clone(),
                tables,
                process: process_id(),
                encoder: None,
                empty: Table::default(),
                warns_if_dropped: tables == Tables::Many,
            })
        };
        start().map_err(|failure| failure.within(&location))
    }

    /// Adds rows. They keep the first rows' columns and ranks. Shapes may differ, and so may the
    /// widths of numbers; a column that turns out to hold no tensors stays an Arrow column.
    ///
    /// A table that is refused for its types changes nothing. After any other error the file is
    /// lost.
    pub fn write(&mut self, table: &Table) -> Result<()> {
        self.add(table).map_err(|failure| self.blame(failure))
    }

    /// Completes the file and puts it in its place.
    pub fn finish(self) -> Result<()> {
        self.finish_counting().map(drop)
    }

    /// For an owner that itself tells its user when the rows are given up.
    #[doc(hidden)]
    pub fn quiet_if_dropped(mut self) -> Self {
        self.warns_if_dropped = false;
        self
    }

    /// Whether dropping it now would lose a file that could still be completed.
    #[doc(hidden)]
    pub fn is_unfinished(&self) -> bool {
        self.check_usable().is_ok()
    }

    /// The shards of an earlier table, which these will replace.
    #[doc(hidden)]
    pub fn earlier_shards(&self) -> &[Location] {
        &self.files.earlier.shards
    }

    /// [`finish`](Self::finish), which also tells what was written.
    #[doc(hidden)]
    pub fn finish_counting(mut self) -> Result<Written> {
        let mut finish = || {
            let sink = match self.take_draft()? {
                Draft::Blank(file) => self.sink(file, &self.encoder_for(&self.empty)?)?,
                Draft::Begun(sink, _) => sink,
            };
            self.files.add(sink.finish()?)?;
            self.files.commit()
        };
        finish().map_err(|failure| self.blame(failure))
    }

    fn add(&mut self, table: &Table) -> Result<()> {
        self.check_usable()?;
        if table.is_empty() {
            self.encoder.iter().try_for_each(|encoder| encoder.check_names(table))?;
            self.empty = table.clone();
            return Ok(());
        }
        let encoder = self.encoder_for(table)?;
        let mut steps = steps(table).map(|step| encoder.encode(&step?));
        // Up to here, a failure has changed nothing.
        let first = steps.next().transpose()?;
        let mut draft = self.take_draft()?;
        if self.encoder.as_ref().is_some_and(|earlier| earlier.schema() != encoder.schema()) {
            draft = self.rewrite(draft, &encoder)?;
        }
        for batches in first.map(Ok).into_iter().chain(steps) {
            draft = self.append(draft, batches?, &encoder)?;
        }
        if let (Draft::Begun(sink, _), Tables::Many) = (&mut draft, self.tables) {
            sink.detach()?;
        }
        (self.draft, self.encoder) = (Some(draft), Some(encoder));
        Ok(())
    }

    /// A file has one schema, so when that grows looser, the file's rows are written again. Shards
    /// that are complete keep theirs, which readers join to the others.
    fn rewrite(&mut self, draft: Draft, encoder: &TableEncoder) -> Result<Draft> {
        let Draft::Begun(sink, _) = draft else { return Ok(draft) };
        let mut earlier = sink.finish()?;
        let reader = TableReader::new([earlier.read_back()?.location().path()]);
        let mut draft = Draft::Blank(self.files.start()?);
        for table in reader.scan()? {
            draft = self.append(draft, encoder.encode(&table?)?, encoder)?;
        }
        Ok(draft)
    }

    /// Writes batches, and goes on to the next shard whenever one is full.
    fn append(
        &mut self,
        mut draft: Draft,
        batches: Vec<RecordBatch>,
        encoder: &TableEncoder,
    ) -> Result<Draft> {
        let limit = self.options.shard_bytes.unwrap_or(usize::MAX);
        for mut batch in batches {
            while batch.num_rows() > 0 {
                let (mut sink, held) = match draft {
                    Draft::Blank(file) => (self.sink(file, encoder)?, 0),
                    Draft::Begun(full, held) if held + batch_bytes(&batch, 1) > limit => {
                        self.files.add(full.finish()?)?;
                        (self.sink(self.files.start()?, encoder)?, 0)
                    }
                    Draft::Begun(sink, held) => (sink, held),
                };
                let fits = |rows| held + batch_bytes(&batch, rows) <= limit;
                let rows = greatest(batch.num_rows(), fits);
                let held = held + batch_bytes(&batch, rows);
                sink.write(split_front(&mut batch, rows))?;
                draft = Draft::Begun(sink, held);
            }
        }
        Ok(draft)
    }

    /// The encoder that suits the rows so far and those of `table`.
    fn encoder_for(&self, table: &Table) -> Result<TableEncoder> {
        let fixed = match self.tables {
            Tables::One => FixedShapes::IfEqual,
            Tables::Many => FixedShapes::IfDeclared,
        };
        if let Some(earlier) = &self.encoder {
            return earlier.admitting(table);
        }
        let WriteOptions { dialect, default_dialect, storage, .. } = &self.options;
        self.files.earlier.check_columns(&table.column_names(), storage)?;
        match *dialect {
            Some(dialect) => TableEncoder::new(table, dialect, fixed),
            None => {
                let is_parquet = self.format == Format::Parquet;
                TableEncoder::by_default(table, *default_dialect, fixed, is_parquet)
            }
        }
    }

    fn sink(&self, file: AtomicFile, encoder: &TableEncoder) -> Result<Box<dyn TableSink>> {
        self.options.sink(file, self.format, encoder.schema())
    }

    /// The file counts as lost until the draft is put back.
    fn take_draft(&mut self) -> Result<Draft> {
        self.check_usable()?;
        self.draft.take().ok_or_else(lost)
    }

    fn check_usable(&self) -> Result<()> {
        if self.process != process_id() {
            bail!(Value, "the writer belongs to the process that forked this one; make another");
        }
        self.draft.as_ref().map(drop).ok_or_else(lost)
    }

    /// Names the file, unless the fault is of one that the rows came from.
    fn blame(&self, failure: Error) -> Error {
        match failure.kind() {
            ErrorKind::Format => failure,
            _ => failure.within(&self.files.location),
        }
    }
}

impl Drop for TableWriter {
    fn drop(&mut self) {
        if self.warns_if_dropped && self.is_unfinished() {
            let file = &self.files.location;
            warn(format!(
                "{file} was not written, since its TableWriter was dropped before finish"
            ));
        }
    }
}

impl fmt::Debug for TableWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableWriter").field("path", &self.files.location).finish_non_exhaustive()
    }
}

fn lost() -> Error {
    error!(Value, "the file cannot be completed, since an earlier write failed; start a new writer")
}

/// The rows of `table` in slices of about [`STEP_BYTES`].
fn steps(table: &Table) -> impl Iterator<Item = Result<Table>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rows = (start < table.len()).then(|| table.rows_within(start, STEP_BYTES).max(1))?;
        start += rows;
        Some(if rows == table.len() { Ok(table.clone()) } else { table.slice(start - rows..start) })
    })
}
