//! Reading tables.

use std::path::PathBuf;

pub use crate::format::Format;
pub use crate::format::tables::{
    Part, PartReader, ShardInfo, Shards, Spelling, silence_caught_panics,
};
use crate::{Result, Table, TableReader, TableScan};

pub trait TableReaderMethods {
    fn files(&self) -> Result<Vec<PathBuf>>;
}

impl TableReaderMethods for TableReader {
    fn files(&self) -> Result<Vec<PathBuf>> {
        Self::files(self)
    }
}

pub trait TableScanMethods {
    fn model(&self) -> Table;
}

impl TableScanMethods for TableScan {
    fn model(&self) -> Table {
        Self::model(self)
    }
}
