//! Operators, and the other steps that compute on whole columns.

mod operands;

use std::hash::{DefaultHasher, Hash, Hasher};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use stridewise::expr::compute::Operator;

use self::operands::{bound, categories, is_set, operand};
use super::arguments;
use super::class::PyExpr;
use crate::glue::Object;
use crate::tensor::{Count, is_instance, type_name};

impl PyExpr {
    fn operate(
        &self,
        operator: Operator,
        other: &Object<'_>,
        is_reflected: bool,
    ) -> PyResult<Self> {
        Self::checked(self.0.operate(operator, operand(other)?, is_reflected))
    }
}

#[pymethods]
impl PyExpr {
    /// Makes NumPy leave `array + expression` to the expression.
    #[classattr]
    fn __array_ufunc__(py: Python<'_>) -> Py<PyAny> {
        py.None()
    }

    fn __richcmp__(&self, other: &Object<'_>, comparison: CompareOp) -> PyResult<Self> {
        let other = operand(other)?;
        Self::checked(match comparison {
            CompareOp::Eq => self.0.equal(other),
            CompareOp::Ne => self.0.not_equal(other),
            CompareOp::Lt => self.0.lt(other),
            CompareOp::Le => self.0.le(other),
            CompareOp::Gt => self.0.gt(other),
            CompareOp::Ge => self.0.ge(other),
        })
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        Hash::hash(&self.0, &mut hasher);
        hasher.finish()
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err(
            "an expression is neither true nor false until it has a row. Write & | ~ for and, or and \
             not, with parentheses as in (0 < x) & (x < 1); x.is_in(values) for in; and a.equals(b) \
             to compare two expressions",
        ))
    }

    fn __and__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::AND, other, false)
    }

    fn __rand__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::AND, other, true)
    }

    fn __or__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::OR, other, false)
    }

    fn __ror__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::OR, other, true)
    }

    fn __add__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::ADD, other, false)
    }

    fn __radd__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::ADD, other, true)
    }

    fn __sub__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::SUBTRACT, other, false)
    }

    fn __rsub__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::SUBTRACT, other, true)
    }

    fn __mul__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::MULTIPLY, other, false)
    }

    fn __rmul__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::MULTIPLY, other, true)
    }

    fn __truediv__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::DIVIDE, other, false)
    }

    fn __rtruediv__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::DIVIDE, other, true)
    }

    fn __floordiv__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::FLOOR_DIVIDE, other, false)
    }

    fn __rfloordiv__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::FLOOR_DIVIDE, other, true)
    }

    fn __mod__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::REMAINDER, other, false)
    }

    fn __rmod__(&self, other: &Object<'_>) -> PyResult<Self> {
        self.operate(Operator::REMAINDER, other, true)
    }

    fn __neg__(&self) -> PyResult<Self> {
        Self::checked(-self.0.clone())
    }

    fn __invert__(&self) -> PyResult<Self> {
        Self::checked(!self.0.clone())
    }

    fn __abs__(&self) -> PyResult<Self> {
        self.abs()
    }

    /// Whether `other` is an expression of the same steps. `==` gives an expression instead.
    fn equals(&self, other: &Object<'_>) -> bool {
        other.cast::<Self>().is_ok_and(|other| self.0 == other.get().0)
    }

    /// The absolute value.
    fn abs(&self) -> PyResult<Self> {
        Self::checked(self.0.abs())
    }

    /// The natural logarithm.
    fn log(&self) -> PyResult<Self> {
        Self::checked(self.0.log())
    }

    /// The natural logarithm of one more than each element.
    fn log1p(&self) -> PyResult<Self> {
        Self::checked(self.0.log1p())
    }

    /// The square root.
    fn sqrt(&self) -> PyResult<Self> {
        Self::checked(self.0.sqrt())
    }

    /// Each element, but at least `low` and at most `high`. Each is a number, an array, a column,
    /// or None for no bound.
    #[pyo3(signature = (low=None, high=None))]
    fn clip(&self, low: Option<&Object<'_>>, high: Option<&Object<'_>>) -> PyResult<Self> {
        Self::checked(self.0.clip(bound(low)?, bound(high)?))
    }

    /// Whether the row is null. NaN is not, and neither is a list with null elements.
    fn is_null(&self) -> PyResult<Self> {
        Self::checked(self.0.is_null())
    }

    /// Whether each text or number equals one of `values`.
    fn is_in(&self, values: &Object<'_>) -> PyResult<Self> {
        let mut found = categories(values, "is_in")?;
        if is_set(values) {
            found.sort_by_cached_key(|value| format!("{value:?}"));
        }
        Self::checked(self.0.is_in(found))
    }

    /// The extent of the first axis, as int64; or the count of a text's characters, of its bytes, or
    /// of a list's items.
    fn len(&self) -> PyResult<Self> {
        Self::checked(self.0.len())
    }

    /// For each text or integer, an int64 below `buckets`.
    ///
    /// It is XXH3-64 of the text's UTF-8, or of the integer's 8 little-endian bytes, modulo
    /// `buckets`. Models depend on it, so it never changes.
    #[pyo3(signature = (buckets, *, seed=0))]
    fn hash(&self, buckets: Count, seed: u64) -> PyResult<Self> {
        Self::checked(self.0.hash(buckets.get("buckets")? as u64, seed))
    }

    /// For each text or number, its place in the list `values`, as int64. One that is not there
    /// gives `default`, and raises without it.
    ///
    /// >>> label = sw.Field(source=sw.col("kind").lookup(["cat", "dog"]))
    /// >>> sw.Collator({"label": label})([{"kind": "dog"}, {"kind": "cat"}])["label"].tolist()
    /// [1, 0]
    #[pyo3(signature = (values, *, default=None))]
    fn lookup(&self, values: &Object<'_>, default: Option<i64>) -> PyResult<Self> {
        if is_set(values) {
            let message = "lookup: a set's order differs from run to run; give sorted(values)";
            return Err(PyTypeError::new_err(message));
        }
        if is_instance(values, "collections.abc", "Mapping")? {
            let message =
                "lookup gives places in a list, and would ignore a mapping's values; give a list";
            return Err(PyTypeError::new_err(message));
        }
        Self::checked(self.0.lookup(categories(values, "lookup")?, default))
    }
}

/// Items of one shape, along a new last axis.
///
/// An item is a column's name or an expression. Dtypes join as in NumPy, and a null item makes the
/// row null.
///
/// >>> both = sw.Field(source=sw.stack(["x", sw.col("y") * 2]))
/// >>> sw.Collator({"both": both})([{"x": 1, "y": 2}, {"x": 3, "y": 4}])["both"].tolist()
/// [[1, 4], [3, 8]]
#[pyfunction]
pub(crate) fn stack(items: &Object<'_>) -> PyResult<PyExpr> {
    if arguments::is_column(items) {
        let message = format!("stack takes a list of items, not one {}", type_name(items));
        return Err(PyTypeError::new_err(message));
    }
    let items = arguments::held(items)?;
    PyExpr::checked(stridewise::expr::compute::stack(arguments::columns(&items)?))
}
