//! Reductions and statistics.

pub(crate) mod stats;

use pyo3::prelude::*;
use stridewise::{Reduce, Reduction};

use crate::glue::detached_if_long;
use crate::shape::current_workspace;
use crate::tensor::{Ints, Operand, PyTensor};

fn run(
    reduce: Reduce,
    x: &Bound<'_, PyAny>,
    axis: Option<Ints>,
    keepdims: bool,
) -> PyResult<PyTensor> {
    let mut reduce = reduce.keepdims(keepdims);
    if let Some(axes) = axis {
        reduce = reduce.axes(&axes);
    }
    if let Some(workspace) = current_workspace() {
        reduce = reduce.workspace(&workspace);
    }
    let operand = Operand::new(x, None)?;
    let view = operand.view();
    detached_if_long(x.py(), view.layout().nbytes(), || reduce.run(view)).map(PyTensor)
}

macro_rules! reductions {
    ($($(#[doc = $doc:literal])* $name:ident($($ddof:ident)?) = $reduction:ident;)*) => {
        $(
            $(#[doc = $doc])*
            ///
            /// `axis` is an int, a sequence of them, or None for every axis. With `keepdims` those
            /// axes stay in the result, with extent 1.
            #[pyfunction]
            #[pyo3(signature = (x, axis=None, *, keepdims=false $(, $ddof=0.0)?))]
            pub(crate) fn $name(
                x: &Bound<'_, PyAny>,
                axis: Option<Ints>,
                keepdims: bool,
                $($ddof: f64)?
            ) -> PyResult<PyTensor> {
                run(Reduce::new(Reduction::$reduction)$(.ddof($ddof))?, x, axis, keepdims)
            }
        )*
    };
}

reductions! {
    /// The sum. Integers give int64 or uint64, and floats narrower than 32 bits give float32.
    sum() = Sum;
    /// The mean. Integers give float64, and floats narrower than 32 bits give float32.
    mean() = Mean;
    /// The squared distances from the mean, over their count less `ddof`. The dtype is `mean`'s.
    var(ddof) = Var;
    /// The square root of `var`.
    std(ddof) = Std;
    /// The least value, or NaN if there is one.
    min() = Min;
    /// The greatest value, or NaN if there is one.
    max() = Max;
    /// Where `min` first occurs, as an int64 counted row-major over the reduced axes.
    argmin() = ArgMin;
    /// Where `max` first occurs, as an int64 counted row-major over the reduced axes.
    argmax() = ArgMax;
    /// Whether any value is not zero.
    any() = Any;
    /// Whether no value is zero.
    all() = All;
    /// How many values are not zero, as an int64.
    count_nonzero() = CountNonzero;
}
