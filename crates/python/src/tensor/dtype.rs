//! Dtypes as arguments and as results.

use pyo3::prelude::*;
use pyo3::types::PyString;
use stridewise::DType;

use super::{numpy, torch};
use crate::glue::OrRaise;

/// Comes from a name or a NumPy, ml_dtypes or torch dtype, and goes to Python as a NumPy dtype.
#[derive(Clone, Copy)]
pub(crate) struct PyDType(pub DType);

impl FromPyObject<'_, '_> for PyDType {
    type Error = PyErr;

    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(name) = obj.cast::<PyString>() {
            return name.to_str()?.parse().map(Self).or_raise();
        }
        if let Some(dtype) = numpy::parse_dtype(&obj)? {
            return Ok(Self(dtype));
        }
        // The name of anything else is no dtype's, and the error lists those.
        let name = torch::dtype_name(&obj)?.map_or_else(|| obj.repr()?.extract(), Ok)?;
        name.parse().map(Self).or_raise()
    }
}

impl<'py> IntoPyObject<'py> for PyDType {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        numpy::descriptor(py, self.0).map(Bound::into_any)
    }
}
