//! NumPy's arrays and dtypes, read and made through its C interface.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::OnceLock;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, PyArrayObject};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use stridewise::{DType, Tensor};
use stridewise_core::dtype::Kind;
use stridewise_core::kernels::prefetch;
use stridewise_core::layout::Dims;

use super::buffer::byte_strides;
use super::import::Foreign;
use super::{PyTensor, is_instance};

/// NumPy's own types have numbers below this, and those of ml_dtypes far above.
const BUILT_IN_TYPES: usize = 24;
const ML_DTYPES: [DType; 3] = [DType::BFloat16, DType::Float8E4M3Fn, DType::Float8E5M2];

struct Api {
    array_type: Py<PyType>,
    scalar_type: Py<PyType>,
    built_in: [Option<DType>; BUILT_IN_TYPES],
}

// These are only ever set to a finished value with the GIL held, so nothing waits on them.
static API: OnceLock<Api> = OnceLock::new();
/// The dtype object of each of our dtypes, from its first use.
static DESCRIPTORS: [OnceLock<Py<PyArrayDescr>>; DType::ALL.len()] =
    [const { OnceLock::new() }; DType::ALL.len()];

#[inline]
fn api() -> &'static Api {
    API.get().expect("loaded with the module")
}

pub(crate) fn load(py: Python<'_>) -> PyResult<()> {
    let module = py.import("numpy")?;
    let mut built_in = [None; BUILT_IN_TYPES];
    // Several of these letters can stand for one dtype, such as `l` and `q` for int64.
    for letter in "? b B h H i I l L q Q e f d F D".split(' ') {
        let descriptor = PyArrayDescr::new(py, letter)?;
        let kind = match descriptor.kind() {
            b'b' => Kind::Bool,
            b'i' => Kind::Signed,
            b'u' => Kind::Unsigned,
            b'f' => Kind::Float,
            _ => Kind::Complex,
        };
        built_in[descriptor.num() as usize] = DType::of_kind(kind, descriptor.itemsize());
    }
    _ = API.set(Api {
        array_type: module.getattr("ndarray")?.cast_into()?.unbind(),
        scalar_type: module.getattr("generic")?.cast_into()?.unbind(),
        built_in,
    });
    Ok(())
}

pub(super) fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    let known = &DESCRIPTORS[dtype as usize];
    if let Some(descriptor) = known.get() {
        return Ok(descriptor.bind(py).clone());
    }
    if ML_DTYPES.contains(&dtype) {
        // This teaches NumPy the name. It takes longer than importing NumPy, so it waits till now.
        py.import("ml_dtypes")?;
    }
    let descriptor = PyArrayDescr::new(py, dtype.name())?;
    _ = known.set(descriptor.clone().unbind());
    Ok(descriptor)
}

/// The dtype that a NumPy dtype or a scalar type stands for, or `None` for any other object.
pub(super) fn parse_dtype(obj: &Bound<'_, PyAny>) -> PyResult<Option<DType>> {
    if !obj.is_instance_of::<PyArrayDescr>() && !obj.is_instance_of::<PyType>() {
        return Ok(None);
    }
    match element(PyArrayDescr::new(obj.py(), obj)?.as_borrowed())? {
        (dtype, false) => Ok(Some(dtype)),
        _ => Err(PyTypeError::new_err(format!("dtype {obj} is big-endian; tensors never are"))),
    }
}

/// The `kind` of the dtype of a NumPy array, or of a pandas series that wraps one.
pub(crate) fn numpy_kind(obj: &Bound<'_, PyAny>) -> PyResult<Option<char>> {
    let dtype = obj.getattr_opt("dtype")?.and_then(|dtype| dtype.cast_into::<PyArrayDescr>().ok());
    Ok(dtype.map(|dtype| dtype.kind().into()))
}

/// The dtype, and whether its bytes are swapped.
#[inline(always)]
fn element(descriptor: Borrowed<'_, '_, PyArrayDescr>) -> PyResult<(DType, bool)> {
    // SAFETY: every dtype object begins with these fields.
    let fields = unsafe { &(*descriptor.as_ptr().cast::<npyffi::PyArray_Descr>()).fields };
    let is_big_endian = fields.byteorder as u8 == b'>';
    let dtype = match api().built_in.get(fields.type_num as usize) {
        Some(&Some(dtype)) => dtype,
        _ => small_float(&descriptor.to_owned())?,
    };
    Ok((dtype, is_big_endian && dtype.size() > 1))
}

fn small_float(found: &Bound<'_, PyArrayDescr>) -> PyResult<DType> {
    for dtype in ML_DTYPES {
        if descriptor(found.py(), dtype)?.num() == found.num() {
            return Ok(dtype);
        }
    }
    Err(unsupported(found))
}

#[cold]
fn unsupported(descriptor: &Bound<'_, PyArrayDescr>) -> PyErr {
    let why = match descriptor.kind() {
        b'O' => "it holds Python objects; for rows of differing shape, pass a list",
        b'S' | b'U' | b'T' => "it holds strings",
        b'M' | b'm' => "it holds times; view them as int64",
        b'V' if descriptor.has_fields() => "it is structured; pass one field",
        _ => "convert or view it as a supported dtype first",
    };
    PyTypeError::new_err(format!("NumPy's dtype {descriptor} is not supported: {why}"))
}

/// Whether `obj` is an `ndarray` and of no subclass.
#[inline]
pub(super) fn is_plain_array(obj: &Bound<'_, PyAny>) -> bool {
    obj.get_type_ptr().cast() == api().array_type.as_ptr()
}

/// Asks for the extents and strides of `obj`, if it is a plain array. They lie apart from it.
#[inline]
pub(super) fn prefetch_shape(obj: &Bound<'_, PyAny>) {
    if is_plain_array(obj) {
        // SAFETY: the object is an array.
        prefetch(unsafe { (*obj.as_ptr().cast::<PyArrayObject>()).fields.dimensions }.cast());
    }
}

fn is_a(obj: &Bound<'_, PyAny>, class: &Py<PyType>) -> bool {
    // SAFETY: both are live objects. Unlike `isinstance`, this cannot be fooled by `__class__`.
    unsafe { ffi::PyObject_TypeCheck(obj.as_ptr(), class.as_ptr().cast()) != 0 }
}

/// Whether `obj` is a NumPy scalar, which has a dtype of its own.
pub(super) fn is_scalar(obj: &Bound<'_, PyAny>) -> bool {
    is_a(obj, &api().scalar_type)
}

/// The memory of `obj`, if it is an array. Masked arrays are refused.
#[inline(always)]
pub(super) fn memory<'a>(obj: &'a Bound<'_, PyAny>) -> PyResult<Option<Foreign<'a>>> {
    if !is_plain_array(obj) {
        if !is_a(obj, &api().array_type) {
            return Ok(None);
        }
        refuse_masked(obj)?;
    }
    // SAFETY: the object is an array, which has a dtype and one extent and stride for each axis.
    // Callers copy those before any Python code can reshape it.
    unsafe {
        let array = &raw const (*obj.as_ptr().cast::<PyArrayObject>()).fields;
        let descriptor = Borrowed::from_ptr(obj.py(), (*array).descr.cast()).cast_unchecked();
        let ((dtype, swapped), array) = (element(descriptor)?, &*array);
        let (shape, byte_strides) = match array.nd as usize {
            0 => (&[][..], &[][..]),
            rank => (
                std::slice::from_raw_parts(array.dimensions.cast(), rank),
                std::slice::from_raw_parts(array.strides, rank),
            ),
        };
        let writable = array.flags & NPY_ARRAY_WRITEABLE != 0;
        Ok(Some(Foreign::new(array.data.cast(), shape, byte_strides, dtype, swapped, writable)))
    }
}

fn refuse_masked(array: &Bound<'_, PyAny>) -> PyResult<()> {
    if is_instance(array, "numpy.ma", "MaskedArray")? {
        let advice = "a masked array would lose its mask: pass its .filled(value) or its .data";
        return Err(PyTypeError::new_err(advice));
    }
    Ok(())
}

/// The 0-d array that holds a copy of a NumPy scalar, or `None` for any other object.
pub(super) fn scalar_array<'py>(obj: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    // SAFETY: the object is a scalar, and the result a new reference or null.
    let copy = || unsafe {
        let array = PY_ARRAY_API.PyArray_FromScalar(obj.py(), obj.as_ptr(), null_mut());
        Bound::from_owned_ptr_or_err(obj.py(), array)
    };
    is_scalar(obj).then(copy).transpose()
}

/// [`to_numpy`], for a tensor that Python has not seen.
pub(crate) fn numpy_view(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    to_numpy(&Bound::new(py, PyTensor(tensor))?)
}

/// An array over the tensor's memory, which it keeps alive.
pub(crate) fn to_numpy<'py>(owner: &Bound<'py, PyTensor>) -> PyResult<Bound<'py, PyAny>> {
    let (py, tensor) = (owner.py(), &owner.get().0);
    let mut strides: Dims<isize> = byte_strides(tensor.layout()).collect();
    // SAFETY: the layout describes memory that `owner`, the array's base, keeps alive. NumPy
    // copies the extents and strides, and takes over the references to the dtype and the base.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor(py, tensor.dtype())?.into_ptr().cast(),
            strides.len() as _,
            tensor.shape().as_ptr().cast_mut().cast(),
            strides.as_mut_ptr(),
            tensor.as_ptr().cast_mut().cast(),
            if tensor.is_readonly() { 0 } else { NPY_ARRAY_WRITEABLE },
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(
            py,
            array.as_ptr().cast(),
            owner.clone().into_ptr(),
        ) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
