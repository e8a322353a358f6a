//! A batch as a dict of the arrays that the caller's framework takes.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise::{Batch, Output, Tensor};
use stridewise_core::choices::choices;

use crate::column::cell_to_object;
use crate::tensor::{PyTensor, import, numpy_view, pinned_view, to_torch};

choices! {
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) enum Format for "format" {
        NumPy = "numpy",
        Torch = "torch",
        DLPack = "dlpack",
    }
}

impl Format {
    /// With `pinned`, each tensor is in torch's pinned memory. One that was not made there, by the
    /// `pinned_allocator`, is copied.
    pub fn dict<'py>(
        self,
        py: Python<'py>,
        batch: &Batch,
        pinned: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let array = |tensor: &Tensor| match pinned {
            true => self.pinned_array(py, tensor),
            false => self.array(py, tensor),
        };
        let dict = PyDict::new(py);
        for (name, output) in batch.iter() {
            let value = match output {
                Output::Tensor(tensor) => array(tensor),
                Output::List(rows) => {
                    let arrays = rows.iter().map(|row| row.as_ref().map(array).transpose());
                    arrays.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
                }
                Output::Strings(strings) => strings.into_bound_py_any(py),
                Output::Bytes(values) => values.into_bound_py_any(py),
                Output::Cells(cells) => {
                    let child = |tensor: &Tensor| match tensor.shape() {
                        [] => Self::NumPy.array(py, tensor)?.call_method0("item"),
                        _ => array(tensor),
                    };
                    let rows = cells.iter().map(|cell| cell_to_object(py, cell, &child));
                    rows.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
                }
                Output::Length(length) => length.into_bound_py_any(py),
                _ => unreachable!("the two crates are released together"),
            };
            dict.set_item(name, value?)?;
        }
        Ok(dict)
    }

    fn array<'py>(self, py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::NumPy => numpy_view(py, tensor.clone()),
            Self::Torch => to_torch(py, tensor, None),
            Self::DLPack => PyTensor(tensor.clone()).into_bound_py_any(py),
        }
    }

    fn pinned_array<'py>(self, py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        let pinned = match pinned_view(py, tensor)? {
            Some(view) => view,
            None => to_torch(py, tensor, None)?.call_method0("pin_memory")?,
        };
        // torch gets its own tensor, not a view of ours. Only through that does its allocator learn
        // of a transfer to the device, and so wait before it reuses the memory.
        if self == Self::Torch { Ok(pinned) } else { self.array(py, &import(&pinned, None)?) }
    }
}
