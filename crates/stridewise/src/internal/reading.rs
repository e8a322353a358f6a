//! Reading tables.

use std::path::PathBuf;

pub use crate::format::Format;
pub use crate::format::tables::{Part, PartReader, ShardInfo, Shards, silence_caught_panics};
use crate::{Result, Table, TableReader, TableScan};

pub trait TableReaderMethods {
    fn files(&self) -> Result<Vec<PathBuf>>;
    fn describe(&self) -> Result<Vec<ShardInfo>>;
    fn shards(&self) -> Result<Shards>;
    fn all_shards(&self) -> Result<Shards>;
}

impl TableReaderMethods for TableReader {
    fn files(&self) -> Result<Vec<PathBuf>> {
        Self::files(self)
    }
    fn describe(&self) -> Result<Vec<ShardInfo>> {
        Ok(Self::all_shards(self)?.files().to_vec())
    }
    fn shards(&self) -> Result<Shards> {
        Self::shards(self)
    }
    fn all_shards(&self) -> Result<Shards> {
        Self::all_shards(self)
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
