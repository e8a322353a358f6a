//! Reorders a table that is too large for memory, through temporary files.
//!
//! The batches are cut into stretches. One scan deals each row to the file of its stretch, and then
//! the files are mapped one after another. So the disk is only ever read and written in order.

use std::path::Path;

use stridewise::{Dialect, Error, Result, TableWriter, WriteOptions, read_table};

use super::rows::{EachBatch, HELD_BYTES, Picked};
use crate::input::Tables;

/// The files are all open while rows are dealt. Past this many they grow instead, and being
/// mapped they need not fit in memory.
const MAX_STRETCHES: usize = 128;
/// Stands for the stretch of a row that is in no batch.
const DROPPED: u8 = u8::MAX;

/// Passes the rows of each batch of `plan` to `each`. The `columns` take about `nbytes` in all.
pub(super) fn for_each_batch(
    tables: &Tables,
    columns: &[&str],
    nbytes: usize,
    plan: &[Vec<i64>],
    scratch: &Path,
    each: &mut EachBatch<'_>,
) -> Result<()> {
    let count = nbytes.div_ceil(HELD_BYTES).clamp(1, MAX_STRETCHES);
    let stretches: Vec<_> = plan.chunks(plan.len().div_ceil(count).max(1)).collect();
    let folder = tempfile::Builder::new().prefix(".stridewise-").tempdir_in(scratch);
    let folder = folder.map_err(|error| Error::from(error).within(scratch.display()))?;
    let paths: Vec<_> =
        (0..stretches.len()).map(|number| folder.path().join(format!("{number}.arrow"))).collect();
    deal(tables, columns, &stretches, &paths)?;
    for (batches, path) in stretches.into_iter().zip(&paths) {
        let table = read_table(path)?;
        // The file has the rows of its batches in the input's order.
        let mut dealt = batches.concat();
        dealt.sort_unstable();
        for numbers in batches {
            let place = |number: &i64| dealt.partition_point(|other| other < number) as i64;
            let picks: Vec<_> = numbers.iter().map(place).collect();
            each(Picked::new(numbers, &table, &picks))?;
        }
        std::fs::remove_file(path)?;
    }
    Ok(())
}

/// Writes the rows of each stretch of batches to its file.
fn deal(
    tables: &Tables,
    columns: &[&str],
    stretches: &[&[Vec<i64>]],
    paths: &[impl AsRef<Path>],
) -> Result<()> {
    let mut stretch_of = vec![DROPPED; tables.rows];
    for (stretch, batches) in stretches.iter().enumerate() {
        batches.iter().flatten().for_each(|&row| stretch_of[row as usize] = stretch as u8);
    }
    let create = |path| {
        let options = WriteOptions::new().dialect(Dialect::Arrow);
        TableWriter::create(path, &options).map(TableWriter::quiet_if_dropped)
    };
    let mut writers = paths.iter().map(create).collect::<Result<Vec<_>>>()?;
    let mut remaining = stretch_of.into_iter();
    tables.for_each("reordering", columns, |rows| {
        let mut hands = vec![Vec::new(); writers.len()];
        for (row, stretch) in (0..rows.len() as i64).zip(&mut remaining) {
            if stretch != DROPPED {
                hands[usize::from(stretch)].push(row);
            }
        }
        for (writer, hand) in writers.iter_mut().zip(hands).filter(|(_, hand)| !hand.is_empty()) {
            writer.write(&rows.take(&hand)?)?;
        }
        Ok(())
    })?;
    writers.into_iter().try_for_each(TableWriter::finish)
}
