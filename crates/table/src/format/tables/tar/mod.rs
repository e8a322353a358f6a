//! WebDataset: tar archives whose neighbouring members make one row for each key.
//!
//! `members` finds an archive's files, `samples` groups them, `learning` works out the columns from
//! the first samples, and `columns` decodes them.
//!
//! Tar has no index, and a member's data may look just like headers: it may be an archive itself.
//! So nothing here searches for a header. An archive is entered in the middle only by following its
//! headers from the start, or from a sample that such a walk has reached before.

mod columns;
mod cutter;
mod learning;
mod members;
mod samples;

use std::sync::Arc;

use stridewise_core::error::Result;

use super::blocks::{Access, BlockFile, Cutter, RowFormat};
use super::format_options::FormatOptions;
use crate::format::Format;
use cutter::SampleCutter;

/// The column of the keys.
const KEY: &str = "__key__";

/// The format of a table that has these files among its own.
pub(super) fn learn(files: &[Arc<BlockFile>], options: &FormatOptions) -> Result<RowFormat> {
    let schema = match &options.schema {
        Some(schema) => schema.clone(),
        None => learning::schema_of(files, options.learns_from_all)?,
    };
    let is_learnt = options.is_learnt();
    for field in schema.fields() {
        columns::ColumnDecoder::new(field, is_learnt)?;
    }
    let numbers = schema.fields().iter().map(|field| field.name().clone()).zip(0..);
    let numbers = Arc::new(numbers.collect());
    let cutter = move |file, wanted| -> Box<dyn Cutter> {
        Box::new(SampleCutter::new(Arc::clone(&numbers), is_learnt, file, wanted))
    };
    // In a bucket, following the headers costs as much as reading everything.
    let access = Access::Sequential;
    Ok(RowFormat { format: Format::Tar, schema, access, cutter: Box::new(cutter) })
}
