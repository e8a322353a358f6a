//! What torch needs beyond DLPack. Only [`to_torch`] imports it.

use std::sync::OnceLock;

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise::Tensor;
use stridewise_core::threads::default_to_one_thread;

use super::dlpack;
use super::import::{Imported, copied};
use crate::glue::Object;

/// A module, if the program has imported it. Until then no object can be of its classes.
#[expect(unsafe_code, reason = "importing `sys` for every row would cost more than reading it")]
pub(crate) fn imported<'py>(py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    // SAFETY: the interpreter keeps its dict of modules for as long as it runs.
    let modules = unsafe { Borrowed::from_ptr(py, pyo3::ffi::PyImport_GetModuleDict()) };
    Ok(modules.cast::<PyDict>()?.get_item(name)?.filter(|module| !module.is_none()))
}

/// Makes one thread the default if this process is a worker of a torch DataLoader, whose other
/// workers need the other cores. A worker says nothing when it starts, so this is asked before
/// anything that may use threads.
pub(crate) fn spare_threads_in_worker(py: Python<'_>) -> PyResult<()> {
    // Finding the function takes ten times as long as calling it. It is only ever set to a finished
    // value with the GIL held, so nothing waits on it.
    static GET_WORKER_INFO: OnceLock<Py<PyAny>> = OnceLock::new();
    // The module lacks the function while it is being imported.
    if GET_WORKER_INFO.get().is_none()
        && let Some(data) = imported(py, "torch.utils.data")?
        && let Some(function) = data.getattr_opt("get_worker_info")?
    {
        _ = GET_WORKER_INFO.set(function.unbind());
    }
    if let Some(get_worker_info) = GET_WORKER_INFO.get()
        && !get_worker_info.call0(py)?.is_none(py)
    {
        default_to_one_thread();
    }
    Ok(())
}

/// The `class` of a `module`, if `obj` is an instance of it. The module is never imported for this.
fn class_of<'py>(obj: &Object<'py>, module: &str, class: &str) -> PyResult<Option<Object<'py>>> {
    let Some(module) = imported(obj.py(), module)? else { return Ok(None) };
    let Some(class) = module.getattr_opt(class)? else { return Ok(None) };
    Ok(obj.is_instance(&class)?.then_some(class))
}

/// Whether [`class_of`] finds the class.
pub(crate) fn is_instance(obj: &Object<'_>, module: &str, class: &str) -> PyResult<bool> {
    Ok(class_of(obj, module, class)?.is_some())
}

/// The name of a torch dtype, or `None` for any other object.
pub(super) fn dtype_name(obj: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
    Ok(class_of(obj, "torch", "dtype")?.map(|_| obj.to_string().replace("torch.", "")))
}

/// The tensor of a torch tensor, or `None` for any other object.
pub(super) fn import(obj: &Bound<'_, PyAny>) -> PyResult<Option<Imported>> {
    let Some(class) = class_of(obj, "torch", "Tensor")? else { return Ok(None) };
    if obj.getattr("requires_grad")?.is_truthy()? {
        let advice = "the tensor requires grad, which would be lost: pass its .detach()";
        return Err(PyBufferError::new_err(advice));
    }
    if !obj.getattr("is_cpu")?.is_truthy()? {
        let device = obj.getattr("device")?;
        let advice = format!("the tensor is on device {device}: move it to the CPU first");
        return Err(PyBufferError::new_err(advice));
    }
    // The memory of such a view holds the values without their sign.
    if obj.call_method0("is_neg")?.is_truthy()? || obj.call_method0("is_conj")?.is_truthy()? {
        let resolved = obj.call_method0("resolve_conj")?.call_method0("resolve_neg")?;
        let why = "the torch tensor is lazily negated or conjugated";
        return Ok(Some(Imported::Copy(super::import_for(&resolved, None)?, why)));
    }
    // A subclass may keep its values elsewhere, and say so only through `__dlpack__`.
    if obj.is_exact_instance(&class)
        && let Some(imported) = dlpack::import_directly(obj)?
    {
        return Ok(Some(imported));
    }
    dlpack::import(obj)
}

/// A torch tensor over the same memory, or over a copy if torch cannot safely have that.
pub(crate) fn to_torch<'py>(
    py: Python<'py>,
    tensor: &Tensor,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let torch =
        imported(py, "torch")?.map_or_else(|| py.import("torch").map(Bound::into_any), Ok)?;
    let tensor = match (obstacle(tensor), copy) {
        (Some(why), Some(false)) => {
            return Err(PyBufferError::new_err(format!("copy=False, but {why}")));
        }
        (Some(_), _) | (_, Some(true)) => &copied(py, tensor)?,
        (None, _) => tensor,
    };
    torch.call_method1("from_dlpack", (dlpack::export(py, tensor, false, Some(false))?,))
}

fn obstacle(tensor: &Tensor) -> Option<&'static str> {
    if tensor.is_readonly() {
        Some("the tensor is read-only, which torch would ignore")
    } else if tensor.layout().reach().start < 0 {
        Some("the tensor has negative strides, which torch refuses")
    } else if !tensor.as_ptr().addr().is_multiple_of(tensor.dtype().size()) {
        Some("the tensor is misaligned, which torch does not expect")
    } else {
        None
    }
}
