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
use stridewise::DType;
use stridewise::internal::{Dims, Kind};

use super::buffer::byte_strides;
use super::import::Foreign;
use super::{PyTensor, imported};

/// NumPy's own types have numbers below this, and those of ml_dtypes far above.
const BUILT_IN_TYPES: usize = 24;

struct Api {
    array_type: Py<PyType>,
    scalar_type: Py<PyType>,
    /// The dtype object of each of our dtypes, in the order of `DType::ALL`.
    descriptors: Vec<Py<PyArrayDescr>>,
    built_in: [Option<DType>; BUILT_IN_TYPES],
}

/// Set while the module is imported, with the GIL held throughout, so nothing ever waits on it.
static API: OnceLock<Api> = OnceLock::new();

#[inline]
fn api() -> &'static Api {
    API.get().expect("loaded with the module")
}

pub(super) fn load(py: Python<'_>) -> PyResult<()> {
    let module = py.import("numpy")?;
    // This teaches NumPy the names of the 16- and 8-bit floats.
    py.import("ml_dtypes")?;
    let named = |name: &str| PyArrayDescr::new(py, name);
    let mut built_in = [None; BUILT_IN_TYPES];
    // Several of these letters can stand for one dtype, such as `l` and `q` for int64.
    for letter in "? b B h H i I l L q Q e f d F D".split(' ') {
        let descriptor = named(letter)?;
        let kind = match descriptor.kind() {
            b'b' => Kind::Bool,
            b'i' => Kind::Signed,
            b'u' => Kind::Unsigned,
            b'f' => Kind::Float,
            _ => Kind::Complex,
        };
        built_in[descriptor.num() as usize] = DType::of_kind(kind, descriptor.itemsize());
    }
    let descriptors = DType::ALL.iter().map(|dtype| Ok(named(dtype.name())?.unbind()));
    _ = API.set(Api {
        array_type: module.getattr("ndarray")?.cast_into()?.unbind(),
        scalar_type: module.getattr("generic")?.cast_into()?.unbind(),
        descriptors: descriptors.collect::<PyResult<_>>()?,
        built_in,
    });
    Ok(())
}

pub(super) fn descriptor(py: Python<'_>, dtype: DType) -> Bound<'_, PyAny> {
    api().descriptors[dtype as usize].bind(py).clone().into_any()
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

/// The dtype, and whether its bytes are swapped.
#[inline]
fn element(descriptor: Borrowed<'_, '_, PyArrayDescr>) -> PyResult<(DType, bool)> {
    let (api, py) = (api(), descriptor.py());
    // SAFETY: every dtype object begins with these fields.
    let fields = unsafe { &(*descriptor.as_ptr().cast::<npyffi::PyArray_Descr>()).fields };
    let dtype = api.built_in.get(fields.type_num as usize).copied().unwrap_or_else(|| {
        let same = |known: &Py<PyArrayDescr>| known.bind(py).num() == fields.type_num;
        api.descriptors.iter().position(same).map(|index| DType::ALL[index])
    });
    let dtype = dtype.ok_or_else(|| unsupported(&descriptor))?;
    Ok((dtype, fields.byteorder as u8 == b'>' && dtype.size() > 1))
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

fn is_a(obj: &Bound<'_, PyAny>, class: &Py<PyType>) -> bool {
    // SAFETY: both are live objects. Unlike `isinstance`, this cannot be fooled by `__class__`.
    unsafe { ffi::PyObject_TypeCheck(obj.as_ptr(), class.as_ptr().cast()) != 0 }
}

/// Whether `obj` is a NumPy scalar, which has a dtype of its own.
pub(super) fn is_scalar(obj: &Bound<'_, PyAny>) -> bool {
    is_a(obj, &api().scalar_type)
}

/// The memory of `obj`, if it is an array. Masked arrays are refused.
#[inline]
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
        let array = &(*obj.as_ptr().cast::<PyArrayObject>()).fields;
        let descriptor = Borrowed::from_ptr(obj.py(), array.descr.cast()).cast_unchecked();
        let (dtype, swapped) = element(descriptor)?;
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
    if let Some(module) = imported(array.py(), "numpy.ma")?
        && array.is_instance(&module.getattr("MaskedArray")?)?
    {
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
            descriptor(py, tensor.dtype()).into_ptr().cast(),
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
