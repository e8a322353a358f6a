//! `Expr`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use stridewise::internal::{Call, ExprMethods};
use stridewise::{Edge, Expr, Scalar};

use super::arguments::{self, ColumnArgument, crop_size, to_object, to_objects};
use super::function::PyFunction;
use crate::glue::OrRaise;
use crate::tensor::{Indices, Number, PyDType};

type Object<'py> = Bound<'py, PyAny>;

/// How one row is made from stored columns. A Field takes one as its `source`.
///
/// `col` and `concat_list` start one, and each method gives a new one. Expressions compare by value
/// and pickle. An argument that names a column may be an expression. A number takes the column's
/// dtype, which is widened if it does not fit.
#[pyclass(name = "Expr", module = "stridewise", frozen, eq, hash)]
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct PyExpr(pub Expr);

impl PyExpr {
    pub(super) fn checked(expression: Expr) -> PyResult<Self> {
        expression.check().or_raise().map(|()| Self(expression))
    }
}

#[pymethods]
impl PyExpr {
    /// A part of the first axis, as `row[start:stop]`.
    #[pyo3(signature = (start, stop=None))]
    fn slice(&self, start: Option<isize>, stop: Option<isize>) -> PyResult<Self> {
        Self::checked(self.0.slice(start.unwrap_or(0), stop))
    }

    /// The row as `dtype`. Timestamps, dates and durations cast to int64 in their own unit, and
    /// decimals to floats.
    fn cast(&self, dtype: PyDType) -> PyResult<Self> {
        Self::checked(self.0.cast(dtype.0))
    }

    /// The row where `condition`, a column of its shape, is not zero, and `other` elsewhere.
    #[pyo3(name = "where")]
    fn where_(&self, condition: ColumnArgument, other: Number) -> PyResult<Self> {
        Self::checked(self.0.where_(condition.0, other.0))
    }

    /// A row of the same shape and dtype, filled with `value`.
    fn full_like(&self, value: Number) -> PyResult<Self> {
        Self::checked(self.0.full_like(value.0))
    }

    /// The row with `value` in the place of null elements, or of a null scalar.
    fn fill_null(&self, value: Number) -> PyResult<Self> {
        Self::checked(self.0.fill_null(value.0))
    }

    /// The row with its inner lists padded to the longest among them.
    #[pyo3(signature = (value=Number(Scalar::Int(0))), text_signature = "(self, value=0)")]
    fn pad_jagged(&self, value: Number) -> PyResult<Self> {
        Self::checked(self.0.pad_jagged(value.0))
    }

    /// The table's rows at `offsets` from this one, stacked.
    ///
    /// Past the table's end, or a change in the column `within`, the nearest row repeats, or `edge`
    /// is a number to fill with. It applies only directly to `col`, in a Loader over a Table.
    #[pyo3(
        signature = (offsets, *, within=None, edge=None),
        text_signature = "(self, offsets, *, within=None, edge='repeat')"
    )]
    fn window(
        &self,
        offsets: Indices,
        within: Option<ColumnArgument>,
        edge: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let edge = edge.map_or(Ok(Edge::Repeat), arguments::edge)?;
        Self::checked(self.0.window(&offsets, within.map(|column| column.0), edge))
    }

    /// For each offset of a `window`, whether it is a row of its own: bool `[len(offsets)]`.
    fn in_bounds(&self) -> PyResult<Self> {
        Self::checked(self.0.in_bounds())
    }

    /// The middle of the row, of at most `size`: an int for the first axis, or one for each leading
    /// axis. A shorter row stays whole.
    fn center_crop(&self, size: &Object<'_>) -> PyResult<Self> {
        Self::checked(self.0.center_crop(crop_size(size)?))
    }

    /// As `center_crop`, from a random place. Another `key` gives other draws.
    #[pyo3(signature = (size, *, key=0))]
    fn random_crop(&self, size: &Object<'_>, key: u64) -> PyResult<Self> {
        Self::checked(self.0.random_crop(crop_size(size)?, key))
    }

    /// The row reversed on `axis`, with probability `p`. Another `key` gives other draws.
    #[pyo3(signature = (axis=1, *, p=0.5, key=0))]
    fn random_flip(&self, axis: isize, p: f64, key: u64) -> PyResult<Self> {
        Self::checked(self.0.random_flip(axis, p, key))
    }

    /// The array `fn(row, *others)`, with a NumPy Generator last if `random`.
    ///
    /// Each argument is a read-only NumPy array, a number, bytes or a str. A null row stays null
    /// without a call, and None makes one. A Loader calls `fn` on several threads.
    #[pyo3(
        signature = (r#fn, *, with_columns=None, random=false, key=0),
        text_signature = "(self, fn, *, with_columns=(), random=False, key=0)"
    )]
    fn apply(
        &self,
        r#fn: &Object<'_>,
        with_columns: Option<&Object<'_>>,
        random: bool,
        key: u64,
    ) -> PyResult<Self> {
        let others = with_columns.map_or(Ok(Vec::new()), arguments::columns)?;
        Self::checked(self.0.apply(Arc::new(PyFunction::new(r#fn)?), &others, random, key))
    }

    /// Unpickling makes the last call again.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Object<'py>, Bound<'py, PyTuple>)> {
        let Call { receiver, name, arguments, keywords } = self.0.call();
        let mut arguments = to_objects(py, arguments)?;
        let Some(receiver) = receiver else {
            return Ok((py.import("stridewise")?.getattr(*name)?, PyTuple::new(py, arguments)?));
        };
        let named = PyDict::new(py);
        for (name, value) in keywords {
            named.set_item(name, to_object(py, value)?)?;
        }
        arguments.insert(0, name.into_pyobject(py)?.into_any());
        let caller = py.import("operator")?.getattr("methodcaller")?;
        let caller = caller.call(PyTuple::new(py, arguments)?, Some(&named))?;
        Ok((caller, PyTuple::new(py, [Self(receiver.clone())])?))
    }

    /// An expression never changes, and its functions are known by their identity.
    fn __deepcopy__<'py>(this: Bound<'py, Self>, memo: &Object<'py>) -> Bound<'py, Self> {
        _ = memo;
        this
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
