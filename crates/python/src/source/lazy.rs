//! The LazyTable class.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PySlice, PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use stridewise::LazyTable;

use super::operations::{
    condition_of, expressions_of, named_columns, piece_function, slice_bounds,
};
use super::recipe::{self, Recipe};
use crate::column::{PyTable, PyTableRows, row_dict, row_index, rows_of};
use crate::glue::{Function, Object, OrRaise, detached};
use crate::tensor::{Indices, type_name};

/// A table whose rows stay in their files until they are used. `open_table` and `open_files` make
/// one, and a Loader streams it in bounded memory.
///
/// `t[i]` is a row, as a dict, and `t[a:b]` a Table. They read only the parts that hold the rows.
/// A pickle holds the files' names, sizes and versions, but no secret. Reading a file that has
/// changed raises.
#[pyclass(name = "LazyTable", module = "stridewise", frozen, weakref)]
pub(crate) struct PyLazyTable(pub LazyTable, pub(super) Recipe);

#[pymethods]
impl PyLazyTable {
    /// The names of all columns. After `map`, the first use reads and maps a piece.
    #[getter]
    fn column_names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        detached(py, || self.0.column_names())
    }

    /// The names of the columns whose type is that of tensors or of numbers.
    #[getter]
    fn tensor_names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        detached(py, || self.0.tensor_names())
    }

    /// The folders that the `label` column of `open_files` numbers; None if a file is in no subfolder.
    #[getter]
    fn classes(&self) -> Option<&[String]> {
        self.0.classes()
    }

    fn __len__(&self) -> PyResult<usize> {
        self.0.len().or_raise()
    }

    fn __contains__(&self, name: &Bound<'_, PyAny>) -> PyResult<bool> {
        let schema = detached(name.py(), || self.0.schema())?;
        Ok(name.extract::<&str>().is_ok_and(|name| schema.select([name]).is_ok()))
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, len) = (key.py(), self.__len__()?);
        if let Ok(slice) = key.cast::<PySlice>() {
            return self
                .take(py, Indices(rows_of(&slice.indices(len as isize)?)?))?
                .into_bound_py_any(py);
        }
        if let Some(row) = row_index(key, len)? {
            return Ok(row_dict(py, &detached(py, || self.0.slice(row..=row))?, 0)?.into_any());
        }
        Err(PyTypeError::new_err(if key.is_instance_of::<PyString>() {
            format!(
                "a LazyTable is indexed by rows: t.select([{key:?}])[:][{key:?}] reads a column"
            )
        } else {
            let given = type_name(key);
            format!("a LazyTable is indexed by a row or a slice, not by {given}: take is for lists")
        }))
    }

    /// The rows at `indices`, read together, as `Table.__getitems__` gives them.
    fn __getitems__(&self, py: Python<'_>, indices: Indices) -> PyResult<PyTableRows> {
        Ok(PyTableRows::new(self.take(py, indices)?.0))
    }

    /// A Table of the rows at `indices`, read from only the parts that hold them.
    fn take(&self, py: Python<'_>, indices: Indices) -> PyResult<PyTable> {
        detached(py, || self.0.take(&indices)).map(PyTable)
    }

    /// The LazyTable of the listed columns or children of structs, in the listed order.
    pub(super) fn select(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Self> {
        let selected = detached(py, || self.0.select(&names))?;
        Ok(Self(selected, self.1.then(py, names)?))
    }

    /// The LazyTable whose pieces pass through `fn(Table)` as they are read, on a Loader's threads,
    /// with every selected column.
    ///
    /// `fn` gives anything that Table takes, with any number of rows, so `len` and indexing then
    /// raise. It must give the same for the same piece each time, and the same columns for all.
    /// `select` first, so that unused columns are not fetched.
    pub(super) fn map(&self, r#fn: Bound<'_, PyAny>) -> PyResult<Self> {
        let owned = Function::new(&r#fn, "map")?;
        let function = piece_function(&owned)?;
        Ok(Self(self.0.map(function), self.1.then(r#fn.py(), owned)?))
    }

    /// The LazyTable of the rows where `expr` is true, and neither false nor null.
    ///
    /// Its columns are read first, and the others only where it keeps a row. Partitions that it
    /// rules out are not read. Unless those alone decide it, `len` and indexing then raise.
    pub(super) fn filter(&self, expr: &Object<'_>) -> PyResult<Self> {
        let py = expr.py();
        let condition = condition_of(expr)?;
        let filtered = detached(py, || self.0.filter(&condition.get().0))?;
        Ok(Self(filtered, self.1.then(py, ("filter", condition))?))
    }

    /// The LazyTable with more columns, or with others in the place of those of the same names.
    ///
    /// Each is an expression of this table's columns, with no random step and no window. It is made
    /// as the rows are read, and only if it is used.
    #[pyo3(signature = (**exprs))]
    pub(super) fn with_columns(
        &self,
        py: Python<'_>,
        exprs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let columns = named_columns(exprs)?;
        let wider = detached(py, || self.0.with_columns(expressions_of(&columns)))?;
        Ok(Self(wider, self.1.then(py, ("with_columns", columns.into_py_dict(py)?))?))
    }

    /// The LazyTable of the rows from `start` to `stop`, or of as many of them as there are.
    ///
    /// If the rows are not counted, neither bound may be negative, and the first use counts rows as
    /// far as `stop`, or as `start` if there is none.
    #[pyo3(signature = (start, stop=None))]
    pub(super) fn slice(
        &self,
        py: Python<'_>,
        start: Option<isize>,
        stop: Option<isize>,
    ) -> PyResult<Self> {
        let (start, stop) = slice_bounds(start, stop, self.0.len().ok())?;
        let rows = self.0.lazy_slice(start..stop.unwrap_or(usize::MAX));
        Ok(Self(rows, self.1.then(py, ("slice", start, stop))?))
    }

    /// Reads all its rows, as a Table.
    fn collect(&self, py: Python<'_>) -> PyResult<PyTable> {
        detached(py, || self.0.collect()).map(PyTable)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.1.traverse(&visit)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }

    /// It never changes, so it is its own copy, with the secrets that a pickle leaves out.
    fn __copy__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        _ = memo;
        this
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let arguments = (recipe::VERSION, recipe::state(py, self)?);
        (py.get_type::<Self>().getattr("_unpickle")?, arguments).into_pyobject(py)
    }

    /// Pickles name this method, so its name and arguments are permanent.
    #[classmethod]
    fn _unpickle(
        _class: &Bound<'_, PyType>,
        version: u32,
        state: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        recipe::restore(version, state)
    }
}
