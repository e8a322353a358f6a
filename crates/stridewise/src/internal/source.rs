//! Lazy tables.

use crate::store::Listed;
use crate::{LazyTable, Result, Storage, Table};

/// `open_files` of files that have been listed already.
pub fn open_listed(listed: Vec<Listed>) -> Result<LazyTable> {
    LazyTable::of_listed(listed)
}

pub trait LazyTableMethods: Sized {
    fn model(&self) -> Result<Table>;
    fn saved(&self) -> Result<String>;
    fn restore(saved: &str, storage: &Storage) -> Result<Self>;
}

impl LazyTableMethods for LazyTable {
    fn model(&self) -> Result<Table> {
        Self::model(self)
    }
    fn saved(&self) -> Result<String> {
        Self::saved(self)
    }
    fn restore(saved: &str, storage: &Storage) -> Result<Self> {
        Self::restore(saved, storage)
    }
}
