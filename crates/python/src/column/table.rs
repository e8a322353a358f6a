//! The Table class.

use std::collections::BTreeMap;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PySlice, PyTuple, PyType};
use stridewise::internal::TableMethods;
use stridewise::{Dialect, Table};

use super::{PyColumn, Sliced, capsules, pickle, to_table};
use crate::glue::{OrRaise, detached};
use crate::tensor::{Indices, type_name};

/// Named columns of one length.
///
/// `obj` is a dict of name to strings or to anything that Column takes, an Arrow table or stream,
/// or a Hugging Face Dataset, whose filters and shuffles are honoured without a copy.
///
/// `t[name]` and `t["struct.child"]` give a Column, or a list for strings, and `t[a:b]` a Table.
/// A column is checked when it is first used. Columns of other types are carried along.
///
/// >>> t = sw.Table({"ids": [[1, 2], [3]], "text": ["a b", "c"]})
/// >>> t.tensor_names, t["text"]
/// (['ids'], ['a b', 'c'])
#[pyclass(name = "Table", module = "stridewise", frozen, weakref, mapping)]
pub(crate) struct PyTable(pub Table);

impl From<Table> for PyTable {
    fn from(table: Table) -> Self {
        Self(table)
    }
}

#[pymethods]
impl PyTable {
    #[new]
    fn new(obj: &Bound<'_, PyAny>) -> PyResult<Self> {
        to_table(obj).map(Self)
    }

    /// The rows of `tables` one after another, without a copy. Shapes and dialects may differ.
    #[staticmethod]
    fn concat(tables: &Bound<'_, PyAny>) -> PyResult<Self> {
        let tables = tables.try_iter()?.map(|table| to_table(&table?));
        Table::concat(&tables.collect::<PyResult<Vec<_>>>()?).map(Self).or_raise()
    }

    /// The names of all columns.
    #[getter]
    fn column_names(&self) -> Vec<&str> {
        self.0.column_names()
    }

    /// The names of the columns whose type is that of tensors or of numbers.
    #[getter]
    fn tensor_names(&self) -> Vec<&str> {
        self.0.tensor_names()
    }

    /// A copy of the Arrow schema's metadata.
    #[getter]
    fn metadata(&self) -> BTreeMap<&str, &str> {
        self.0.metadata().collect()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __contains__(&self, name: &Bound<'_, PyAny>) -> bool {
        name.extract::<&str>().is_ok_and(|name| self.0.select([name]).is_ok())
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = key.py();
        if let Ok(slice) = key.cast::<PySlice>() {
            let part = match Sliced::new(slice, self.0.len())? {
                Sliced::Range(rows) => self.0.slice(rows),
                Sliced::Stepped(rows) => self.0.take(&rows),
            };
            return Self(part.or_raise()?).into_bound_py_any(py);
        }
        let Ok(name) = key.extract::<&str>() else {
            return Err(PyTypeError::new_err(format!(
                "a Table is indexed by a column's name or a slice of rows, not by {}",
                type_name(key)
            )));
        };
        if self.0.holds_strings(name).or_raise()? {
            return detached(py, || self.0.strings(name, None))?.into_bound_py_any(py);
        }
        PyColumn(detached(py, || self.0.column(name))?).into_bound_py_any(py)
    }

    /// A view of the rows at `indices`.
    fn take(&self, indices: Indices) -> PyResult<Self> {
        self.0.take(&indices).map(Self).or_raise()
    }

    /// The table of the listed columns or children of structs, in the listed order.
    fn select(&self, names: Vec<String>) -> PyResult<Self> {
        self.0.select(names).map(Self).or_raise()
    }

    /// The table as a `pyarrow.Table`, with its tensors in `dialect`: see `Column.to_arrow`.
    #[pyo3(signature = (dialect="arrow"))]
    fn to_arrow<'py>(&self, py: Python<'py>, dialect: &str) -> PyResult<Bound<'py, PyAny>> {
        capsules::to_pyarrow(py, "table", detached(py, || self.0.to_arrow_data(dialect.parse()?))?)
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
        let state = pickle::table_state(py, &self.0, protocol)?;
        (py.get_type::<Self>().getattr("_unpickle")?, (pickle::VERSION, state)).into_pyobject(py)
    }

    /// Pickles name this method, so its name and arguments are permanent.
    #[classmethod]
    fn _unpickle(
        _class: &Bound<'_, PyType>,
        version: u32,
        state: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        pickle::check_version("Table", version)?;
        pickle::restore_table(state).map(Self)
    }
}
