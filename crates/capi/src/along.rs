//! Sub-tensors along axes.

use stridewise_core::error::{bail, error};
use sw::{Along, Result, SubTensors};

use crate::arguments::{hash_of, need, per_axis, write_ints};
use crate::layout::{read_layout, sw_layout};
use crate::status::{answer, create, free, guard, sw_status};
use crate::tensor::{self, sw_tensor};

/// The sub-tensors that span some axes (libnd4j's TADs): one layout, and an offset for each. They
/// are numbered row-major over the other axes.
pub struct sw_along {
    pub(crate) along: Along,
    /// A layout has none.
    pub(crate) views: Option<SubTensors>,
}

fn unwrap(along: Option<&sw_along>) -> Result<&Along> {
    Ok(&need(along, "along")?.along)
}

/// The sub-tensors of a layout that span `axes`, which may be unsorted. No axes give a scalar per
/// element. With `keepdims` the other axes stay, with extent 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_layout_along(
    layout: *const sw_layout,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: Option<&mut *mut sw_along>,
) -> sw_status {
    create(out, || {
        let along = read_layout(layout)?.along(&per_axis(axes, count, "axes")?, keepdims)?;
        Ok(sw_along { along, views: None })
    })
}

/// As `sw_layout_along`, keeping the tensor's memory so that `sw_along_get` can give views.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_along(
    tensor: Option<&sw_tensor>,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: Option<&mut *mut sw_along>,
) -> sw_status {
    create(out, || {
        let views = tensor::unwrap(tensor)?.along(&per_axis(axes, count, "axes")?, keepdims)?;
        Ok(sw_along { along: views.along().clone(), views: Some(views) })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_along_free(along: Option<Box<sw_along>>) {
    free(along);
}

/// The number of sub-tensors.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_length(along: Option<&sw_along>, out: Option<&mut usize>) -> sw_status {
    answer(out, || unwrap(along).map(Along::len))
}

/// The layout of every sub-tensor.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_layout(
    along: Option<&sw_along>,
    out: Option<&mut sw_layout>,
) -> sw_status {
    answer(out, || Ok(unwrap(along)?.layout().into()))
}

fn out_of_range(index: usize, along: &Along) -> sw::Error {
    error!(Index, "index {index} is out of range for {} sub-tensors", along.len())
}

/// The elements from the whole tensor's first to that of one sub-tensor.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_offset(
    along: Option<&sw_along>,
    index: usize,
    out: Option<&mut i64>,
) -> sw_status {
    answer(out, || {
        let along = unwrap(along)?;
        along.offset(index).map(|offset| offset as i64).ok_or_else(|| out_of_range(index, along))
    })
}

/// Every offset, into an array of `capacity` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_along_offsets(
    along: Option<&sw_along>,
    out: *mut i64,
    capacity: usize,
) -> sw_status {
    guard(|| write_ints(unwrap(along)?.offsets().map(|offset| offset as i64), out, capacity))
}

/// The view of one sub-tensor. `along` must come from `sw_tensor_along`.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_get(
    along: Option<&sw_along>,
    index: usize,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || {
        let Some(views) = &need(along, "along")?.views else {
            bail!(Value, "the sub-tensors of a layout have no memory to view");
        };
        views.get(index).map(sw_tensor).ok_or_else(|| out_of_range(index, views.along()))
    })
}

/// The layout of the whole tensor that the sub-tensors are parts of.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_whole_layout(
    along: Option<&sw_along>,
    out: Option<&mut sw_layout>,
) -> sw_status {
    answer(out, || Ok(unwrap(along)?.key().layout().into()))
}

/// The number of axes that a sub-tensor spans.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_axis_count(
    along: Option<&sw_along>,
    out: Option<&mut usize>,
) -> sw_status {
    answer(out, || Ok(unwrap(along)?.key().axes().len()))
}

/// Those axes, counted from 0 and ascending, into an array of `capacity` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_along_axes(
    along: Option<&sw_along>,
    out: *mut i64,
    capacity: usize,
) -> sw_status {
    guard(|| write_ints(unwrap(along)?.key().axes().iter().map(|&axis| axis as i64), out, capacity))
}

/// Whether the other axes stay in a sub-tensor, with extent 1.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_keepdims(along: Option<&sw_along>, out: Option<&mut bool>) -> sw_status {
    answer(out, || Ok(unwrap(along)?.key().keepdims()))
}

/// Orders two by their keys (the whole layout, the sorted axes, keepdims): -1, 0 or 1.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_compare(
    along: Option<&sw_along>,
    other: Option<&sw_along>,
    out: Option<&mut i32>,
) -> sw_status {
    answer(out, || Ok(unwrap(along)?.key().cmp(unwrap(other)?.key()) as i32))
}

/// A hash of the key. It may change between releases.
#[unsafe(no_mangle)]
pub extern "C" fn sw_along_hash(along: Option<&sw_along>, out: Option<&mut u64>) -> sw_status {
    answer(out, || Ok(hash_of(unwrap(along)?.key())))
}
