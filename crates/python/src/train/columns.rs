//! Finds a field's rows in a list of dicts, a dict of columns or a table.

use std::borrow::Cow;

use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyString};
use stridewise::Table;
use stridewise::batch::Input;
use stridewise::expr::{Leaf, StoredColumn};

use super::field::Reading;
use super::listed;
use crate::column::{PyTableRows, are_objects, cells_of, each, first_present, table_for, to_table};
use crate::glue::{Object, OrRaise, detached};
use crate::tensor::{
    Purpose, RowList, imported, is_instance, is_list_or_tuple, numpy_kind, type_name,
};

/// What a Collator is called with.
pub(super) enum Examples<'py> {
    Rows(Object<'py>),
    Columns(Bound<'py, PyMapping>),
    Table(Table),
}

/// The rows of one field, with whatever keeps them alive.
pub(super) enum Found<'py> {
    Stored(StoredColumn),
    Listed(RowList<'py>),
    /// Text, bytes or cells, which borrow nothing.
    Owned(Input<'static>),
}

/// Where a column's rows are.
enum Holder<'a, 'py> {
    Table(Cow<'a, Table>),
    List(Object<'py>),
}

impl<'py> Examples<'py> {
    pub fn new(obj: &Object<'py>) -> PyResult<Self> {
        // Once a table's rows have been made dicts, a caller may have changed those.
        let obj = &PyTableRows::dicts_of(obj).unwrap_or_else(|| obj.clone());
        if is_list_or_tuple(obj) {
            return Ok(Self::Rows(obj.clone()));
        }
        // Arrow cannot take a frame whose cells hold arrays of several axes, as Ray's do.
        if is_instance(obj, "pandas", "DataFrame")? {
            let columns = obj.py().get_type::<PyDict>().call1((obj,))?;
            return Ok(Self::Columns(columns.cast_into()?));
        }
        match obj.cast::<PyMapping>() {
            Ok(columns) => Ok(Self::Columns(columns.clone())),
            Err(_) => to_table(obj).map(Self::Table),
        }
    }

    /// The rows that a field reads as they are.
    pub fn find(&self, py: Python<'py>, name: &str, reading: Reading) -> PyResult<Found<'py>> {
        let values = match self.holder(py, name)? {
            Holder::Table(table) => {
                return detached(py, || StoredColumn::find(&table, name)).map(Found::Stored);
            }
            Holder::List(values) => values,
        };
        let input = match first_present(&values)? {
            Some(first) if first.is_instance_of::<PyString>() => {
                Input::Strings(each(&values, |item| item.extract())?)
            }
            Some(first) if first.is_instance_of::<PyBytes>() && !reading.wants_numbers => {
                Input::Bytes(each(&values, |item| Ok(item.cast::<PyBytes>()?.as_bytes().to_vec()))?)
            }
            Some(first) if !first.is_instance_of::<PyBytes>() && are_objects(&values)? => {
                Input::Cells(cells_of(&values)?)
            }
            _ => return RowList::extract(&values, reading.dtype).map(Found::Listed),
        };
        Ok(Found::Owned(input))
    }

    /// The rows that expressions read.
    pub fn find_for_steps(&self, py: Python<'py>, leaf: &Leaf<'_>) -> PyResult<StoredColumn> {
        match self.holder(py, leaf.name)? {
            Holder::Table(table) => {
                detached(py, || StoredColumn::find_for_steps(&table, leaf.name, leaf.is_mended))
            }
            Holder::List(values) => listed::column(&values, leaf.is_mended),
        }
    }

    fn holder(&self, py: Python<'py>, name: &str) -> PyResult<Holder<'_, 'py>> {
        match self {
            Self::Table(table) => Ok(Holder::Table(Cow::Borrowed(table))),
            Self::Rows(rows) => {
                descend(rows, name, 0).map(Holder::List).map_err(|error| blame_trainer(py, error))
            }
            Self::Columns(columns) => {
                let (key, values, _) = step(columns, name)?;
                if is_listed(&values)? || values.cast::<PyMapping>().is_ok() {
                    return descend(columns, name, 0).map(Holder::List);
                }
                let alone = PyDict::new(py);
                alone.set_item(key, values)?;
                Ok(Holder::Table(Cow::Owned(table_for(&alone, &|_| Purpose::Compute)?)))
            }
        }
    }
}

impl Found<'_> {
    pub fn input(&self) -> PyResult<Input<'_>> {
        match self {
            Self::Stored(source) => Input::read(source, None).or_raise(),
            Self::Listed(list) => Ok(Input::Rows(list.rows().into())),
            Self::Owned(input) => Ok(input.clone()),
        }
    }
}

/// Trainer drops the keys that the model does not take before its collator sees them.
fn blame_trainer(py: Python<'_>, error: PyErr) -> PyErr {
    let message = error.value(py).getattr("args").and_then(|args| args.extract::<(String,)>());
    match (message, imported(py, "transformers")) {
        (Ok((message,)), Ok(Some(_))) if error.is_instance_of::<PyKeyError>(py) => {
            PyKeyError::new_err(format!(
                "{message}; under transformers' Trainer, set remove_unused_columns=False"
            ))
        }
        _ => error,
    }
}

/// Whether `obj` is a list, a tuple or an array of objects.
fn is_listed(obj: &Object<'_>) -> PyResult<bool> {
    Ok(is_list_or_tuple(obj) || numpy_kind(obj)? == Some('O'))
}

/// What the dotted `path` leads to. A list on the way gives the list of its items' results.
fn descend<'py>(obj: &Object<'py>, path: &str, lists: usize) -> PyResult<Object<'py>> {
    if let Ok(mapping) = obj.cast::<PyMapping>() {
        return match step(mapping, path)? {
            (_, value, Some(rest)) if !value.is_none() => descend(&value, rest, lists),
            (_, value, _) => Ok(value),
        };
    }
    // A row that is a list of numbers is itself at fault, and not its first number.
    let may_hold_dicts = || match first_present(obj)? {
        Some(first) if lists > 0 => Ok(first.cast::<PyMapping>().is_ok() || is_listed(&first)?),
        _ => PyResult::Ok(true),
    };
    if lists > stridewise::MAX_RANK || !is_listed(obj)? || !may_hold_dicts()? {
        let message = format!("expected a dict that holds {path:?}, not {}", type_name(obj));
        return Err(PyTypeError::new_err(message));
    }
    each(obj, |item| descend(&item, path, lists + 1))?.into_pyobject(obj.py())
}

/// The key that is `path` or a dotted start of it, its value, and the rest of the path.
fn step<'a, 'py>(
    mapping: &Bound<'py, PyMapping>,
    path: &'a str,
) -> PyResult<(&'a str, Object<'py>, Option<&'a str>)> {
    let starts = path.match_indices('.').map(|(dot, _)| (&path[..dot], Some(&path[dot + 1..])));
    for (key, rest) in [(path, None)].into_iter().chain(starts) {
        let name = PyString::new(mapping.py(), key);
        if mapping.contains(&name)? {
            return Ok((key, mapping.get_item(name)?, rest));
        }
    }
    Err(PyKeyError::new_err(format!("no column {path:?}; the columns are {}", mapping.keys()?)))
}
