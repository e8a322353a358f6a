//! The second pass over the rows: the result's memory, and each row's way into it.

use stridewise_core::convert::{Convert, Operands};
use stridewise_core::error::Result;
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::tensor::{Tensor, TensorMut};
use stridewise_table::column::RawRow;

use super::rows::BatchRows;
use super::short::Runs;
use super::survey::Survey;
use crate::expr::Value;

impl Survey<'_> {
    /// Makes a tensor of the result's dtype and lets `write` fill it.
    ///
    /// # Safety
    ///
    /// `write` must write every element, or fail.
    pub unsafe fn allocate(
        &mut self,
        shape: &[usize],
        write: impl FnOnce(&mut Self, &mut TensorMut<'_>) -> Result<()>,
    ) -> Result<Tensor> {
        // SAFETY: the caller's promise, and the tensor is dropped unread on failure.
        let mut result =
            unsafe { Tensor::uninit(shape, self.dtype, self.options.convert.batch_allocator())? };
        write(self, &mut result.to_mut()?)?;
        Ok(result)
    }

    /// Lets `write` fill the caller's destination, by way of a new tensor if a row lies in it.
    ///
    /// # Safety
    ///
    /// That of [`Survey::allocate`].
    pub unsafe fn fill(
        &mut self,
        shape: &[usize],
        out: &mut TensorMut<'_>,
        write: impl FnOnce(&mut Self, &mut TensorMut<'_>) -> Result<()>,
    ) -> Result<()> {
        stridewise_core::convert::check_out_shape(out, shape)?;
        let target = out.to_ref();
        let overlaps = |row| match &self.rows {
            BatchRows::Stored(rows) => {
                matches!(rows.get(row), Ok(Some(view)) if view.may_overlap(&target))
            }
            BatchRows::Made(_) => true,
        };
        if !(0..self.rows.len()).any(overlaps) {
            return write(self, out);
        }
        // SAFETY: the caller's promise.
        Convert::new().run_into(&unsafe { self.allocate(shape, write)? }, out)
    }

    /// The `item_size` of the rows that reach a destination of these strides as one plain
    /// run, if any do.
    pub fn run_item(&self, dst_strides: &[isize]) -> Option<usize> {
        let dense = Layout::new(&self.longest, self.dtype).ok()?;
        let is_whole = self.length_axis == 0
            && self.options.limits(self.rank, 0).iter().skip(1).all(|&limit| limit == usize::MAX);
        let is_plain = matches!(self.options.convert.followed_axis(self.rank), Ok(None));
        let item = *dst_strides.first()? as usize;
        (is_whole && is_plain && dense.strides() == dst_strides).then_some(item)
    }

    /// [`Survey::write_row`], but quicker for rows that have the `item` of [`Survey::run_item`].
    ///
    /// # Safety
    ///
    /// That of [`Survey::write_row`].
    #[inline(always)]
    pub unsafe fn write_run(
        &self,
        row: usize,
        dst: *mut u8,
        dst_strides: &[isize],
        item: Option<usize>,
    ) -> Result<()> {
        if let (Some(item), [(_, transform)]) = (item, &self.transforms[..])
            && let Some(src) = self.run_start(row, item)
        {
            // SAFETY: what the row keeps is this run, and so is its place in the destination.
            let written = unsafe { transform.copy_run(src, dst, self.kept(row)[0] * item) };
            return written.map_err(|error| error.at_row(self.rows.number(row)));
        }
        // SAFETY: this function's contract.
        unsafe { self.write_row(row, dst, dst_strides) }
    }

    /// Where the part that a row keeps starts, if it is stored as one run of items of this size.
    #[inline(always)]
    fn run_start(&self, row: usize, item: usize) -> Option<*const u8> {
        match (&self.runs, &self.rows) {
            (Some(Runs::Listed(starts)), _) => Some(starts[row].0),
            (_, BatchRows::Stored(rows)) => {
                // No row is longer than the longest on any axis, so one of this size has its extents.
                let found = rows.peek(row).filter(|found| found.item_size() == Some(item))?;
                let dropped = self.first_kept(row, found.shape[0]);
                Some(found.first.wrapping_add(dropped * item * found.dtype.size()))
            }
            (_, BatchRows::Made(_)) => None,
        }
    }

    /// Converts what a row keeps to the destination whose strides are in the row's own order of
    /// axes.
    ///
    /// # Safety
    ///
    /// That of [`Transform::copy`] for the destination, which must be apart from the rows.
    pub unsafe fn write_row(&self, row: usize, dst: *mut u8, dst_strides: &[isize]) -> Result<()> {
        let kept = self.kept(row);
        let written = match &self.rows {
            BatchRows::Stored(rows) => rows.visit(row, |found| {
                let Some(found) = found else { return Ok(()) };
                let first = found.shape.get(self.length_axis).map(|&n| self.first_kept(row, n));
                // SAFETY: the survey found this range in the row; the caller vouches for the rest.
                unsafe {
                    self.write_box(
                        found,
                        &[(self.length_axis, first.unwrap_or(0))],
                        kept,
                        dst,
                        dst_strides,
                    )
                }
            }),
            // SAFETY: this function's contract.
            BatchRows::Made(made) => unsafe {
                self.write_pieces(row, &made.values[row], dst, dst_strides)
            },
        };
        written.map_err(|error| error.at_row(self.rows.number(row)))
    }

    /// [`Survey::write_row`] for a row that an expression made: each piece goes straight to its place.
    unsafe fn write_pieces(
        &self,
        row: usize,
        value: &Value,
        dst: *mut u8,
        dst_strides: &[isize],
    ) -> Result<()> {
        let (kept, axis) = (self.kept(row), self.length_axis);
        let Some(shape) = value.shape().filter(|_| !kept.contains(&0)) else { return Ok(()) };
        if let ([], [scalar]) = (shape, value.pieces()) {
            // SAFETY: the row is this one element; the caller vouches for the destination.
            return unsafe {
                self.write_box((&scalar.to_ref()).into(), &[], kept, dst, dst_strides)
            };
        }
        // Where the kept range starts on the first axis, along which the pieces lie, and on any other.
        let first = self.first_kept(row, shape[axis]);
        let (start, aside) = if axis == 0 { (first, 0) } else { (0, first) };
        let (mut part, mut piece_start) = (Dims::from_slice(kept), 0);
        for piece in value.pieces() {
            let piece_end = piece_start + piece.shape()[0];
            let (from, to) = (start.max(piece_start), piece_end.min(start + kept[0]));
            if from < to {
                part[0] = to - from;
                let skipped = (from - start) as isize * dst_strides[0];
                let dst = dst.wrapping_offset(skipped * self.dtype.size() as isize);
                let corner = [(0, from - piece_start), (axis, aside)];
                // SAFETY: this is where the piece and the kept range overlap, at its place in that range.
                unsafe {
                    self.write_box((&piece.to_ref()).into(), &corner, &part, dst, dst_strides)?
                };
            }
            piece_start = piece_end;
        }
        Ok(())
    }

    /// Converts the box of `shape` that starts at `corner`: so many steps along each listed axis.
    ///
    /// # Safety
    ///
    /// The box must lie within `source`, which is a surveyed row or piece. For the destination, that
    /// of [`Survey::write_row`].
    #[inline(always)]
    unsafe fn write_box(
        &self,
        source: RawRow<'_>,
        corner: &[(usize, usize)],
        shape: &[usize],
        dst: *mut u8,
        dst_strides: &[isize],
    ) -> Result<()> {
        let transform = self.transform(source.dtype).expect("the survey saw every row");
        source.with_strides(|src_strides| {
            let mut src = source.first;
            for &(axis, steps) in corner.iter().filter(|(_, steps)| *steps > 0) {
                let step = src_strides[axis] * source.dtype.size() as isize;
                src = src.wrapping_offset(step.wrapping_mul(steps as isize));
            }
            // SAFETY: this function's contract, and the survey checked the channels.
            unsafe { transform.copy(&Operands { shape, src, src_strides, dst, dst_strides }) }
        })
    }
}
