//! twml's borrowed tensor, which `include/twml/Tensor.h` declares.

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;

use stridewise_core::error::{bail, error};
use stridewise_core::layout::Dims;
use sw::{DType, Layout, MAX_RANK, Result, Tensor};

use crate::arguments::{items, need};
use crate::status::{
    SW_ERROR_INDEX, SW_ERROR_OVERFLOW, SW_ERROR_TYPE, SW_OK, answer, create, sw_status,
};
use crate::tensor::sw_tensor;

const TWML_TYPE_STRING: i32 = 8;

/// The members of the header's `twml::Tensor`, so that a handle is such an object.
///
/// cbindgen:ignore
#[repr(C)]
pub struct twml_tensor__ {
    data: *mut c_void,
    code: i32,
    rank: i32,
    elements: u64,
    dims: [u64; MAX_RANK],
    strides: [u64; MAX_RANK],
    /// What the C++ class has allocated for this tensor, and how to free that.
    extra: AtomicPtr<c_void>,
    free_extra: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl twml_tensor__ {
    fn axis(&self, axis: i32) -> Result<usize> {
        if !(0..self.rank).contains(&axis) {
            bail!(Index, "axis {axis} is out of range for rank {}", self.rank);
        }
        Ok(axis as usize)
    }
}

fn dtype_of(code: i32) -> Result<DType> {
    Ok(match code {
        1 => DType::Float32,
        2 => DType::Float64,
        3 => DType::Int32,
        4 => DType::Int64,
        5 => DType::Int8,
        6 => DType::UInt8,
        7 => DType::Bool,
        TWML_TYPE_STRING => bail!(Type, "twml's strings are no tensor elements"),
        _ => bail!(Type, "unknown twml_type {code}"),
    })
}

/// The `twml_err` for one of our codes.
fn twml_err(status: sw_status) -> i32 {
    match status {
        SW_OK => 1000,
        SW_ERROR_INDEX | SW_ERROR_OVERFLOW => 1001,
        SW_ERROR_TYPE => 1002,
        _ => 1999,
    }
}

fn get<T: Copy>(
    out: Option<&mut T>,
    tensor: Option<&twml_tensor__>,
    read: impl FnOnce(&twml_tensor__) -> Result<T>,
) -> i32 {
    twml_err(answer(out, || read(need(tensor, "tensor")?)))
}

/// A writable tensor that borrows the same memory as a handle of `<twml/Tensor.h>`, which it may
/// outlive. A stride above `INT64_MAX` is a negative one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_tensor_from_twml(
    handle: Option<&twml_tensor__>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || {
        let twml = need(handle, "handle")?;
        let rank = twml.rank as usize;
        let shape: Dims = twml.dims[..rank].iter().map(|&extent| extent as usize).collect();
        let strides: Dims<_> = twml.strides[..rank].iter().map(|&stride| stride as isize).collect();
        let layout = Layout::with_strides(&shape, &strides, dtype_of(twml.code)?)?;
        Ok(sw_tensor(Tensor::from_raw_parts(twml.data.cast(), layout, true, ())))
    })
}

/// cbindgen:ignore
mod exports {
    use super::*;

    #[unsafe(no_mangle)]
    unsafe extern "C" fn twml_tensor_create(
        out: Option<&mut *mut twml_tensor__>,
        data: *mut c_void,
        rank: i32,
        dims: *const u64,
        strides: *const u64,
        code: i32,
    ) -> i32 {
        twml_err(create(out, || {
            if code != TWML_TYPE_STRING {
                dtype_of(code)?;
            }
            if !(0..=MAX_RANK as i32).contains(&rank) {
                bail!(Overflow, "rank {rank} is not from 0 to {MAX_RANK}");
            }
            let dims = items(dims, rank as usize, "dims")?;
            let strides = items(strides, rank as usize, "strides")?;
            let start = u64::from(!dims.contains(&0));
            let elements = dims.iter().try_fold(start, |count, &extent| count.checked_mul(extent));
            let elements =
                elements.ok_or_else(|| error!(Overflow, "dims {dims:?} overflow 64 bits"))?;
            if data.is_null() && elements > 0 {
                bail!(Value, "data is NULL");
            }
            let padded =
                |given: &[u64]| std::array::from_fn(|at| given.get(at).copied().unwrap_or(0));
            let (dims, strides, extra) = (padded(dims), padded(strides), Default::default());
            Ok(twml_tensor__ { data, code, rank, elements, dims, strides, extra, free_extra: None })
        }))
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn twml_tensor_delete(tensor: Option<Box<twml_tensor__>>) -> i32 {
        if let Some(twml_tensor__ { extra, free_extra: Some(free), .. }) =
            tensor.map(|tensor| *tensor)
        {
            free(extra.into_inner());
        }
        twml_err(SW_OK)
    }

    #[unsafe(no_mangle)]
    extern "C" fn twml_tensor_get_type(
        out: Option<&mut i32>,
        tensor: Option<&twml_tensor__>,
    ) -> i32 {
        get(out, tensor, |tensor| Ok(tensor.code))
    }

    #[unsafe(no_mangle)]
    extern "C" fn twml_tensor_get_data(
        out: Option<&mut *mut c_void>,
        tensor: Option<&twml_tensor__>,
    ) -> i32 {
        get(out, tensor, |tensor| Ok(tensor.data))
    }

    #[unsafe(no_mangle)]
    extern "C" fn twml_tensor_get_num_dims(
        out: Option<&mut i32>,
        tensor: Option<&twml_tensor__>,
    ) -> i32 {
        get(out, tensor, |tensor| Ok(tensor.rank))
    }

    #[unsafe(no_mangle)]
    extern "C" fn twml_tensor_get_num_elements(
        out: Option<&mut u64>,
        tensor: Option<&twml_tensor__>,
    ) -> i32 {
        get(out, tensor, |tensor| Ok(tensor.elements))
    }

    #[unsafe(no_mangle)]
    extern "C" fn twml_tensor_get_dim(
        out: Option<&mut u64>,
        tensor: Option<&twml_tensor__>,
        axis: i32,
    ) -> i32 {
        get(out, tensor, |tensor| Ok(tensor.dims[tensor.axis(axis)?]))
    }

    #[unsafe(no_mangle)]
    extern "C" fn twml_tensor_get_stride(
        out: Option<&mut u64>,
        tensor: Option<&twml_tensor__>,
        axis: i32,
    ) -> i32 {
        get(out, tensor, |tensor| Ok(tensor.strides[tensor.axis(axis)?]))
    }
}
