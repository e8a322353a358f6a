//! `Layout`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use stridewise::{Layout, Order, ShapeInfo};

use super::PyAlong;
use crate::glue::OrRaise;
use crate::tensor::{Ints, PyDType, Shape};

/// A dtype, a shape, and strides in elements, without any data. Hashable and ordered.
///
/// Without `strides` the layout is dense in `order`: "C" is row-major and "F" column-major.
#[pyclass(name = "Layout", module = "stridewise", frozen, eq, ord, hash)]
#[derive(PartialEq, PartialOrd, Hash)]
pub(crate) struct PyLayout(pub Layout);

fn order_of(letter: &str) -> PyResult<Order> {
    match letter {
        "C" | "c" => Ok(Order::C),
        "F" | "f" => Ok(Order::F),
        _ => Err(PyValueError::new_err(format!("order must be \"C\" or \"F\", not {letter:?}"))),
    }
}

#[pymethods]
impl PyLayout {
    #[new]
    #[pyo3(signature = (shape, dtype, *, strides=None, order="C"))]
    fn new(shape: Shape, dtype: PyDType, strides: Option<Ints>, order: &str) -> PyResult<Self> {
        let order = order_of(order)?;
        let layout = match strides {
            Some(strides) => Layout::with_strides(&shape, &strides, dtype.0),
            None => Layout::new(&shape, dtype.0).map(|layout| layout.contiguous(order)),
        };
        layout.map(Self).or_raise()
    }

    /// The layout that libnd4j's packed shape info describes. An array that only its flag makes
    /// empty has shape (0,).
    #[staticmethod]
    fn from_shape_info(words: Ints) -> PyResult<Self> {
        let words: Vec<_> = words.iter().map(|&word| word as i64).collect();
        Ok(Self(ShapeInfo::from_words(&words).or_raise()?.layout()))
    }

    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The step of each axis, in elements.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.strides())
    }

    /// The element type.
    #[getter]
    fn dtype(&self) -> PyDType {
        PyDType(self.0.dtype())
    }

    /// The same shape and element strides with another dtype.
    fn with_dtype(&self, dtype: PyDType) -> PyResult<Self> {
        self.0.with_dtype(dtype.0).map(Self).or_raise()
    }

    /// The dense layout of the same shape and dtype, in order "C" or "F".
    #[pyo3(signature = (order="C"))]
    fn contiguous(&self, order: &str) -> PyResult<Self> {
        Ok(Self(self.0.contiguous(order_of(order)?)))
    }

    /// The layout of the listed axes alone, in the listed order.
    fn select(&self, axes: Ints) -> PyResult<Self> {
        self.0.select(&axes).map(Self).or_raise()
    }

    /// libnd4j's packed shape info. Its order is "c" unless the strides show "f".
    fn shape_info(&self) -> PyResult<Vec<i64>> {
        Ok(self.0.shape_info().or_raise()?.to_words())
    }

    /// The sub-tensors that span `axes`. With `keepdims` the other axes stay, with extent 1.
    #[pyo3(signature = (axes, *, keepdims=false))]
    fn along(&self, axes: Ints, keepdims: bool) -> PyResult<PyAlong> {
        PyAlong::of_layout(&self.0, &axes, keepdims)
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let keywords = PyDict::new(py);
        keywords.set_item("strides", self.strides(py)?)?;
        ((self.shape(py)?, self.0.dtype().name()), keywords).into_pyobject(py)
    }

    pub(super) fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!(
            "Layout({}, '{}', strides={})",
            self.shape(py)?,
            self.0.dtype(),
            self.strides(py)?
        ))
    }
}
