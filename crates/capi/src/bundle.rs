//! Files of named tensors: npy, npz and safetensors.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};

use stridewise_core::memory::try_vec;
use sw::Bundle;

use crate::arguments::{self, c_string, entry, items, need, text};
use crate::status::{answer, create, free, guard, sw_status};
use crate::tensor::{sw_tensor, unwrap};

/// The named tensors of an npy, npz or safetensors file, mapped and read lazily.
pub struct sw_bundle {
    bundle: Bundle,
    names: Vec<CString>,
}

/// Opens a file. The one tensor of an npy file is named "array".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_bundle_load(
    path: *const c_char,
    out: Option<&mut *mut sw_bundle>,
) -> sw_status {
    create(out, || {
        let bundle = sw::load(arguments::path(path)?)?;
        Ok(sw_bundle { names: bundle.names().map(c_string).collect(), bundle })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_bundle_free(bundle: Option<Box<sw_bundle>>) {
    free(bundle);
}

/// The number of tensors.
#[unsafe(no_mangle)]
pub extern "C" fn sw_bundle_length(
    bundle: Option<&sw_bundle>,
    out: Option<&mut usize>,
) -> sw_status {
    answer(out, || Ok(need(bundle, "bundle")?.names.len()))
}

/// The name of a tensor. It lasts as long as the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sw_bundle_name(
    bundle: Option<&sw_bundle>,
    index: usize,
    out: Option<&mut *const c_char>,
) -> sw_status {
    answer(out, || Ok(entry(&need(bundle, "bundle")?.names, index, "tensors")?.as_ptr()))
}

/// The tensor of that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_bundle_get(
    bundle: Option<&sw_bundle>,
    name: *const c_char,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || need(bundle, "bundle")?.bundle.get(text(name, "name")?).map(sw_tensor))
}

/// Writes `count` tensors in the format that the path's extension names. A failure leaves an old
/// file whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_bundle_save(
    path: *const c_char,
    names: *const *const c_char,
    tensors: *const *const sw_tensor,
    count: usize,
) -> sw_status {
    guard(|| {
        let (names, tensors) = (items(names, count, "names")?, items(tensors, count, "tensors")?);
        let mut named = try_vec(count)?;
        for (&name, tensor) in names.iter().zip(tensors) {
            named.push((text(name, "a name")?, unwrap(tensor.as_ref())?));
        }
        sw::save(arguments::path(path)?, named, &BTreeMap::new())
    })
}
