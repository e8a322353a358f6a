//! A whole epoch's batches as a list, for a front that reads the rows itself.

use stridewise_core::error::Result;
use stridewise_core::memory::try_reserve;

use super::{Deal, LoaderOptions, Measure};
use crate::batch::Field;

/// The rows of each batch that a Loader of these options gives in its first epoch.
///
/// `lengths` are those of the fields that `bucket_by` or `max_tokens` goes by, after truncation,
/// with their names.
pub fn plan_batches(
    options: &LoaderOptions,
    rows: usize,
    lengths: Vec<(&str, &Field, Vec<usize>)>,
) -> Result<Vec<Vec<i64>>> {
    options.check()?;
    let mut measures = Vec::new();
    for (slot, (name, field, lengths)) in lengths.into_iter().enumerate() {
        let measure = Measure::of_field(name, field, slot, lengths);
        (0..rows).try_for_each(|row| measure.check_fits(row, row, options))?;
        measures.push(measure);
    }
    let deal = Deal::new(options.clone(), rows, measures.into(), 0);
    let (mut schedule, mut batches) = (deal.schedule(options.rank)?, Vec::new());
    while batches.len() < schedule.len()
        && let Some(chosen) = schedule.next_batch()?
    {
        try_reserve(&mut batches, 1)?;
        batches.push(chosen.samples.into_iter().map(|row| row as i64).collect());
    }
    Ok(batches)
}
