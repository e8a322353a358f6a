//! What `Table.__getitems__` gives.

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyIterator, PyList, PyTuple};
use stridewise::Table;

use super::values::row_dicts;
use crate::glue::Object;

/// Some rows of a table, as a list of dicts that is made only when it is looked at.
///
/// A Collator reads the table instead, unless the dicts were made and may have been changed.
#[pyclass(name = "TableRows", module = "stridewise", frozen, sequence)]
pub(crate) struct PyTableRows {
    /// The rows as they are stored.
    pub(super) table: Table,
    dicts: PyOnceLock<Py<PyList>>,
}

impl PyTableRows {
    pub(crate) fn new(table: Table) -> Self {
        Self { table, dicts: PyOnceLock::new() }
    }

    /// The dicts that stand for the rows of `obj`, if it is of this class and they were made.
    pub(crate) fn dicts_of<'py>(obj: &Object<'py>) -> Option<Object<'py>> {
        let made = obj.cast_exact::<Self>().ok()?.get().dicts.get(obj.py())?;
        Some(made.bind(obj.py()).clone().into_any())
    }

    fn list<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyList>> {
        let make = || row_dicts(py, &self.table).map(Bound::unbind);
        Ok(self.dicts.get_or_try_init(py, make)?.bind(py))
    }
}

#[pymethods]
impl PyTableRows {
    fn __len__(&self, py: Python<'_>) -> usize {
        self.dicts.get(py).map_or(self.table.len(), |dicts| dicts.bind(py).len())
    }

    fn __getitem__<'py>(&self, key: &Object<'py>) -> PyResult<Object<'py>> {
        self.list(key.py())?.as_any().get_item(key)
    }

    fn __setitem__(&self, key: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
        self.list(key.py())?.as_any().set_item(key, value)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.list(py)?.try_iter()
    }

    fn __eq__(&self, other: &Object<'_>) -> PyResult<bool> {
        other.eq(self.list(other.py())?)
    }

    /// The methods of a list, such as `sort`, on which collate functions count.
    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Object<'py>> {
        if name.starts_with('_') || !py.get_type::<PyList>().hasattr(name)? {
            return Err(PyAttributeError::new_err(format!("a list of rows has no {name:?}")));
        }
        self.list(py)?.getattr(name)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<PyList>(), (self.list(py)?,)).into_pyobject(py)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("TableRows({} rows, columns={:?})", self.__len__(py), self.table.column_names())
    }
}
