//! From any object that stands for rows, or for a table.

use std::cell::Cell;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyDict, PyList, PyMapping, PySequence, PyString};
use stridewise::expr::rows::with_cells;
use stridewise::{Column, DType, Rows, Table};
use stridewise_table::column::ArrowData;

use super::{PyColumn, PyTable, PyTableRows, are_objects, capsules, cells_of, misuse};
use crate::glue::{Object, OrRaise, detached};
use crate::tensor::{
    Indices, Purpose, RowList, import_for, is_instance, is_list_or_tuple, numpy_kind, read_items,
    type_name, within,
};

thread_local! {
    static COPIES_ARRAYS: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, during which this thread makes columns of copies of writable arrays, not of views.
/// A function that is called for each piece of a table may fill the same array again for the next,
/// while the rows of the last are still waiting to be batched.
pub(crate) fn copying_arrays<T>(work: impl FnOnce() -> T) -> T {
    let before = COPIES_ARRAYS.replace(true);
    let result = work();
    COPIES_ARRAYS.set(before);
    result
}

/// A Column, or anything that Column takes. A list is read in place.
pub(crate) enum RowSource<'py> {
    Column(Column),
    List(RowList<'py>),
}

impl<'py> RowSource<'py> {
    /// The `purpose` decides the dtype of Python's numbers, so that they round at most once.
    pub fn extract(obj: &Bound<'py, PyAny>, purpose: impl Into<Purpose>) -> PyResult<Self> {
        let purpose = purpose.into();
        let list = || RowList::extract(obj, purpose).map(Self::List);
        if let Ok(column) = obj.cast_exact::<PyColumn>() {
            return Ok(Self::Column(column.get().0.clone()));
        }
        if is_list_or_tuple(obj) || numpy_kind(obj)? == Some('O') {
            return list();
        }
        if let Some(data) = capsules::import(obj)? {
            let column = detached(obj.py(), || Column::from_arrow_data(&data));
            return column.map(Self::Column).map_err(|error| misuse::not_rows(obj, error));
        }
        if obj.is_instance_of::<PyString>() || obj.cast::<PyMapping>().is_ok() {
            let message = format!("expected rows of numbers, not {}", type_name(obj));
            return Err(PyTypeError::new_err(message));
        }
        match import_for(obj, purpose) {
            Ok(tensor) => {
                let must_copy = COPIES_ARRAYS.get() && !tensor.is_readonly();
                let tensor = if must_copy { tensor.to_ref().to_tensor() } else { Ok(tensor) };
                tensor.and_then(Column::from_tensor).map(Self::Column).or_raise()
            }
            // Such as a generator or a range.
            Err(error)
                if error.is_instance_of::<PyTypeError>(obj.py())
                    && obj.hasattr("__iter__")?
                    && !obj.hasattr("dtype")? =>
            {
                list()
            }
            Err(error) => Err(misuse::not_rows(obj, error)),
        }
    }

    pub fn rows(&self) -> Rows<'_> {
        match self {
            Self::Column(column) => column.into(),
            Self::List(list) => list.rows().into(),
        }
    }
}

/// A view of the one row in a list, if that is a read-only array such as a mapped file. Any other
/// is copied as the rows of a list are, since its owner may fill it again.
pub(super) fn view_of_only_row(rows: &Bound<'_, PyAny>) -> Option<Column> {
    let row = rows.cast::<PyList>().ok().filter(|list| list.len() == 1)?.get_item(0).ok()?;
    numpy_kind(&row).ok()??;
    let tensor = import_for(&row, Purpose::Store).ok().filter(|tensor| tensor.is_readonly())?;
    Column::from_tensor(tensor.broadcast_to(&[&[1], tensor.shape()].concat()).ok()?).ok()
}

/// What `Column(obj, dtype=dtype)` gives.
pub(crate) fn to_column(obj: &Bound<'_, PyAny>, dtype: Option<DType>) -> PyResult<Column> {
    column_for(obj, dtype.map_or(Purpose::Store, Purpose::Cast))
}

fn column_for(obj: &Bound<'_, PyAny>, purpose: Purpose) -> PyResult<Column> {
    match (RowSource::extract(obj, purpose)?, purpose.cast()) {
        (RowSource::Column(column), None) => Ok(column),
        (RowSource::Column(column), Some(dtype)) => detached(obj.py(), || column.cast(dtype)),
        (RowSource::List(list), dtype) => {
            let dtype = dtype.or(list.common);
            let rows = list.rows();
            detached(obj.py(), || Column::from_rows(rows, dtype))
        }
    }
}

/// What `Table(obj)` gives.
pub(crate) fn to_table(obj: &Bound<'_, PyAny>) -> PyResult<Table> {
    table_for(obj, &|_| Purpose::Store)
}

/// [`to_table`], with the `purpose` of the Python numbers in each named column.
pub(crate) fn table_for(
    obj: &Bound<'_, PyAny>,
    purpose: &dyn Fn(&str) -> Purpose,
) -> PyResult<Table> {
    if let Ok(table) = obj.cast_exact::<PyTable>() {
        return Ok(table.get().0.clone());
    }
    if let (Ok(rows), None) = (obj.cast_exact::<PyTableRows>(), PyTableRows::dicts_of(obj)) {
        return Ok(rows.get().table.clone());
    }
    if let Some(table) = from_dataset(obj)? {
        return Ok(table);
    }
    if let Some(data) = capsules::import(obj)? {
        return Table::from_arrow_data(&data).or_raise();
    }
    let Ok(columns) = obj.cast::<PyMapping>() else { return Err(misuse::not_a_table(obj)) };
    columns.items()?.iter().try_fold(Table::default(), |table, item| {
        let (name, values): (Bound<'_, PyAny>, _) = item.extract()?;
        let Ok(name) = name.extract::<&str>() else {
            return Err(PyTypeError::new_err(format!(
                "a column's name must be a str, not {name:?}"
            )));
        };
        let explain = |error| {
            misuse::not_tensors(&values, within(obj.py(), error, format_args!("column {name:?}")))
        };
        match Values::extract(&values, purpose(name)).map_err(explain)? {
            Values::Tensors(column) => table.with_column(name, column),
            Values::Arrow(data) => table.with_arrow(name, &data),
            Values::Cells(cells) => with_cells(table, name, cells)
                .map_err(|error| error.within(format_args!("column {name:?}"))),
            Values::Strings(strings) => table.with_strings(name, strings),
            Values::Bytes(values) => {
                table.with_bytes(name, values.iter().map(|bytes| Some(bytes.as_ref()?.as_bytes())))
            }
        }
        .or_raise()
    })
}

/// One value of a dict of columns.
enum Values<'py> {
    Tensors(Column),
    Arrow(ArrowData),
    Cells(Vec<stridewise::Cell>),
    Strings(Vec<Option<PyBackedStr>>),
    Bytes(Vec<Option<Bound<'py, PyBytes>>>),
}

impl<'py> Values<'py> {
    fn extract(obj: &Bound<'py, PyAny>, purpose: Purpose) -> PyResult<Self> {
        let listed = (obj.cast::<PySequence>().is_ok() && !obj.is_instance_of::<PyString>())
            || matches!(numpy_kind(obj)?, Some('O' | 'S' | 'T' | 'U'));
        if listed {
            match first_present(obj)? {
                Some(first) if first.is_instance_of::<PyString>() => {
                    return each(obj, |item| item.extract()).map(Self::Strings);
                }
                Some(first) if first.is_instance_of::<PyBytes>() => {
                    return each(obj, |item| Ok(item.cast_into()?)).map(Self::Bytes);
                }
                // Records become structs, whose types pyarrow infers.
                Some(first) if first.is_instance_of::<PyDict>() => {
                    return Self::extract(
                        &obj.py().import("pyarrow")?.call_method1("array", (obj,))?,
                        purpose,
                    );
                }
                Some(_) if are_objects(obj)? => return cells_of(obj).map(Self::Cells),
                _ => {}
            }
        } else if !obj.is_exact_instance_of::<PyColumn>()
            && let Some(data) = capsules::import(obj)?
        {
            return Ok(Self::Arrow(data));
        }
        column_for(obj, purpose).map(Self::Tensors)
    }
}

/// The first of `values` that is not None.
pub(crate) fn first_present<'py>(values: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    values.try_iter()?.find(|item| !item.as_ref().is_ok_and(|item| item.is_none())).transpose()
}

/// `read` of each item that is not `None`.
pub(crate) fn each<'py, T>(
    items: &Bound<'py, PyAny>,
    read: impl Fn(Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<Option<T>>> {
    read_items(items, "row", |item| (!item.is_none()).then(|| read(item)).transpose())
}

/// A view of a Hugging Face Dataset, or `None` for any other object.
fn from_dataset(obj: &Bound<'_, PyAny>) -> PyResult<Option<Table>> {
    if is_instance(obj, "datasets", "DatasetDict")? {
        return Err(PyTypeError::new_err("a DatasetDict holds several tables: choose a split"));
    }
    if !is_instance(obj, "datasets", "Dataset")? {
        return Ok(None);
    }
    if obj.getattr("format")?.get_item("type")?.eq("custom")? {
        return Err(PyValueError::new_err(
            "a table is the Dataset's stored rows, so its with_transform or set_transform would not \
             be applied: use Dataset.map, or give dataset.with_format(None), with \
             sw.col(name).apply(fn) in a Field",
        ));
    }
    let stored = to_table(&obj.getattr("data")?.getattr("table")?)?;
    // Filters, splits and shuffles leave the data alone, and list the rows that are meant.
    let indices = obj.getattr("_indices")?;
    if indices.is_none() {
        return Ok(Some(stored));
    }
    let indices = indices.call_method1("column", (0,))?.call_method0("to_numpy")?;
    stored.take(&indices.extract::<Indices>()?).map(Some).or_raise()
}
