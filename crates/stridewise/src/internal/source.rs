//! Lazy tables.

use crate::{LazyTable, Result, Storage, Table};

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
