//! `collate`, `collate_layout` and `pack`.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use stridewise::{Collate, DType, Packed, Padded, Row, Rows};
use stridewise_core::layout::wrap_index;

use super::Options;
use super::results::{PyPacked, PyPadded};
use crate::column::RowSource;
use crate::glue::{OrRaise, detached, unknown_option};
use crate::shape::PyLayout;
use crate::tensor::{Destination, Indices, RowList};

/// Pads rows of differing shapes into one batch, converting each on the way.
///
/// `rows` is a Column or anything that Column takes; a list is read in place. `indices` chooses
/// among them. Every option speaks of a row's own axes, before `permute`.
///
/// `truncate_to` (at most), then `pad_to` (at least), then `multiple_of` are each an int for
/// `length_axis`, or one entry per axis with None for no change. The sides concern that axis too.
/// `pad_value` is in the result's units. `nulls="pad"` makes a null row all padding. The other
/// options are those of `convert`; `out` must have the shape that `collate_layout` tells.
///
/// >>> batch = sw.collate([[1, 2, 3], [4]], pad_side="left")
/// >>> batch.values.tolist(), batch.lengths.tolist()
/// ([[1, 2, 3], [0, 0, 4]], [3, 1])
#[pyfunction]
#[pyo3(
    signature = (rows, indices=None, *, out=None, **options),
    text_signature = "(rows, indices=None, *, pad_value=0, pad_side='right', pad_to=None, \
        multiple_of=None, truncate_to=None, truncate_side='right', nulls='error', permute=None, \
        dtype=None, scale=None, mean=None, std=None, channel_axis=-1, saturate=False, out=None, \
        length_axis=0)"
)]
pub(crate) fn collate(
    rows: &Bound<'_, PyAny>,
    indices: Option<Indices>,
    out: Option<Destination>,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<PyPadded> {
    let (collate, dtype) = parse("collate", options, out.as_ref())?;
    with_rows(rows, indices, dtype, |rows| match &out {
        Some(out) => Ok(PyPadded {
            values: out.0.clone(),
            padding: collate.run_into(rows, &mut out.view()?)?,
        }),
        None => {
            collate.run(rows).map(|Padded { values, padding, .. }| PyPadded { values, padding })
        }
    })
}

/// The Layout of the values that `collate` would give with the same arguments.
#[pyfunction]
#[pyo3(signature = (rows, indices=None, **options))]
pub(crate) fn collate_layout(
    rows: &Bound<'_, PyAny>,
    indices: Option<Indices>,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<PyLayout> {
    let (collate, dtype) = parse("collate_layout", options, None)?;
    with_rows(rows, indices, dtype, |rows| collate.layout(rows).map(PyLayout))
}

/// Joins rows along `length_axis` without padding, converting each on the way.
///
/// The arguments are those of `collate`, but `multiple_of` pads each row, with `pad_value`. Under
/// `nulls="pad"` a null row takes no room.
///
/// >>> packed = sw.pack([[1, 2, 3], [4]])
/// >>> packed.values.tolist(), packed.offsets.tolist(), packed.positions().tolist()
/// ([1, 2, 3, 4], [0, 3, 4], [0, 1, 2, 0])
#[pyfunction]
#[pyo3(
    signature = (rows, indices=None, *, out=None, **options),
    text_signature = "(rows, indices=None, *, truncate_to=None, truncate_side='right', \
        nulls='error', permute=None, dtype=None, scale=None, mean=None, std=None, \
        channel_axis=-1, saturate=False, out=None, length_axis=0, multiple_of=None, pad_value=0)"
)]
pub(crate) fn pack(
    rows: &Bound<'_, PyAny>,
    indices: Option<Indices>,
    out: Option<Destination>,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<PyPacked> {
    let (collate, dtype) = parse("pack", options, out.as_ref())?;
    with_rows(rows, indices, dtype, |rows| match &out {
        Some(out) => Ok(PyPacked {
            values: out.0.clone(),
            packing: collate.pack_into(rows, &mut out.view()?)?,
        }),
        None => {
            collate.pack(rows).map(|Packed { values, packing, .. }| PyPacked { values, packing })
        }
    })
}

/// The options, and the result's dtype if they or `out` set it.
fn parse(
    function: &str,
    keywords: Option<&Bound<'_, PyDict>>,
    out: Option<&Destination>,
) -> PyResult<(Collate, Option<DType>)> {
    let mut options = Options::in_workspace();
    for (name, value) in keywords.into_iter().flatten() {
        let name = name.extract::<&str>()?;
        if !options.set(name, &value)? {
            return Err(unknown_option(function, name));
        }
    }
    let dtype = options.dtype().or(out.map(|out| out.0.dtype()));
    Ok((options.finish(), dtype))
}

/// Does `work` on the chosen rows, without the GIL.
fn with_rows<T: Send>(
    source: &Bound<'_, PyAny>,
    indices: Option<Indices>,
    dtype: Option<DType>,
    work: impl Fn(Rows<'_>) -> stridewise::Result<T> + Sync,
) -> PyResult<T> {
    let py = source.py();
    if let (Ok(list), Some(indices)) = (source.cast::<PyList>(), &indices) {
        // A batch from a long list must not cost the whole list.
        let item = |&index| list.get_item(wrap_index(index, list.len()).or_raise()?);
        let chosen = PyList::new(py, indices.iter().map(item).collect::<PyResult<Vec<_>>>()?)?;
        let result = RowList::extract(&chosen, dtype).and_then(|chosen| {
            let rows = chosen.rows();
            let tells_shape = rows.iter().any(|row| matches!(row, Row::Tensor(_)));
            tells_shape.then(|| detached(py, || work(rows.into()))).transpose()
        });
        match result {
            Ok(Some(result)) => return Ok(result),
            Err(error) if !error.is_instance_of::<PyException>(py) => {
                return Err(error);
            }
            // Two cases need the whole list, which is read below: empty rows take their shape from
            // the others, and an error must give a row's number in that list.
            _ => {}
        }
    }
    let source = RowSource::extract(source, dtype)?;
    let rows = source.rows();
    detached(py, || match &indices {
        Some(indices) => work(rows.select(indices)?),
        None => work(rows),
    })
}
