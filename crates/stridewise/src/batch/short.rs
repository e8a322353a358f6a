//! Scalars and other short rows, which are gathered end to end and then converted together. One at
//! a time, finding each one's way through the engine would cost far more than its copy.

use std::ops::Range;

use stridewise_core::dtype::DType;
use stridewise_core::error::{ErrorKind, Result};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::kernels::prefetch;
use stridewise_core::layout::Order;
use stridewise_core::memory::{try_reserve, try_vec};
use stridewise_core::tensor::TensorMut;
use stridewise_table::column::{EvenRows, RawRow};

use super::pack::Destination;
use super::rows::BatchRows;
use super::survey::{CHECKPOINT_ROWS, Survey, truncate};
use crate::expr::SMALL_ROW;

/// Finding where all the rows lie takes a pass and an allocation, which fewer rows do not repay.
const FEW_ROWS: usize = 16;
/// The rows that are gathered before they are converted, which stay in the nearest cache.
const BLOCK_ROWS: usize = 256;
/// Fetching a row from anywhere takes as long as copying this many bytes.
const ROW_COST: usize = 128;

/// Where the kept parts of a batch's rows lie.
pub(super) enum Runs<'a> {
    /// They are these bytes of each row.
    Even(EvenRows<'a>, Range<usize>),
    /// They differ only in their length, and start here.
    Listed(Vec<Start>),
}

/// The first byte that a stored row keeps.
pub(super) struct Start(pub *const u8);

// SAFETY: stored rows are only read, and the survey that holds this borrows them.
unsafe impl Sync for Start {}

impl Survey<'_> {
    /// Measures the rows and finds their [`Runs`], if they have any, and gives their dtype.
    /// Otherwise they are yet to be measured.
    pub(super) fn measure_runs(&mut self, limits: &[usize]) -> Result<Option<DType>> {
        if self.rows.len() < FEW_ROWS || self.length_axis != 0 || !self.axes.is_sorted() {
            return Ok(None);
        }
        match self.measure_even(limits)? {
            None => self.measure_listed(limits),
            found => Ok(found),
        }
    }

    fn measure_even(&mut self, limits: &[usize]) -> Result<Option<DType>> {
        let BatchRows::Stored(rows) = &self.rows else { return Ok(None) };
        let Some(even) = EvenRows::of(rows)? else { return Ok(None) };
        let (layout, rank) = (even.layout(), self.rank);
        let is_one_run = keeps_one_run(layout.shape(), limits);
        if !is_one_run || !(1..=SMALL_ROW).contains(&layout.nbytes()) || !even.nulls().is_empty() {
            return Ok(None);
        }
        let mut bytes = 0..layout.nbytes();
        if let [length, ..] = *layout.shape() {
            let (first, others) = self.shapes.split_at_mut(rank);
            truncate(layout.shape(), limits, first, &mut self.longest);
            others.iter_mut().zip(first.iter().cycle()).for_each(|(kept, first)| *kept = *first);
            let kept = self.options.kept_range(length);
            let item = bytes.end / length;
            bytes = kept.start * item..kept.end * item;
        }
        self.runs = Some(Runs::Even(even, bytes));
        Ok(Some(layout.dtype()))
    }

    fn measure_listed(&mut self, limits: &[usize]) -> Result<Option<DType>> {
        let (BatchRows::Stored(rows), rank) = (&self.rows, self.rank) else { return Ok(None) };
        let first = rows.peek(0).filter(|first| keeps_one_run(first.shape, limits));
        let Some(RawRow { dtype, shape: first_shape, .. }) = first else { return Ok(None) };
        let inner = first_shape.get(1..).unwrap_or_default();
        let item_bytes = inner.iter().product::<usize>() * dtype.size();
        if item_bytes == 0 {
            return Ok(None);
        }
        let (mut starts, mut longest) = (try_vec(rows.len())?, 0);
        for block in blocks(0..rows.len(), CHECKPOINT_ROWS) {
            if block.start > 0 {
                checkpoint()?;
            }
            for row in block {
                rows.prefetch_record_after(row);
                let found = rows
                    .peek(row)
                    .filter(|found| found.dtype == dtype && found.shape.len() == rank);
                let Some(found) = found else { return Ok(None) };
                let mut start = found.first;
                if let [length, ref others @ ..] = *found.shape {
                    let kept = &mut self.shapes[row * rank..][..rank];
                    for ((kept, &extent), &shared) in kept[1..].iter_mut().zip(others).zip(inner) {
                        if extent != shared {
                            return Ok(None);
                        }
                        *kept = extent;
                    }
                    if !found.is_row_major() {
                        return Ok(None);
                    }
                    let kept_length = length.min(limits[0]);
                    (kept[0], longest) = (kept_length, kept_length.max(longest));
                    start = start.wrapping_add(self.first_kept(row, length) * item_bytes);
                    // Even a short row often ends in the next cache line.
                    prefetch(start.wrapping_add((kept_length * item_bytes).saturating_sub(1)));
                }
                // Shuffled rows lie far apart, so each is fetched while the others are measured.
                prefetch(start);
                starts.push(Start(start));
            }
        }
        for (extent, &found) in self.longest.iter_mut().zip([longest].iter().chain(inner)) {
            *extent = found.max(*extent);
        }
        self.runs = Some(Runs::Listed(starts));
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
        let (Some(runs), [(from, transform)]) = (&self.runs, &self.transforms[..]) else {
            return Ok(false);
        };
        let (count, size) = (self.rows.len(), from.size());
        let total = offset(count);
        if total != out.layout().size()
            || total * size > count * SMALL_ROW
            || !out.layout().is_contiguous(Order::C)
        {
            return Ok(false);
        }
        let longest = self.longest.iter().product::<usize>();
        // SAFETY: each start is followed by what its row keeps, and each call below gives room for
        // all that these rows keep.
        let gather = |rows: Range<usize>, dst: *mut u8| unsafe {
            match runs {
                Runs::Even(even, bytes) => even.gather(rows, bytes.clone(), dst),
                Runs::Listed(starts) => {
                    let mut dst = dst;
                    for (start, row) in starts[rows.clone()].iter().zip(rows) {
                        let length = offset(row + 1) - offset(row);
                        dst.copy_from_nonoverlapping(start.0, length * size);
                        dst = dst.add(length * size);
                    }
                }
            }
        };
        let dst = Destination(out.as_mut_ptr());
        let place = |row| dst.offset((offset(row) * self.dtype.size()) as isize);
        let task = |rows: Range<usize>| {
            if let Runs::Listed(starts) = runs
                && total == count * longest
            {
                let (dst, starts) = (place(rows.start), &starts[rows]);
                // SAFETY: each start is followed by `longest` elements, and this range of `out`
                // is this task's.
                return unsafe {
                    transform.gather_rows(starts.len(), longest, |at| starts[at].0, dst)
                };
            }
            if let Runs::Even(even, bytes) = runs
                && let Some(src) = even.in_one_piece(rows.clone(), bytes.clone())
            {
                let length = offset(rows.end) - offset(rows.start);
                // SAFETY: these elements are what the rows keep, and their place is this task's.
                return unsafe { transform.copy_run(src, place(rows.start), length) };
            }
            if transform.only_moves() {
                gather(rows.clone(), place(rows.start));
                return Ok(());
            }
            let mut scratch = Vec::<u8>::new();
            for block in blocks(rows, BLOCK_ROWS) {
                let length = offset(block.end) - offset(block.start);
                try_reserve(&mut scratch, length * size)?;
                gather(block.clone(), scratch.as_mut_ptr());
                // SAFETY: the scratch now holds the block, whose range of `out` is this task's.
                unsafe { transform.copy_run(scratch.as_ptr(), place(block.start), length)? };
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

/// Whether a row-major row of `shape` has the rank of `limits`, and is cut on its first axis at most.
fn keeps_one_run(shape: &[usize], limits: &[usize]) -> bool {
    shape.len() == limits.len()
        && shape.iter().zip(limits).skip(1).all(|(extent, limit)| extent <= limit)
}

fn blocks(rows: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(size).map(move |start| start..rows.end.min(start + size))
}
