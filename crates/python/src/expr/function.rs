//! A Python function as the function of `apply`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};
use stridewise::{Buffer, Cell, Result, RowFunction};

use crate::glue::{call_at_length, callback};
use crate::tensor::{PyTensor, import, to_numpy, type_name, within};

pub(super) struct PyFunction {
    pub callable: Py<PyAny>,
    name: String,
}

impl PyFunction {
    pub fn new(callable: &Bound<'_, PyAny>) -> PyResult<Self> {
        if !callable.is_callable() {
            let message = format!("apply takes a function, not {}", type_name(callable));
            return Err(PyTypeError::new_err(message));
        }
        let name = match callable.getattr_opt("__name__")? {
            Some(name) => name.str()?,
            None => callable.repr()?,
        };
        Ok(Self { callable: callable.clone().unbind(), name: name.to_string() })
    }
}

impl RowFunction for PyFunction {
    fn call(&self, mut cells: Vec<Cell>, seed: Option<u64>) -> Result<Cell> {
        // Other fields may share the row, and many libraries refuse a flipped or cropped view.
        for cell in &mut cells {
            if let Cell::Tensor(tensor) = cell {
                *tensor = tensor.to_contiguous()?.into_readonly();
            }
        }
        callback(|py| {
            let mut arguments =
                cells.into_iter().map(|cell| to_object(py, cell)).collect::<PyResult<Vec<_>>>()?;
            if let Some(seed) = seed {
                arguments.push(py.import("numpy.random")?.call_method1("default_rng", (seed,))?);
            }
            let result = call_at_length(self.callable.bind(py), &PyTuple::new(py, arguments)?)?;
            to_cell(&result)
                .map_err(|error| within(py, error, format_args!("what {} gave", self.name)))
        })
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn identity(&self) -> usize {
        self.callable.as_ptr().addr()
    }
}

fn to_object(py: Python<'_>, cell: Cell) -> PyResult<Bound<'_, PyAny>> {
    match cell {
        Cell::Tensor(tensor) => {
            let is_number = tensor.shape().is_empty();
            let array = to_numpy(&Bound::new(py, PyTensor(tensor))?)?;
            if is_number { array.call_method0("item") } else { Ok(array) }
        }
        Cell::Bytes(bytes) => Ok(PyBytes::new(py, bytes.as_slice()).into_any()),
        Cell::Text(text) => Ok(PyString::new(py, &text).into_any()),
        _ => Ok(py.None().into_bound(py)),
    }
}

fn to_cell(result: &Bound<'_, PyAny>) -> PyResult<Cell> {
    if result.is_none() {
        Ok(Cell::Null)
    } else if let Ok(bytes) = result.cast::<PyBytes>() {
        Ok(Cell::Bytes(Buffer::from_vec(bytes.as_bytes().to_vec())))
    } else if result.is_instance_of::<PyString>() {
        result.extract().map(Cell::Text)
    } else {
        // The function may fill the same array again for its next row.
        import(result, Some(true)).map(Cell::Tensor)
    }
}
