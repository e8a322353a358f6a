//! Tables whose files do not say how many rows they have: JSON, CSV and tar.
//!
//! Such a file is one part, which is measured in *blocks* of stored bytes. A row belongs to the
//! block in which it begins, so readers of neighbouring ranges of blocks give each row once, without
//! knowing of each other. In a compressed file, a byte lies in the block whose inflating yields it.
//!
//! `stored` fetches a file's bytes, `inflate` undoes gzip and zstd, and `stream` hides both. A
//! format's [`Cutter`] takes the rows of one piece after another from that, and `reader` has them
//! parsed side by side.

mod file;
mod inflate;
mod marks;
mod opening;
mod reader;
mod scan;
mod stored;
mod stream;
mod whole;

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use stridewise_core::error::{Error, Result};

use crate::format::Format;
pub(super) use file::{BlockFile, UncountedFile};
pub(super) use marks::PieceMark;
pub(super) use opening::open_uncounted;
pub use reader::{BlockReader, Piece};
pub(super) use scan::BlockScan;
pub(super) use stream::{Borders, ByteStream};

/// Orders depend on it, so it never changes.
pub(super) const BLOCK_BYTES: usize = 512;

/// The most that a piece may inflate to, with the rest of its last row.
pub(super) const MOST_PIECE_BYTES: usize = 1 << 30;

/// The field metadata of a struct that has only the children that are used.
pub(super) const PRUNED: &str = "stridewise.pruned";

/// How the rows of all a table's files are read.
pub(super) struct RowFormat {
    /// What the files have turned out to be.
    pub format: Format,
    pub schema: SchemaRef,
    /// In a plain file.
    pub access: Access,
    pub cutter: Box<MakeCutter>,
}

type MakeCutter = dyn Fn(Arc<BlockFile>, Wanted) -> Box<dyn Cutter> + Send + Sync;

/// How a row in the middle of a file is reached.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Without going through those before it.
    Seek,
    /// By going through those, quickly enough for a shuffle to enter the file at several places.
    Walk,
    /// That costs as much as reading them.
    Sequential,
}

/// The columns that a reader gives.
#[derive(Clone)]
pub(super) struct Wanted {
    /// Some of the format's, or none. A struct may be [`PRUNED`].
    pub schema: SchemaRef,
    /// Whether all columns are meant, so that one which the schema lacks would be lost.
    pub refuses_new_columns: bool,
}

/// Finds where the rows of one file begin. `end` is a stored offset, as [`ByteStream::origin`] is.
pub(super) trait Cutter: Send + Sync {
    /// Passes over the rows that begin before `end`. It is called once, at the start of the file.
    fn skip(&mut self, stream: &mut ByteStream, end: usize) -> Result<()>;

    /// Takes the next rows that begin before `end`. Only one thread can do that, so it leaves all
    /// that it can to the result.
    fn cut(&mut self, stream: &mut ByteStream, end: usize) -> Result<Parse>;
}

pub(super) type Parse = Box<dyn FnOnce() -> Result<Parsed> + Send>;

pub(super) struct Parsed {
    pub batch: RecordBatch,
    /// The rows that are left out because they alone are broken.
    pub bad: Vec<Error>,
}

/// The cause of an error about a sound value that the schema has no place for. Learning from all
/// rows may give it one.
#[derive(Debug)]
pub(super) struct Misfit;

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value does not fit the schema")
    }
}

impl std::error::Error for Misfit {}
