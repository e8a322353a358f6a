//! The two plain structs that describe memory.

use std::ffi::c_void;

use sw::{Layout, Result, TensorRef};

use crate::arguments::{address, extents, need, per_axis};
use crate::dtype::{from_code, sw_dtype, to_code};

/// The most axes that a tensor can have.
pub const SW_MAX_RANK: usize = 32;

/// A dtype, extents, and signed strides in elements. Only the first `rank` entries count.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_layout {
    pub dtype: sw_dtype,
    pub rank: usize,
    pub shape: [i64; SW_MAX_RANK],
    pub strides: [i64; SW_MAX_RANK],
}

impl From<&Layout> for sw_layout {
    fn from(layout: &Layout) -> Self {
        let (shape, strides) = (layout.shape(), layout.strides());
        Self {
            dtype: to_code(layout.dtype()),
            rank: layout.ndim(),
            shape: std::array::from_fn(|axis| shape.get(axis).map_or(0, |&n| n as i64)),
            strides: std::array::from_fn(|axis| strides.get(axis).map_or(0, |&n| n as i64)),
        }
    }
}

/// The layout in a caller's struct, whose entries past its rank may be uninitialised.
pub(crate) unsafe fn read_layout(layout: *const sw_layout) -> Result<Layout> {
    need((!layout.is_null()).then_some(()), "layout")?;
    let (shape, strides) = (&raw const (*layout).shape, &raw const (*layout).strides);
    checked_layout((*layout).dtype, (*layout).rank, shape.cast(), strides.cast())
}

unsafe fn checked_layout(
    dtype: sw_dtype,
    rank: usize,
    shape: *const i64,
    strides: *const i64,
) -> Result<Layout> {
    let (dtype, shape) = (from_code(dtype)?, extents(shape, rank)?);
    if strides.is_null() {
        return Layout::new(&shape, dtype);
    }
    Layout::with_strides(&shape, &per_axis(strides, rank, "strides")?, dtype)
}

/// The caller's own memory as a tensor. As a row, a view that is all zeros is a null row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_view {
    /// The first element, which may be misaligned. It may be NULL if there are no elements.
    pub data: *const c_void,
    pub dtype: sw_dtype,
    pub rank: usize,
    /// `rank` extents.
    pub shape: *const i64,
    /// `rank` signed strides in elements, or NULL for row-major.
    pub strides: *const i64,
}

impl sw_view {
    /// The first element and the layout.
    pub(crate) unsafe fn parts(&self) -> Result<(*mut u8, Layout)> {
        let layout = checked_layout(self.dtype, self.rank, self.shape, self.strides)?;
        Ok((address(self.data, &layout, "data")?, layout))
    }

    /// The view, or `None` for a null row.
    pub(crate) unsafe fn borrow<'a>(&self) -> Result<Option<TensorRef<'a>>> {
        if self.dtype == 0 && self.rank == 0 && self.data.is_null() {
            return Ok(None);
        }
        self.parts().map(|(first, layout)| Some(TensorRef::from_raw_parts(first, layout)))
    }
}
