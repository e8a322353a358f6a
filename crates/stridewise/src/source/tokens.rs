//! Flat files of tokens, as a table of runs of one length.

use std::path::Path;

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_store::storage::Storage;
use stridewise_table::format::tables::{Runs, TableReader};

use super::LazyTable;

/// A table of `input_ids`: each file's tokens, cut into runs of `length`. What is left at a file's end
/// is no row.
///
/// `source` is a file, a folder or a glob, at a path or a URL. The files are llm.c's, npy files, or
/// the `.bin` files of Megatron. [`TokenReader`] has the options, and reads bare files too.
pub fn open_tokens(source: impl AsRef<Path>, length: usize) -> Result<LazyTable> {
    TokenReader::new([source], length).open()
}

/// The sources and the options of [`open_tokens`].
///
/// ```no_run
/// # use stridewise::{DType, TokenReader};
/// let runs = TokenReader::new(["train.bin"], 1025).stride(1024).dtype(DType::UInt16).open()?;
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TokenReader {
    files: TableReader,
    length: usize,
    stride: usize,
    dtype: Option<DType>,
}

impl TokenReader {
    /// Reads runs of `length` tokens from each source in turn. A folder gives its `.bin` or its `.npy`
    /// files.
    pub fn new(sources: impl IntoIterator<Item = impl AsRef<Path>>, length: usize) -> Self {
        Self { files: TableReader::new(sources), length, stride: length, dtype: None }
    }

    /// Runs start at the multiples of this in each file. By default it is their length.
    pub fn stride(mut self, stride: usize) -> Self {
        self.stride = stride;
        self
    }

    /// The type of the stored tokens, which files without a header need. It is an error if a header
    /// says otherwise.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Reads only the files of this split, by their names. A folder or glob that mixes splits needs
    /// it.
    pub fn split(mut self, name: impl Into<String>) -> Self {
        self.files = self.files.split(name);
        self
    }

    /// How URLs are reached: credentials, an endpoint and the like.
    pub fn storage(mut self, storage: Storage) -> Self {
        self.files = self.files.storage(storage);
        self
    }

    /// Reads the files' headers.
    pub fn open(&self) -> Result<LazyTable> {
        let runs = Runs::new(self.length, self.stride, self.dtype)?;
        LazyTable::new(&self.files.clone().tokens(runs))
    }
}
