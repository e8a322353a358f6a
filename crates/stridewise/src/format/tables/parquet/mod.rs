//! Parquet.
//!
//! Parquet gives each element of a list two levels, which say where lists begin and what is null.
//! General readers and writers visit them one by one. Columns of numbers take a path of our own
//! that handles a run of equal levels at once and pages in parallel; the parquet crate does the
//! other columns, the schema and the footer.

mod hybrid;
mod ids;
mod nesting;
mod read;
#[cfg(test)]
mod tests;
mod thrift;
mod times;
mod write;

pub(super) use read::{FileSchema, ParquetFile};
pub(super) use write::ParquetWriter;

/// How the name of the writer begins in the footers of our own files.
const CREATED_BY: &str = "stridewise";
