//! DLPack, the C structs through which array libraries share tensors without copying them.
//!
//! ```
//! # use stridewise_core::tensor::Tensor;
//! # use stridewise_core::dlpack;
//! let tensor = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], &[3])?;
//! let managed = dlpack::export(&tensor);
//! // SAFETY: the struct is valid, and this is its one consumer.
//! let shared = unsafe { dlpack::import(managed)? };
//! assert_eq!(shared.as_ptr(), tensor.as_ptr());
//! # Ok::<(), stridewise_core::error::Error>(())
//! ```
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};

use crate::dtype::{DType, Kind};
use crate::error::{Result, bail, error};
use crate::layout::{Dims, Layout, MAX_RANK};
use crate::tensor::Tensor;

/// The version of the structs that [`export`] writes. [`import`] reads any of the same major one.
pub const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 3 };
/// The flag of memory that must not be written.
pub const FLAG_READ_ONLY: u64 = 1;
/// The flag of memory that the producer copied for this export.
pub const FLAG_IS_COPIED: u64 = 2;
/// Ordinary memory, where every export lies.
pub const CPU: DLDevice = DLDevice { device_type: 1, device_id: 0 };

/// A version of the DLPack structs.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLPackVersion {
    /// Changes with the structs' layout.
    pub major: u32,
    /// Changes when codes are added.
    pub minor: u32,
}

/// Where a tensor's memory lies.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDevice {
    /// The kind of device; 1 is the CPU.
    pub device_type: i32,
    /// Which one of that kind.
    pub device_id: i32,
}

/// An element type.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDataType {
    /// The family.
    pub code: u8,
    /// The width of one lane.
    pub bits: u8,
    /// The values in one element.
    pub lanes: u16,
}

/// A view that owns nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DLTensor {
    /// The memory; it may be null if there are no elements.
    pub data: *mut c_void,
    /// Where the memory lies.
    pub device: DLDevice,
    /// The number of axes.
    pub ndim: i32,
    /// The element type.
    pub dtype: DLDataType,
    /// The extent of each axis.
    pub shape: *mut i64,
    /// The step of each axis, in elements; null means row-major.
    pub strides: *mut i64,
    /// The distance from `data` to the first element.
    pub byte_offset: u64,
}

/// A view with its owner, in the form from before DLPack 1.0.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensor {
    /// The view.
    pub dl_tensor: DLTensor,
    /// The producer's own.
    pub manager_ctx: *mut c_void,
    /// Frees this struct and lets go of the memory. The consumer calls it once.
    pub deleter: Option<unsafe extern "C" fn(*mut DLManagedTensor)>,
}

/// A view with its owner.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensorVersioned {
    /// The version of this struct.
    pub version: DLPackVersion,
    /// The producer's own.
    pub manager_ctx: *mut c_void,
    /// Frees this struct and lets go of the memory. The consumer calls it once.
    pub deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
    /// [`FLAG_READ_ONLY`] and [`FLAG_IS_COPIED`].
    pub flags: u64,
    /// The view.
    pub dl_tensor: DLTensor,
}

/// Shares `tensor` until the consumer calls the result's deleter, which it may do on any thread.
pub fn export(tensor: &Tensor) -> NonNull<DLManagedTensorVersioned> {
    Export::leak(tensor, |dl_tensor, deleter| DLManagedTensorVersioned {
        version: VERSION,
        manager_ctx: null_mut(),
        deleter: Some(deleter),
        flags: if tensor.is_readonly() { FLAG_READ_ONLY } else { 0 },
        dl_tensor,
    })
}

/// [`export`] in the old form. That has no flags, so a read-only tensor is refused.
pub fn export_legacy(tensor: &Tensor) -> Result<NonNull<DLManagedTensor>> {
    if tensor.is_readonly() {
        bail!(Buffer, "DLPack before 1.0 cannot mark a tensor as read-only: export a copy");
    }
    Ok(Export::leak(tensor, |dl_tensor, deleter| DLManagedTensor {
        dl_tensor,
        manager_ctx: null_mut(),
        deleter: Some(deleter),
    }))
}

/// Takes over a producer's tensor without copying it. The deleter is called once, on any thread:
/// when the last view dies, or before an error is returned.
///
/// # Safety
///
/// `managed` must be a valid struct that nothing else consumes, and its memory must meet the
/// terms of [`Tensor::from_raw_parts`].
pub unsafe fn import(managed: NonNull<DLManagedTensorVersioned>) -> Result<Tensor> {
    let fields = managed.as_ptr();
    // SAFETY: the struct is valid. Every version begins with these fields, and the others are
    // read only from a version that has them.
    unsafe {
        let owner = Import { managed, deleter: (*fields).deleter };
        let DLPackVersion { major, minor } = (*fields).version;
        if major != VERSION.major {
            bail!(Buffer, "DLPack {major}.{minor} is not supported, only {}.x", VERSION.major);
        }
        owner.into_tensor((*fields).dl_tensor, (*fields).flags & FLAG_READ_ONLY == 0)
    }
}

/// [`import`] from the old form. That cannot say whether writing is allowed, so the tensor is
/// read-only.
///
/// # Safety
///
/// That of [`import`].
pub unsafe fn import_legacy(managed: NonNull<DLManagedTensor>) -> Result<Tensor> {
    // SAFETY: the struct is valid.
    unsafe {
        let DLManagedTensor { dl_tensor, deleter, .. } = managed.read();
        Import { managed, deleter }.into_tensor(dl_tensor, false)
    }
}

impl DLDevice {
    /// Refuses, by name, memory that the CPU cannot read. Pinned host memory passes.
    #[doc(hidden)]
    pub fn check_host(self) -> Result<()> {
        let name = match self.device_type {
            1 | 3 | 11 => return Ok(()),
            2 => "CUDA",
            4 => "OpenCL",
            7 => "Vulkan",
            8 => "Metal",
            10 => "ROCm",
            13 => "CUDA managed",
            14 => "oneAPI",
            _ => "foreign",
        };
        let Self { device_type, device_id } = self;
        bail!(
            Buffer,
            "the tensor is on {name} device {device_id} (DLPack device type {device_type}): \
             move it to the CPU first"
        )
    }
}

fn data_type(dtype: DType) -> DLDataType {
    let code = match (dtype, dtype.kind()) {
        (DType::BFloat16, _) => 4,
        (DType::Float8E4M3Fn, _) => 10,
        (DType::Float8E5M2, _) => 12,
        (_, Kind::Signed) => 0,
        (_, Kind::Unsigned) => 1,
        (_, Kind::Float) => 2,
        (_, Kind::Complex) => 5,
        (_, Kind::Bool) => 6,
    };
    DLDataType { code, bits: 8 * dtype.size() as u8, lanes: 1 }
}

fn dtype_of(foreign: DLDataType) -> Result<DType> {
    const FROM_CODE_7: [&str; 11] = [
        "float8_e3m4",
        "float8_e4m3",
        "float8_e4m3b11fnuz",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
        "float6_e2m3fn",
        "float6_e3m2fn",
        "float4_e2m1fn",
    ];
    DType::ALL.iter().copied().find(|&dtype| data_type(dtype) == foreign).ok_or_else(|| {
        let DLDataType { code, bits, lanes } = foreign;
        let name = FROM_CODE_7.get(usize::from(code).wrapping_sub(7)).unwrap_or(&"the dtype");
        error!(Type, "{name} (DLPack code {code}, {bits} bits, {lanes} lanes) is not supported")
    })
}

/// One allocation for all that an export keeps alive. `managed` is first, so they share an address.
#[repr(C)]
struct Export<M> {
    managed: MaybeUninit<M>,
    shape: Dims<i64>,
    strides: Dims<i64>,
    tensor: Tensor,
}

impl<M> Export<M> {
    fn leak(
        tensor: &Tensor,
        manage: impl FnOnce(DLTensor, unsafe extern "C" fn(*mut M)) -> M,
    ) -> NonNull<M> {
        let layout = tensor.layout();
        // Some consumers refuse a negative stride even where it is never taken.
        let strides = layout.shape().iter().zip(layout.strides()).map(|(&extent, &stride)| {
            (if extent > 1 && layout.size() > 0 { stride } else { stride.abs() }) as i64
        });
        let export = Box::into_raw(Box::new(Self {
            managed: MaybeUninit::uninit(),
            shape: layout.shape().iter().map(|&extent| extent as i64).collect(),
            strides: strides.collect(),
            tensor: tensor.clone(),
        }));
        // SAFETY: the box is ours alone, and stays where it is until `delete`.
        unsafe {
            let view = DLTensor {
                data: tensor.as_ptr().cast_mut().cast(),
                device: CPU,
                ndim: layout.ndim() as i32,
                dtype: data_type(layout.dtype()),
                shape: (*export).shape.as_mut_ptr(),
                strides: (*export).strides.as_mut_ptr(),
                byte_offset: 0,
            };
            (*export).managed.write(manage(view, Self::delete));
            NonNull::new_unchecked(export.cast())
        }
    }

    unsafe extern "C" fn delete(managed: *mut M) {
        if !managed.is_null() {
            // SAFETY: the consumer hands back, once, the address that `leak` gave it.
            drop(unsafe { Box::from_raw(managed.cast::<Self>()) });
        }
    }
}

/// The duty to call a producer's deleter.
struct Import<M> {
    managed: NonNull<M>,
    deleter: Option<unsafe extern "C" fn(*mut M)>,
}

// SAFETY: DLPack lets a consumer call the deleter on any thread, and nothing else is done here.
unsafe impl<M> Send for Import<M> {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl<M> Sync for Import<M> {}

impl<M: 'static> Import<M> {
    /// # Safety
    ///
    /// `view` must be valid, and describe the memory that `self` owns.
    unsafe fn into_tensor(self, view: DLTensor, writable: bool) -> Result<Tensor> {
        view.device.check_host()?;
        let dtype = dtype_of(view.dtype)?;
        let Some(rank) = usize::try_from(view.ndim).ok().filter(|&rank| rank <= MAX_RANK) else {
            bail!(Value, "rank {} is not from 0 to {MAX_RANK}", view.ndim);
        };
        let per_axis = |values: *mut i64| match (rank, values.is_null()) {
            (0, _) => Some(&[][..]),
            (_, true) => None,
            // SAFETY: a valid view has one value for each axis.
            _ => Some(unsafe { std::slice::from_raw_parts(values, rank) }),
        };
        let shape = per_axis(view.shape).ok_or_else(|| error!(Value, "the shape is NULL"))?;
        let shape: Dims = narrow(shape, "shape")?;
        let layout = match per_axis(view.strides) {
            Some(strides) => Layout::with_strides(&shape, &narrow(strides, "strides")?, dtype)?,
            None => Layout::new(&shape, dtype)?,
        };
        if view.data.is_null() && layout.size() > 0 {
            bail!(Buffer, "a tensor of shape {shape:?} has no memory: its data is NULL");
        }
        let first = view.data.cast::<u8>().wrapping_add(view.byte_offset as usize);
        // SAFETY: the producer keeps the memory that the view describes until its deleter runs.
        Ok(unsafe { Tensor::from_raw_parts(first, layout, writable, self) })
    }
}

impl<M> Drop for Import<M> {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: this is the one call that the consumer owes.
            unsafe { deleter(self.managed.as_ptr()) }
        }
    }
}

fn narrow<T: TryFrom<i64>>(values: &[i64], name: &str) -> Result<Dims<T>> {
    let narrowed = values.iter().map(|&value| T::try_from(value).ok()).collect::<Option<_>>();
    narrowed.ok_or_else(|| error!(Value, "invalid {name} {values:?}"))
}
