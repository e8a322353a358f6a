//! The ColumnBuilder class.

use pyo3::prelude::*;
use pyo3::types::PyList;
use stridewise::ColumnBuilder;

use super::PyColumn;
use crate::glue::OrRaise;
use crate::shape::current_workspace;
use crate::tensor::{PyDType, import_for, within};

/// Builds a Column of `dtype` a row at a time.
///
/// Inside `with workspace:`, the values take their memory from the workspace.
///
/// >>> builder = sw.ColumnBuilder("float32")
/// >>> builder.append([1, 2])
/// >>> builder.append(None)
/// >>> len(builder.finish())
/// 2
#[pyclass(name = "ColumnBuilder", module = "stridewise")]
pub(crate) struct PyColumnBuilder(ColumnBuilder);

#[pymethods]
impl PyColumnBuilder {
    #[new]
    fn new(dtype: PyDType) -> Self {
        Self(ColumnBuilder::new(dtype.0))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    /// Adds a copy of `x`, cast to the builder's dtype, or a null row for `None`.
    ///
    /// A failed append changes nothing.
    fn append(this: &Bound<'_, Self>, x: &Bound<'_, PyAny>) -> PyResult<()> {
        if x.is_none() {
            return this.try_borrow_mut()?.0.append_null().or_raise();
        }
        if x.cast::<PyList>().is_ok_and(|list| list.is_empty()) {
            return this.try_borrow_mut()?.0.append_bare().or_raise();
        }
        // Reading `x` may run Python code and let other threads in, so nothing is borrowed then.
        let (dtype, row) = this.try_borrow().map(|this| (this.0.dtype(), this.0.len()))?;
        let tensor = import_for(x, Some(dtype));
        let tensor = tensor.map_err(|error| within(x.py(), error, format_args!("row {row}")))?;
        let builder = &mut this.try_borrow_mut()?.0;
        builder.set_workspace(current_workspace());
        builder.append(&tensor).or_raise()
    }

    /// The Column of the rows so far, without a copy. The builder starts afresh.
    fn finish(&mut self) -> PyResult<PyColumn> {
        self.0.finish().map(PyColumn).or_raise()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
