//! libnd4j's shape info.

use stridewise_core::error::bail;
use sw::{Order, Result, ShapeInfo, Tensor};

use crate::along::sw_along;
use crate::arguments::{extents, items, need, per_axis};
use crate::dtype::{from_code, sw_dtype};
use crate::layout::{read_layout, sw_layout};
use crate::status::{answer, create, free, into_handle, sw_status};
use crate::tensor::sw_tensor;
use crate::workspace::sw_workspace;

/// A layout with what libnd4j's packed shape info adds: the order, the element-wise stride, and
/// the view and empty flags.
pub struct sw_shape_info(ShapeInfo);

/// libnd4j's order letter: 'c' for row-major, 'f' for column-major.
pub type sw_order = i32;

fn order_of(letter: sw_order) -> Result<Order> {
    match u8::try_from(letter) {
        Ok(b'c') => Ok(Order::C),
        Ok(b'f') => Ok(Order::F),
        _ => bail!(Value, "order must be 'c' or 'f', not {letter}"),
    }
}

fn unwrap(info: Option<&sw_shape_info>) -> Result<&ShapeInfo> {
    need(info, "info").map(|handle| &handle.0)
}

/// A dense array in `order`. Rank 0 is a scalar, and rank 1 a vector.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_shape_info_dense(
    dtype: sw_dtype,
    shape: *const i64,
    rank: usize,
    order: sw_order,
    out: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    create(out, || {
        ShapeInfo::new(&extents(shape, rank)?, from_code(dtype)?, order_of(order)?)
            .map(sw_shape_info)
    })
}

/// An array flagged as having no elements, with a shape or, at rank 0, without.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_shape_info_empty(
    dtype: sw_dtype,
    shape: *const i64,
    rank: usize,
    order: sw_order,
    out: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    create(out, || {
        ShapeInfo::empty(&extents(shape, rank)?, from_code(dtype)?, order_of(order)?)
            .map(sw_shape_info)
    })
}

/// An array with explicit strides. `order` holds unless the strides show another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_shape_info_from_layout(
    layout: *const sw_layout,
    order: sw_order,
    out: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    create(out, || {
        let (layout, order) = (read_layout(layout)?, order_of(order)?);
        ShapeInfo::with_strides(layout.shape(), layout.strides(), layout.dtype(), order)
            .map(sw_shape_info)
    })
}

/// Reads `count` packed words: `2 * rank + 4` of them, or either form of a scalar.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_shape_info_from_words(
    words: *const i64,
    count: usize,
    out: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    create(out, || ShapeInfo::from_words(items(words, count, "words")?).map(sw_shape_info))
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_shape_info_free(info: Option<Box<sw_shape_info>>) {
    free(info);
}

/// A copy that keeps the strides, or recomputes them as dense in its own order.
#[unsafe(no_mangle)]
pub extern "C" fn sw_shape_info_copy(
    info: Option<&sw_shape_info>,
    keep_strides: bool,
    out: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    let copy = if keep_strides { ShapeInfo::clone } else { ShapeInfo::contiguous };
    create(out, || unwrap(info).map(copy).map(sw_shape_info))
}

/// A copy with another dtype, and the same strides in elements.
#[unsafe(no_mangle)]
pub extern "C" fn sw_shape_info_with_dtype(
    info: Option<&sw_shape_info>,
    dtype: sw_dtype,
    out: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    create(out, || unwrap(info)?.with_dtype(from_code(dtype)?).map(sw_shape_info))
}

/// A copy with the view flag set.
#[unsafe(no_mangle)]
pub extern "C" fn sw_shape_info_view(
    info: Option<&sw_shape_info>,
    out: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    create(out, || Ok(sw_shape_info(unwrap(info)?.view())))
}

/// The sub-array of the listed axes, in the listed order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_shape_info_select(
    info: Option<&sw_shape_info>,
    axes: *const i64,
    count: usize,
    out: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    create(out, || unwrap(info)?.select(&per_axis(axes, count, "axes")?).map(sw_shape_info))
}

/// A TAD pack: where the sub-tensors that span `axes` lie, and the shape info that they share.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_shape_info_along(
    info: Option<&sw_shape_info>,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: Option<&mut *mut sw_along>,
    out_info: Option<&mut *mut sw_shape_info>,
) -> sw_status {
    create(out, || {
        let out_info = need(out_info, "out_info")?;
        let (shared, along) = unwrap(info)?.along(&per_axis(axes, count, "axes")?, keepdims)?;
        *out_info = into_handle(sw_shape_info(shared));
        Ok(sw_along { along, views: None })
    })
}

/// The packed words, as an int64 tensor. With a `workspace`, which may be NULL, they lie there.
#[unsafe(no_mangle)]
pub extern "C" fn sw_shape_info_words(
    info: Option<&sw_shape_info>,
    workspace: Option<&sw_workspace>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || {
        if let Some(handle) = workspace {
            return unwrap(info)?.to_words_in(&handle.workspace).map(sw_tensor);
        }
        let words = unwrap(info)?.to_words();
        let shape = [words.len()];
        Tensor::from_vec(words, &shape).map(sw_tensor)
    })
}

/// The layout of the elements. An array that only its flag makes empty has shape [0].
#[unsafe(no_mangle)]
pub extern "C" fn sw_shape_info_layout(
    info: Option<&sw_shape_info>,
    out: Option<&mut sw_layout>,
) -> sw_status {
    answer(out, || Ok((&unwrap(info)?.layout()).into()))
}

/// What shape info holds beside its layout.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_shape_flags {
    /// The constant step that visits every element, 0 if there is none, or -1 for "unused".
    pub ews: i64,
    pub order: sw_order,
    pub is_empty: bool,
    pub is_view: bool,
}

/// The element-wise stride, the order and the flags.
#[unsafe(no_mangle)]
pub extern "C" fn sw_shape_info_flags(
    info: Option<&sw_shape_info>,
    out: Option<&mut sw_shape_flags>,
) -> sw_status {
    answer(out, || {
        let info = unwrap(info)?;
        let order = if info.order() == Order::C { b'c' } else { b'f' }.into();
        Ok(sw_shape_flags {
            ews: info.ews(),
            order,
            is_empty: info.is_empty(),
            is_view: info.is_view(),
        })
    })
}
