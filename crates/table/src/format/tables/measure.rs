//! How many bytes rows take, so that batches can be cut by size.

use arrow_array::RecordBatch;

use crate::column::arrow::measure::array_bytes;

/// [`array_bytes`] of a batch's first `rows`.
pub(super) fn batch_bytes(batch: &RecordBatch, rows: usize) -> usize {
    batch.columns().iter().map(|column| array_bytes(column, 0..rows)).sum()
}

/// The greatest count up to `most` that `fits`, but not 0 unless `most` is.
pub(super) fn greatest(most: usize, fits: impl Fn(usize) -> bool) -> usize {
    if most <= 1 || fits(most) {
        return most;
    }
    let (mut good, mut bad) = (1, most);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        if fits(middle) { good = middle } else { bad = middle }
    }
    good
}

/// Removes a batch's first `rows`, and returns them.
pub(super) fn split_front(batch: &mut RecordBatch, rows: usize) -> RecordBatch {
    let front = batch.slice(0, rows);
    *batch = batch.slice(rows, batch.num_rows() - rows);
    front
}

/// Takes up to `rows` from `rest`, which is none once it is used up. With `nbytes`, it takes only as
/// many as fit in those, but at least one.
pub(super) fn take_front(
    rest: &mut Option<RecordBatch>,
    rows: usize,
    nbytes: Option<usize>,
) -> Option<RecordBatch> {
    let batch = rest.as_mut()?;
    let fits = |rows| nbytes.is_none_or(|nbytes| batch_bytes(batch, rows) <= nbytes);
    let rows = greatest(rows.min(batch.num_rows()), fits);
    if rows == batch.num_rows() { rest.take() } else { Some(split_front(batch, rows)) }
}

/// `amount * part / whole`, without overflow. An empty whole has nothing to share.
pub(super) fn share(amount: usize, part: usize, whole: usize) -> usize {
    let exact = (amount as u128 * part as u128).checked_div(whole as u128).unwrap_or(0);
    usize::try_from(exact).unwrap_or(usize::MAX)
}

/// The sum of sizes that a file claims, which may be absurd.
pub(super) fn saturating_sum(sizes: impl IntoIterator<Item = usize>) -> usize {
    sizes.into_iter().fold(0, usize::saturating_add)
}
