//! The Table class.

use std::collections::BTreeMap;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PySlice, PyString, PyTuple, PyType};
use stridewise::{Dialect, Table};

use super::values::{column_object, row_dict};
use super::{PyTableRows, capsules, column_names, pickle, range_of, row_index, rows_of, to_table};
use crate::glue::{OrRaise, check_pickle, detached, items_of};
use crate::source::PyLazyTable;
use crate::tensor::{Indices, type_name};

/// Named columns of one length.
///
/// `obj` is a dict of name to strings, bytes, dicts, lists of them or anything that Column takes, an
/// Arrow table or stream, or a Hugging Face Dataset, whose filters and shuffles are honoured without a copy.
///
/// `t[name]` and `t["struct.child"]` give a Column, or a list for text, bytes, structs and lists of
/// them. `t[a:b]` is a Table and `t[i]` a dict, so that a Table is a map-style torch dataset.
/// A column is checked when it is first used. Columns of other types stay as Arrow has them.
///
/// >>> t = sw.Table({"ids": [[1, 2], [3]], "text": ["a b", "c"]})
/// >>> t.tensor_names, t["text"]
/// (['ids'], ['a b', 'c'])
#[pyclass(name = "Table", module = "stridewise", frozen, weakref, mapping)]
pub(crate) struct PyTable(pub Table);

#[pymethods]
impl PyTable {
    #[new]
    fn new(obj: &Bound<'_, PyAny>) -> PyResult<Self> {
        to_table(obj).map(Self)
    }

    /// The rows of `tables` one after another, without a copy. Shapes and dialects may differ, and
    /// so may the widths of numbers, which are widened without loss.
    #[staticmethod]
    fn concat(tables: &Bound<'_, PyAny>) -> PyResult<Self> {
        // One table is refused by name. Iterating over it gives a dict for each row, and each of
        // those would be taken for a table whose columns are the row's arrays.
        if tables.is_instance_of::<Self>() || tables.is_instance_of::<PyLazyTable>() {
            return Err(PyTypeError::new_err("concat takes a list of tables, not one table"));
        }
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

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        items_of(this, this.get().0.len())
    }

    fn __contains__(&self, name: &Bound<'_, PyAny>) -> bool {
        name.extract::<&str>().is_ok_and(|name| self.0.select([name]).is_ok())
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = key.py();
        if let Ok(slice) = key.cast::<PySlice>() {
            let slice = slice.indices(self.0.len() as isize)?;
            let part = match range_of(&slice) {
                Some(rows) => self.0.slice(rows),
                None => self.0.take(&rows_of(&slice)?),
            };
            return Self(part.or_raise()?).into_bound_py_any(py);
        }
        if key.is_instance_of::<PyString>() {
            return column_object(py, &self.0, key.extract()?);
        }
        match row_index(key, self.0.len())? {
            Some(row) => row_dict(py, &self.0, row)?.into_bound_py_any(py),
            None => Err(PyTypeError::new_err(format!(
                "a Table is indexed by a column's name, a row's number or a slice of rows, not by \
                 {}; to gather, use take or select",
                type_name(key)
            ))),
        }
    }

    /// The rows at `indices` as a sequence of dicts, which a Collator reads without making them.
    /// torch's DataLoader calls this for each batch.
    fn __getitems__(&self, indices: Indices) -> PyResult<PyTableRows> {
        self.0.take(&indices).map(PyTableRows::new).or_raise()
    }

    /// A view of the rows at `indices`.
    fn take(&self, indices: Indices) -> PyResult<Self> {
        self.0.take(&indices).map(Self).or_raise()
    }

    /// The table of the listed columns or children of structs, in the listed order.
    fn select(&self, names: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.select(column_names(names)?).map(Self).or_raise()
    }

    /// The table as a `pyarrow.Table`, with its tensors in `dialect`: see `Column.to_arrow`.
    /// "keep" gives each column the Arrow type that it came in.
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
        check_pickle("Table", version, pickle::VERSION)?;
        pickle::restore_table(state).map(Self)
    }

    /// What multiprocessing's pickles of a mapped table name.
    #[classmethod]
    fn _map_again(_class: &Bound<'_, PyType>, reference: &Bound<'_, PyAny>) -> PyResult<Self> {
        pickle::map_again(reference).map(Self)
    }
}
