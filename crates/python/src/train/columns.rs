//! Finds a field's rows in a list of dicts, a dict of columns or a table.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyMapping, PyString, PyTuple};
use stridewise::internal::{Input, Source};
use stridewise::{DType, Table};

use crate::column::{each, to_table};
use crate::glue::{OrRaise, detached};
use crate::tensor::{RowList, imported, type_name};

type Object<'py> = Bound<'py, PyAny>;

/// What a Collator is called with.
pub(super) enum Examples<'py> {
    Rows(Object<'py>),
    Columns(Bound<'py, PyMapping>),
    Table(Table),
}

/// The rows of one field, with whatever keeps them alive.
pub(super) enum Found<'py> {
    Stored(Source),
    Listed(RowList<'py>),
    Strings(Vec<Option<String>>),
}

impl<'py> Examples<'py> {
    pub fn new(obj: &Object<'py>) -> PyResult<Self> {
        if obj.is_instance_of::<PyList>() || obj.is_instance_of::<PyTuple>() {
            return Ok(Self::Rows(obj.clone()));
        }
        // Arrow cannot take a frame whose cells hold arrays of several axes, as Ray's do.
        if let Some(pandas) = imported(obj.py(), "pandas")?
            && obj.is_instance(&pandas.getattr("DataFrame")?)?
        {
            let columns = obj.py().get_type::<PyDict>().call1((obj,))?;
            return Ok(Self::Columns(columns.cast_into()?));
        }
        match obj.cast::<PyMapping>() {
            Ok(columns) => Ok(Self::Columns(columns.clone())),
            Err(_) => to_table(obj).map(Self::Table),
        }
    }

    /// `dtype` is what the field will cast the rows to.
    pub fn find(&self, py: Python<'py>, name: &str, dtype: Option<DType>) -> PyResult<Found<'py>> {
        let stored = |table: &Table| detached(py, || Source::find(table, name)).map(Found::Stored);
        let values = match self {
            Self::Table(table) => return stored(table),
            Self::Rows(rows) => descend(rows, name, 0)?,
            Self::Columns(columns) => {
                let (key, values, _) = step(columns, name)?;
                if !is_listed(&values)? && values.cast::<PyMapping>().is_err() {
                    let alone = PyDict::new(py);
                    alone.set_item(key, values)?;
                    return stored(&to_table(&alone)?);
                }
                descend(columns, name, 0)?
            }
        };
        let first = values.try_iter()?.find(|item| !item.as_ref().is_ok_and(|item| item.is_none()));
        if first.transpose()?.is_none_or(|first| !first.is_instance_of::<PyString>()) {
            return RowList::extract(&values, dtype).map(Found::Listed);
        }
        each(&values, |item| item.extract()).map(Found::Strings)
    }
}

impl Found<'_> {
    pub fn input(&self) -> PyResult<Input<'_>> {
        match self {
            Self::Stored(source) => source.read(None).or_raise(),
            Self::Listed(list) => Ok(Input::Rows(list.rows().into())),
            Self::Strings(strings) => Ok(Input::Strings(strings.clone())),
        }
    }
}

/// Whether `obj` is a list, a tuple or an array of objects.
fn is_listed(obj: &Object<'_>) -> PyResult<bool> {
    if obj.is_instance_of::<PyList>() || obj.is_instance_of::<PyTuple>() {
        return Ok(true);
    }
    let dtype = obj.getattr_opt("dtype")?.and_then(|dtype| dtype.cast_into::<PyArrayDescr>().ok());
    Ok(dtype.is_some_and(|dtype| dtype.kind() == b'O'))
}

/// What the dotted `path` leads to. A list on the way gives the list of its items' results.
fn descend<'py>(obj: &Object<'py>, path: &str, lists: usize) -> PyResult<Object<'py>> {
    if let Ok(mapping) = obj.cast::<PyMapping>() {
        return match step(mapping, path)? {
            (_, value, Some(rest)) if !value.is_none() => descend(&value, rest, lists),
            (_, value, _) => Ok(value),
        };
    }
    if lists > stridewise::MAX_RANK || !is_listed(obj)? {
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
