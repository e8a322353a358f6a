//! The tensor handle: making it, asking it, and changing it.

use std::ffi::c_void;

use stridewise_core::error::bail;
use stridewise_core::layout::wrap_axis;
use sw::{Convert, Result, Tensor};

use crate::arguments::{destination, extents, hash_of, need, per_axis};
use crate::dtype::{from_code, sw_dtype, to_code};
use crate::layout::{sw_layout, sw_view};
use crate::status::{answer, create, free, guard, sw_status};
use crate::workspace::sw_workspace;

/// A strided view of memory. Memory that the library owns lives until its last view is freed.
pub struct sw_tensor(pub(crate) Tensor);

/// The tensor of the argument called `tensor`.
pub(crate) fn unwrap(tensor: Option<&sw_tensor>) -> Result<&Tensor> {
    need(tensor, "tensor").map(|handle| &handle.0)
}

/// Lets go of borrowed memory. It may be called on any thread.
pub type sw_deleter = Option<unsafe extern "C" fn(context: *mut c_void)>;

struct Borrowed(sw_deleter, *mut c_void);

// SAFETY: the header tells callers that a deleter may run on any thread.
unsafe impl Send for Borrowed {}
// SAFETY: nothing can be done through a shared reference.
unsafe impl Sync for Borrowed {}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Some(deleter) = self.0 {
            // SAFETY: the caller asked for this one call.
            unsafe { deleter(self.1) }
        }
    }
}

/// A row-major tensor of zeros, whose pages cost nothing until they are touched. With a
/// `workspace`, which may be NULL, its memory comes from there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_zeros(
    dtype: sw_dtype,
    shape: *const i64,
    rank: usize,
    workspace: Option<&sw_workspace>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || {
        let (dtype, shape) = (from_code(dtype)?, extents(shape, rank)?);
        match workspace {
            Some(handle) => handle.workspace.zeros(&shape, dtype).map(sw_tensor),
            None => Tensor::zeros(&shape, dtype).map(sw_tensor),
        }
    })
}

/// A tensor that borrows the memory of `view`. When its last view is freed, `deleter` is called
/// with `context`; both may be NULL. After a failure the deleter is not called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_borrow(
    view: Option<&sw_view>,
    writable: bool,
    deleter: sw_deleter,
    context: *mut c_void,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || {
        let (first, layout) = need(view, "view")?.parts()?;
        Ok(sw_tensor(Tensor::from_raw_parts(first, layout, writable, Borrowed(deleter, context))))
    })
}

/// Another handle to the same memory.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_share(
    tensor: Option<&sw_tensor>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || unwrap(tensor).cloned().map(sw_tensor))
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_free(tensor: Option<Box<sw_tensor>>) {
    free(tensor);
}

/// The dtype, extents and strides.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_layout(
    tensor: Option<&sw_tensor>,
    out: Option<&mut sw_layout>,
) -> sw_status {
    answer(out, || Ok(unwrap(tensor)?.layout().into()))
}

/// The element type.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_dtype(
    tensor: Option<&sw_tensor>,
    out: Option<&mut sw_dtype>,
) -> sw_status {
    answer(out, || Ok(to_code(unwrap(tensor)?.dtype())))
}

/// The extent of one axis.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_extent(
    tensor: Option<&sw_tensor>,
    axis: i64,
    out: Option<&mut i64>,
) -> sw_status {
    answer(out, || {
        let shape = unwrap(tensor)?.shape();
        Ok(shape[wrap_axis(axis as isize, shape.len())?] as i64)
    })
}

/// The number of elements.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_size(tensor: Option<&sw_tensor>, out: Option<&mut usize>) -> sw_status {
    answer(out, || Ok(unwrap(tensor)?.layout().size()))
}

/// The bytes that the elements take when packed densely.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_nbytes(
    tensor: Option<&sw_tensor>,
    out: Option<&mut usize>,
) -> sw_status {
    answer(out, || Ok(unwrap(tensor)?.layout().nbytes()))
}

/// A hash of the dtype and every extent, never of the values. It may change between releases.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_hash(tensor: Option<&sw_tensor>, out: Option<&mut u64>) -> sw_status {
    answer(out, || unwrap(tensor).map(|tensor| hash_of((tensor.dtype(), tensor.shape()))))
}

/// A 128-bit hash.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_digest {
    pub low: u64,
    pub high: u64,
}

/// A hash of the dtype, the shape and the values, whatever the strides. Every release agrees.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_digest(
    tensor: Option<&sw_tensor>,
    out: Option<&mut sw_digest>,
) -> sw_status {
    let halves = |digest: u128| sw_digest { low: digest as u64, high: (digest >> 64) as u64 };
    answer(out, || unwrap(tensor)?.digest().map(halves))
}

/// The address of the first element. The others follow by the tensor's strides.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_data(
    tensor: Option<&sw_tensor>,
    out: Option<&mut *const c_void>,
) -> sw_status {
    answer(out, || Ok(unwrap(tensor)?.as_ptr().cast()))
}

/// As `sw_tensor_data`, for writing. A read-only tensor is an error.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_mutable_data(
    tensor: Option<&sw_tensor>,
    out: Option<&mut *mut c_void>,
) -> sw_status {
    answer(out, || {
        let tensor = unwrap(tensor)?;
        if tensor.is_readonly() {
            bail!(Buffer, "the tensor is read-only");
        }
        Ok(tensor.as_ptr().cast_mut().cast())
    })
}

/// Copies the elements, row-major, into a buffer of `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_read(
    tensor: Option<&sw_tensor>,
    buffer: *mut c_void,
    capacity: usize,
) -> sw_status {
    guard(|| {
        let tensor = unwrap(tensor)?;
        Convert::new().run_into(tensor, &mut destination(buffer, capacity, tensor.layout())?)
    })
}

/// Converts the values to `dtype`, in new memory unless they have it already. Other views keep the
/// old values. A value that does not fit is an error, and changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_set_dtype(
    tensor: Option<&mut sw_tensor>,
    dtype: sw_dtype,
) -> sw_status {
    guard(|| {
        let (sw_tensor(tensor), dtype) = (need(tensor, "tensor")?, from_code(dtype)?);
        if tensor.dtype() != dtype {
            *tensor = Convert::new().dtype(dtype).run(&*tensor)?;
        }
        Ok(())
    })
}

/// Gives the same elements, in row-major order, another shape; one extent may be -1. They are
/// copied only if the strides require it. A shape of another element count is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_set_shape(
    tensor: Option<&mut sw_tensor>,
    shape: *const i64,
    rank: usize,
) -> sw_status {
    guard(|| {
        let sw_tensor(tensor) = need(tensor, "tensor")?;
        *tensor = tensor.reshape(&per_axis(shape, rank, "shape")?)?;
        Ok(())
    })
}
