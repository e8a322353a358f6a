//! Scalars and other short rows, which are gathered end to end and then converted together. One at
//! a time, finding each one's way through the engine would cost far more than its copy.

use std::ops::Range;

use stridewise_core::internal::{checkpoint, prefetch, try_reserve, try_vec};
use stridewise_core::{DType, ErrorKind, Order, Result, TensorMut};

use super::pack::Destination;
use super::rows::BatchRows;
use super::survey::{CHECKPOINT_ROWS, Survey, truncate};
use crate::column::EvenRows;
use crate::expr::SMALL_ROW;

/// Fewer rows than this do not repay the search for their places.
const FEW_ROWS: usize = 16;
/// The rows that are gathered before they are converted, which stay in the nearest cache.
const BLOCK_ROWS: usize = 256;
/// Fetching a row from anywhere takes as long as copying this many bytes.
const ROW_COST: usize = 128;

/// Where the kept parts of a batch's rows lie.
pub(super) enum Runs<'a> {
    /// They are these bytes of each row.
    Even(EvenRows<'a>, Range<usize>),
    /// They are scalars or vectors, and start here.
    Listed(Vec<Start>),
}

/// The first byte that a stored row keeps.
pub(super) struct Start(*const u8);

// SAFETY: stored rows are only read, and the survey that holds this borrows them.
unsafe impl Sync for Start {}

impl Survey<'_> {
    /// Measures the rows and finds their [`Runs`], if they have any, and gives their dtype.
    /// Otherwise they are yet to be measured.
    pub(super) fn measure_runs(&mut self, limits: &[usize]) -> Result<Option<DType>> {
        if self.rows.len() < FEW_ROWS {
            return Ok(None);
        }
        match self.measure_even(limits)? {
            None if self.rank <= 1 => self.measure_listed(limits.first().copied().unwrap_or(1)),
            found => Ok(found),
        }
    }

    fn measure_even(&mut self, limits: &[usize]) -> Result<Option<DType>> {
        let BatchRows::Stored(rows) = &self.rows else { return Ok(None) };
        let Some(even) = EvenRows::of(rows)? else { return Ok(None) };
        let (layout, rank) = (even.layout(), self.rank);
        let is_one_run = layout.ndim() == rank
            && self.length_axis == 0
            && self.axes.is_sorted()
            && layout.shape().iter().zip(limits).skip(1).all(|(extent, limit)| extent <= limit);
        if !is_one_run || !(1..=SMALL_ROW).contains(&layout.nbytes()) || !even.nulls().is_empty() {
            return Ok(None);
        }
        let mut bytes = 0..layout.nbytes();
        if let [length, ..] = *layout.shape() {
            let (first, others) = self.shapes.split_at_mut(rank);
            truncate(layout.shape(), limits, first, &mut self.longest);
            others.iter_mut().zip(first.iter().cycle()).for_each(|(kept, first)| *kept = *first);
            let (window, item) = (self.options.window(length), bytes.end / length);
            bytes = window.start * item..window.end * item;
        }
        self.runs = Some(Runs::Even(even, bytes));
        Ok(Some(layout.dtype()))
    }

    fn measure_listed(&mut self, limit: usize) -> Result<Option<DType>> {
        let (BatchRows::Stored(rows), rank) = (&self.rows, self.rank) else { return Ok(None) };
        let Some(dtype) = rows.peek(0).map(|found| found.dtype) else { return Ok(None) };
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
                    // Even a short row often ends in the next cache line.
                    let last = self.shapes[row].saturating_sub(1);
                    prefetch(start.wrapping_add(last * dtype.size()));
                }
                // Shuffled rows lie far apart, so each is fetched while the others are measured.
                prefetch(start);
                starts.push(Start(start));
            }
        }
        self.longest.iter_mut().for_each(|extent| *extent = longest.max(*extent));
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
        let longest = self.longest.first().copied().unwrap_or(1);
        // SAFETY: each start is followed by what its row keeps, and the caller below gives room for
        // all that these rows keep.
        let gather = |rows: Range<usize>, dst: *mut u8| unsafe {
            match runs {
                Runs::Even(even, bytes) => even.gather(rows, bytes.clone(), dst),
                Runs::Listed(starts) => {
                    let mut dst = dst;
                    for (start, length) in starts[rows.clone()].iter().zip(&self.shapes[rows]) {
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
                // SAFETY: each start is followed by `longest` elements, and this stretch of `out`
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
            let mut scratch = Vec::<u8>::new();
            for block in blocks(rows, BLOCK_ROWS) {
                let length = offset(block.end) - offset(block.start);
                try_reserve(&mut scratch, length * size)?;
                gather(block.clone(), scratch.as_mut_ptr());
                // SAFETY: the scratch now holds the block, whose stretch of `out` is this task's.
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

fn blocks(rows: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(size).map(move |start| start..rows.end.min(start + size))
}
