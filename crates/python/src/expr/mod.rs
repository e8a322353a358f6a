//! Expressions.

mod arguments;
mod audio;
mod class;
pub(crate) mod compute;
mod function;
pub(crate) mod image;
mod row_type;
pub(crate) mod text;
mod window;

use pyo3::prelude::*;

pub(crate) use arguments::ColumnArgument;
pub(crate) use class::PyExpr;

/// The column called `name`, as an expression for a Field's `source`.
///
/// The name may be that of a struct's child, such as "objects.bbox".
///
/// >>> targets = sw.Field(source=sw.col("ids").slice(1))
/// >>> sw.Collator({"y": targets})([{"ids": [1, 2, 3]}])["y"].tolist()
/// [[2, 3]]
#[pyfunction]
pub(crate) fn col(py: Python<'_>, name: &str) -> PyResult<PyExpr> {
    PyExpr::new(py, stridewise::col(name))
}

/// The items joined on their first axis.
///
/// An item is a column's name, an expression, a number or a list of numbers. A scalar counts as
/// one element, and a null item makes the row null. Dtypes widen without loss, or it raises.
///
/// >>> ids = sw.Field(source=sw.concat_list(["prompt", "answer", 0]))
/// >>> sw.Collator({"ids": ids})([{"prompt": [1, 2], "answer": [3]}])["ids"].tolist()
/// [[1, 2, 3, 0]]
#[pyfunction]
pub(crate) fn concat_list(items: &Bound<'_, PyAny>) -> PyResult<PyExpr> {
    let items = arguments::held(items)?;
    PyExpr::checked(stridewise::concat_list(arguments::list_items(&items)?))
}
