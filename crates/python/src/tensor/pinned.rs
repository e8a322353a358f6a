//! torch's pinned memory, as an allocator for batches.
//!
//! torch recycles a pinned block only once every copy from it to the device has ended, and it
//! learns of a copy only through its own tensors over that block. So each result is written into a
//! block of torch's, and goes to the user as a view of it.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::thread::ThreadId;

use pyo3::exceptions::{PyBufferError, PyException};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use stridewise::{Buffer, Tensor};
use stridewise_core::memory::{ALIGNMENT, Allocator};

use super::owner::Owner;
use crate::glue::{call_at_length, callback};

/// An allocator of memory that is pinned for this thread's device. Any thread may use it, and takes
/// the GIL to make or drop a buffer.
pub(crate) fn pinned_allocator(py: Python<'_>) -> PyResult<Arc<dyn Allocator>> {
    let accelerator = py.import("torch")?.getattr("accelerator")?;
    let device = match accelerator.call_method0("current_device_index") {
        Ok(index) => Some(index.extract()?),
        // If there is no device to name, the first allocation says why.
        Err(error) if error.is_instance_of::<PyException>(py) => None,
        Err(error) => return Err(error),
    };
    Ok(Arc::new(Pinned { device, users_thread: std::thread::current().id() }))
}

struct Pinned {
    device: Option<i64>,
    users_thread: ThreadId,
}

/// A flat uint8 tensor of torch's, and its address.
struct PinnedBlock {
    tensor: Owner,
    address: usize,
}

impl Pinned {
    fn block(&self, py: Python<'_>, len: usize) -> PyResult<PinnedBlock> {
        let torch = py.import("torch")?;
        // A new thread starts on device 0, where every rank would then make a context.
        if let Some(device) = self.device
            && std::thread::current().id() != self.users_thread
        {
            torch.getattr("accelerator")?.call_method1("set_device_index", (device,))?;
        }
        let options = PyDict::new(py);
        options.set_item("dtype", torch.getattr("uint8")?)?;
        options.set_item("device", "cpu")?;
        options.set_item("pin_memory", true)?;
        // Whole cache lines can be viewed as any dtype.
        let padded = len.max(1).div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT);
        // Pinning waits for the driver, which may take seconds.
        let empty = py.import("functools")?.call_method(
            "partial",
            (torch.getattr("empty")?,),
            Some(&options),
        )?;
        let tensor = call_at_length(&empty, &PyTuple::new(py, [padded])?)?;
        let address: usize = tensor.call_method0("data_ptr")?.extract()?;
        if address == 0 || !address.is_multiple_of(ALIGNMENT) {
            let message = format!("torch's pinned memory is not aligned to {ALIGNMENT} bytes");
            return Err(PyBufferError::new_err(message));
        }
        Ok(PinnedBlock { tensor: Owner::new(&tensor), address })
    }
}

// SAFETY: each block is new, at least as long as asked, and checked to be aligned.
unsafe impl Allocator for Pinned {
    unsafe fn allocate(&self, len: usize) -> stridewise::Result<Buffer> {
        let block = callback(|py| self.block(py, len))?;
        let start = std::ptr::with_exposed_provenance_mut(block.address);
        // SAFETY: the block's tensor keeps these bytes, and nobody else has seen it.
        Ok(unsafe { Buffer::from_raw_parts(start, len, true, block) })
    }
}

/// torch's own view of `tensor`, if that is in memory from a [`pinned_allocator`].
pub(crate) fn pinned_view<'py>(
    py: Python<'py>,
    tensor: &Tensor,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let buffer = tensor.to_buffer();
    let Some(block) = buffer.owner::<PinnedBlock>() else { return Ok(None) };
    let dtype = py.import("torch")?.getattr(tensor.dtype().name())?;
    let offset = (tensor.as_ptr().addr() - block.address) / tensor.dtype().size();
    let elements = block.tensor.bind(py).call_method1("view", (dtype,))?;
    let place = (tensor.shape(), tensor.layout().strides(), offset);
    elements.call_method1("as_strided", place).map(Some)
}
