//! How a table is to be written.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use arrow_ipc::CompressionType;
use arrow_schema::SchemaRef;
use stridewise_core::error::{Error, Result, bail};
use stridewise_store::atomic::AtomicFile;
use stridewise_store::storage::Storage;

use super::file::TableSink;
use super::ipc::IpcWriter;
use super::listing::format_by_name;
use crate::column::Dialect;
use crate::format::Format;

/// A codec for a table file. Arrow IPC has the first two, and cannot be mapped once compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Zstandard: small, and quick to read.
    Zstd,
    /// LZ4: the quickest.
    Lz4,
    /// Snappy, which most Parquet writers use.
    Snappy,
    /// Gzip: slow, but known to the oldest readers.
    Gzip,
}

impl Compression {
    const ALL: [Self; 4] = [Self::Zstd, Self::Lz4, Self::Snappy, Self::Gzip];

    /// The name that [`str::parse`] takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
            Self::Snappy => "snappy",
            Self::Gzip => "gzip",
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let Some(codec) = Self::ALL.into_iter().find(|c| c.name().eq_ignore_ascii_case(name))
        else {
            let known = Self::ALL.map(Self::name).join(", ");
            bail!(Value, "unknown compression {name:?}; the codecs are {known}");
        };
        Ok(codec)
    }
}

/// The options of [`write_table`](super::write_table) and [`TableWriter`](super::TableWriter).
#[derive(Clone, Debug)]
pub struct WriteOptions {
    pub(super) dialect: Option<Dialect>,
    /// For the columns that do not become plain lists, if no dialect is asked for.
    pub(super) default_dialect: Dialect,
    compression: Option<Compression>,
    batch_bytes: usize,
    pub(super) shard_bytes: Option<usize>,
    pub(super) storage: Storage,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            dialect: None,
            default_dialect: Dialect::Arrow,
            compression: None,
            batch_bytes: 64 << 20,
            shard_bytes: None,
            storage: Storage::default(),
        }
    }
}

impl WriteOptions {
    /// Uncompressed, with Arrow's canonical tensor types. Rows of rank 1, and in Parquet columns with
    /// null rows, are plain lists, which more libraries read.
    pub fn new() -> Self {
        Self::default()
    }

    /// How all tensors are stored.
    pub fn dialect(mut self, dialect: impl Into<Option<Dialect>>) -> Self {
        self.dialect = dialect.into();
        self
    }

    /// Unless a dialect is asked for, keeps the type that each column came in, if other libraries
    /// can read its rows in that type.
    #[doc(hidden)]
    pub fn keeping_types(mut self) -> Self {
        self.default_dialect = Dialect::Keep;
        self
    }

    /// The codec, if any.
    pub fn compression(mut self, compression: impl Into<Option<Compression>>) -> Self {
        self.compression = compression.into();
        self
    }

    /// The most bytes in a record batch or row group before compression, unless one row has more:
    /// 64 MiB by default.
    pub fn batch_bytes(mut self, nbytes: usize) -> Self {
        self.batch_bytes = nbytes;
        self
    }

    /// Writes numbered shards, each with at most this many bytes before compression unless one row
    /// has more. The file's name must have a place for the number, as `part-{:05}.parquet` does.
    ///
    /// The shards replace those of an earlier table of that name, even if it had more. It is an
    /// error if the folder holds other files that would be read as part of the same table.
    pub fn shard_bytes(mut self, nbytes: usize) -> Self {
        self.shard_bytes = Some(nbytes);
        self
    }

    /// How a URL is reached.
    pub fn storage(mut self, storage: Storage) -> Self {
        self.storage = storage;
        self
    }

    /// The table format that the extension of `path` asks for.
    #[doc(hidden)]
    pub fn format_for(path: &Path) -> Option<Format> {
        format_by_name(path)
    }

    /// The format of `path`, if the options suit it.
    pub(super) fn check(&self, path: &Path) -> Result<Format> {
        if self.batch_bytes == 0 {
            bail!(Value, "batch_bytes must be at least 1, not 0");
        }
        if self.shard_bytes == Some(0) {
            bail!(Value, "shard_bytes must be at least 1, not 0");
        }
        match format_by_name(path) {
            Some(Format::Parquet) if cfg!(feature = "parquet") => Ok(Format::Parquet),
            Some(Format::Parquet) => bail!(Value, "this build lacks the \"parquet\" feature"),
            Some(ipc) => self.ipc_codec().map(|_| ipc),
            None => bail!(Value, "a table's extension is .arrow, .feather, .arrows or .parquet"),
        }
    }

    pub(super) fn sink(
        &self,
        file: AtomicFile,
        format: Format,
        schema: &SchemaRef,
    ) -> Result<Box<dyn TableSink>> {
        super::schema::check_depth(schema)?;
        #[cfg(feature = "parquet")]
        if format == Format::Parquet {
            let writer = super::parquet::ParquetWriter::new;
            return Ok(Box::new(writer(file, schema, self.compression, self.batch_bytes)?));
        }
        Ok(Box::new(IpcWriter::new(file, format, schema, self.ipc_codec()?, self.batch_bytes)?))
    }

    fn ipc_codec(&self) -> Result<Option<CompressionType>> {
        Ok(match self.compression {
            None => None,
            Some(Compression::Zstd) => Some(CompressionType::ZSTD),
            Some(Compression::Lz4) => Some(CompressionType::LZ4_FRAME),
            Some(other) => bail!(Value, "Arrow IPC has no {other} compression, but zstd and lz4"),
        })
    }
}
