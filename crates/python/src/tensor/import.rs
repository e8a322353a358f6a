//! From any of Python's array-like objects to a tensor.
#![allow(unsafe_code)]

use std::any::Any;
use std::mem::MaybeUninit;

use pyo3::exceptions::{PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise::{DType, Layout, Tensor, TensorMut, TensorRef};

use super::owner::Owner;
use super::{Purpose, PyTensor, buffer, dlpack, nested, numpy, torch, type_name, within};
use crate::glue::{OrRaise, detached_if_long, exception};

/// The limit of both NumPy and the buffer protocol.
const MOST_FOREIGN_AXES: usize = 64;

/// What `asarray` gives. `copy` is always (`true`), never (`false`) or only if need be.
pub(crate) fn import(obj: &Bound<'_, PyAny>, copy: Option<bool>) -> PyResult<Tensor> {
    match (find(obj, Purpose::Compute)?, copy) {
        (Imported::Copy(_, why), Some(false)) => {
            Err(PyValueError::new_err(format!("copy=False, but {why}")))
        }
        (Imported::View(view), Some(true)) => copied(obj.py(), &view),
        (Imported::View(tensor) | Imported::Copy(tensor, _), _) => Ok(tensor),
    }
}

/// [`import`], with Python's numbers read for a `purpose`: a dtype stands for a cast to it, which is
/// left to the caller.
pub(crate) fn import_for(obj: &Bound<'_, PyAny>, purpose: impl Into<Purpose>) -> PyResult<Tensor> {
    let (Imported::View(tensor) | Imported::Copy(tensor, _)) = find(obj, purpose.into())?;
    Ok(tensor)
}

/// A new, writable, row-major tensor of the same values.
pub(super) fn copied(py: Python<'_>, tensor: &Tensor) -> PyResult<Tensor> {
    detached_if_long(py, tensor.layout().nbytes(), || tensor.to_ref().to_tensor())
}

pub(super) enum Imported {
    View(Tensor),
    /// With the reason why no view would do.
    Copy(Tensor, &'static str),
}

fn find(obj: &Bound<'_, PyAny>, purpose: Purpose) -> PyResult<Imported> {
    if let Ok(tensor) = obj.cast_exact::<PyTensor>() {
        return Ok(Imported::View(tensor.get().0.clone()));
    }
    if let Some(memory) = numpy::memory(obj)? {
        return memory.import(Owner::new(obj));
    }
    if let Some(array) = numpy::scalar_array(obj)? {
        return Ok(Imported::Copy(import_for(&array, None)?, "a scalar has no memory to share"));
    }
    if let Some(tensor) = nested::parse(obj, purpose, 0)? {
        return Ok(Imported::Copy(tensor, "numbers and lists have no memory to share"));
    }
    if let Some(imported) = torch::import(obj)? {
        return Ok(imported);
    }
    if let Some(imported) = dlpack::import(obj)? {
        return Ok(imported);
    }
    if let Some(imported) = buffer::import(obj)? {
        return Ok(imported);
    }
    if obj.hasattr("__array__")? || obj.hasattr("__array_interface__")? {
        return through_numpy(obj);
    }
    Err(PyTypeError::new_err(format!(
        "expected an array, a DLPack producer, a buffer, a number or nested lists, not {}",
        type_name(obj)
    )))
}

/// For objects that only NumPy's own protocols can read, such as pandas series and PIL images.
fn through_numpy(obj: &Bound<'_, PyAny>) -> PyResult<Imported> {
    let to_array = obj.py().import("numpy")?.getattr("asanyarray")?;
    let no_copy = PyDict::new(obj.py());
    no_copy.set_item("copy", false)?;
    match to_array.call((obj,), Some(&no_copy)) {
        Ok(view) => find(&view, Purpose::Compute),
        Err(refusal) if !refusal.is_instance_of::<PyException>(obj.py()) => Err(refusal),
        Err(_) => {
            let copy = import_for(&to_array.call1((obj,))?, None)?;
            Ok(Imported::Copy(copy, "the object gives only copies of its values"))
        }
    }
}

/// Memory as NumPy and the buffer protocol describe it.
pub(super) struct Foreign<'a> {
    first: *mut u8,
    shape: &'a [usize],
    byte_strides: &'a [isize],
    dtype: DType,
    swapped: bool,
    writable: bool,
}

impl<'a> Foreign<'a> {
    /// # Safety
    ///
    /// The elements must stay valid for as long as the object that they came from lives.
    #[inline]
    pub unsafe fn new(
        first: *mut u8,
        shape: &'a [usize],
        byte_strides: &'a [isize],
        dtype: DType,
        swapped: bool,
        writable: bool,
    ) -> Self {
        Self { first, shape, byte_strides, dtype, swapped, writable }
    }

    /// The layout that views this memory, if one can.
    #[inline(always)]
    fn layout(&self) -> PyResult<Option<Layout>> {
        let (size, mut remainders) = (self.dtype.size() as isize, 0);
        let mut room = [MaybeUninit::uninit(); MOST_FOREIGN_AXES];
        let axes = room.iter_mut().zip(self.byte_strides).zip(self.shape);
        let rank = axes.len();
        for ((stride, &bytes), &extent) in axes {
            remainders |= if extent > 1 { bytes & (size - 1) } else { 0 };
            stride.write(bytes >> size.trailing_zeros());
        }
        if self.swapped || remainders != 0 {
            return Ok(None);
        }
        // SAFETY: the loop wrote these.
        let strides = unsafe { room[..rank].assume_init_ref() };
        match Layout::with_strides(self.shape, strides, self.dtype) {
            Ok(layout) => Ok(Some(layout)),
            Err(error) => Err(exception(error)),
        }
    }

    /// `owner` must keep alive the object that the memory came from.
    pub fn import(self, owner: impl Any + Send + Sync) -> PyResult<Imported> {
        let Self { first, dtype, swapped, writable, .. } = self;
        if let Some(layout) = self.layout()? {
            // SAFETY: `owner` keeps the elements valid.
            let view = unsafe { Tensor::from_raw_parts(first, layout, writable, owner) };
            return Ok(Imported::View(view));
        }
        // SAFETY: `owner` keeps the elements valid until they are copied.
        let copy = unsafe {
            Tensor::from_byte_strides(first, self.shape, self.byte_strides, dtype, swapped)
        };
        let why = match swapped {
            true => "the values are big-endian",
            false => "the strides are not whole elements",
        };
        Ok(Imported::Copy(copy.or_raise()?, why))
    }
}

/// A view of a plain NumPy array that costs no allocation, if `obj` is one that needs no copy.
///
/// # Safety
///
/// `obj` must outlive `'a`.
#[inline(always)]
pub(super) unsafe fn borrow_array<'a>(obj: &Bound<'_, PyAny>) -> PyResult<Option<TensorRef<'a>>> {
    if !numpy::is_plain_array(obj) {
        return Ok(None);
    }
    let Some(memory) = numpy::memory(obj)? else { return Ok(None) };
    // SAFETY: the array keeps its elements valid, and the caller keeps the array.
    Ok(memory.layout()?.map(|layout| unsafe { TensorRef::from_raw_parts(memory.first, layout) }))
}

/// An argument that one call reads. For NumPy arrays and Tensors it is cheaper than [`import`].
pub(crate) enum Operand<'a> {
    Borrowed(TensorRef<'a>),
    Owned(Tensor),
}

impl<'a> Operand<'a> {
    /// `dtype` is as for [`import_for`].
    #[inline(always)]
    pub fn new(obj: &'a Bound<'_, PyAny>, dtype: Option<DType>) -> PyResult<Self> {
        // SAFETY: `obj` is borrowed for `'a`.
        if let Some(view) = unsafe { borrow_array(obj)? } {
            return Ok(Self::Borrowed(view));
        }
        match obj.cast_exact::<PyTensor>() {
            Ok(tensor) => Ok(Self::Borrowed(tensor.get().0.to_ref())),
            Err(_) => import_for(obj, dtype).map(Self::Owned),
        }
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        match self {
            Self::Borrowed(view) => view.layout(),
            Self::Owned(tensor) => tensor.layout(),
        }
    }

    #[inline]
    pub fn view(&self) -> TensorRef<'_> {
        match self {
            Self::Borrowed(view) => view.clone(),
            Self::Owned(tensor) => tensor.to_ref(),
        }
    }
}

/// An `out=` argument: the caller's own memory, never a copy of it.
pub(crate) struct Destination(pub Tensor);

impl FromPyObject<'_, '_> for Destination {
    type Error = PyErr;

    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let why =
            match find(&obj, Purpose::Compute).map_err(|error| within(obj.py(), error, "out"))? {
                Imported::View(view) if !view.is_readonly() => return Ok(Self(view)),
                Imported::View(_) => "it is read-only",
                Imported::Copy(_, why) => why,
            };
        Err(PyValueError::new_err(format!("out cannot be written in place: {why}")))
    }
}

impl Destination {
    pub fn view(&self) -> stridewise::Result<TensorMut<'_>> {
        // SAFETY: leaving an operand alone during a call is the duty of Python's callers.
        unsafe { self.0.to_mut_shared() }.map_err(|error| error.within("out"))
    }
}
