//! The methods that a Table shares with a LazyTable, and their arguments.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use stridewise::{Expr, Result, Table, TableExt};

use crate::column::{PyTable, table_for};
use crate::expr::{ColumnArgument, PyExpr};
use crate::glue::{Function, Object, OrRaise, WeakFunction, callback, detached};
use crate::tensor::{Purpose, type_name, within};

#[pymethods]
impl PyTable {
    /// A view of the rows where `expr` is true, and neither false nor null.
    ///
    /// >>> len(sw.Table({"n": [1, 5, None, 3]}).filter(sw.col("n") >= 3))
    /// 2
    fn filter(&self, expr: &Object<'_>) -> PyResult<Self> {
        let condition = condition_of(expr)?;
        detached(expr.py(), || self.0.filter(&condition.get().0)).map(Self)
    }

    /// The Table with more columns, or with others in the place of those of the same names.
    ///
    /// Each is an expression of this table's columns, with no random step.
    #[pyo3(signature = (**exprs))]
    fn with_columns(&self, py: Python<'_>, exprs: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let columns = named_columns(exprs)?;
        detached(py, || self.0.with_columns(expressions_of(&columns))).map(Self)
    }

    /// A view of the rows from `start` to `stop`, as `t[start:stop]`.
    #[pyo3(signature = (start, stop=None))]
    fn slice(&self, start: Option<isize>, stop: Option<isize>) -> PyResult<Self> {
        let len = self.0.len();
        let (start, stop) = slice_bounds(start, stop, Some(len))?;
        let stop = stop.unwrap_or(len).min(len);
        self.0.slice(start.min(stop)..stop).map(Self).or_raise()
    }

    /// The Table of what `fn(Table)` gives for each piece of about 2 MiB.
    ///
    /// `fn` gives anything that Table takes, with any number of rows, and the same columns for all
    /// pieces. It is called now, on several threads.
    fn map(&self, r#fn: Object<'_>) -> PyResult<Self> {
        let owned = Function::new(&r#fn, "map")?;
        let function = piece_function(&owned)?;
        detached(r#fn.py(), || self.0.map(function)).map(Self)
    }

    /// The Table itself, so that one call suits a LazyTable too.
    fn collect(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }
}

/// The function of `map`, which lasts as long as `owned` does.
pub(super) fn piece_function(
    owned: &Bound<'_, Function>,
) -> PyResult<impl Fn(Table) -> Result<Table> + Send + Sync + use<>> {
    let function = WeakFunction::new(owned)?;
    Ok(move |piece: Table| {
        callback(|py| {
            let result = function.call(&PyTuple::new(py, [PyTable(piece)])?)?;
            table_for(&result, &|_| Purpose::Compute)
                .map_err(|error| within(py, error, "what map's function returned"))
        })
    })
}

fn expression_of(obj: &Object<'_>) -> PyResult<Py<PyExpr>> {
    Py::new(obj.py(), PyExpr::new(obj.py(), obj.extract::<ColumnArgument>()?.0)?)
}

pub(super) fn condition_of(expr: &Object<'_>) -> PyResult<Py<PyExpr>> {
    expression_of(expr).map_err(|_| {
        PyTypeError::new_err(format!(
            "filter takes an expression such as sw.col(\"score\") >= 3, not {}: a function goes in \
             sw.col(name).apply(fn), and take() is for the numbers of rows",
            type_name(expr)
        ))
    })
}

pub(super) fn named_columns(
    exprs: Option<&Bound<'_, PyDict>>,
) -> PyResult<Vec<(String, Py<PyExpr>)>> {
    let column = |(name, expr): (Object<'_>, Object<'_>)| {
        let name: String = name.extract()?;
        let blame = |error| within(expr.py(), error, format_args!("with_columns: {name:?}"));
        let expr = expression_of(&expr).map_err(blame)?;
        Ok((name, expr))
    };
    exprs.into_iter().flatten().map(column).collect()
}

pub(super) fn expressions_of(
    columns: &[(String, Py<PyExpr>)],
) -> impl Iterator<Item = (&str, Expr)> {
    columns.iter().map(|(name, expr)| (name.as_str(), expr.get().0.clone()))
}

/// The bounds of a slice of `len` rows, counted from the start. They may lie past the end.
pub(super) fn slice_bounds(
    start: Option<isize>,
    stop: Option<isize>,
    len: Option<usize>,
) -> PyResult<(usize, Option<usize>)> {
    let from_start = |bound: isize| match (usize::try_from(bound), len) {
        (Ok(bound), _) => Ok(bound),
        (Err(_), Some(len)) => Ok(len.saturating_add_signed(bound)),
        (Err(_), None) => Err(PyValueError::new_err(format!(
            "slice: {bound} counts from the end, but the table's rows are not counted: count from \
             the start, or collect() it first"
        ))),
    };
    Ok((from_start(start.unwrap_or(0))?, stop.map(from_start).transpose()?))
}
