//! The second pass over the rows: the result's memory, and each row's way into it.

use stridewise_core::internal::{
    ConvertMethods, ErrorMethods, Operands, TensorMethods, TensorRefMethods,
};
use stridewise_core::{Convert, Layout, Result, Tensor, TensorMut};

use super::options::Side;
use super::survey::Survey;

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
            unsafe { Tensor::uninit(shape, self.dtype, self.options.convert.asked_workspace())? };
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
        stridewise_core::internal::check_out_shape(out, shape)?;
        let target = out.to_ref();
        let overlaps =
            |row| matches!(self.rows.get(row), Ok(Some(view)) if view.may_overlap(&target));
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
        let is_whole =
            self.options.limits(self.rank).iter().skip(1).all(|&limit| limit == usize::MAX);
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
        // No row is longer than the longest on any axis, so one of this size has its extents.
        let found =
            item.and_then(|_| self.rows.peek(row)).filter(|found| found.item_size() == item);
        let (Some(found), Some(item), [(_, transform)]) = (found, item, &self.transforms[..])
        else {
            // SAFETY: this function's contract.
            return unsafe { self.write_row(row, dst, dst_strides) };
        };
        let kept = self.shapes[row * self.rank];
        let dropped =
            if self.options.truncate_side == Side::Left { found.shape[0] - kept } else { 0 };
        let src = found.first.wrapping_add(dropped * item * found.dtype.size());
        // SAFETY: what the row keeps is this run, and so is its place in the destination.
        let written = unsafe { transform.copy_run(src, dst, kept * item) };
        written.map_err(|error| error.at_row(self.rows.source_index(row)))
    }

    /// Converts what a row keeps to the destination whose
    /// strides are in the row's own order of axes.
    ///
    /// # Safety
    ///
    /// That of [`Transform::copy`] for the destination, which must be apart from the rows.
    pub unsafe fn write_row(&self, row: usize, dst: *mut u8, dst_strides: &[isize]) -> Result<()> {
        let written = self.rows.visit(row, |found| {
            let Some(found) = found else { return Ok(()) };
            let transform = self.transform(found.dtype).expect("the survey saw every row");
            let (shape, mut src) = (self.kept(row), found.first);
            found.with_strides(|src_strides| {
                if self.options.truncate_side == Side::Left && !shape.is_empty() {
                    let step = src_strides[0] * found.dtype.size() as isize;
                    src = src
                        .wrapping_offset(step.wrapping_mul((found.shape[0] - shape[0]) as isize));
                }
                // SAFETY: the source is a part of the row, whose channels the survey checked, and
                // the caller vouches for the destination.
                unsafe { transform.copy(&Operands { shape, src, src_strides, dst, dst_strides }) }
            })
        });
        written.map_err(|error| error.at_row(self.rows.source_index(row)))
    }
}
