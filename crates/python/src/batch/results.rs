//! `Padded` and `Packed`.

use pyo3::prelude::*;
use stridewise::{DType, Packing, Padding, Tensor};

use crate::glue::{OrRaise, detached_if_long};
use crate::tensor::{Ints, PyDType, PyTensor};

/// What `collate` gives. All but `values` speak of a row's own axes, before `permute`.
#[pyclass(name = "Padded", module = "stridewise", frozen)]
pub(crate) struct PyPadded {
    pub values: Tensor,
    pub padding: Padding,
}

#[pymethods]
impl PyPadded {
    /// The rows, along a new first axis. It is writable, and never shares memory with them.
    #[getter]
    fn values(&self) -> PyTensor {
        PyTensor(self.values.clone())
    }

    /// Each row's shape after truncation: int64 `[batch, rank]`, with zeros for a null row.
    #[getter]
    fn shapes(&self) -> PyResult<PyTensor> {
        self.padding.shapes().map(PyTensor).or_raise()
    }

    /// Each row's extent on `length_axis` after truncation: int64 `[batch]`.
    #[getter]
    fn lengths(&self) -> PyResult<PyTensor> {
        self.padding.lengths().map(PyTensor).or_raise()
    }

    /// True on real data and false on padding, over the batch axis and `axis`: one of a row's
    /// axes, or several. By default it is `length_axis`.
    #[pyo3(signature = (axis=None, *, dtype=None), text_signature = "(self, axis=0, *, dtype='bool')")]
    fn mask(
        &self,
        py: Python<'_>,
        axis: Option<Ints>,
        dtype: Option<PyDType>,
    ) -> PyResult<PyTensor> {
        let length_axis = [self.padding.length_axis() as isize];
        let (axes, dtype) =
            (axis.as_deref().unwrap_or(&length_axis), dtype.map_or(DType::Bool, |d| d.0));
        let at_most = self.values.layout().size();
        detached_if_long(py, at_most, || self.padding.mask(axes, dtype)).map(PyTensor)
    }

    fn __repr__(&self) -> String {
        let (dtype, shape) = (self.values.dtype(), self.values.shape());
        format!("<Padded: {dtype} of shape {shape:?}; see values, lengths, shapes and mask()>")
    }
}

/// What `pack` gives.
#[pyclass(name = "Packed", module = "stridewise", frozen)]
pub(crate) struct PyPacked {
    pub values: Tensor,
    pub packing: Packing,
}

#[pymethods]
impl PyPacked {
    /// The rows, end to end. It is writable, and never shares memory with them.
    #[getter]
    fn values(&self) -> PyTensor {
        PyTensor(self.values.clone())
    }

    /// Where each row begins, and where the last ends: int32 `[batch + 1]`.
    #[getter]
    fn offsets(&self) -> PyResult<PyTensor> {
        self.packing.offsets().map(PyTensor).or_raise()
    }

    /// Each row's length without the padding of `multiple_of`: int64 `[batch]`.
    #[getter]
    fn lengths(&self) -> PyResult<PyTensor> {
        self.packing.lengths().map(PyTensor).or_raise()
    }

    /// The length of the longest row.
    #[getter]
    fn max_length(&self) -> usize {
        self.packing.max_length()
    }

    /// Each item's position within its row: int64, as long as the joined axis.
    fn positions(&self, py: Python<'_>) -> PyResult<PyTensor> {
        detached_if_long(py, self.values.layout().size(), || self.packing.positions()).map(PyTensor)
    }

    fn __repr__(&self) -> String {
        let (dtype, shape) = (self.values.dtype(), self.values.shape());
        format!(
            "<Packed: {dtype} of shape {shape:?}; see values, offsets, max_length and positions()>"
        )
    }
}
