//! What `along` gives, and its key.

use numpy::PyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use stridewise::{Along, AlongKey, Layout, SubTensors, Tensor};
use stridewise_core::layout::wrap_index;
use stridewise_core::memory::try_collect;

use super::PyLayout;
use crate::glue::{OrRaise, items_of};
use crate::tensor::PyTensor;

/// The sub-tensors that span some axes, numbered row-major over the other axes.
///
/// Indexing and iteration give views of a tensor, or for a `Layout` the one layout they share.
#[pyclass(name = "Along", module = "stridewise", frozen, sequence, generic)]
pub(crate) struct PyAlong {
    along: Along,
    /// A layout has none.
    views: Option<SubTensors>,
}

impl PyAlong {
    pub fn of_tensor(tensor: &Tensor, axes: &[isize], keepdims: bool) -> PyResult<Self> {
        let views = tensor.along(axes, keepdims).or_raise()?;
        Ok(Self { along: views.along().clone(), views: Some(views) })
    }

    pub fn of_layout(layout: &Layout, axes: &[isize], keepdims: bool) -> PyResult<Self> {
        Ok(Self { along: layout.along(axes, keepdims).or_raise()?, views: None })
    }
}

#[pymethods]
impl PyAlong {
    /// The layout of every sub-tensor.
    #[getter]
    fn layout(&self) -> PyLayout {
        PyLayout(self.along.layout().clone())
    }

    /// The elements from the whole tensor's first to each sub-tensor's, as a NumPy int64 array.
    #[getter]
    fn offsets<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let offsets = try_collect(self.along.offsets().map(|offset| offset as i64)).or_raise()?;
        Ok(PyArray1::from_vec(py, offsets))
    }

    /// A hashable, ordered value that is equal for every spelling of the same axes.
    #[getter]
    fn key(&self) -> PyAlongKey {
        PyAlongKey(self.along.key().clone())
    }

    fn __len__(&self) -> usize {
        self.along.len()
    }

    fn __getitem__(&self, py: Python<'_>, index: i64) -> PyResult<Py<PyAny>> {
        let index = wrap_index(index, self.along.len()).or_raise()?;
        match &self.views {
            None => self.layout().into_py_any(py),
            Some(views) => views.get(index).map(PyTensor).into_py_any(py),
        }
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        items_of(this, this.get().__len__())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("<Along: {} of {}>", self.__len__(), self.layout().__repr__(py)?))
    }
}

/// What decides the result of `along`, to key a cache. Hashable and ordered.
#[pyclass(name = "AlongKey", module = "stridewise", frozen, eq, ord, hash)]
#[derive(PartialEq, PartialOrd, Hash)]
pub(crate) struct PyAlongKey(AlongKey);

#[pymethods]
impl PyAlongKey {
    /// The layout of the whole tensor.
    #[getter]
    fn layout(&self) -> PyLayout {
        PyLayout(self.0.layout().clone())
    }

    /// The axes that a sub-tensor spans, wrapped and ascending.
    #[getter]
    fn axes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.axes())
    }

    /// Whether the other axes stay in a sub-tensor, with extent 1.
    #[getter]
    fn keepdims(&self) -> bool {
        self.0.keepdims()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (layout, axes) = (self.layout().__repr__(py)?, self.axes(py)?);
        let keepdims = if self.keepdims() { "True" } else { "False" };
        Ok(format!("<AlongKey: {layout}, axes={axes}, keepdims={keepdims}>"))
    }
}
