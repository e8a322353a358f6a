//! The place of one row in a padded batch, and the padding around what the row keeps.

use std::ops::Range;

use stridewise_core::convert::{Filler, Transform};
use stridewise_core::error::Result;
use stridewise_core::layout::Dims;
use stridewise_core::tensor::TensorMut;

/// Filling a slot this small in one go is quicker than working out its margins.
const SMALL_SLOT: usize = 1024;
/// Rows this large are written one after another, each by all threads: a batch has few of them, so
/// with a row for each thread some threads would have none.
const LARGE_ROW: usize = 4 << 20;

/// Finding a row and its slot takes as long as copying this many bytes.
const ROW_COST: usize = 2048;

/// The slots of a batch, with axes in a row's own order.
pub(super) struct Slots {
    first: *mut u8,
    /// The bytes from one slot to the next.
    step: isize,
    size: isize,
    extents: Dims,
    pub strides: Dims<isize>,
    /// The axes from the coarsest in memory to the finest.
    order: Dims,
    is_dense: bool,
    /// The elements of a slot.
    count: usize,
    /// The axis whose padding goes before the data, if one does.
    padded_first: Option<usize>,
}

// SAFETY: the pointer is only used by unsafe functions, whose callers keep threads to their rows.
unsafe impl Sync for Slots {}

impl Slots {
    /// `extents` and `strides` are those of `out` past its first axis, in any one order.
    pub fn new(
        out: &mut TensorMut<'_>,
        extents: &[usize],
        strides: Dims<isize>,
        padded_first: Option<usize>,
    ) -> Self {
        let mut order: Dims = (0..extents.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis].unsigned_abs()));
        let (mut count, mut is_dense) = (1, true);
        for &axis in order.iter().rev() {
            is_dense &= extents[axis] == 1 || strides[axis] == count as isize;
            count *= extents[axis];
        }
        let size = out.layout().dtype().size() as isize;
        let (first, step) = (out.as_mut_ptr(), out.layout().strides()[0] * size);
        Self {
            first,
            step,
            size,
            extents: extents.into(),
            strides,
            order,
            is_dense,
            count,
            padded_first,
        }
    }

    /// The first element of the slot of `row`.
    #[inline(always)]
    pub fn start(&self, row: usize) -> *mut u8 {
        self.first.wrapping_offset(row as isize * self.step)
    }

    /// Pads the slot of `row` around a box of shape `kept`, and gives that box's first element.
    /// The box may be overwritten too.
    ///
    /// # Safety
    ///
    /// `row` must be in the batch and unused by others, and `kept` must fit its slot.
    #[inline(always)]
    pub unsafe fn pad(&self, row: usize, kept: &[usize], filler: &Filler) -> Result<*mut u8> {
        let slot = self.start(row);
        let start = self
            .padded_first
            .map_or(slot, |axis| self.along(slot, axis, self.extents[axis] - kept[axis]));
        // SAFETY: this function's contract.
        unsafe {
            if self.is_dense && self.count * self.size as usize <= SMALL_SLOT {
                filler.fill_cached(slot, self.count);
            } else {
                self.pad_margins(slot, kept, filler)?;
            }
        }
        Ok(start)
    }

    /// Fills one box for each axis: its margin, within the data on the coarser axes and across the
    /// whole of the finer ones. So no element is written twice, and runs are as long as can be.
    unsafe fn pad_margins(
        &self,
        mut corner: *mut u8,
        kept: &[usize],
        filler: &Filler,
    ) -> Result<()> {
        let mut shape = Dims::from_slice(&self.extents);
        let mut is_one_run = self.is_dense;
        for &axis in &self.order {
            let margin = self.extents[axis] - kept[axis];
            let (margin_at, data_at) =
                if self.padded_first == Some(axis) { (0, margin) } else { (kept[axis], 0) };
            shape[axis] = margin;
            let at = self.along(corner, axis, margin_at);
            // SAFETY: the box lies within the slot, and is one run if the slot is dense and the
            // coarser axes have one index each.
            unsafe {
                match margin {
                    0 => {}
                    _ if is_one_run => filler.fill_dense(at, shape.iter().product()),
                    _ => filler.fill(at, &shape, &self.strides)?,
                }
            }
            shape[axis] = kept[axis];
            corner = self.along(corner, axis, data_at);
            is_one_run &= kept[axis] <= 1;
        }
        Ok(())
    }

    #[inline]
    fn along(&self, from: *mut u8, axis: usize, steps: usize) -> *mut u8 {
        from.wrapping_offset((self.strides[axis] * self.size).wrapping_mul(steps as isize))
    }
}

/// Runs `write` on each of `count` rows, which fill `nbytes` between them.
pub(super) fn for_each_row(
    engine: &Transform,
    count: usize,
    nbytes: usize,
    write: impl Fn(usize) -> Result<()> + Sync,
) -> Result<()> {
    let traffic = if nbytes / count.max(1) >= LARGE_ROW {
        0
    } else {
        nbytes.saturating_mul(2).saturating_add(count.saturating_mul(ROW_COST))
    };
    engine.share(count, traffic, &|rows: Range<usize>| {
        for row in rows {
            write(row)?;
        }
        Ok(())
    })
}
