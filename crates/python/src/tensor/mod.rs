//! The Tensor class, and the ways between Python's objects and tensors.

mod arguments;
mod buffer;
mod class;
mod dlpack;
mod dtype;
mod import;
mod nested;
pub(crate) mod numpy;
mod owner;
mod pinned;
mod rows;
mod torch;

use pyo3::prelude::*;
use stridewise::Tensor;

use crate::glue::OrRaise;
use crate::shape::current_workspace;
pub(crate) use arguments::{
    Count, Indices, Ints, Number, Shape, is_list_or_tuple, is_refusal, read_items, type_name,
    within,
};
pub(crate) use class::PyTensor;
pub(crate) use dtype::PyDType;
pub(crate) use import::{Destination, Operand, import, import_for};
pub(crate) use nested::Purpose;
pub(crate) use numpy::{numpy_kind, numpy_view, to_numpy};
pub(crate) use owner::Owner;
pub(crate) use pinned::{pinned_allocator, pinned_view};
pub(crate) use rows::RowList;
pub(crate) use torch::{imported, is_instance, spare_threads_in_worker, to_torch};

/// A Tensor over the memory of `obj`: a NumPy array (of ml_dtypes too), a DLPack producer such
/// as a torch tensor, or a buffer.
///
/// Numbers and nested lists are copied, ints as int64 and floats as float32, and so is memory
/// that a Tensor cannot view, such as big-endian values. `copy=False` raises instead, and
/// `copy=True` always copies.
#[pyfunction]
#[pyo3(signature = (obj, *, copy=None))]
pub(crate) fn asarray(obj: &Bound<'_, PyAny>, copy: Option<bool>) -> PyResult<PyTensor> {
    import(obj, copy).map(PyTensor)
}

/// A writable tensor of zeros, whose pages cost nothing until they are touched.
#[pyfunction]
pub(crate) fn zeros(shape: Shape, dtype: PyDType) -> PyResult<PyTensor> {
    let zeros = match current_workspace() {
        Some(workspace) => workspace.zeros(&shape, dtype.0),
        None => Tensor::zeros(&shape, dtype.0),
    };
    zeros.map(PyTensor).or_raise()
}
