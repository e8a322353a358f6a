//! Views of a tensor, which share its memory.

use stridewise_core::layout::wrap_axis;
use sw::{Index, Result, Tensor};

use crate::arguments::{extents, per_axis};
use crate::dtype::{from_code, sw_dtype};
use crate::status::{create, sw_status};
use crate::tensor::{sw_tensor, unwrap};

/// The view whose axis `i` is the tensor's axis `axes[i]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_permute(
    tensor: Option<&sw_tensor>,
    axes: *const i64,
    count: usize,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || unwrap(tensor)?.permute(&per_axis(axes, count, "axes")?).map(sw_tensor))
}

/// The view `start:stop:step` of one axis, as in NumPy. Bounds are clipped, so `INT64_MAX` and
/// `INT64_MIN` stand for the two ends.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_slice(
    tensor: Option<&sw_tensor>,
    axis: i64,
    start: i64,
    stop: i64,
    step: i64,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    let (start, stop) = (Some(start as isize), Some(stop as isize));
    create(out, || {
        on_axis(unwrap(tensor)?, axis, Index::Slice { start, stop, step: step as isize })
    })
}

/// The view at one position of an axis, which goes away.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_select(
    tensor: Option<&sw_tensor>,
    axis: i64,
    index: i64,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || on_axis(unwrap(tensor)?, axis, Index::At(index as isize)))
}

fn on_axis(tensor: &Tensor, axis: i64, entry: Index) -> Result<sw_tensor> {
    let mut index = vec![Index::from(..); wrap_axis(axis as isize, tensor.shape().len())?];
    index.push(entry);
    tensor.index(&index).map(sw_tensor)
}

/// The read-only view that repeats the tensor to fill `shape`, by NumPy's rules.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_broadcast(
    tensor: Option<&sw_tensor>,
    shape: *const i64,
    rank: usize,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || unwrap(tensor)?.broadcast_to(&extents(shape, rank)?).map(sw_tensor))
}

/// The same bytes as another dtype. If its size differs, the last axis takes up the difference.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_reinterpret(
    tensor: Option<&sw_tensor>,
    dtype: sw_dtype,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || unwrap(tensor)?.reinterpret(from_code(dtype)?).map(sw_tensor))
}
