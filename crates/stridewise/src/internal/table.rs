//! Tables.

use super::ArrowData;
pub use crate::format::tables::LoneScan;
pub use crate::table::{Cells, PortableEntry, TableReference, Value};
use crate::{DType, Dialect, Result, Table, TableReader};

pub trait TableMethods: Sized {
    fn from_arrow_data(data: &ArrowData) -> Result<Self>;
    fn to_arrow_data(&self, dialect: Dialect) -> Result<ArrowData>;
    fn differing_rows(&self, other: &Self, name: &str) -> Result<Vec<usize>>;
    fn with_bytes<B: AsRef<[u8]>>(
        self,
        name: &str,
        values: impl IntoIterator<Item = Option<B>>,
    ) -> Result<Self>;
    fn with_arrow(self, name: &str, data: &ArrowData) -> Result<Self>;
    fn holds_strings(&self, name: &str) -> Result<bool>;
    fn holds_bytes(&self, name: &str) -> Result<bool>;
    fn cells(&self, name: &str) -> Result<Cells>;
    fn row(&self, row: usize) -> Result<Vec<(&str, Value<'_>)>>;
    fn cast_column(&self, name: &str, dtype: DType) -> Result<Self>;
    fn stored_type(&self, name: &str) -> Result<Option<String>>;
    fn approximate_bytes(&self) -> Result<usize>;
    fn to_reference(&self) -> Result<Option<TableReference>>;
    fn from_reference(reference: TableReference) -> Result<Self>;
    fn to_portable(&self) -> Result<Vec<(String, PortableEntry)>>;
    fn from_portable(len: usize, columns: Vec<(String, PortableEntry)>) -> Result<Self>;
}

impl TableMethods for Table {
    fn from_arrow_data(data: &ArrowData) -> Result<Self> {
        Self::from_arrow_data(data)
    }
    fn to_arrow_data(&self, dialect: Dialect) -> Result<ArrowData> {
        Self::to_arrow_data(self, dialect)
    }
    fn differing_rows(&self, other: &Self, name: &str) -> Result<Vec<usize>> {
        Self::differing_rows(self, other, name)
    }
    fn with_bytes<B: AsRef<[u8]>>(
        self,
        name: &str,
        values: impl IntoIterator<Item = Option<B>>,
    ) -> Result<Self> {
        Self::with_bytes(self, name, values)
    }
    fn with_arrow(self, name: &str, data: &ArrowData) -> Result<Self> {
        Self::with_arrow(self, name, data)
    }
    fn holds_strings(&self, name: &str) -> Result<bool> {
        Self::holds_strings(self, name)
    }
    fn holds_bytes(&self, name: &str) -> Result<bool> {
        Self::holds_bytes(self, name)
    }
    fn cells(&self, name: &str) -> Result<Cells> {
        Self::cells(self, name)
    }
    fn row(&self, row: usize) -> Result<Vec<(&str, Value<'_>)>> {
        Self::row(self, row)
    }
    fn cast_column(&self, name: &str, dtype: DType) -> Result<Self> {
        Self::cast_column(self, name, dtype)
    }
    fn stored_type(&self, name: &str) -> Result<Option<String>> {
        Self::stored_type(self, name)
    }
    fn approximate_bytes(&self) -> Result<usize> {
        Self::approximate_bytes(self)
    }
    fn to_reference(&self) -> Result<Option<TableReference>> {
        Self::to_reference(self)
    }
    fn from_reference(reference: TableReference) -> Result<Self> {
        Self::from_reference(reference, |path, columns| {
            TableReader::new([path]).columns(columns.iter().copied()).read()
        })
    }
    fn to_portable(&self) -> Result<Vec<(String, PortableEntry)>> {
        Self::to_portable(self)
    }
    fn from_portable(len: usize, columns: Vec<(String, PortableEntry)>) -> Result<Self> {
        Self::from_portable(len, columns)
    }
}
