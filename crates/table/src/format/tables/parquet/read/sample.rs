//! Judges what some columns of a row group decode to by their first rows.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use stridewise_core::error::Result;

use super::ParquetFile;
use super::group::GroupReader;
use crate::column::arrow::measure::array_bytes;
use crate::format::tables::file::{BatchReader, Request, Selection};
use crate::format::tables::measure::share;
use crate::format::tables::read_ahead::ReadAhead;

/// The sample ends after this many rows, or at the first multiple of [`ROWS_AT_ONCE`] rows that
/// reaches this many bytes. Neither depends on how the reader happens to cut its batches.
const MOST_ROWS: usize = 1024;
const ENOUGH_BYTES: usize = 4 << 20;
const ROWS_AT_ONCE: usize = 16;

pub(super) fn size_by_first_rows(
    file: Arc<ParquetFile>,
    part: usize,
    selection: Arc<Selection>,
) -> Result<usize> {
    let all_rows = file.groups[part].rows;
    let rows = 0..all_rows.min(MOST_ROWS);
    let read_ahead = ReadAhead::none(ROWS_AT_ONCE);
    let request = Request { selection, part, rows, read_ahead, keeps_dictionaries: false };
    let mut reader = GroupReader::open(file, request)?;
    let (mut rows, mut bytes) = (0, 0);
    while (bytes < ENOUGH_BYTES || rows % ROWS_AT_ONCE != 0)
        && let Some(batch) = reader.next(ROWS_AT_ONCE - rows % ROWS_AT_ONCE, usize::MAX)?
    {
        rows += batch.num_rows();
        bytes += batch.columns().iter().map(own_bytes).sum::<usize>();
    }
    Ok(share(bytes, all_rows, rows))
}

/// Views point into a whole page or dictionary, most of which belongs to other rows.
fn own_bytes(array: &ArrayRef) -> usize {
    let texts = array.as_string_view_opt().map(|texts| texts.views());
    match texts.or(array.as_binary_view_opt().map(|strings| strings.views())) {
        Some(views) => views.iter().map(|&view| size_of::<u128>() + view as u32 as usize).sum(),
        None => array_bytes(array, 0..array.len()),
    }
}
