//! Column, ColumnBuilder and Table, and the ways from Python's objects to them.

pub(crate) mod builder;
mod capsules;
mod cells;
mod class;
mod misuse;
pub(crate) mod pickle;
mod rows;
mod source;
mod table;
pub(crate) mod tasks;
mod values;

use std::ops::Range;

use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::slice::PySliceIndices;
use pyo3::types::{PyBool, PyInt, PyString};
use stridewise_core::layout::wrap_index;
use stridewise_core::memory::try_collect;

use crate::glue::{OrRaise, detached};
use crate::tensor::{Count, Purpose};
pub(crate) use cells::{are_objects, cell_to_object, cells_of, object_to_cell, stored_cell};
pub(crate) use class::PyColumn;
pub(crate) use source::{
    RowSource, copying_arrays, each, first_present, table_for, to_column, to_table,
};
pub(crate) use table::PyTable;
pub(crate) use {rows::PyTableRows, values::row_dict};

/// Joins `rows` along their first axis and cuts them into a Column of rows of `length`.
///
/// `rows` is a Column or anything that Column takes. A last piece that is too short is dropped,
/// or kept as a shorter row with `remainder="keep"`.
///
/// >>> [row.numpy().tolist() for row in sw.chunk([[1, 2, 3], [4, 5]], 2)]
/// [[1, 2], [3, 4]]
#[pyfunction]
#[pyo3(signature = (rows, length, *, remainder="drop"))]
pub(crate) fn chunk(rows: &Bound<'_, PyAny>, length: Count, remainder: &str) -> PyResult<PyColumn> {
    let (length, remainder) = (length.get("length")?, remainder.parse().or_raise()?);
    let source = match source::view_of_only_row(rows) {
        Some(column) => RowSource::Column(column),
        None => RowSource::extract(rows, Purpose::Store)?,
    };
    let view = source.rows();
    detached(rows.py(), || stridewise::chunk(view, length, remainder)).map(PyColumn)
}

/// The row of `len` that `key` means, or `None` if it is no integer.
pub(crate) fn row_index(key: &Bound<'_, PyAny>, len: usize) -> PyResult<Option<usize>> {
    match key.extract() {
        Ok(index) if !key.is_instance_of::<PyBool>() => wrap_index(index, len).map(Some).or_raise(),
        Err(_) if key.is_instance_of::<PyInt>() => {
            Err(PyIndexError::new_err(format!("index {key} is out of range")))
        }
        _ => Ok(None),
    }
}

/// The rows of a slice, if they are neighbours.
fn range_of(slice: &PySliceIndices) -> Option<Range<usize>> {
    (slice.step == 1).then(|| slice.start as usize..slice.start as usize + slice.slicelength)
}

/// The number of each row of a slice.
pub(crate) fn rows_of(slice: &PySliceIndices) -> PyResult<Vec<i64>> {
    let row = |turn: usize| (slice.start + turn as isize * slice.step) as i64;
    try_collect((0..slice.slicelength).map(row)).or_raise()
}

/// The names of some columns. A bare `str` is refused, since its letters would be taken for names.
pub(crate) fn column_names(names: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    if names.is_instance_of::<PyString>() {
        return Err(PyTypeError::new_err(format!(
            "columns must be a list of names, as in [{names:?}]"
        )));
    }
    names.try_iter()?.map(|name| name?.extract()).collect()
}
