//! DLPack, in its versioned and its older form.

use std::ptr::NonNull;

use sw::dlpack::{self, DLManagedTensor, DLManagedTensorVersioned};

use crate::arguments::need;
use crate::status::{answer, create, sw_status};
use crate::tensor::{sw_tensor, unwrap};

/// Shares the tensor's memory until the consumer calls the result's deleter.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_to_dlpack(
    tensor: Option<&sw_tensor>,
    out: Option<&mut *mut DLManagedTensorVersioned>,
) -> sw_status {
    answer(out, || Ok(dlpack::export(unwrap(tensor)?).as_ptr()))
}

/// Views a producer's memory. Unless an argument is NULL, its deleter is called once: when the
/// last view is freed, or before a failure is reported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_from_dlpack(
    managed: *mut DLManagedTensorVersioned,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || dlpack::import(need(NonNull::new(managed), "managed")?).map(sw_tensor))
}

/// As `sw_tensor_to_dlpack`, before DLPack 1.0. That form cannot describe a read-only tensor.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_to_dlpack_legacy(
    tensor: Option<&sw_tensor>,
    out: Option<&mut *mut DLManagedTensor>,
) -> sw_status {
    answer(out, || dlpack::export_legacy(unwrap(tensor)?).map(NonNull::as_ptr))
}

/// As `sw_tensor_from_dlpack`, before DLPack 1.0. The tensor is read-only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_from_dlpack_legacy(
    managed: *mut DLManagedTensor,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || dlpack::import_legacy(need(NonNull::new(managed), "managed")?).map(sw_tensor))
}
