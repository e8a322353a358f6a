//! The buffer protocol, both ways.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_long};
use std::ptr::{null, null_mut};

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use stridewise::{DType, Layout, Order};
use stridewise_core::dtype::Kind;
use stridewise_core::layout::Dims;

use super::PyTensor;
use super::import::{Foreign, Imported};
use crate::glue::OrRaise;

/// A buffer that is released on any thread, or never if Python has ended. It is boxed because
/// exporters may point into it.
struct Lease(Box<ffi::Py_buffer>);

// SAFETY: the struct is only read, until it is released with the GIL held.
unsafe impl Send for Lease {}
// SAFETY: as for `Send`.
unsafe impl Sync for Lease {}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: the buffer was filled by `PyObject_GetBuffer`, and this is its one release.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&raw mut *self.0) });
    }
}

/// The tensor of `obj`'s buffer, if it has one.
pub(super) fn import(obj: &Bound<'_, PyAny>) -> PyResult<Option<Imported>> {
    // SAFETY: a filled buffer has an extent for each axis, and a stride too unless it has none.
    // Its elements stay valid until the lease ends.
    unsafe {
        if ffi::PyObject_CheckBuffer(obj.as_ptr()) == 0 {
            return Ok(None);
        }
        let mut filled = Box::new(ffi::Py_buffer::new());
        if ffi::PyObject_GetBuffer(obj.as_ptr(), &raw mut *filled, ffi::PyBUF_RECORDS_RO) != 0 {
            return Err(PyErr::fetch(obj.py()));
        }
        let lease = Lease(filled);
        let view = &*lease.0;
        let format = if view.format.is_null() { c"B" } else { CStr::from_ptr(view.format) };
        let (dtype, swapped) = element(format, view.itemsize as usize)?;
        let axes = 0..view.ndim as usize;
        let shape: Dims = axes.clone().map(|axis| *view.shape.add(axis) as usize).collect();
        let strides: Dims<isize> = match view.strides.is_null() {
            true => byte_strides(&Layout::new(&shape, dtype).or_raise()?).collect(),
            false => axes.map(|axis| *view.strides.add(axis)).collect(),
        };
        let writable = view.readonly == 0;
        let memory = Foreign::new(view.buf.cast(), &shape, &strides, dtype, swapped, writable);
        memory.import(lease).map(Some)
    }
}

/// The dtype of a format, and whether its bytes are swapped. A letter's size depends on the
/// platform and the prefix, so only its kind is believed.
fn element(format: &CStr, size: usize) -> PyResult<(DType, bool)> {
    let (swapped, letters) = match format.to_bytes() {
        [b'>' | b'!', letters @ ..] => (size > 1, letters),
        [b'<' | b'=' | b'@' | b'^', letters @ ..] | letters => (false, letters),
    };
    let kind = match letters {
        b"?" => Some(Kind::Bool),
        [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Some(Kind::Signed),
        [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N' | b'c'] => Some(Kind::Unsigned),
        b"e" | b"f" | b"d" => Some(Kind::Float),
        b"Zf" | b"Zd" | b"F" | b"D" => Some(Kind::Complex),
        _ => None,
    };
    let dtype = kind.and_then(|kind| DType::of_kind(kind, size)).ok_or_else(|| {
        PyTypeError::new_err(format!("a buffer of format {format:?} is not supported"))
    })?;
    Ok((dtype, swapped))
}

fn format(dtype: DType) -> Option<&'static CStr> {
    // NumPy takes `q` for a type apart from its int64 where `l` would do.
    let is_long = size_of::<c_long>() == 8;
    Some(match dtype {
        DType::Bool => c"?",
        DType::Int8 => c"b",
        DType::Int16 => c"h",
        DType::Int32 => c"i",
        DType::Int64 if is_long => c"l",
        DType::Int64 => c"q",
        DType::UInt8 => c"B",
        DType::UInt16 => c"H",
        DType::UInt32 => c"I",
        DType::UInt64 if is_long => c"L",
        DType::UInt64 => c"Q",
        DType::Float16 => c"e",
        DType::Float32 => c"f",
        DType::Float64 => c"d",
        DType::Complex64 => c"Zf",
        DType::Complex128 => c"Zd",
        _ => return None,
    })
}

pub(super) fn byte_strides(layout: &Layout) -> impl Iterator<Item = isize> {
    layout.strides().iter().map(|stride| stride * layout.dtype().size() as isize)
}

/// Fills `view` as `flags` ask, or refuses.
///
/// # Safety
///
/// `view` must be writable, and be given to [`release`] if this succeeds.
pub(super) unsafe fn export(
    owner: Bound<'_, PyTensor>,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> PyResult<()> {
    // SAFETY: the caller lends the struct. A refusal must leave it without an object.
    let view = unsafe {
        view.write(ffi::Py_buffer::new());
        &mut *view
    };
    let tensor = &owner.get().0;
    let (layout, dtype) = (tensor.layout(), tensor.dtype());
    let asks = |flag: c_int| flags & flag == flag;
    let (is_c, is_f) = (layout.is_contiguous(Order::C), layout.is_contiguous(Order::F));
    if asks(ffi::PyBUF_WRITABLE) && tensor.is_readonly() {
        return Err(PyBufferError::new_err("the tensor is read-only"));
    }
    if !is_c && (asks(ffi::PyBUF_C_CONTIGUOUS) || !asks(ffi::PyBUF_STRIDES))
        || !is_f && asks(ffi::PyBUF_F_CONTIGUOUS)
        || !is_c && !is_f && asks(ffi::PyBUF_ANY_CONTIGUOUS)
    {
        let (shape, strides) = (layout.shape(), layout.strides());
        let message = format!("shape {shape:?} with strides {strides:?} is not contiguous");
        return Err(PyBufferError::new_err(message));
    }
    let letters = match format(dtype) {
        _ if !asks(ffi::PyBUF_FORMAT) => null(),
        Some(letters) => letters.as_ptr(),
        None => {
            let advice = "use .numpy(), or .view() it as integers";
            return Err(PyBufferError::new_err(format!("buffers have no {dtype}: {advice}")));
        }
    };
    let mut strides = Box::new(byte_strides(layout).collect::<Vec<_>>());
    let has_axes = |flag| asks(flag) && layout.ndim() > 0;
    view.buf = tensor.as_ptr().cast_mut().cast();
    view.len = layout.nbytes() as isize;
    view.itemsize = dtype.size() as isize;
    view.readonly = tensor.is_readonly().into();
    view.format = letters.cast_mut();
    view.ndim = if asks(ffi::PyBUF_ND) { layout.ndim() as c_int } else { 1 };
    // The tensor is frozen, so its extents stay where they are.
    let shape = layout.shape().as_ptr().cast_mut().cast();
    view.shape = if has_axes(ffi::PyBUF_ND) { shape } else { null_mut() };
    view.strides = if has_axes(ffi::PyBUF_STRIDES) { strides.as_mut_ptr() } else { null_mut() };
    view.internal = Box::into_raw(strides).cast();
    view.obj = owner.into_ptr();
    Ok(())
}

/// # Safety
///
/// `view` must have been filled by [`export`], and not released before.
pub(super) unsafe fn release(view: *mut ffi::Py_buffer) {
    // SAFETY: `export` left this box there.
    drop(unsafe { Box::from_raw((*view).internal.cast::<Vec<isize>>()) });
}
