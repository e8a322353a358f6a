//! Reading tables.

use std::path::PathBuf;

pub use crate::format::Format;
pub use crate::format::tables::ShardInfo;
use crate::{Result, Table, TableReader, TableScan};

pub trait TableReaderMethods {
    fn files(&self) -> Result<Vec<PathBuf>>;
    fn describe(&self) -> Result<Vec<ShardInfo>>;
}

impl TableReaderMethods for TableReader {
    fn files(&self) -> Result<Vec<PathBuf>> {
        Self::files(self)
    }
    fn describe(&self) -> Result<Vec<ShardInfo>> {
        Self::describe(self)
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
