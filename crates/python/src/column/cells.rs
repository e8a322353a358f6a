//! Rows of any kind, from Python's objects and back to them.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyString};
use stridewise::{Buffer, Cell, Tensor};

use crate::glue::{Object, OrRaise};
use crate::tensor::{
    Purpose, import_for, is_instance, is_list_or_tuple, is_refusal, numpy_kind, read_items, within,
};

/// The deepest nesting of lists and dicts. It ends the walk through a list that holds itself.
const MAX_DEPTH: usize = 64;

/// The units of time that Arrow shares with NumPy.
const TIME_UNITS: [&str; 5] = ["D", "s", "ms", "us", "ns"];

/// Makes a tensor of an array, a number or a list of numbers.
pub(crate) type ReadTensor<'a> = &'a dyn Fn(&Object<'_>) -> PyResult<Tensor>;

/// `cell` as Python's, with what `array` makes of each tensor in it.
pub(crate) fn cell_to_object<'py>(
    py: Python<'py>,
    cell: &Cell,
    array: &dyn Fn(&Tensor) -> PyResult<Object<'py>>,
) -> PyResult<Object<'py>> {
    match cell {
        Cell::Tensor(tensor) => array(tensor),
        Cell::Bytes(bytes) => Ok(PyBytes::new(py, bytes.as_slice()).into_any()),
        Cell::Text(text) => text.into_bound_py_any(py),
        Cell::RemotePath(path) => remote_path_class(py)?.call1((path,)),
        Cell::List(items) => {
            let items = items.iter().map(|item| cell_to_object(py, item, array));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Cell::Struct(children) => {
            let dict = PyDict::new(py);
            for (name, child) in children {
                dict.set_item(name, cell_to_object(py, child, array)?)?;
            }
            Ok(dict.into_any())
        }
        Cell::Instant(count, unit) => py.import("numpy")?.call_method1("datetime64", (count, unit)),
        Cell::Duration(count, unit) => {
            py.import("numpy")?.call_method1("timedelta64", (count, unit))
        }
        Cell::Decimal(digits) => py.import("decimal")?.call_method1("Decimal", (digits,)),
        _ => Ok(py.None().into_bound(py)),
    }
}

/// The class by which the paths in a table from a URL are known as Python's strings.
pub(super) fn remote_path_class(py: Python<'_>) -> PyResult<Object<'_>> {
    py.import("stridewise._secrets")?.getattr("RemotePath")
}

/// Whether `row` is text, bytes or a dict, or lists that lead to one first. `None` if it has nothing
/// but None and lists to tell by.
fn holds_objects(row: &Object<'_>, depth: usize) -> PyResult<Option<bool>> {
    if !is_list(row)? || depth > MAX_DEPTH {
        let is_object = row.is_instance_of::<PyString>()
            || row.is_instance_of::<PyBytes>()
            || row.cast::<PyMapping>().is_ok();
        return Ok((!row.is_none()).then_some(is_object));
    }
    row.try_iter()?.find_map(|item| holds_objects(&item.ok()?, depth + 1).transpose()).transpose()
}

/// Whether the first thing in `rows` that is neither None nor a list is text, bytes or a dict.
pub(crate) fn are_objects(rows: &Object<'_>) -> PyResult<bool> {
    let mut found = rows.try_iter()?.filter_map(|row| holds_objects(&row.ok()?, 1).transpose());
    Ok(found.next().transpose()?.unwrap_or(false))
}

/// Each of `rows`, whose numbers keep all their digits.
pub(crate) fn cells_of(rows: &Object<'_>) -> PyResult<Vec<Cell>> {
    read_items(rows, "row", |row| stored_cell(&row))
}

/// `obj` as a row whose numbers keep all their digits.
pub(crate) fn stored_cell(obj: &Object<'_>) -> PyResult<Cell> {
    to_cell(obj, &stored, 0)
}

/// `obj` as a row. Numbers outside any dict are read by `read`.
pub(crate) fn object_to_cell(obj: &Object<'_>, read: ReadTensor<'_>) -> PyResult<Cell> {
    to_cell(obj, read, 0)
}

fn to_cell(obj: &Object<'_>, read: ReadTensor<'_>, depth: usize) -> PyResult<Cell> {
    let py = obj.py();
    if depth > MAX_DEPTH {
        let message = format!("lists and dicts are nested deeper than the limit of {MAX_DEPTH}");
        return Err(PyValueError::new_err(message));
    }
    if obj.is_none() {
        Ok(Cell::Null)
    } else if obj.is_instance_of::<PyString>() {
        let is_remote =
            !obj.is_exact_instance_of::<PyString>() && obj.is_instance(&remote_path_class(py)?)?;
        obj.extract().map(if is_remote { Cell::RemotePath } else { Cell::Text })
    } else if let Ok(bytes) = obj.cast::<PyBytes>() {
        Ok(Cell::Bytes(Buffer::from_vec(bytes.as_bytes().to_vec())))
    } else if is_list(obj)? {
        list_to_cell(obj, read, depth)
    } else if let Ok(mapping) = obj.cast::<PyMapping>() {
        let child = |pair: Object<'_>| {
            let (name, child): (Object<'_>, Object<'_>) = pair.extract()?;
            let Ok(name) = name.extract::<String>() else {
                return Err(PyTypeError::new_err(format!(
                    "a dict's key must be a str, not {name:?}"
                )));
            };
            let child = to_cell(&child, &stored, depth + 1);
            let child = child.map_err(|error| within(py, error, format_args!("{name:?}")))?;
            Ok((name, child))
        };
        mapping.items()?.iter().map(child).collect::<PyResult<_>>().map(Cell::Struct)
    } else if depth > 0
        && let Some(cell) = time_or_decimal(obj)?
    {
        Ok(cell)
    } else {
        read(obj).map(Cell::Tensor)
    }
}

/// One tensor, if the list is of numbers and they make one.
fn list_to_cell(list: &Object<'_>, read: ReadTensor<'_>, depth: usize) -> PyResult<Cell> {
    // Arrays and pictures are read one by one, as they would be alone.
    let is_plain = |first: Object<'_>| Ok::<_, PyErr>(is_list(&first)? || first.len().is_err());
    let first = list.try_iter()?.next().transpose()?;
    let is_picture = first.as_ref().map_or(Ok(false), |first| first.hasattr("getbands"))?;
    if holds_objects(list, depth)? == Some(false)
        && !is_picture
        && first.map_or(Ok(false), is_plain)?
    {
        match read(list) {
            Ok(tensor) => return Ok(Cell::Tensor(tensor)),
            Err(error) if is_refusal(list.py(), &error) => {}
            Err(error) => return Err(error),
        }
    }
    read_items(list, "item", |item| to_cell(&item, read, depth + 1)).map(Cell::List)
}

/// A copy of numbers that are handed on, so that Python's floats stay float64.
fn stored(obj: &Object<'_>) -> PyResult<Tensor> {
    import_for(obj, Purpose::Store)?.to_ref().to_tensor().or_raise()
}

/// Whether it is a list, a tuple, or a NumPy array of strings or objects.
fn is_list(obj: &Object<'_>) -> PyResult<bool> {
    if is_list_or_tuple(obj) {
        return Ok(true);
    }
    let Ok(array) = obj.cast::<numpy::PyUntypedArray>() else { return Ok(false) };
    let kind = numpy_kind(array)?;
    Ok(matches!(kind, Some('O' | 'S' | 'T' | 'U')) && obj.len().is_ok())
}

fn time_or_decimal(obj: &Object<'_>) -> PyResult<Option<Cell>> {
    if obj.extract::<i64>().is_ok() && !obj.hasattr("dtype")? {
        return Ok(None);
    }
    if is_instance(obj, "decimal", "Decimal")? {
        return Ok(Some(Cell::Decimal(obj.call_method1("__format__", ("f",))?.extract()?)));
    }
    let kind = numpy_kind(obj)?.filter(|_| obj.len().is_err());
    let (class, cell): (_, fn(_, _) -> _) =
        if kind == Some('M') || is_instance(obj, "datetime", "date")? {
            ("datetime64", Cell::Instant)
        } else if kind == Some('m') || is_instance(obj, "datetime", "timedelta")? {
            ("timedelta64", Cell::Duration)
        } else {
            return Ok(None);
        };
    let numpy = obj.py().import("numpy")?;
    let time = numpy.call_method1(class, (obj,))?;
    let (unit, step): (String, i64) =
        numpy.call_method1("datetime_data", (time.getattr("dtype")?,))?.extract()?;
    let Some(unit) = TIME_UNITS.into_iter().find(|known| *known == unit && step == 1) else {
        let message = format!("{time:?} must count one of the units {TIME_UNITS:?}");
        return Err(PyTypeError::new_err(message));
    };
    Ok(Some(cell(time.call_method1("astype", ("int64",))?.extract()?, unit)))
}
