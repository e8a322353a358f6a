//! Writing tables.

use std::path::Path;

use super::Format;
pub use crate::format::tables::{Written, prepare_shard_folder};
use crate::{Result, TableWriter, WriteOptions};

pub trait WriteOptionsMethods {
    fn format_for(path: &Path) -> Option<Format>;
}

impl WriteOptionsMethods for WriteOptions {
    fn format_for(path: &Path) -> Option<Format> {
        Self::format_for(path)
    }
}

pub trait TableWriterMethods {
    fn finish_counting(self) -> Result<Written>;
}

impl TableWriterMethods for TableWriter {
    fn finish_counting(self) -> Result<Written> {
        Self::finish_counting(self)
    }
}
