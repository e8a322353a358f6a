//! Scalars and short vectors, which are gathered end to end and then converted together. One at a
//! time, finding each one's way through the engine would cost far more than its copy.

use std::ops::Range;

use stridewise_core::internal::{ConvertMethods, checkpoint, prefetch, try_reserve, try_vec};
use stridewise_core::{DType, ErrorKind, Order, Result, TensorMut};

use super::pack::Destination;
use super::rows::BatchRows;
use super::survey::{CHECKPOINT_ROWS, Survey};
use crate::expr::{SMALL_ROW, Start, gather_equal};

/// Fewer rows than this do not repay the list of their places.
const FEW_ROWS: usize = 16;
/// The rows that are gathered before they are converted, which stay in the nearest cache.
const BLOCK_ROWS: usize = 256;
/// Fetching a row from anywhere takes as long as copying this many bytes.
const ROW_COST: usize = 128;

impl Survey<'_> {
    /// Measures the rows and notes where each starts, if all are stored scalars or dense vectors of
    /// one dtype, which it gives. Otherwise they are yet to be measured.
    pub(super) fn measure_runs(&mut self, limit: usize) -> Result<Option<DType>> {
        let (BatchRows::Stored(rows), rank @ 0..=1) = (&self.rows, self.rank) else {
            return Ok(None);
        };
        let first = (rows.len() >= FEW_ROWS).then(|| rows.peek(0)).flatten();
        let Some(dtype) = first.map(|found| found.dtype) else { return Ok(None) };
        let (mut starts, mut longest) = (try_vec(rows.len())?, 0);
        for block in blocks(0..rows.len(), CHECKPOINT_ROWS) {
            if block.start > 0 {
                checkpoint()?;
            }
            for row in block {
                let found = rows
                    .peek(row)
                    .filter(|found| found.dtype == dtype && found.shape.len() == rank);
                let Some(found) = found else { return Ok(None) };
                let mut start = found.first;
                if let [length] = *found.shape {
                    if found.item_size().is_none() {
                        return Ok(None);
                    }
                    self.shapes[row] = length.min(limit);
                    longest = length.min(limit).max(longest);
                    start = start.wrapping_add(self.first_kept(row, length) * dtype.size());
                }
                // Shuffled rows lie far apart, so each is fetched while the others are measured.
                prefetch(start);
                starts.push(Start(start));
            }
        }
        self.longest.iter_mut().for_each(|extent| *extent = longest.max(*extent));
        self.starts = starts;
        Ok(Some(dtype))
    }

    /// Writes the rows end to end, if they are short runs that fill `out`, and tells whether it did.
    /// `offset` gives the elements before a row, and after the last.
    ///
    /// # Safety
    ///
    /// `offset` must be the running sum of what the rows keep, and `out` apart from them.
    pub(super) unsafe fn write_short(
        &self,
        out: &mut TensorMut<'_>,
        offset: impl Fn(usize) -> usize + Sync,
    ) -> Result<bool> {
        let (count, [(from, transform)]) = (self.starts.len(), &self.transforms[..]) else {
            return Ok(false);
        };
        let (size, total) = (from.size(), offset(count));
        if count == 0
            || total != out.layout().size()
            || total * size > count * SMALL_ROW
            || !out.layout().is_contiguous(Order::C)
            || self.options.convert.followed_axis(self.rank)?.is_some()
        {
            return Ok(false);
        }
        let longest = self.longest.first().copied().unwrap_or(1);
        let (dst, are_equal) = (Destination(out.as_mut_ptr()), total == count * longest);
        let task = |rows: Range<usize>| {
            let mut scratch = Vec::<u8>::new();
            for block in blocks(rows, BLOCK_ROWS) {
                let (first, length) =
                    (offset(block.start), offset(block.end) - offset(block.start));
                try_reserve(&mut scratch, length * size)?;
                let (gathered, dst) =
                    (scratch.as_mut_ptr(), dst.offset((first * self.dtype.size()) as isize));
                // SAFETY: each start is followed by what its row keeps, the scratch has room for the
                // block's rows and is then all written, and their stretch of `out` is this task's.
                unsafe {
                    if are_equal {
                        gather_equal(&self.starts[block], longest * size, gathered);
                    } else {
                        for row in block {
                            let place = gathered.add((offset(row) - first) * size);
                            place.copy_from_nonoverlapping(
                                self.starts[row].0,
                                self.shapes[row] * size,
                            );
                        }
                    }
                    transform.copy_run(gathered, dst, length)?;
                }
            }
            Ok(())
        };
        match transform.share(count, count * ROW_COST + total * size, &task) {
            // Going row by row finds the row to name.
            Err(error) if error.kind() == ErrorKind::Overflow => Ok(false),
            written => written.map(|()| true),
        }
    }
}

fn blocks(rows: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(size).map(move |start| start..rows.end.min(start + size))
}
