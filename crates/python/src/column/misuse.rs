//! The errors for what is mistaken for a table or a column, each with what to do instead.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::glue::Object;
use crate::store::is_path;
use crate::tensor::{is_list_or_tuple, is_refusal, type_name};

const OPEN_FILES: &str = "open a file with read_table or open_table";
const NAME_IT: &str = "name the column, as in {\"x\": values}";

/// The error for an object that no table can be made of.
pub(super) fn not_a_table(obj: &Object<'_>) -> PyErr {
    let remedy = way_to_a_table(obj).map(|remedy| format!("; {remedy}")).unwrap_or_default();
    PyTypeError::new_err(format!(
        "expected a dict of columns, an Arrow table or stream, or a Dataset, not {}{remedy}",
        type_name(obj)
    ))
}

fn way_to_a_table(obj: &Object<'_>) -> Option<&'static str> {
    if is_path(obj).ok()? {
        return Some(OPEN_FILES);
    }
    if is_list_or_tuple(obj) {
        let first = obj.get_item(0).ok()?;
        return Some(match type_name(&first).as_str() {
            "dict" => "pyarrow.Table.from_pylist makes a table of such rows",
            "Table" => "Table.concat joins tables",
            _ if is_path(&first).ok()? => OPEN_FILES,
            _ => NAME_IT,
        });
    }
    // Other libraries' classes are told by name, so that none has to be imported.
    match type_name(obj).as_str() {
        "ndarray" | "Tensor" => Some(NAME_IT),
        "LazyTable" => {
            Some("t.collect() reads all its rows, and a Loader or write_table streams it")
        }
        "TableScan" => Some("loop over its tables, or stream the files with open_table"),
        "LazyFrame" => Some("collect() it first, or stream its files with open_table"),
        "ParquetFile" | "FileSystemDataset" | "IterableDataset" => {
            Some("give the names of its files to read_table or open_table")
        }
        _ => None,
    }
}

/// `error`, which came of reading `obj` as rows, unless a whole table was taken for a column.
pub(super) fn not_rows(obj: &Object<'_>, error: PyErr) -> PyErr {
    if !error.is_instance_of::<PyTypeError>(obj.py()) {
        return error;
    }
    let class = type_name(obj);
    let remedy = match class.as_str() {
        "Table" => "t[name] is one of its columns",
        "LazyTable" => "t.select([name]).collect()[name] reads one of its columns",
        _ => return error,
    };
    PyTypeError::new_err(format!("expected rows of numbers, not a {class}; {remedy}"))
}

/// `error`, which says why `values` make no column, with the way to keep a list of them even so.
pub(super) fn not_tensors(values: &Object<'_>, error: PyErr) -> PyErr {
    let py = values.py();
    if is_refusal(py, &error) && values.is_instance_of::<PyList>() {
        let note = "A table carries values that are no tensors if given pyarrow.array(values).";
        _ = error.add_note(py, note);
    }
    error
}
