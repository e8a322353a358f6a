//! A whole epoch's batches as a list, for a front that reads the rows itself.

use stridewise_core::error::Result;
use stridewise_core::tensor::Tensor;
use stridewise_table::column::Column;
use stridewise_table::table::Table;

use super::LoaderOptions;
use crate::batch::{Collator, Field};
use crate::loader::Loader;

/// The rows of each batch that a Loader of these options gives in its first epoch.
///
/// `lengths` are those of the fields that `bucket_by` or `max_tokens` goes by, after truncation.
pub fn plan_batches(
    options: &LoaderOptions,
    rows: usize,
    lengths: Vec<(&str, &Field, Vec<usize>)>,
) -> Result<Vec<Vec<i64>>> {
    let numbers = Tensor::from_vec((0..rows as i64).collect(), &[rows])?;
    let mut table = Table::from_columns([("row", Column::from_tensor(numbers)?)])?;
    let mut options = options.clone();
    // The rows of a batch take no more than the longest field's.
    let padded = |row: usize| {
        let sizes = lengths.iter().map(|(_, field, lengths)| field.padded_length(lengths[row]));
        Ok(sizes.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0) as i64)
    };
    if !lengths.is_empty() {
        let sizes = Tensor::from_vec((0..rows).map(padded).collect::<Result<_>>()?, &[rows])?;
        table = table.with_column("size", Column::from_tensor(sizes)?)?;
        options = options.bucket_by("size");
    }
    let loader = Loader::new(&table, Collator::new([("row", Field::new())])?, options)?;
    loader.iter().map(|batch| Ok(batch?.tensor("row")?.as_slice::<i64>()?.to_vec())).collect()
}
