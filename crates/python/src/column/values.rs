//! A table's rows as Python's objects. None of these aborts when memory runs out.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use stridewise::expr::StoredColumn;
use stridewise::{Table, Tensor};
use stridewise_table::table::Value;

use super::PyColumn;
use super::cells::{cell_to_object, remote_path_class};
use crate::glue::{OrRaise, detached};
use crate::tensor::numpy_view;

/// Rows between two looks for Ctrl-C.
const ROWS_PER_CHECK: usize = 1 << 12;

/// What `table[row]` gives, for a row that is in range.
pub(crate) fn row_dict<'py>(
    py: Python<'py>,
    table: &Table,
    row: usize,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = to_dict(py, detached(py, || table.row(row))?)?;
    table.remote_structs().iter().try_for_each(|route| mark_paths(&dict, route))?;
    Ok(dict)
}

/// The dicts of all rows.
pub(super) fn row_dicts<'py>(py: Python<'py>, table: &Table) -> PyResult<Bound<'py, PyList>> {
    let rows =
        detached(py, || (0..table.len()).map(|row| table.row(row)).collect::<Result<Vec<_>, _>>())?;
    let dicts = to_list(py, rows.into_iter().map(|row| Ok(Value::Struct(row))))?;
    table.remote_structs().iter().try_for_each(|route| mark_paths(&dicts, route))?;
    Ok(dicts)
}

/// Makes a `RemotePath` of the path in each struct that the keys in `route` lead to, so that a
/// Collator does not follow it in a row's dict either.
fn mark_paths(value: &Bound<'_, PyAny>, route: &[&str]) -> PyResult<()> {
    if let Ok(list) = value.cast::<PyList>() {
        return list.iter().try_for_each(|item| mark_paths(&item, route));
    }
    let Ok(dict) = value.cast::<PyDict>() else { return Ok(()) };
    if let [key, rest @ ..] = route {
        return dict.get_item(key)?.map_or(Ok(()), |child| mark_paths(&child, rest));
    }
    let has_bytes = dict.get_item("bytes")?.is_some_and(|bytes| !bytes.is_none());
    match dict.get_item("path")? {
        Some(path) if !has_bytes && path.is_instance_of::<PyString>() => {
            dict.set_item("path", remote_path_class(value.py())?.call1((path,))?)
        }
        _ => Ok(()),
    }
}

/// What `table[name]` gives. Lists and structs are made of nothing but Python's own types.
pub(super) fn column_object<'py>(
    py: Python<'py>,
    table: &Table,
    name: &str,
) -> PyResult<Bound<'py, PyAny>> {
    let rows = 0..table.len();
    let list = match detached(py, || StoredColumn::find(table, name))? {
        StoredColumn::Tensors(column) => return PyColumn(column).into_bound_py_any(py),
        StoredColumn::Strings(cells) => {
            to_list(py, rows.map(|row| Ok(cells.text(row)?.map_or(Value::Null, Value::Text))))?
        }
        StoredColumn::Bytes(cells) => {
            to_list(py, rows.map(|row| Ok(cells.bytes(row)?.map_or(Value::Null, Value::Bytes))))?
        }
        nested => {
            let plain = |tensor: &Tensor| numpy_view(py, tensor.clone())?.call_method0("tolist");
            let list = PyList::empty(py);
            for row in rows {
                py.check_signals()?;
                list.append(cell_to_object(py, &nested.cell(row).or_raise()?, &plain)?)?;
            }
            list
        }
    };
    Ok(list.into_any())
}

fn to_list<'a, 'py>(
    py: Python<'py>,
    values: impl Iterator<Item = stridewise::Result<Value<'a>>>,
) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    for (count, value) in (1..).zip(values) {
        if count % ROWS_PER_CHECK == 0 {
            py.check_signals()?;
        }
        list.append(to_object(py, value.or_raise()?)?)?;
    }
    Ok(list)
}

fn to_dict<'py>(py: Python<'py>, values: Vec<(&str, Value<'_>)>) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, value) in values {
        dict.set_item(name, to_object(py, value)?)?;
    }
    Ok(dict)
}

fn to_object<'py>(py: Python<'py>, value: Value<'_>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        // A NumPy scalar keeps its dtype, which a Python number would lose on its way to a batch.
        Value::Tensor(scalar) if scalar.shape().is_empty() => numpy_view(py, scalar)?.get_item(()),
        // A copy can be written to, as transforms and torch expect.
        Value::Tensor(tensor) => numpy_view(py, tensor)?.call_method0("copy"),
        Value::Text(text) => PyString::from_bytes(py, text.as_bytes())?.into_bound_py_any(py),
        Value::Bytes(bytes) => {
            let fill = |copy: &mut [u8]| {
                copy.copy_from_slice(bytes);
                Ok(())
            };
            PyBytes::new_with(py, bytes.len(), fill)?.into_bound_py_any(py)
        }
        Value::List(items) => to_list(py, items.into_iter().map(Ok))?.into_bound_py_any(py),
        Value::Struct(children) => to_dict(py, children)?.into_bound_py_any(py),
        Value::Instant(count, unit) => {
            py.import("numpy")?.call_method1("datetime64", (count, unit))
        }
        Value::Duration(count, unit) => {
            py.import("numpy")?.call_method1("timedelta64", (count, unit))
        }
        Value::Decimal(digits) => py.import("decimal")?.call_method1("Decimal", (digits,)),
    }
}
