//! Rows that lie in consecutive parts, as a column's chunks and a table's batches do.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::wrap_index;
use stridewise_core::memory::try_collect;

/// Where each of consecutive parts ends.
pub fn running_ends(lengths: impl Iterator<Item = usize>) -> Arc<[usize]> {
    let add = |end: &mut usize, len| {
        *end += len;
        Some(*end)
    };
    lengths.scan(0, add).collect()
}

/// The part that holds `row`, and the row's place in it.
#[inline]
pub fn position(ends: &[usize], row: usize) -> (usize, usize) {
    match ends.partition_point(|&end| end <= row) {
        0 => (0, row),
        at => (at, row - ends[at - 1]),
    }
}

/// Each part that `rows` meets, and the rows of that part which it covers.
pub fn overlaps(ends: &[usize], rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (position(ends, rows.start).0..ends.len()).map_while(move |at| {
        let start = if at == 0 { 0 } else { ends[at - 1] };
        let part = || rows.start.saturating_sub(start)..rows.end.min(ends[at]) - start;
        (start < rows.end).then(|| (at, part()))
    })
}

/// `rows` as a range, which ends at `len` if they have no end of their own.
pub fn bounded(rows: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match rows.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match rows.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    start..end
}

/// `rows` as a range within `0..len`.
pub fn resolve_range(rows: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let Range { start, end } = bounded(rows, len);
    if start > end || end > len {
        bail!(Index, "rows {start}..{end} are out of range for length {len}");
    }
    Ok(start..end)
}

/// `indices` as positions in `0..len`.
pub fn wrap_indices(indices: &[i64], len: usize) -> Result<Vec<usize>> {
    let mut rows = try_collect(indices.iter().map(|&index| index as usize))?;
    // The sign of one or the other is set for an index outside the range. This is found in vectors.
    let last = len as i64 - 1;
    if indices.iter().fold(0, |signs, &index| signs | index | last.wrapping_sub(index)) < 0 {
        for (row, &index) in rows.iter_mut().zip(indices) {
            *row = wrap_index(index, len)?;
        }
    }
    Ok(rows)
}
