//! `Expr`.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use stridewise::expr::Call;
use stridewise::{Expr, Scalar};

use super::arguments::{self, ColumnArgument, to_object, to_objects};
use super::function::{PyFunction, functions_in};
use crate::column::stored_cell;
use crate::glue::{Function, Object, OrRaise};
use crate::store::Address;
use crate::tensor::{Count, Number, PyDType};

/// How one row is made from stored columns. A Field takes one as its `source`.
///
/// `col`, `concat_list` and `stack` start one, and each method or operator gives a new one. So does
/// `==`: `equals` compares two. Expressions pickle. An argument that names a column may be an
/// expression. A number that a step puts into a row takes its dtype, which is widened if it must be.
#[pyclass(name = "Expr", module = "stridewise", frozen)]
pub(crate) struct PyExpr(pub Expr, Vec<Py<Function>>);

impl PyExpr {
    /// It owns the functions that `expression` knows only weakly, and must be made while another does.
    pub(crate) fn new(py: Python<'_>, expression: Expr) -> PyResult<Self> {
        functions_in(py, &expression).map(|functions| Self(expression, functions))
    }

    pub(crate) fn checked(expression: Expr) -> PyResult<Self> {
        expression.check().or_raise()?;
        Python::attach(|py| Self::new(py, expression))
    }
}

#[pymethods]
impl PyExpr {
    /// A part of the first axis, as `row[start:stop]`: of an array, a list, text or bytes.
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

    /// The row with `value` in the place of each null where something of its kind belongs.
    ///
    /// A number fills null elements and scalars, a str or bytes null strings at any depth, a list a
    /// null list, and a dict a null struct. An expression gives its own row for a null row.
    fn fill_null(&self, value: &Object<'_>) -> PyResult<Self> {
        if let Ok(other) = value.cast::<Self>() {
            return Self::checked(self.0.fill_null_from(other.get().0.clone()));
        }
        Self::checked(match value.len() {
            Err(_) if !value.is_none() => self.0.fill_null(value.extract::<Number>()?.0),
            _ => self.0.fill_null_with(stored_cell(value)?),
        })
    }

    /// The contents of the file at the row's path or URL, or at each in a list.
    ///
    /// The files of a batch are fetched together. With `base`, a folder or a URL, paths are relative
    /// to it and may not leave it. Without, a table from a URL may not name local files.
    #[pyo3(signature = (base=None))]
    fn read_bytes(&self, base: Option<Address>) -> PyResult<Self> {
        let refusal = || PyValueError::new_err("base must be UTF-8, as the paths in a table are");
        let base = base.as_ref().map(|base| base.0.to_str().ok_or_else(refusal)).transpose()?;
        Self::checked(self.0.read_bytes(base))
    }

    /// The row with its inner lists padded to the longest among them. A Field's mask is false on
    /// that padding.
    #[pyo3(signature = (value=Number(Scalar::Int(0))), text_signature = "(self, value=0)")]
    fn pad_jagged(&self, value: Number) -> PyResult<Self> {
        Self::checked(self.0.pad_jagged(value.0))
    }

    /// One random item of a list, or None if it is empty. With `n`, that many different ones in a
    /// random order, or all if there are fewer.
    ///
    /// Lists of one length that are sampled with one `key` give the items at the same places.
    #[pyo3(signature = (n=None, *, key=0))]
    fn sample(&self, n: Option<Count>, key: u64) -> PyResult<Self> {
        Self::checked(self.0.sample(n.map(|n| n.get("n")).transpose()?, key))
    }

    /// The row `fn(row, *others)`, with a NumPy Generator last if `random`.
    ///
    /// Each argument is a read-only NumPy array, a number, bytes, a str, or a list or dict of them,
    /// and so may the result be. A null row stays null without a call, and None makes one. A Loader
    /// calls `fn` on several threads, and at most `threads` calls run at once.
    ///
    /// `as_` may also be "pil" or "torch", which torchvision's transforms need. A picture then
    /// arrives as a PIL image or a `[channel, height, width]` tensor, and the result is turned back.
    #[pyo3(
        signature = (r#fn, *, as_="numpy", threads=None, with_columns=None, random=false, key=0),
        text_signature = "(self, fn, *, as_='numpy', threads=None, with_columns=(), random=False, key=0)"
    )]
    fn apply(
        &self,
        r#fn: &Object<'_>,
        as_: &str,
        threads: Option<Count>,
        with_columns: Option<&Object<'_>>,
        random: bool,
        key: u64,
    ) -> PyResult<Self> {
        let with_columns = with_columns.map(arguments::held).transpose()?;
        let others = with_columns.as_ref().map_or(Ok(Vec::new()), arguments::columns)?;
        let pictures = [&self.0].into_iter().chain(&others).map(Expr::is_image).collect();
        let threads = threads.map(|threads| threads.get("threads")).transpose()?;
        let owned = Function::new(r#fn, "apply")?;
        let function = PyFunction::new(&owned, as_.parse().or_raise()?, pictures, threads)?;
        Self::checked(self.0.apply(Arc::new(function), &others, random, key))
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
        Ok((caller, PyTuple::new(py, [Self::new(py, receiver.clone())?])?))
    }

    /// An expression never changes, and its functions are known by their identity.
    fn __deepcopy__<'py>(this: Bound<'py, Self>, memo: &Object<'py>) -> Bound<'py, Self> {
        _ = memo;
        this
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.1.iter().try_for_each(|function| visit.call(function))
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
