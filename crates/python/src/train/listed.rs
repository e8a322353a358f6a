//! A Python list of rows, as a column that expressions read.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMapping, PyString};
use stridewise::expr::{LooseBuilder, StoredColumn};
use stridewise::{Column, Row};

use crate::column::{each, first_present};
use crate::glue::{Object, OrRaise, detached};
use crate::tensor::{Number, RowList, within};

/// If a later step `mends` the rows, they may be jagged or hold None.
pub(super) fn column(values: &Object<'_>, mends: bool) -> PyResult<StoredColumn> {
    let py = values.py();
    let is_file = |first: Object<'_>| {
        first.is_instance_of::<PyString>()
            || first.is_instance_of::<PyBytes>()
            || first.cast::<PyMapping>().is_ok()
    };
    if first_present(values)?.is_some_and(is_file) {
        let files = each(values, |item| file(&item))?;
        return Ok(StoredColumn::from_files(files.into_iter().map(Option::unwrap_or_default)));
    }
    match tensors(values) {
        Err(error)
            if mends
                && (error.is_instance_of::<PyTypeError>(py)
                    || error.is_instance_of::<PyValueError>(py)) =>
        {
            let mut builder = LooseBuilder::default();
            for (row, item) in values.try_iter()?.enumerate() {
                tell(&mut builder, &item?, 0)
                    .map_err(|e| within(py, e, format_args!("row {row}")))?;
            }
            builder.finish().or_raise()
        }
        found => found,
    }
}

fn tensors(values: &Object<'_>) -> PyResult<StoredColumn> {
    let list = RowList::extract(values, None)?;
    let rows = list.rows();
    detached(values.py(), || {
        let column = Column::from_rows(rows, None)?;
        match rows.iter().any(|row| matches!(row, Row::Tensor(_))) {
            true => Ok(StoredColumn::Tensors(column)),
            false => StoredColumn::from_untyped(&column),
        }
    })
}

/// The bytes or the text of a row, which may be Hugging Face's dict of "bytes" and "path".
fn file(row: &Object<'_>) -> PyResult<(Option<Vec<u8>>, Option<String>)> {
    if let Ok(bytes) = row.cast::<PyBytes>() {
        return Ok((Some(bytes.as_bytes().to_vec()), None));
    }
    let Ok(record) = row.cast::<PyMapping>() else { return Ok((None, Some(row.extract()?))) };
    for key in ["bytes", "path"] {
        if record.contains(key)? && !record.get_item(key)?.is_none() {
            let value = record.get_item(key)?;
            // The rows of a table from a URL say so by the class of their paths.
            if key == "path" && value.get_type().name()? == "RemotePath" {
                return Err(StoredColumn::remote_path("<name>.path")).or_raise();
            }
            return if value.cast::<PyMapping>().is_ok() {
                value.extract().map(|text| (None, Some(text)))
            } else {
                file(&value)
            };
        }
    }
    if !record.contains("bytes")? && !record.contains("path")? {
        let message =
            format!("the row is a dict: name one of its keys {}, after a dot", record.keys()?);
        return Err(PyTypeError::new_err(message));
    }
    Ok((None, None))
}

/// Tells `builder` a list, a number or None, which lies at `depth` in its row.
fn tell(builder: &mut LooseBuilder, item: &Object<'_>, depth: usize) -> PyResult<()> {
    if item.is_none() {
        builder.number(depth, None);
    } else if item.len().is_ok() && !item.is_instance_of::<PyString>() {
        let items = item.try_iter()?.collect::<PyResult<Vec<_>>>()?;
        builder.list(depth, items.len()).or_raise()?;
        items.iter().try_for_each(|item| tell(builder, item, depth + 1))?;
    } else {
        builder.number(depth, Some(item.extract::<Number>()?.0));
    }
    Ok(())
}
