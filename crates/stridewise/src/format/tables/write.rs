//! Writes a table whole, or as its parts come.

use std::fmt;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;

use super::file::TableSink;
use super::options::WriteOptions;
use super::shard::Shard;
use crate::column::arrow::FixedShapes;
use crate::format::Format;
use crate::internal::ErrorMethods;
use crate::store::AtomicFile;
use crate::table::TableEncoder;
use crate::{Error, ErrorKind, Result, Table, error};

/// Rows that do not lie in order are copied to be written, about this many bytes at a time.
const STEP_BYTES: usize = 128 << 20;

/// Writes `table` in the format that the extension names: `.arrow` or `.feather` for an Arrow IPC
/// file, `.arrows` for a stream, or `.parquet`. A failure leaves any old file whole.
pub fn write_table(table: &Table, path: impl AsRef<Path>, options: &WriteOptions) -> Result<()> {
    let mut writer = TableWriter::create(path, options)?;
    writer.fixed = FixedShapes::IfEqual;
    writer.add(table, false).map_err(|failure| writer.blame(failure))?;
    writer.finish()
}

/// Writes tables with the same columns to one file, in bounded memory.
///
/// The file appears on [`finish`](Self::finish). Dropping the writer leaves any old file as it was.
///
/// ```
/// # use stridewise::*;
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("frames.arrow");
/// let mut writer = TableWriter::create(&path, &WriteOptions::new().compression(Compression::Zstd))?;
/// for length in [3, 5] {
///     let frames = Column::from_tensor(Tensor::zeros(&[2, length, 12], DType::Float32)?)?;
///     writer.write(&Table::from_columns([("frames", frames)])?)?;
/// }
/// writer.finish()?;
/// assert_eq!(read_table(&path)?.column("frames")?.get(3)?.unwrap().shape(), [5, 12]);
/// # Ok::<(), Error>(())
/// ```
pub struct TableWriter {
    path: PathBuf,
    /// The same file, should the working directory change.
    absolute: PathBuf,
    format: Format,
    options: WriteOptions,
    fixed: FixedShapes,
    state: State,
}

enum State {
    /// No row has come. An empty table gives the columns only if none ever does.
    Waiting(AtomicFile, Table),
    Writing(Draft),
    Failed,
}

struct Draft {
    sink: Box<dyn TableSink>,
    encoder: TableEncoder,
    /// The rows that gave the columns their types.
    sample: Table,
}

impl TableWriter {
    /// Starts the file that [`write_table`] would write.
    pub fn create(path: impl AsRef<Path>, options: &WriteOptions) -> Result<Self> {
        let path = path.as_ref();
        let create = || -> Result<Self> {
            Ok(Self {
                format: options.check(path)?,
                state: State::Waiting(AtomicFile::create(path)?, Table::default()),
                path: path.to_owned(),
                absolute: std::path::absolute(path)?,
                options: options.clone(),
                fixed: FixedShapes::IfDeclared,
            })
        };
        create().map_err(|failure| failure.within(path.display()))
    }

    /// Adds rows. They keep the first rows' columns, dtypes and ranks; shapes may differ.
    ///
    /// A table that is refused for those changes nothing. After any other error the file is lost.
    pub fn write(&mut self, table: &Table) -> Result<()> {
        self.add(table, true).map_err(|failure| self.blame(failure))
    }

    /// Completes the file and puts it in its place.
    pub fn finish(mut self) -> Result<()> {
        let mut finish = || {
            let sink = match std::mem::replace(&mut self.state, State::Failed) {
                State::Waiting(file, empty) => {
                    let encoder = TableEncoder::new(&empty, self.options.dialect, self.fixed)?;
                    self.options.sink(file, self.format, encoder.schema())?
                }
                State::Writing(draft) => draft.sink,
                State::Failed => return Err(lost()),
            };
            sink.finish()?.commit()
        };
        finish().map_err(|failure| self.blame(failure))
    }

    /// Unless told to `detach`, the sink may refer to the table's memory until it finishes.
    fn add(&mut self, table: &Table, detach: bool) -> Result<()> {
        if let (State::Waiting(_, empty), true) = (&mut self.state, table.is_empty()) {
            *empty = table.clone();
            return Ok(());
        }
        let step = step_rows(table)?;
        let part = |start: usize| match step < table.len() {
            true => table.slice(start..table.len().min(start + step)),
            false => Ok(table.clone()),
        };
        let (mut draft, batches) = self.admit(table, &part(0)?)?;
        draft.write(batches)?;
        for start in (step..table.len()).step_by(step) {
            draft.write(draft.encoder.encode(&part(start)?)?)?;
        }
        if detach {
            draft.sink.detach()?;
        }
        self.state = State::Writing(draft);
        Ok(())
    }

    /// Encodes the `first` part of `table`, and only if that works takes a draft that it suits.
    fn admit(&mut self, table: &Table, first: &Table) -> Result<(Draft, Vec<RecordBatch>)> {
        let row = table.slice(0..table.len().min(1))?;
        let (model, sample) = match &self.state {
            State::Failed => return Err(lost()),
            State::Waiting(..) => (table.clone(), row),
            State::Writing(Draft { encoder, sample, .. }) => match encoder.encode(first) {
                Ok(batches) => match std::mem::replace(&mut self.state, State::Failed) {
                    State::Writing(draft) => return Ok((draft, batches)),
                    _ => return Err(lost()),
                },
                // Perhaps only a fixed shape stands in the way.
                Err(refusal) if refusal.kind() == ErrorKind::Value => {
                    let joined = |rows: &Table| Table::concat(&[sample.clone(), rows.clone()]);
                    let looser = joined(table).and_then(|model| {
                        self.encoder_for(&model)?.encode(first)?;
                        Ok((model, joined(&row)?))
                    });
                    looser.map_err(|_| refusal)?
                }
                Err(failure) => return Err(failure),
            },
        };
        let encoder = self.encoder_for(&model)?;
        let batches = encoder.encode(first)?;
        let (file, earlier) = match std::mem::replace(&mut self.state, State::Failed) {
            State::Waiting(file, _) => (file, None),
            State::Writing(old) => (AtomicFile::create(&self.absolute)?, Some(old.sink.finish()?)),
            State::Failed => return Err(lost()),
        };
        let sink = self.options.sink(file, self.format, encoder.schema())?;
        let mut draft = Draft { sink, encoder, sample };
        // A file has one schema, so the rows before a column turned ragged are written again.
        if let Some(mut earlier) = earlier {
            let mut rows = Shard::open(earlier.draft()?, None)?;
            while let Some(table) = rows.next(self.options.batch_bytes)? {
                draft.write(draft.encoder.encode(&table)?)?;
            }
        }
        Ok((draft, batches))
    }

    fn encoder_for(&self, model: &Table) -> Result<TableEncoder> {
        TableEncoder::new(model, self.options.dialect, self.fixed)
    }

    /// Names the file, unless the fault is of one that the rows came from.
    fn blame(&self, failure: Error) -> Error {
        if failure.kind() == ErrorKind::Format {
            failure
        } else {
            failure.within(self.path.display())
        }
    }
}

impl Draft {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        batches.into_iter().try_for_each(|batch| self.sink.write(batch))
    }
}

impl fmt::Debug for TableWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableWriter").field("path", &self.path).finish_non_exhaustive()
    }
}

fn lost() -> Error {
    error!(Value, "the file cannot be completed, since an earlier write failed")
}

/// How many rows hold about [`STEP_BYTES`] of tensors, going by a sample.
fn step_rows(table: &Table) -> Result<usize> {
    let sample = (0..table.len()).step_by(table.len().div_ceil(64).max(1));
    let mut nbytes = 0_usize;
    for name in table.tensor_names() {
        let column = table.column(name)?;
        for row in sample.clone() {
            nbytes = nbytes.saturating_add(column.get(row)?.map_or(0, |row| row.layout().nbytes()));
        }
    }
    Ok((STEP_BYTES * sample.len() / nbytes.max(1)).max(1))
}
