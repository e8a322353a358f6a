//! DLPack's capsules, both ways.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{NonNull, null_mut};

use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use stridewise::Tensor;
use stridewise::dlpack::{
    self, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion,
};

use super::import::{Imported, copied};
use crate::glue::OrRaise;

const VERSIONED: &CStr = c"dltensor_versioned";
const LEGACY: &CStr = c"dltensor";

/// The tensor of a producer or of its capsule, or `None` for any other object.
pub(super) fn import(obj: &Bound<'_, PyAny>) -> PyResult<Option<Imported>> {
    if let Ok(capsule) = obj.cast::<PyCapsule>() {
        return consume(capsule).map(Some);
    }
    let Some(export) = obj.getattr_opt("__dlpack__")? else { return Ok(None) };
    if let Some(device) = obj.getattr_opt("__dlpack_device__")? {
        let (device_type, device_id) = device.call0()?.extract()?;
        DLDevice { device_type, device_id }.check_host().or_raise()?;
    }
    let options = PyDict::new(obj.py());
    options.set_item("max_version", (dlpack::VERSION.major, dlpack::VERSION.minor))?;
    let capsule = match export.call((), Some(&options)) {
        // Producers from before DLPack 1.0 take no such keyword.
        Err(error) if error.is_instance_of::<PyTypeError>(obj.py()) => export.call0(),
        result => result,
    };
    consume(capsule?.cast()?).map(Some)
}

/// The start of the table of C functions that a class may offer, from DLPack 1.3 on.
#[repr(C)]
struct ExchangeApi {
    version: DLPackVersion,
    _older_api: *const c_void,
    _allocate: *const c_void,
    export: unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut DLManagedTensorVersioned) -> c_int,
}

/// [`import`] through the C functions of `obj`'s class, which skips `__dlpack__` and its checks.
/// If it has none or they fail, this gives `None`, and `import` gets a clearer refusal.
pub(super) fn import_directly(obj: &Bound<'_, PyAny>) -> PyResult<Option<Imported>> {
    let Some(table) = obj.get_type().getattr_opt("__dlpack_c_exchange_api__")? else {
        return Ok(None);
    };
    let Ok(table) = table.cast::<PyCapsule>() else { return Ok(None) };
    let api = table.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<ExchangeApi>().as_ptr();
    let mut managed = null_mut();
    // SAFETY: the name says what the capsule holds, and every version of it begins with its
    // number. The function takes an object of its own class, and gives us a struct to consume.
    unsafe {
        if (*api).version.major != dlpack::VERSION.major {
            return Ok(None);
        }
        if ((*api).export)(obj.as_ptr(), &raw mut managed) != 0 {
            ffi::PyErr_Clear();
            return Ok(None);
        }
        NonNull::new(managed).map(|managed| adopt(managed)).transpose()
    }
}

fn consume(capsule: &Bound<'_, PyCapsule>) -> PyResult<Imported> {
    let claim = |name: &CStr, used: &'static CStr| {
        let managed = capsule.pointer_checked(Some(name))?;
        // SAFETY: the capsule is valid and the name static. Renaming passes the deleter to us.
        unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr()) };
        PyResult::Ok(managed)
    };
    if capsule.is_valid_checked(Some(VERSIONED)) {
        // SAFETY: the name says what the capsule holds, and we are its one consumer.
        return unsafe { adopt(claim(VERSIONED, c"used_dltensor_versioned")?.cast()) };
    }
    if capsule.is_valid_checked(Some(LEGACY)) {
        // SAFETY: as above.
        let tensor = unsafe { dlpack::import_legacy(claim(LEGACY, c"used_dltensor")?.cast()) };
        return tensor.map(Imported::View).or_raise();
    }
    Err(PyValueError::new_err(format!("{capsule} is not a DLPack capsule, or is used already")))
}

/// # Safety
///
/// That of [`dlpack::import`].
unsafe fn adopt(managed: NonNull<DLManagedTensorVersioned>) -> PyResult<Imported> {
    // SAFETY: the tensor keeps the struct alive, and its version has these flags.
    let (tensor, flags) = unsafe { (dlpack::import(managed).or_raise()?, managed.as_ref().flags) };
    Ok(match flags & dlpack::FLAG_IS_COPIED {
        0 => Imported::View(tensor),
        _ => Imported::Copy(tensor, "the producer gave a copy"),
    })
}

/// The capsule of `tensor`, or of a copy if `copy` asks for one or allows a needed one.
pub(super) fn export<'py>(
    py: Python<'py>,
    tensor: &Tensor,
    versioned: bool,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let copy = copy.unwrap_or(!versioned && tensor.is_readonly());
    let tensor = if copy { &copied(py, tensor)? } else { tensor };
    // SAFETY: the struct is ours alone until it is in a capsule, under the name of its type.
    unsafe {
        let (managed, name) = if versioned {
            let mut managed = dlpack::export(tensor);
            managed.as_mut().flags |= if copy { dlpack::FLAG_IS_COPIED } else { 0 };
            (managed.cast(), VERSIONED)
        } else {
            (dlpack::export_legacy(tensor).or_raise()?.cast(), LEGACY)
        };
        let capsule = ffi::PyCapsule_New(managed.as_ptr(), name.as_ptr(), Some(release_unused));
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}

/// A consumer renames the capsule, and then calls the deleter itself.
unsafe extern "C" fn release_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has the name from `export` owns a struct of that type.
    unsafe {
        let unused = |name: &CStr| {
            let is_valid = ffi::PyCapsule_IsValid(capsule, name.as_ptr()) != 0;
            is_valid.then(|| ffi::PyCapsule_GetPointer(capsule, name.as_ptr()))
        };
        if let Some(managed) = unused(VERSIONED).map(|p| p.cast::<DLManagedTensorVersioned>()) {
            (*managed).deleter.inspect(|delete| delete(managed));
        } else if let Some(managed) = unused(LEGACY).map(|p| p.cast::<DLManagedTensor>()) {
            (*managed).deleter.inspect(|delete| delete(managed));
        }
    }
}

/// Refuses the arguments of `__dlpack__` that ask for anything but the CPU.
pub(super) fn check_request(
    stream: Option<&Bound<'_, PyAny>>,
    device: Option<(i32, i32)>,
) -> PyResult<()> {
    if let Some(stream) = stream {
        return Err(PyValueError::new_err(format!("stream must be None on the CPU, not {stream}")));
    }
    match device.filter(|&device| device != (dlpack::CPU.device_type, dlpack::CPU.device_id)) {
        Some(device) => Err(PyBufferError::new_err(format!(
            "cannot export to DLPack device {device:?}: tensors are on the CPU, (1, 0)"
        ))),
        None => Ok(()),
    }
}
