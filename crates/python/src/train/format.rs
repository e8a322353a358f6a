//! A batch as a dict of the arrays that the caller's framework takes.

use std::str::FromStr;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise::{Batch, Output, Tensor};

use crate::tensor::{PyTensor, import, pinned_view, to_numpy, to_torch};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    NumPy,
    Torch,
    DLPack,
}

impl FromStr for Format {
    type Err = PyErr;

    fn from_str(name: &str) -> PyResult<Self> {
        let known = [Self::NumPy, Self::Torch, Self::DLPack];
        known.into_iter().find(|format| format.name() == name).ok_or_else(|| {
            let message = format!("format is \"numpy\", \"torch\" or \"dlpack\", not {name:?}");
            PyValueError::new_err(message)
        })
    }
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::NumPy => "numpy",
            Self::Torch => "torch",
            Self::DLPack => "dlpack",
        }
    }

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
                Output::Length(length) => length.into_bound_py_any(py),
                _ => unreachable!("the two crates are released together"),
            };
            dict.set_item(name, value?)?;
        }
        Ok(dict)
    }

    fn array<'py>(self, py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        let wrapped = || Bound::new(py, PyTensor(tensor.clone()));
        match self {
            Self::NumPy => to_numpy(&wrapped()?),
            Self::Torch => to_torch(py, tensor, None),
            Self::DLPack => Ok(wrapped()?.into_any()),
        }
    }

    fn pinned_array<'py>(self, py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        let pinned = match pinned_view(py, tensor)? {
            Some(view) => view,
            None => to_torch(py, tensor, None)?.call_method0("pin_memory")?,
        };
        // Only torch's own tensor tells its allocator of a transfer that is still under way.
        if self == Self::Torch { Ok(pinned) } else { self.array(py, &import(&pinned, None)?) }
    }
}
