//! What the readers and the writers of each format have in common.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::SchemaRef;
use stridewise_core::error::{Result, bail};
use stridewise_core::guard::guarded;
use stridewise_core::memory::Buffer;
use stridewise_store::atomic::AtomicFile;
use stridewise_store::file::StoredFile;

use super::Compression;
use super::blocks::UncountedFile;
use super::read_ahead::ReadAhead;

/// About the bytes that a piece decodes to. Shuffled orders depend on it, so it never changes.
pub(super) const PIECE_BYTES: usize = 2 << 20;

/// How many of the bytes before a footer go into a file's digest. Footers alone are often the same
/// for different values.
pub(super) const SAMPLE_BYTES: usize = 1 << 10;

/// Rows that decode without any others: a row group or a record batch. A file that does not count its
/// rows is one part, and its blocks stand for them here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// How many rows it has.
    pub rows: usize,
    /// About the bytes that all its columns decode to.
    pub bytes: u64,
    /// It is read in pieces that begin at the multiples of this, which is at least 1.
    pub piece_rows: usize,
    /// Whether a piece can be read without going through those before it.
    pub is_seekable: bool,
}

impl Part {
    /// A part in equal pieces of [`PIECE_BYTES`] at most.
    pub(super) fn in_pieces(rows: usize, nbytes: usize, is_seekable: bool) -> Self {
        let pieces = nbytes.div_ceil(PIECE_BYTES).max(1);
        Self { rows, bytes: nbytes as u64, piece_rows: rows.div_ceil(pieces).max(1), is_seekable }
    }
}

/// A table file of which only the metadata has been read.
pub(super) trait TableFile: Send + Sync {
    fn schema(&self) -> &SchemaRef;

    fn parts(&self) -> Vec<Part>;

    /// The codec of most of it, or the nearest one that we can write.
    fn compression(&self) -> Option<Compression> {
        None
    }

    /// Whether its values lie in it as they do in memory, and its name alone opens it again.
    fn is_mappable(&self) -> bool {
        false
    }

    /// A hash of its metadata and of a sample of its other bytes.
    fn digest(&self) -> u128;

    /// What it takes to read these `columns` of a whole part.
    fn cost(&self, part: usize, columns: &[usize]) -> Result<Cost>;

    /// What each of these `columns` of a part decodes to. It reads nothing, and is the same
    /// wherever the file is.
    fn sizes(&self, part: usize, columns: &[usize]) -> Result<Vec<ColumnSize>>;

    /// What the selected columns of a part with rows decode to, judged from a small read. It is for
    /// those whose [`sizes`](Self::sizes) are guesses, and is the same wherever the file is too.
    fn sampled_size(self: Arc<Self>, part: usize, selection: Arc<Selection>) -> Result<usize> {
        Ok(self.sizes(part, &selection.columns)?.iter().map(|size| size.bytes).sum())
    }

    /// Starts fetching, and does not wait.
    fn open(self: Arc<Self>, request: Request) -> Result<Box<dyn BatchReader>>;

    /// What reads it in place of [`open`](Self::open), if its rows are not counted.
    fn uncounted(&self) -> Result<&UncountedFile> {
        bail!(Type, "its rows are counted, so it is not read by blocks")
    }
}

/// In bytes, as far as the metadata tells.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub fetched: usize,
    pub allocated: usize,
    /// What a reader of pieces keeps from one to the next. It is the same wherever the file is.
    pub held: usize,
}

/// The bytes that one column of a part decodes to.
#[derive(Clone, Copy)]
pub(super) struct ColumnSize {
    pub bytes: usize,
    /// Whether the metadata does not tell, so that the truth may be many times as much.
    pub is_guess: bool,
}

/// The columns that are wanted of a file. The readers of its parts share it.
pub(super) struct Selection {
    /// Ascending.
    pub columns: Vec<usize>,
    /// Of those columns alone.
    pub schema: SchemaRef,
    /// All of a local file, once a reader has asked for it.
    pub mapping: OnceLock<Buffer>,
}

impl Selection {
    /// All of `file`, if it is local. It is mapped once, however many parts are read.
    pub fn mapping_of(&self, file: &StoredFile) -> Result<Option<Buffer>> {
        if file.is_local() && self.mapping.get().is_none() {
            _ = self.mapping.set(file.whole()?);
        }
        Ok(self.mapping.get().cloned())
    }
}

/// Which rows of a file to read, and how far ahead.
#[derive(Clone)]
pub(super) struct Request {
    pub selection: Arc<Selection>,
    pub part: usize,
    /// Within the part, and not empty.
    pub rows: Range<usize>,
    pub read_ahead: ReadAhead,
    /// Whether text that is stored with a dictionary may come as one, whatever its type in the schema.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    pub keeps_dictionaries: bool,
}

/// The rows of a [`Request`], front to back. After an error it can only be dropped.
pub(super) trait BatchReader: Send + Sync {
    /// Asks for as many bytes as its read-ahead allows by now, and does not wait. On opening it asked only
    /// for the first, since it could not tell how many readers would share the budget.
    fn fetch_ahead(&mut self);

    /// Waits for the first bytes. With [`ReadAhead::Whole`] nothing is left to wait for, so that the
    /// pool's threads, which Ctrl-C does not reach, may decode the rest.
    fn arrive(&mut self) -> Result<()>;

    /// The next rows: from 1 to `rows` of them, and about `nbytes` at most.
    fn next(&mut self, rows: usize, nbytes: usize) -> Result<Option<RecordBatch>>;
}

/// A table file in the making. After an error it can only be dropped.
pub(super) trait TableSink: Send {
    fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Lets go of the memory of the batches written, which their owners may then change.
    fn detach(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<AtomicFile>;
}

/// A batch of so many `rows`, which it keeps even without any column.
pub(super) fn batch_of(
    schema: &SchemaRef,
    arrays: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    guarded(|| RecordBatch::try_new_with_options(schema.clone(), arrays, &options))
}
