//! The arguments of steps, from Python and back to it.

use std::any::Any;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use stridewise::expr::Argument;
use stridewise::{Expr, ListItem, Scalar};

use super::PyExpr;
use super::function::PyFunction;
use crate::glue::Object;
use crate::tensor::{Number, numpy_view, read_items, type_name};

/// A column's name, or an expression.
pub(crate) struct ColumnArgument(pub Expr);

impl FromPyObject<'_, '_> for ColumnArgument {
    type Error = PyErr;

    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(expression) = obj.cast::<PyExpr>() {
            return Ok(Self(expression.get().0.clone()));
        }
        if obj.is_instance_of::<PyString>() {
            return Ok(Self(obj.extract::<String>()?.into()));
        }
        let found = type_name(&obj);
        let hint = match obj.len() {
            _ if obj.is_callable() => {
                "; to call a function on each row, write sw.col(name).apply(fn)"
            }
            Ok(_) => "; to join columns, write sw.concat_list([...])",
            Err(_) => "",
        };
        Err(PyTypeError::new_err(format!(
            "expected a column's name or an expression, not {found}{hint}"
        )))
    }
}

impl<'py> IntoPyObject<'py> for ColumnArgument {
    type Target = PyAny;
    type Output = Object<'py>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Object<'py>> {
        to_object(py, &self.0.into())
    }
}

/// Whether it is what a [`ColumnArgument`] takes.
pub(super) fn is_column(obj: &Object<'_>) -> bool {
    obj.is_instance_of::<PyString>() || obj.is_instance_of::<PyExpr>()
}

/// `items`, but a tuple of them if they are made as they are asked for. An expression's functions last
/// only while some object holds them, so the items must outlive the making of the next expression.
pub(super) fn held<'py>(items: &Object<'py>) -> PyResult<Object<'py>> {
    if is_column(items) {
        return Ok(items.clone());
    }
    items.py().get_type::<PyTuple>().call1((items,))
}

/// One column, or any number of them.
pub(super) fn columns(obj: &Object<'_>) -> PyResult<Vec<Expr>> {
    let column = |item: Object<'_>| item.extract::<ColumnArgument>().map(|column| column.0);
    match is_column(obj) {
        true => Ok(vec![column(obj.clone())?]),
        false => obj.try_iter()?.map(|item| column(item?)).collect(),
    }
}

pub(super) fn list_items(items: &Object<'_>) -> PyResult<Vec<ListItem>> {
    if is_column(items) {
        let message = format!("concat_list takes a list of items, not one {}", type_name(items));
        return Err(PyTypeError::new_err(message));
    }
    let number = |obj: Object<'_>| obj.extract::<Number>().map(|number| number.0);
    let item = |obj: Object<'_>| match obj.len() {
        _ if is_column(&obj) => Ok(ListItem::Column(obj.extract::<ColumnArgument>()?.0)),
        Ok(_) if !obj.is_instance_of::<PyBytes>() => obj
            .try_iter()?
            .map(|item| number(item?))
            .collect::<PyResult<_>>()
            .map(ListItem::Numbers),
        _ => number(obj).map(ListItem::Number),
    };
    read_items(items, "concat_list: item", item)
}

/// The object that a step was given.
pub(super) fn to_object<'py>(py: Python<'py>, argument: &Argument) -> PyResult<Object<'py>> {
    match argument {
        Argument::None => Ok(py.None().into_bound(py)),
        Argument::Bool(value) => value.into_bound_py_any(py),
        Argument::Number(Scalar::Int(number)) => number.into_bound_py_any(py),
        Argument::Number(number) => number.to_f64().into_bound_py_any(py),
        Argument::Text(text) => text.into_bound_py_any(py),
        Argument::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Argument::Tensor(tensor) => numpy_view(py, tensor.clone().into_readonly()),
        Argument::Tuple(items) => Ok(PyTuple::new(py, to_objects(py, items)?)?.into_any()),
        Argument::List(items) => to_objects(py, items)?.into_bound_py_any(py),
        Argument::Dict(entries) => {
            let dict = PyDict::new(py);
            for (key, value) in entries {
                dict.set_item(key, to_object(py, value)?)?;
            }
            Ok(dict.into_any())
        }
        Argument::Expr(expression) => match expression.as_bare_name() {
            Some(name) => name.into_bound_py_any(py),
            None => PyExpr::new(py, expression.clone())?.into_bound_py_any(py),
        },
        Argument::Tokenizer(tokenizer) => super::text::carrier(py, tokenizer),
        Argument::Json(json) => py.import("json")?.call_method1("loads", (json,)),
        Argument::Function(function) => {
            match (&**function as &dyn Any).downcast_ref::<PyFunction>() {
                Some(function) => {
                    Ok(function.function.upgrade(py)?.get().callable.bind(py).clone())
                }
                None => Err(PyTypeError::new_err("the function is not Python's")),
            }
        }
    }
}

pub(super) fn to_objects<'py>(py: Python<'py>, items: &[Argument]) -> PyResult<Vec<Object<'py>>> {
    items.iter().map(|item| to_object(py, item)).collect()
}
