//! `convert` and `take`.

use pyo3::prelude::*;
use stridewise::{Convert, Layout, Take, Tensor};
use stridewise_core::layout::wrap_axis;

use super::options::{conversion, with_constant};
use crate::glue::{OrRaise, detached_if_long};
use crate::shape::current_workspace;
use crate::tensor::{Destination, Indices, Ints, Operand, PyDType, PyTensor, within};

/// `((x * scale - mean) / std).transpose(permute).astype(dtype)` in one pass, contiguous.
///
/// `scale`, `mean` and `std` are numbers, or one for each index of `x`'s `channel_axis`. With any
/// of them, integers give float32 unless `dtype` says otherwise. A value that an integer dtype
/// cannot hold raises OverflowError, and one that a float cannot gives infinity; `saturate=True`
/// clamps both.
///
/// `out` is any writable tensor of the result's shape, and sets the dtype. The result is then a
/// Tensor over its memory.
///
/// >>> sw.convert([[0, 10], [20, 30]], permute=(1, 0), scale=0.5).tolist()
/// [[0.0, 10.0], [5.0, 15.0]]
#[pyfunction]
#[pyo3(
    signature = (
        x, *, permute=None, dtype=None, scale=None, mean=None, std=None, channel_axis=-1,
        saturate=false, out=None
    ),
    text_signature = "(x, *, permute=None, dtype=None, scale=None, mean=None, std=None, \
        channel_axis=-1, saturate=False, out=None)"
)]
#[expect(clippy::too_many_arguments, reason = "Python's keywords")]
pub(crate) fn convert(
    x: &Bound<'_, PyAny>,
    permute: Option<Ints>,
    dtype: Option<PyDType>,
    scale: Option<&Bound<'_, PyAny>>,
    mean: Option<&Bound<'_, PyAny>>,
    std: Option<&Bound<'_, PyAny>>,
    channel_axis: isize,
    saturate: bool,
    out: Option<Destination>,
) -> PyResult<PyTensor> {
    let py = x.py();
    let mut convert = conversion();
    convert.set(permute.as_deref(), dtype.map(|PyDType(dtype)| dtype), channel_axis, saturate);
    for (name, value) in [("scale", scale), ("mean", mean), ("std", std)] {
        if let Some(value) = value {
            convert = with_constant(convert, name, value).map_err(|e| within(py, e, name))?;
        }
    }
    let x = Operand::new(x, convert.asked_dtype().or(out.as_ref().map(|out| out.0.dtype())))?;
    let nbytes = x.layout().nbytes();
    match out {
        None => detached_if_long(py, nbytes, || convert.run(x.view())).map(PyTensor),
        Some(out) => {
            detached_if_long(py, nbytes, || convert.run_into(x.view(), &mut out.view()?))?;
            Ok(PyTensor(out.0))
        }
    }
}

/// The slices of `x` at `indices` along `axis`, as `numpy.take` gives them.
///
/// Negative indices count from the end, and one out of range raises IndexError. `out` is as for
/// `convert`.
#[pyfunction]
#[pyo3(signature = (x, indices, *, axis=0, out=None))]
pub(crate) fn take(
    x: &Bound<'_, PyAny>,
    indices: &Bound<'_, PyAny>,
    axis: isize,
    out: Option<Destination>,
) -> PyResult<PyTensor> {
    let py = x.py();
    let (indices, index_shape) = Indices::with_shape(indices)?;
    let x = Operand::new(x, out.as_ref().map(|out| out.0.dtype()))?;
    let (shape, dtype) = (x.layout().shape(), x.layout().dtype());
    let at = wrap_axis(axis, shape.len()).or_raise()?;
    let mut take = Take::new().axis(axis);
    if let Some(workspace) = current_workspace() {
        take = take.workspace(&workspace);
    }
    let nbytes = (x.layout().nbytes() / shape[at].max(1)).saturating_mul(indices.len());
    // The axes of the indices take the place of `axis`.
    let gathered = || {
        let layout = Layout::new(&[&shape[..at], &index_shape, &shape[at + 1..]].concat(), dtype)?;
        Tensor::from_buffer(take.run(x.view(), &indices)?.to_buffer(), 0, layout)
    };
    let Some(out) = out else { return detached_if_long(py, nbytes, gathered).map(PyTensor) };
    detached_if_long(py, nbytes, || match index_shape.len() {
        1 => take.run_into(x.view(), &indices, &mut out.view()?),
        _ => Convert::new().run_into(&gathered()?, &mut out.view()?),
    })?;
    Ok(PyTensor(out.0))
}
