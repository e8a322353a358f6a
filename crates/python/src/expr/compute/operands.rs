//! What operators and categories take, from Python.

use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyFrozenSet, PyInt, PySet, PyString};
use stridewise::expr::compute::{Category, Operand};

use crate::expr::{ColumnArgument, PyExpr};
use crate::glue::Object;
use crate::tensor::{Number, import, is_instance, is_list_or_tuple, read_items, type_name};

/// The other side of an operator.
pub(super) fn operand(obj: &Object<'_>) -> PyResult<Operand> {
    if let Ok(expression) = obj.cast::<PyExpr>() {
        return Ok(Operand::Expr(expression.get().0.clone()));
    }
    if obj.is_none() {
        return Err(PyTypeError::new_err(
            "None gives null in every row; to find nulls, use .is_null()",
        ));
    }
    if let Ok(value) = obj.cast::<PyBool>() {
        return Ok(Operand::Bool(value.is_true()));
    }
    if obj.is_instance_of::<PyString>() {
        return obj.extract().map(Operand::Text);
    }
    if let Ok(bytes) = obj.cast::<PyBytes>() {
        return Ok(Operand::Bytes(bytes.as_bytes().into()));
    }
    if obj.is_instance_of::<PyInt>() {
        let too_large =
            |_| PyOverflowError::new_err("the integer does not fit any dtype; write it as a float");
        return obj
            .extract::<i128>()
            .map(|number| Operand::Number(number.into()))
            .map_err(too_large);
    }
    // NumPy's float64 is a Python float too, but has a dtype of its own.
    if obj.is_instance_of::<PyFloat>() && !is_instance(obj, "numpy", "generic")? {
        return obj.extract::<f64>().map(Operand::from);
    }
    let is_list = is_list_or_tuple(obj);
    let array = match is_list {
        true => obj.py().import("numpy")?.call_method1("asarray", (obj,))?,
        false => obj.clone(),
    };
    import(&array, Some(true)).map(Operand::Tensor).map_err(|cause| {
        let found = type_name(obj);
        let hint = match is_list {
            true => "; to look for any of several values, use .is_in(values)",
            false if found.contains("date") || found.contains("time") => {
                "; times are compared as integers in their own unit, after .cast(\"int64\")"
            }
            false => "",
        };
        let error = PyTypeError::new_err(format!(
            "expected an expression, a number, text, or an array of numbers, not this {found}{hint}"
        ));
        error.set_cause(obj.py(), Some(cause));
        error
    })
}

/// A bound of `clip`, where a string is a column's name.
pub(super) fn bound(obj: Option<&Object<'_>>) -> PyResult<Option<Operand>> {
    let read = |obj: &Object<'_>| match obj.is_instance_of::<PyString>() {
        true => Ok(Operand::Expr(obj.extract::<ColumnArgument>()?.0)),
        false => operand(obj),
    };
    obj.map(read).transpose()
}

pub(super) fn categories(values: &Object<'_>, step: &str) -> PyResult<Vec<Category>> {
    if values.is_instance_of::<PyString>() || values.is_instance_of::<PyBytes>() {
        let message = format!("{step} takes a list of values, not one {}", type_name(values));
        return Err(PyTypeError::new_err(message));
    }
    // Arrays give their items as objects of their own, and a list of Python's much sooner.
    let to_list = values.getattr_opt("to_pylist")?.or(values.getattr_opt("tolist")?);
    let values = to_list.map_or_else(|| Ok(values.clone()), |method| method.call0())?;
    let category = |item: Object<'_>| match item.cast::<PyBytes>() {
        Ok(bytes) => Ok(Category::Bytes(bytes.as_bytes().into())),
        Err(_) if item.is_instance_of::<PyString>() => item.extract().map(Category::Text),
        Err(_) if item.is_none() => Err(PyTypeError::new_err(
            "None matches nothing, since a null gives a null; use fill_null before or after this step",
        )),
        Err(_) => item.extract::<Number>().map(|number| Category::Number(number.0)),
    };
    read_items(&values, &format!("{step}: value"), category)
}

/// Whether the order of its items differs from one process to the next.
pub(super) fn is_set(values: &Object<'_>) -> bool {
    values.is_instance_of::<PySet>() || values.is_instance_of::<PyFrozenSet>()
}
