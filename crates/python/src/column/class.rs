//! The Column class.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{IntoPyDict, PyCapsule, PyList, PySlice, PyTuple, PyType};
use stridewise::{Column, Dialect, Tensor};

use super::{capsules, pickle, range_of, row_index, rows_of, to_column};
use crate::glue::{OrRaise, check_pickle, detached, items_of};
use crate::tensor::{Indices, PyDType, PyTensor, numpy_view, type_name};

/// A sequence of read-only tensors of one dtype whose shapes may differ. A row may be null.
///
/// `obj` is a list of arrays or nested lists (`None` is null), which is copied into one buffer;
/// one array, which is viewed with a row per first index; or any Arrow array or stream, whose
/// values are viewed too. `dtype` casts the rows.
///
/// Rows of one shape, with none null, compare element by element as one NumPy array does. A Column
/// has no truth value and no hash.
///
/// >>> c = sw.Column([[1, 2, 3], None, [4]])
/// >>> len(c), c[1], c[2].numpy().tolist()
/// (3, None, [4])
#[pyclass(name = "Column", module = "stridewise", frozen, weakref, sequence)]
pub(crate) struct PyColumn(pub Column);

#[pymethods]
impl PyColumn {
    #[new]
    #[pyo3(signature = (obj, *, dtype=None))]
    fn new(obj: &Bound<'_, PyAny>, dtype: Option<PyDType>) -> PyResult<Self> {
        to_column(obj, dtype.map(|dtype| dtype.0)).map(Self)
    }

    /// The rows of `columns` one after another, without a copy.
    #[staticmethod]
    fn concat(columns: &Bound<'_, PyAny>) -> PyResult<Self> {
        let columns = columns.try_iter()?.map(|column| to_column(&column?, None));
        Column::concat(&columns.collect::<PyResult<Vec<_>>>()?).map(Self).or_raise()
    }

    /// The element type of every row.
    #[getter]
    fn dtype(&self) -> PyDType {
        PyDType(self.0.dtype())
    }

    /// The shape of every row, as int64 `[rows, rank]`, with zeros for a null row.
    #[getter]
    fn shapes(&self, py: Python<'_>) -> PyResult<PyTensor> {
        detached(py, || self.0.shapes()).map(PyTensor)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err(
            "a Column has no truth value: test len(column), one of its rows, or \
             numpy.asarray(column).any()",
        ))
    }

    fn __richcmp__<'py>(
        &self,
        other: &Bound<'py, PyAny>,
        operation: CompareOp,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = other.py();
        if other.is_none() {
            return Ok(py.NotImplemented().into_bound(py));
        }
        let rows = match detached(py, || self.0.to_stack())? {
            Some((stack, _)) => stack,
            None if self.0.is_empty() => Tensor::zeros(&[0], self.0.dtype()).or_raise()?,
            None => {
                return Err(PyTypeError::new_err(
                    "a Column cannot be compared as a whole if its rows differ in shape, or some \
                     are null: compare each row that is not None",
                ));
            }
        };
        numpy_view(py, rows)?.rich_compare(other, operation)
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        items_of(this, this.get().0.len())
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = key.py();
        if let Ok(slice) = key.cast::<PySlice>() {
            let slice = slice.indices(self.0.len() as isize)?;
            let part = match range_of(&slice) {
                Some(rows) => self.0.slice(rows).or_raise()?,
                None => self.take(py, Indices(rows_of(&slice)?))?.0,
            };
            return Ok(Bound::new(py, Self(part))?.into_any());
        }
        let Some(row) = row_index(key, self.0.len())? else {
            return Err(PyTypeError::new_err(format!(
                "a Column is indexed by an int or a slice, not by {}; to gather, use take",
                type_name(key)
            )));
        };
        self.0.get(row).or_raise()?.map(PyTensor).into_pyobject(py)
    }

    /// All rows as one array, which is a read-only view if they lie in order.
    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        mut copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, column) = (this.py(), &this.get().0);
        let rows = match detached(py, || column.to_stack())? {
            Some((_, true)) if copy == Some(false) => {
                return Err(PyValueError::new_err(
                    "the rows do not lie in order, so they need a copy",
                ));
            }
            Some((stack, _)) => numpy_view(py, stack)?,
            None if column.is_empty() => {
                copy = None;
                let none = Tensor::zeros(&[0], column.dtype()).or_raise()?;
                numpy_view(py, none)?
            }
            // NumPy makes objects of these if it is asked to.
            None => py.get_type::<PyList>().call1((this,))?,
        };
        let options = [("copy", copy)].into_py_dict(py)?;
        let is_ragged = rows.is_instance_of::<PyList>() && copy != Some(false);
        match py.import("numpy")?.call_method("asarray", (rows, dtype), Some(&options)) {
            Err(error) if is_ragged && error.is_instance_of::<PyValueError>(py) => {
                Err(PyValueError::new_err(
                    "the rows are inhomogeneous: their shapes differ, or some are null. \
                     sw.collate pads them into one array",
                ))
            }
            array => array,
        }
    }

    /// A copy of the rows at `indices`, and of nothing else.
    fn take(&self, py: Python<'_>, indices: Indices) -> PyResult<Self> {
        detached(py, || self.0.take(&indices)).map(Self)
    }

    /// The column as a `pyarrow.ChunkedArray`, whose chunks each fit 32-bit offsets.
    ///
    /// `dialect` is "arrow" (the canonical tensor types), "ray", "list" or "numbuf". A Column has no
    /// stored type, so "keep" is "arrow" here.
    #[pyo3(signature = (dialect="arrow"))]
    fn to_arrow<'py>(&self, py: Python<'py>, dialect: &str) -> PyResult<Bound<'py, PyAny>> {
        let data = detached(py, || self.0.to_arrow_data(dialect.parse()?))?;
        capsules::to_pyarrow(py, "chunked_array", data)
    }

    /// What `pyarrow.array` and `pyarrow.table` make of a column: `to_arrow()`, whatever the type.
    #[pyo3(signature = (r#type=None))]
    fn __arrow_array__<'py>(
        &self,
        py: Python<'py>,
        r#type: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        _ = r#type;
        self.to_arrow(py, "arrow")
    }

    /// A capsule with a stream of the "arrow" dialect, whatever schema is requested.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        _ = requested_schema;
        capsules::export(py, detached(py, || self.0.to_arrow_data(Dialect::Arrow))?)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }

    fn __reduce_ex__<'py>(&self, py: Python<'py>, protocol: u8) -> PyResult<Bound<'py, PyTuple>> {
        let state = pickle::column_state(py, &self.0, protocol)?;
        (py.get_type::<Self>().getattr("_unpickle")?, (pickle::VERSION, state)).into_pyobject(py)
    }

    /// Pickles name this method, so its name and arguments are permanent.
    #[classmethod]
    fn _unpickle(
        _class: &Bound<'_, PyType>,
        version: u32,
        state: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        check_pickle("Column", version, pickle::VERSION)?;
        pickle::restore_column(state).map(Self)
    }
}
