//! DLPack's structs, as a C producer or consumer sees them.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::sync::Arc;

use stridewise_core::dlpack::{self, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use stridewise_core::dtype::DType;
use stridewise_core::error::ErrorKind;
use stridewise_core::layout::Layout;
use stridewise_core::tensor::Tensor;

/// A reversed view of rank 7, past what is held inline, and a count of its owners.
fn counted() -> (Tensor, Arc<Vec<i16>>) {
    let values = Arc::new(vec![1i16, 2, 3]);
    let layout =
        Layout::with_strides(&[1, 1, 1, 1, 1, 1, 3], &[0, 0, 0, 0, 0, 0, -1], DType::Int16);
    let last = values.as_ptr().wrapping_add(2).cast_mut().cast();
    // SAFETY: the view covers the vector, which its owner keeps and nothing writes.
    (unsafe { Tensor::from_raw_parts(last, layout.unwrap(), false, values.clone()) }, values)
}

#[test]
#[cfg(target_pointer_width = "64")]
fn the_structs_have_the_offsets_of_the_c_header() {
    assert_eq!((offset_of!(DLTensor, dtype), offset_of!(DLTensor, byte_offset)), (20, 40));
    assert_eq!((offset_of!(DLManagedTensor, deleter), size_of::<DLManagedTensor>()), (56, 64));
    assert_eq!(offset_of!(DLManagedTensorVersioned, flags), 24);
    assert_eq!(size_of::<DLManagedTensorVersioned>(), 80);
}

#[test]
fn an_export_keeps_the_memory_until_its_consumer_is_dropped_on_another_thread() {
    let (tensor, values) = counted();
    // SAFETY: the struct is valid, and this is its one consumer.
    let imported = unsafe { dlpack::import(dlpack::export(&tensor)) }.unwrap();
    drop(tensor);
    assert!(imported.is_readonly());
    assert_eq!(imported.to_vec::<i16>().unwrap(), [3, 2, 1]);
    assert_eq!(Arc::strong_count(&values), 2);
    std::thread::spawn(move || drop(imported)).join().unwrap();
    assert_eq!(Arc::strong_count(&values), 1);
}

#[test]
fn a_refused_import_still_calls_the_deleter() {
    let (tensor, values) = counted();
    let managed = dlpack::export(&tensor);
    drop(tensor);
    // SAFETY: the struct is ours, and has an extent for each axis.
    let refusal = unsafe {
        *managed.as_ref().dl_tensor.shape = -1;
        dlpack::import(managed).unwrap_err()
    };
    assert!(refusal.to_string().contains("invalid shape [-1"), "{refusal}");
    assert_eq!(Arc::strong_count(&values), 1);
}

#[test]
fn the_old_form_never_lets_read_only_memory_be_written() {
    assert_eq!(dlpack::export_legacy(&counted().0).unwrap_err().kind(), ErrorKind::Buffer);
    let managed = dlpack::export_legacy(&Tensor::zeros(&[], DType::Bool).unwrap()).unwrap();
    // SAFETY: the struct is valid, and this is its one consumer.
    assert!(unsafe { dlpack::import_legacy(managed) }.unwrap().is_readonly());
}
