//! Lists of tensors.

use stridewise_core::memory::try_reserve;
use sw::Tensor;

use crate::arguments::{entry, need};
use crate::status::{answer, create, free, guard, sw_status};
use crate::tensor::{sw_tensor, unwrap};

/// A list of tensors, which keeps their memory alive.
pub struct sw_tensor_list(Vec<Tensor>);

/// An empty list.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_list_create(out: Option<&mut *mut sw_tensor_list>) -> sw_status {
    create(out, || Ok(sw_tensor_list(Vec::new())))
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_list_free(list: Option<Box<sw_tensor_list>>) {
    free(list);
}

/// Adds a tensor that shares the memory of `tensor`, whose handle stays the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_list_append(
    list: Option<&mut sw_tensor_list>,
    tensor: Option<&sw_tensor>,
) -> sw_status {
    guard(|| {
        let sw_tensor_list(list) = need(list, "list")?;
        try_reserve(list, 1)?;
        list.push(unwrap(tensor)?.clone());
        Ok(())
    })
}

/// The number of tensors.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_list_length(
    list: Option<&sw_tensor_list>,
    out: Option<&mut usize>,
) -> sw_status {
    answer(out, || Ok(need(list, "list")?.0.len()))
}

/// A new handle to one of the tensors.
#[unsafe(no_mangle)]
pub extern "C" fn sw_tensor_list_get(
    list: Option<&sw_tensor_list>,
    index: usize,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || entry(&need(list, "list")?.0, index, "tensors").cloned().map(sw_tensor))
}
